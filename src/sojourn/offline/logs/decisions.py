"""A log's decisions in named columns. A flat table and an OAR frame are both read into this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from sojourn.core.errors import InputError
from sojourn.core.nested import Array
from sojourn.oar.dates import EpisodeDates, episode_levels
from sojourn.offline.tables.dates import to_dates
from sojourn.offline.tables.reading import Reading
from sojourn.offline.tables.text import TEXT
from sojourn.store.header import Derivation

# Given the positions of some decisions, their numbers as floats, or their labels counted from 0.
ColumnReader: TypeAlias = Callable[[Array], Array]


class Export(NamedTuple):
    """What the user says of the episodes that have not ended."""

    date: Any = None  # up to which they were followed. Default: the log's last
    cut_short: bool = False  # each was followed only up to its own last row


@dataclass(frozen=True, kw_only=True)
class Decisions:
    """Sorted by episode and date. Times count in `unit`, and dates from `first_date`."""

    obs: Mapping[str, pd.Series]
    action: Mapping[str, pd.Series]
    rewards: Mapping[str, Array]
    duration: Array
    date: Array
    terminated: Array
    last: Array  # of its episode
    unit: float | pd.Timedelta
    first_date: str | float
    exported: float | None  # if the episodes that have not ended were followed until then
    episodes: dict[str, list[Any]]  # their names, for each level
    name_row: Callable[[int], str]
    next_obs: Mapping[str, pd.Series] = field(default_factory=dict)
    reward_at_end: Array | None = None
    payments: Array | None = None  # a line (row, start, end, amount) for each, timed from its row
    amounts: tuple[str, ...] = ()  # the actions whose whole numbers are no choices
    derivation: Derivation | None = None
    left_out: Mapping[str, ColumnReader] = field(default_factory=dict)


def export_date(
    dates: EpisodeDates,
    unit: float | pd.Timedelta,
    terminated: Array,
    lasted: Array,
    export: Export,
    reading: Reading,
) -> float | None:
    """The date until which open episodes have gone on, or None if the log only cut them short.

    `lasted` is the time that each row is known to have taken.
    """
    if export.date is not None and export.cut_short:
        raise InputError("give --exported or --cut-short, not both")
    calendar = dates.calendar(unit)
    latest = float((calendar + lasted).max())
    if export.date is not None:
        given = dates.place(_moment(export.date, dates, reading), unit)
        slack = pd.Timedelta("1D") / unit if isinstance(unit, pd.Timedelta) else 0  # a whole day
        if given + slack < calendar.max():
            raise InputError(f"--exported {export.date} is before the log's last date")
        return max(given, float(calendar.max()))
    ended, lengths = terminated[dates.last], np.diff(np.flatnonzero(dates.last), prepend=-1)
    if export.cut_short or not ended.any():
        return None
    # A limit on rows shows: all open episodes have that many, and most of the others fewer.
    longest = lengths == lengths.max()
    is_limited = lengths.max() > 2 and longest[~ended].all() and longest[ended].mean() < 0.5
    return None if is_limited and not ended.all() else latest


def episode_names(index: pd.Index) -> dict[str, list[Any]]:
    names: dict[str, list[Any]] = {}
    for level in episode_levels(index):
        values, name = index.get_level_values(level), str(index.names[level] or "episode")
        plain = values if values.dtype.kind in "biuf" else values.map(str)
        names[f"{name} {level}" if name in names else name] = plain.to_list()
    return names


def _moment(date: Any, dates: EpisodeDates, reading: Reading) -> Any:
    if not dates.are_times:
        moment, wanted = pd.to_numeric(str(date), errors="coerce"), "a number, as the dates are"
    else:
        as_typed = Reading(day_first=reading.day_first, timezone=reading.timezone)
        moment = to_dates(pd.Series([str(date)], [1], TEXT), as_typed).iloc[0]
        wanted = "a date, such as 2025-06-30"
    if pd.isna(moment) or moment in (np.inf, -np.inf):
        raise InputError(f"--exported must be {wanted}, not {date!r}")
    return moment
