"""The columns of a flat table, each read as its role asks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from sojourn.core.errors import InputError, unknown_name, warn
from sojourn.core.nested import Array
from sojourn.oar.signals import DURATION, floats
from sojourn.offline.logs import data_checks
from sojourn.offline.logs.options import Roles
from sojourn.offline.tables.table import Table
from sojourn.offline.tables.xes import USUAL_COLUMNS

Signals: TypeAlias = dict[tuple[str, str], pd.Series]  # columns by signal and key


def read_index(table: Table, episode: Sequence[str], date: Sequence[str]) -> dict[str, pd.Series]:
    """Without an episode, each row is one. Without a date, all are at 0."""
    rows = table.frame.index
    levels = {name if name != "date" else "episode": table.names(name) for name in episode}
    table.episodes = table.text(episode[0]) if episode else None
    dates = attempt(table, table.dates, date) if date else pd.Series(0, rows)
    return (levels or {"row": rows.to_series()}) | {"date": dates}


def index_of(levels: dict[str, pd.Series]) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays(list(levels.values()), names=list(levels))


def of_signal(columns: Signals, signal: str) -> dict[str, pd.Series]:
    return {key: column for (kind, key), column in columns.items() if kind == signal}


def among(table: Table, name: str, wanted: Sequence[str], option: str) -> Array:
    """The rows whose cell is one of `wanted`, in any letter case. All, if none is wanted."""
    if not wanted or not table.find(name):
        return np.ones(len(table.frame), bool)
    codes, found = table.text(name).factorize()
    labels: list[str] = list(found)
    spellings = [{label.casefold(), label.removesuffix(".0")} for label in labels]
    known = set().union(*spellings)
    asked = split(wanted, lambda label: label.casefold() in known)
    for label in asked:
        if label.casefold() not in known:
            raise unknown_name(f"{option} value", label, labels[:1000])
    folded = {label.casefold() for label in asked}
    rows: Array = np.array([bool(each & folded) for each in spellings])[codes]
    return rows


def settled(table: Table, name: str, roles: Roles) -> Roles:
    """`roles` with one name for each column, and the usual names where none is given."""
    given = {
        role: tuple(item for name in split(names, table.find) for item in table.expand(name))
        for role, names in roles.columns.items()
        if role not in ("terminated", "ignore")
    }
    given |= {
        r: (usual,) for r, usual in USUAL_COLUMNS.items() if not given[r] and table.find(usual)
    }
    # A table with neither an episode nor a date has one decision in each row.
    has_repeats = (
        any(map(table.find, given["episode"]))
        and table.text(given["episode"][0]).duplicated().any()
    )
    needed = {
        "episode": roles.history or roles.carry_forward or roles.choices,
        "date": has_repeats or given["end"],
        "action": True,
    }
    missing = [f"--{role}" for role, need in needed.items() if need and not given[role]]
    if not (roles.reward or roles.cost or roles.value or roles.time_cost is not None):
        missing.append("--reward" if missing else "--reward, --cost, --value or --time-cost")
    if missing:
        raise InputError(
            f"{name} is a flat table: say which columns to use with {', '.join(missing)}. "
            f"It has {', '.join(table.frame.columns[:30])}"
        )
    for role, most in [("date", 2), ("end", 2), ("duration", 1)]:
        if len(given[role]) > most:
            allowed = "one column" + ", or a day and a time" * (most - 1)
            raise InputError(f"--{role} takes {allowed}, not {', '.join(given[role])}")
    for a, b in [("duration", "end"), ("reward", "cost"), ("category", "amount")]:
        if given[a] and given[b] and (a == "duration" or set(given[a]) & set(given[b])):
            raise InputError(f"give --{a} or --{b}{' for a column' * (a != 'duration')}, not both")
    for column in dict.fromkeys(
        c for r in ("episode", "date", "category", "amount") for c in given[r]
    ):
        attempt(table, table.column, column)
    if given["date"] and not given["episode"]:
        warn("without --episode, each row is an episode of its own")
    return replace(roles, **given)  # type: ignore[arg-type]


def split(names: Sequence[str], exists: Callable[[str], object]) -> list[str]:
    """`a,b` names two, unless one is called that."""
    lists = ([name] if exists(name) else name.split(",") for name in names)
    return [part.strip() for parts in lists for part in parts]


def is_listed(table: Table, name: str, names: Sequence[str]) -> bool:
    return table.find(name) in map(table.find, names)


def read_columns(
    table: Table, roles: Roles, index: dict[str, pd.Series], is_choice: Array
) -> Signals:
    def observation(name: str) -> pd.Series:
        if is_listed(table, name, roles.amount):
            return table.numbers(name, optional=True)
        return table.values(name, category=is_listed(table, name, roles.category), optional=True)

    def action(name: str) -> pd.Series:
        if is_listed(table, name, roles.amount):
            return table.numbers(name, optional=~is_choice)
        category = is_listed(table, name, roles.category)
        return table.actions(name, category=category, optional=~is_choice)

    readers: dict[tuple[str, str], Callable[[str], pd.Series]] = {
        **{("obs0", name): observation for name in roles.obs},
        **{("act0", name): action for name in roles.action},
    }
    columns = {label: attempt(table, read, label[1]) for label, read in readers.items()}
    columns |= _read_rewards(table, roles)
    for name in split([t for t in roles.terminated if not is_test(table, t)], table.find):
        columns["term1", name] = attempt(table, table.flags, name)
    if roles.duration:
        columns[DURATION] = attempt(table, _durations, table, roles.duration[0], index["date"])
    if roles.end:
        columns[DURATION] = attempt(table, _time_until, table, roles.end, index["date"])
    return columns


def _read_rewards(table: Table, roles: Roles) -> Signals:
    """A cost's key is its name after a minus sign."""
    columns, gaps = {}, []
    for name, sign in [*((n, 1) for n in roles.reward), *((n, -1) for n in roles.cost)]:
        amounts = attempt(table, lambda name: table.numbers(name, optional=True), name)
        columns["rew1", name if sign > 0 else f"-{name}"] = sign * amounts.fillna(0) + 0.0
        if amounts.hasnans:
            gaps.append(f"{amounts.isna().sum():,} in {name!r}")
    if gaps and not table.problems:
        warn(f"empty cells count as 0: {', '.join(gaps)}")
    if roles.value:
        worth = np.zeros(len(table.frame))
        for event, amount in roles.value.items():
            worth += amount * among(table, roles.action[0], [str(event)], "--value")
        columns["rew1", "value of events"] = pd.Series(worth, table.frame.index)
    return columns


