"""From a flat table to decisions, by the roles of its columns."""

from functools import partial

import numpy as np
import pandas as pd

from sojourn.core.discount import RewardTiming
from sojourn.core.errors import InputError, warn
from sojourn.core.nested import Array
from sojourn.oar.dates import EpisodeDates, TimeUnit, parse_time_unit, unit_name
from sojourn.oar.rules import ALREADY_ENDED, after_termination
from sojourn.oar.signals import DURATION, floats
from sojourn.offline.logs import data_checks, observations
from sojourn.offline.logs.columns import (
    Signals,
    among,
    index_of,
    is_listed,
    is_test,
    of_signal,
    read_columns,
    read_index,
    settled,
)
from sojourn.offline.logs.decisions import (
    ColumnReader,
    Decisions,
    Export,
    episode_names,
    export_date,
)
from sojourn.offline.logs.events import Events, merge
from sojourn.offline.logs.options import Roles
from sojourn.offline.tables.table import Table
from sojourn.store.header import Derivation

_KEPT = ("day_first", "date_format", "timezone", "newest_first")  # for `recommend`'s tables


def read_decisions(
    table: Table,
    name: str,
    roles: Roles,
    time_unit: TimeUnit | None,
    timing: RewardTiming | None,
    export: Export,
) -> Decisions | None:
    """None if the table has problems."""
    roles = settled(table, name, roles)
    if not all(map(table.find, [*roles.episode, *roles.date])):
        return None
    levels = read_index(table, roles.episode, roles.date)
    is_choice = among(table, roles.action[0], roles.choices, "--choices")
    columns, index = read_columns(table, roles, levels, is_choice), index_of(levels)
    _note_rows_after_the_end(table, columns, levels)
    if table.problems:
        return None
    dates = EpisodeDates(index, columns.get(DURATION))
    data_checks.check_table(table, roles, columns, levels["date"], dates)
    if table.problems:
        return None

    if time_unit is None and dates.are_times and roles.time_cost is not None:
        raise InputError("--time-cost is for each unit of time: name it, such as --time-unit 1D")
    unit = parse_time_unit(dates.unit_if_unstated() if time_unit is None else time_unit)
    events, exported = _events(table, roles, columns, dates, is_choice, unit, export)
    merged, chosen = merge(events, roles.time_cost, timing), dates.order[events.is_choice]
    observed, derivation = _observations(table, roles, columns, dates, is_choice, unit)
    return Decisions(
        obs={key: column.iloc[chosen] for key, column in observed.items()},
        action={key: column.iloc[chosen] for key, column in of_signal(columns, "act0").items()},
        **merged._asdict(),
        date=events.date[events.is_choice],
        unit=unit,
        first_date=dates.first_date,
        exported=exported,
        episodes=episode_names(index[chosen[merged.last]]),
        name_row=lambda row: table.name_row(chosen[row]),
        amounts=tuple(key for key in roles.action if is_listed(table, key, roles.amount)),
        derivation=derivation,
        left_out=_left_out(table, roles, levels["date"], chosen),
    )


def _note_rows_after_the_end(table: Table, columns: Signals, levels: dict[str, pd.Series]) -> None:
    placed = np.logical_and.reduce([level.notna() for level in levels.values()])
    if (flagged := _flagged(table, columns) & placed).any():
        dates = EpisodeDates(index_of({key: level[placed] for key, level in levels.items()}))
        placed[placed] = after_termination(dates, flagged[placed])
        table.note_rows(placed, ALREADY_ENDED)


def _flagged(table: Table, columns: Signals) -> Array:
    flags = [column.to_numpy() == 1 for column in of_signal(columns, "term1").values()]
    flagged: Array = np.logical_or.reduce([np.zeros(len(table.frame), bool), *flags])
    return flagged


def _events(
    table: Table,
    roles: Roles,
    columns: Signals,
    dates: EpisodeDates,
    is_choice: Array,
    unit: float | pd.Timedelta,
    export: Export,
) -> tuple[Events, float | None]:
    """The rows in order, and the date of the export if open episodes last until then."""
    order, last, date = dates.order, dates.last, dates.calendar(unit)
    stated = dates.stated(unit)
    terminated = _flagged(table, columns)[order] | _ends(table, roles, dates, np.isnan(stated))
    if roles.end:  # an earlier activity may outlast the last one
        ends = pd.Series(date + stated).groupby(dates.first.cumsum()).transform("max").to_numpy()
        stated = np.where(np.isnan(stated), ends - date, np.fmax(stated, ends - date))
        stated[stated < 0] = np.nan
    known_time = np.where(last, np.nan_to_num(stated), dates.durations(unit))
    exported = export_date(dates, unit, terminated, known_time, export, table.reading)
    is_guessed = last & np.isnan(stated) & ~(terminated & (roles.all_ended or last.all()))
    if exported is not None:
        is_open = last & ~terminated
        known_time[is_open], is_guessed[is_open] = exported - date[is_open], False
    events = Events(
        name=columns["act0", roles.action[0]].iloc[order],
        is_choice=is_choice[order],
        first=dates.first,
        date=date,
        duration=np.where(is_guessed, dates.durations(unit), known_time),
        known_time=known_time,
        terminated=terminated,
        rewards={key: floats(column)[order] for key, column in of_signal(columns, "rew1").items()},
    )
    return events, exported


