"""From a flat table to an OAR frame, and back."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sojourn.core.errors import InputError, warn
from sojourn.logs.tables.files import Reading
from sojourn.logs.tables.table import Table
from sojourn.oar.rules import all_problems, row_problems
from sojourn.oar.signals import DURATION, SIGNALS, build_frame


@dataclass(frozen=True, kw_only=True)
class Roles:
    """Which columns of a flat table hold what."""

    episode: tuple[str, ...] = ()
    date: tuple[str, ...] = ()
    action: tuple[str, ...] = ()
    reward: tuple[str, ...] = ()
    obs: tuple[str, ...] = ()
    terminated: tuple[str, ...] = ()
    duration: tuple[str, ...] = ()
    category: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return [name for names in vars(self).values() for name in names]


class Checked(NamedTuple):
    """A log. The frame may be used only if there are no problems."""

    frame: pd.DataFrame
    problems: list[str]


def read_log(path: Path, roles: Roles, reading: Reading) -> Checked:
    """An OAR frame from a file that holds one, or from a flat table by the roles of its columns."""
    wanted = [part for name in roles.names for part in (name, *name.split(","))]
    table = Table.read(path, reading, wanted or ["date"])
    if table.frame.columns.nlevels > 1:
        if roles.names:
            raise InputError(f"{path} is an OAR frame, which needs no column options")
        return checked(table.frame)
    if table.frame.empty:
        raise InputError(f"{path} has no rows below its header")

    plan = None if roles.action else _plan_from_headers(table)
    plan = plan or _plan_from_roles(path, table, roles)
    if not all(map(table.find, [*plan.episode, plan.date])):
        return Checked(table.frame, table.problems)
    return _assemble(table, plan, {table.find(name) for name in _split(table, roles.category)})


def checked(frame: pd.DataFrame) -> Checked:
    problems = all_problems(frame)
    return Checked(frame, problems or ([] if len(frame) else ["there are no rows"]))


def flattened(frame: pd.DataFrame) -> pd.DataFrame:
    """One header row: the index levels, and then `signal.key`. `read_log` knows this form."""
    labels: list[Any] = frame.columns.to_list()
    return frame.set_axis([f"{signal}.{key}" for signal, key in labels], axis=1).reset_index()


class _Plan(NamedTuple):
    episode: list[str]
    date: str
    columns: dict[tuple[str, str], str]  # the table's column for each (signal, key)


def _plan_from_headers(table: Table) -> _Plan | None:
    parts = {header: header.partition(".") for header in table.frame.columns}
    columns = {
        (s.lower(), key): header
        for header, (s, _, key) in parts.items()
        if s.lower() in SIGNALS and key
    }
    if not {"act0", "rew1"} <= {signal for signal, _ in columns} or not table.find("date"):
        return None
    others = [h for h in parts if h not in columns.values() and h != table.find("date")]
    return _Plan(others, "date", columns) if others else None


def _plan_from_roles(path: Path, table: Table, roles: Roles) -> _Plan:
    given = {role: _split(table, names) for role, names in vars(roles).items()}
    if missing := [f"--{r}" for r in ("episode", "date", "action", "reward") if not given[r]]:
        raise InputError(
            f"{path} is a flat table: say which columns to use with {', '.join(missing)}. "
            f"It has {', '.join(table.frame.columns[:30])}"
        )
    for role in ("date", "duration"):
        if len(given[role]) > 1:
            raise InputError(f"--{role} takes one column, not {', '.join(given[role])}")
    for name in dict.fromkeys([*given["episode"], *given["date"], *given["category"]]):
        _attempt(table, table.column, name)

    signals = {"obs0": "obs", "act0": "action", "rew1": "reward", "term1": "terminated"}
    columns = {(signal, name): name for signal, role in signals.items() for name in given[role]}
    if given["duration"]:
        columns[DURATION] = given["duration"][0]
    return _Plan(given["episode"], given["date"][0], columns)


def _split(table: Table, names: tuple[str, ...]) -> list[str]:
    """`a,b` names two columns, unless one is called that."""
    lists = ([name] if table.find(name) else name.split(",") for name in names)
    return [part.strip() for parts in lists for part in parts]


def _assemble(table: Table, plan: _Plan, categories: set[str | None]) -> Checked:
    def read(label: tuple[str, str], name: str) -> pd.Series:
        if label == DURATION:
            return table.spans(name)
        if label[0] == "term1":
            return table.flags(name)
        if label[0] in ("rew1", "rtg0"):
            return table.numbers(name).fillna(0)  # noted already
        category = table.find(name) in categories
        return table.values(name, category=category, optional=label[0] != "act0")

    levels = [table.names(name) for name in plan.episode]
    table.episodes = table.text(plan.episode[0])
    levels.append(_attempt(table, table.dates, plan.date))
    columns = {label: _attempt(table, read, label, name) for label, name in plan.columns.items()}
    names = [name if name != "date" else "episode" for name in plan.episode]
    frame = build_frame(columns, pd.MultiIndex.from_arrays(levels, names=[*names, "date"]))

    placed = np.logical_and.reduce([level.notna() for level in levels])
    if placed.any():
        readable = frame.loc[placed, [label for label in columns if label[0] != "rew1"]]
        table.problems += row_problems(readable, table.frame.index.to_numpy()[placed])
    if not table.problems and len(frame) > 1 and pd.MultiIndex.from_arrays(levels[:-1]).is_unique:
        warn("every episode has one row; is --episode right?")
    return Checked(frame, table.problems)


def _attempt(table: Table, reader: Callable[..., pd.Series], *arguments: Any) -> pd.Series:
    """One column that cannot be read should not hide the problems of the others."""
    try:
        return reader(*arguments)
    except InputError as error:
        table.problems.append(str(error))
        return pd.Series(np.nan, table.frame.index)