def _durations(table: Table, name: str, dates: pd.Series) -> pd.Series:
    spans = table.spans(name)
    if spans.dtype.kind == "m" and dates.dtype.kind not in "mM":
        table.note(spans.notna(), name, "must be a number, unless --date holds times")
    table.note(
        floats(spans.dt.total_seconds() if spans.dtype.kind == "m" else spans) < 0,
        name,
        "must be 0 or more",
    )
    return spans


def _time_until(table: Table, names: Sequence[str], starts: pd.Series) -> pd.Series:
    ends = table.dates(names, optional=True)
    if not ends.count():
        return starts - starts.where(ends.notna())
    if ends.dtype.kind != starts.dtype.kind and {ends.dtype.kind, starts.dtype.kind} & {"m", "M"}:
        raise InputError(f"{names[0]!r} must hold the same kind of date as --date does")
    data_checks.check_placeholders(table, names[0], ends)
    if ends.dtype.kind == "M":
        starts, ends = (pd.to_datetime(moments, utc=True) for moments in (starts, ends))
    spans: pd.Series = ends - starts
    table.note(early := (ends < starts).fillna(False), names[0], "must not be before the date")
    return spans.mask(early)


def is_test(table: Table, terminated: str) -> bool:
    return "=" in terminated and not table.find(terminated)


def attempt(table: Table, reader: Callable[..., pd.Series], *arguments: Any) -> pd.Series:
    """One column that cannot be read should not hide the problems of the others."""
    try:
        return reader(*arguments)
    except InputError as error:
        table.problems.append(str(error))
        return pd.Series(np.nan, table.frame.index)