def _ends(table: Table, roles: Roles, dates: EpisodeDates, is_blank: Array) -> Array:
    """The rows with which episodes end by `--terminated COL=VALUE`, by `--all-ended`, or as
    the only row of each.
    """
    matches, last = np.zeros(len(dates.order), bool), dates.last
    for name, _, values in (t.partition("=") for t in roles.terminated if is_test(table, t)):
        table.column(name)
        matches |= among(table, name, [values.strip()], "--terminated")[dates.order]
    if reopened := np.count_nonzero(
        np.bincount(dates.first.cumsum(), matches)[1:] * ~matches[last]
    ):
        warn(f"{reopened:,} episodes go on after --terminated holds, so count as still open")

    is_timed = bool(roles.end or roles.duration)
    if roles.all_ended or (last.all() and not roles.terminated):
        # Where episodes state their end as a rule, one that does not has none yet.
        is_open = last & is_blank & (is_timed and (last.all() or is_blank[last].mean() < 0.5))
        if is_open.any():
            column = (roles.end or roles.duration)[0]
            warn(f"{is_open.sum():,} episodes have no {column!r} yet, so count as still open")
        matches |= ~is_open
    ends: Array = matches & last
    return ends


def _observations(
    table: Table,
    roles: Roles,
    columns: Signals,
    dates: EpisodeDates,
    is_choice: Array,
    unit: float | pd.Timedelta,
) -> tuple[dict[str, pd.Series], Derivation | None]:
    observed = of_signal(columns, "obs0")
    if roles.carry_forward:
        observed = {k: observations.carried_forward(c, dates) for k, c in observed.items()}
    if roles.history:
        added = observations.history(of_signal(columns, "act0"), is_choice, dates, unit)
        for key in added.keys() & observed.keys():
            raise InputError(f"--history adds {key!r}, and --obs has a column of that name")
        observed |= added
    stand_ins = observations.stand_ins({k: c[is_choice] for k, c in observed.items()})
    if stand_ins.keys() & set(roles.obs) and not roles.carry_forward:
        names = ", ".join(repr(key) for key in stand_ins if key in roles.obs)
        warn(f"empty cells in {names} are marked as missing; --carry-forward would fill them in")
    observed = observations.with_gaps_marked(observed, stand_ins)
    if not (stand_ins or roles.carry_forward or roles.history):
        return observed, None
    chosen = table.text(roles.action[0])[is_choice].unique().tolist() if roles.choices else []
    history_unit = unit if isinstance(unit, float) else unit_name(unit)
    return observed, Derivation(
        episode=list(roles.episode),
        date=list(roles.date),
        choices=chosen,
        carry_forward=roles.carry_forward,
        history_unit=history_unit if roles.history else None,
        stand_ins=stand_ins,
        reading={k: v for k in _KEPT if (v := getattr(table.reading, k)) is not None},
    )


def _left_out(table: Table, roles: Roles, date: pd.Series, rows: Array) -> dict[str, ColumnReader]:
    """The columns that have no role, and the cycles of the calendar."""
    named = {name.strip().casefold() for name in roles.names}
    named |= {part for name in named for part in (name.partition("=")[0], name.partition("[")[0])}
    named |= {part.strip() for name in named for part in name.split(",")}
    headers = table.frame.columns.drop_duplicates(keep=False)

    def read(header: str, positions: Array) -> Array:
        return table.numbers_or_codes(header, rows[positions])

    def cycle(field: str, positions: Array) -> Array:
        return np.asarray(getattr(date.iloc[rows[positions]].dt, field), np.int64)

    readers: dict[str, ColumnReader] = {
        header: partial(read, header) for header in headers if header.casefold() not in named
    }
    if date.dtype.kind == "M" and roles.date[0].casefold() not in map(str.casefold, roles.ignore):
        readers[f"weekday of {roles.date[0]}"] = partial(cycle, "day_of_week")
        readers[f"hour of {roles.date[0]}"] = partial(cycle, "hour")
    return {name: reader for name, reader in readers.items() if name.casefold() not in named}
