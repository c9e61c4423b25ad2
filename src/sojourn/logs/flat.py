"""From a flat table to an OAR frame, and back."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sojourn.core.discount import RewardTiming
from sojourn.core.errors import InputError, warn
from sojourn.core.nested import Array
from sojourn.logs import observations, suspects
from sojourn.logs.columns import (
    Signals,
    among,
    attempt,
    frame_of,
    is_listed,
    is_test,
    read_columns,
    read_index,
    settled,
    split,
)
from sojourn.logs.events import to_decisions
from sojourn.logs.options import Roles
from sojourn.logs.tables.table import Table
from sojourn.oar.dates import EpisodeDates, TimeUnit, parse_time_unit, unit_name
from sojourn.oar.rules import all_problems, row_problems
from sojourn.oar.signals import DURATION, SIGNALS, build_frame
from sojourn.store.header import Derivation

_KEPT = (
    "day_first",
    "date_format",
    "timezone",
    "newest_first",
)  # for the tables that `recommend` reads


class Checked(NamedTuple):
    """A log. The frame may be used only if there are no problems."""

    frame: pd.DataFrame
    problems: list[str]
    time_unit: TimeUnit | None = None  # the one that `payments` count in
    payments: Array | None = None  # exactly when its rewards came, if not as their rows say
    amounts: tuple[str, ...] = ()  # the actions whose whole numbers are no choices
    derivation: Derivation | None = None


def checked(frame: pd.DataFrame) -> Checked:
    problems = all_problems(frame)
    return Checked(frame, problems or ([] if len(frame) else ["there are no rows"]))


def flattened(frame: pd.DataFrame) -> pd.DataFrame:
    """One header row: the index levels, and then `signal.key`. `read_log` knows this form."""
    labels: list[Any] = frame.columns.to_list()
    return frame.set_axis([f"{signal}.{key}" for signal, key in labels], axis=1).reset_index()


def read_log(
    table: Table, name: str, roles: Roles, time_unit: TimeUnit | None, timing: RewardTiming | None
) -> Checked:
    """The log in a flat table, by the roles of its columns or by headers such as `act0.job`."""
    if table.frame.empty:
        raise InputError(f"{name} has no rows below its header")
    if table.reading.newest_first:
        table.frame = table.frame.iloc[::-1]
    if not roles.action and (exported := _read_export(table, roles)):
        return exported
    roles = settled(table, name, roles)
    if not all(map(table.find, [*roles.episode, *roles.date])):
        return Checked(table.frame, table.problems)

    index = read_index(table, roles.episode, roles.date)
    is_choice = among(table, roles.action[0], roles.choices, "--choices")
    columns = read_columns(table, roles, index, is_choice)
    frame = _checked_rows(table, columns, index)
    if table.problems:
        return Checked(frame, table.problems)
    dates = EpisodeDates(frame)
    _check_for_mistakes(table, roles, columns, index, dates)
    if table.problems:
        return Checked(frame, table.problems)

    unit = _unit_of(dates, roles, time_unit)
    columns |= _endings(table, roles, columns, index, dates)
    columns, derivation = _with_observations(table, roles, columns, dates, is_choice, unit)
    frame, payments = build_frame(columns, frame.index), None  # type: ignore[arg-type]
    if roles.choices or roles.time_cost is not None:
        options: dict[str, Any] = {"unit": unit, "time_cost": roles.time_cost, "timing": timing}
        frame, payments = to_decisions(frame, dates, is_choice, **options)
    amounts = tuple(key for key in roles.action if is_listed(table, key, roles.amount))
    return Checked(frame, [], unit, payments, amounts, derivation)


def _read_export(table: Table, roles: Roles) -> Checked | None:
    parts = {header: header.partition(".") for header in table.frame.columns}
    headers = {
        (s.lower(), key): header
        for header, (s, _, key) in parts.items()
        if s.lower() in SIGNALS and key
    }
    episode = [h for h in parts if h not in headers.values() and h != table.find("date")]
    if not ({"act0", "rew1"} <= {s for s, _ in headers} and table.find("date") and episode):
        return None
    if replace(
        roles,
        category=(),
        amount=(),
        obs=(),
        episode=(),
        date=(),
        reward=(),
        terminated=(),
        duration=(),
    ):
        raise InputError("an exported log's columns say what they hold; name --action to override")

    def read(signal: str, key: str, header: str) -> pd.Series:
        if (signal, key) == DURATION:
            return table.spans(header)
        if signal == "term1":
            return table.flags(header)
        if signal in ("rew1", "rtg0"):
            return table.numbers(header).fillna(0)  # noted already
        category = is_listed(table, header, split(roles.category, table.find))
        values = table.values(header, category=category, optional=signal != "act0")
        return table.numbers(header) if values.dtype.kind == "f" and signal == "obs0" else values

    index = read_index(table, episode, ["date"])
    columns = {label: attempt(table, read, *label, header) for label, header in headers.items()}
    listed = split(roles.amount, table.find)
    amounts = tuple(key for (_, key), h in headers.items() if is_listed(table, h, listed))
    return Checked(_checked_rows(table, columns, index), table.problems, amounts=amounts)


def _checked_rows(table: Table, columns: Signals, index: dict[str, pd.Series]) -> pd.DataFrame:
    frame = frame_of(columns, index)
    placed = np.logical_and.reduce([level.notna() for level in index.values()])
    if placed.any():
        readable = frame[[label for label in columns if label[0] != "rew1"]]
        readable = readable if placed.all() else readable[placed]
        table.problems += row_problems(readable, table.frame.index.to_numpy()[placed])
    return frame


def _check_for_mistakes(
    table: Table, roles: Roles, columns: Signals, index: dict[str, pd.Series], dates: EpisodeDates
) -> None:
    if len(dates.last) > 1 and dates.last.all():
        warn("every episode has one row; is --episode right?")
    suspects.check_duplicates(table, dates)
    suspects.check_placeholders(table, roles.date[0], index["date"])
    suspects.check_order(table, roles.date[0], index["date"], dates)
    if len(roles.action) == 1:
        suspects.check_lifecycle(table)
    kinds = {"act0": "the action", "rew1": "the reward", "term1": "the end", "obs1": "the duration"}
    named = {
        (signal, key): column.rename(table.find(key.removeprefix("-")))
        for (signal, key), column in columns.items()
    }
    suspects.check_foresight(
        {key: column for (signal, key), column in named.items() if signal == "obs0"},
        [(kinds[signal], column) for (signal, _), column in named.items() if signal in kinds],
    )


def _unit_of(dates: EpisodeDates, roles: Roles, given: TimeUnit | None) -> float | pd.Timedelta:
    if given is None and dates.are_times and roles.time_cost is not None:
        raise InputError("--time-cost is for each unit of time: name it, such as --time-unit 1D")
    return parse_time_unit(dates.unit_if_unstated() if given is None else given)


def _endings(
    table: Table, roles: Roles, columns: Signals, index: dict[str, pd.Series], dates: EpisodeDates
) -> Signals:
    """The columns that `--all-ended`, `--terminated COL=VALUE` and `--end` add or change."""
    rows, is_last, added = table.frame.index, dates.unsorted(dates.last), {}
    tests = [test.partition("=") for test in roles.terminated if is_test(table, test)]
    if tests or roles.all_ended:
        matches = np.full(len(rows), roles.all_ended)
        for name, _, values in tests:
            table.column(name)
            matches |= among(table, name, [values.strip()], "--terminated")
        added["term1", "ended"] = pd.Series(matches & is_last, rows)
        episode = dates.first.cumsum() - 1
        reopened = (np.bincount(episode, matches[dates.order]) > 0) & ~matches[dates.order][
            dates.last
        ]
        if reopened.any():
            warn(
                f"{reopened.sum():,} episodes go on after --terminated holds, so count as cut short"
            )
    zero = index["date"] - index["date"]
    if roles.end:  # an earlier activity may outlast the last one
        episode = dates.unsorted(dates.first.cumsum())
        ends = (index["date"] + columns[DURATION]).groupby(episode).transform("max")
        spans = ends - index["date"]
        added[DURATION] = spans.where(spans >= zero)
    if roles.all_ended:
        stated = added.get(DURATION, columns.get(DURATION, zero))
        added[DURATION] = stated.fillna(pd.Timedelta(0) if stated.dtype.kind == "m" else 0)
    return added


def _with_observations(
    table: Table,
    roles: Roles,
    columns: Signals,
    dates: EpisodeDates,
    is_choice: Array,
    unit: float | pd.Timedelta,
) -> tuple[Signals, Derivation | None]:
    observed = {key: column for (signal, key), column in columns.items() if signal == "obs0"}
    if roles.carry_forward:
        observed = {k: observations.carried_forward(c, dates) for k, c in observed.items()}
    if roles.history:
        actions = {key: columns["act0", key] for key in roles.action}
        added = observations.history(actions, is_choice, dates, unit)
        for key in added.keys() & observed.keys():
            raise InputError(f"--history adds {key!r}, and --obs has a column of that name")
        observed |= added
    stand_ins = observations.stand_ins({k: c[is_choice] for k, c in observed.items()})
    if stand_ins.keys() & set(roles.obs) and not roles.carry_forward:
        names = ", ".join(repr(key) for key in stand_ins if key in roles.obs)
        warn(f"empty cells in {names} are marked as missing; --carry-forward would fill them in")
    marked = observations.with_gaps_marked(observed, stand_ins)
    columns = {("obs0", key): column for key, column in marked.items()} | {
        label: column for label, column in columns.items() if label[0] != "obs0"
    }
    if not (stand_ins or roles.carry_forward or roles.history):
        return columns, None
    chosen = table.text(roles.action[0])[is_choice].unique().tolist() if roles.choices else []
    return columns, Derivation(
        episode=list(roles.episode),
        date=list(roles.date),
        choices=chosen,
        carry_forward=roles.carry_forward,
        history_unit=(unit if isinstance(unit, float) else unit_name(unit))
        if roles.history
        else None,
        stand_ins=stand_ins,
        reading={k: v for k in _KEPT if (v := getattr(table.reading, k)) is not None},
    )
