"""The rows of a frame in the order in which they happened, and the time between them."""

import datetime
import re
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from sojourn.core.errors import InputError, positive_number
from sojourn.core.jit import kernel
from sojourn.core.nested import Array
from sojourn.oar.signals import DURATION, columns_of, floats, without_arrow

TimeUnit: TypeAlias = str | float | datetime.timedelta | np.timedelta64


class EpisodeDates:
    """Sorts by episode and then by date. Rows of equal date keep their order.

    Attributes:
        order: the frame's row positions, sorted. Every other array is in this order.
        last: true on each episode's last row.
    """

    def __init__(self, index: Any, durations: pd.Series | None = None) -> None:
        """`index` is as an OAR frame's. `durations` are those that the log states, if any."""
        self._stated = durations
        dates: Any = pd.Index(without_arrow(index.levels[index.names.index("date")].to_series()))
        if dates.dtype == object:  # Arrow's days
            dates = pd.to_datetime(dates)
        # The clock counts ticks in integers: nanoseconds since 1970 do not fit a float64.
        self._tick = pd.Timedelta(1, dates.unit) if hasattr(dates, "unit") else None
        exact = np.int64 if dates.dtype.kind in "iu" else np.float64
        ticks = dates.to_numpy(exact, na_value=0) if self._tick is None else dates.asi8
        clock = ticks[index.codes[index.names.index("date")]]
        episode = _episode_numbers(index)
        self.order = _sorted_rows(episode, clock)
        self.last = np.diff(episode[self.order], append=-1) != 0
        self._clock, self._are_instants = clock[self.order], dates.dtype.kind == "M"

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        return cls(frame.index, columns_of(frame, DURATION[0]).get(DURATION[1]))

    @cached_property
    def first(self) -> Array:
        first: Array = np.roll(self.last, 1)
        return first

    def unsorted(self, values: Array) -> Array:
        """`values`, back in the order of the frame."""
        result = np.empty_like(values)
        result[self.order] = values
        return result

    @property
    def are_times(self) -> bool:
        return self._tick is not None

    def elapsed(self, time_unit: TimeUnit) -> Array:
        """The time from its episode's first row to each row."""
        start = np.flatnonzero(self.first)[self.first.cumsum() - 1]
        elapsed: Array = (self._clock - self._clock[start]) / self._ticks_in(time_unit)
        return elapsed

    @property
    def first_date(self) -> str | float:
        """The earliest of all: an instant as text, or a number. A span of time counts as 0."""
        if self._tick is None or not self._are_instants:
            return float(self._clock.min()) * (self._tick is None)
        return str(pd.Timestamp(self._clock.min(), unit=self._tick.unit))

    def calendar(self, time_unit: TimeUnit) -> Array:
        """The time from the earliest date of all to each row."""
        calendar: Array = (self._clock - self._clock.min()) / self._ticks_in(time_unit)
        return calendar

    def place(self, moment: Any, time_unit: TimeUnit) -> float:
        """Where an instant in UTC, or a number if the dates are numbers, lies on the `calendar`."""
        if self._tick is not None:
            moment = (moment.tz_localize(None) - pd.Timestamp(0)) / self._tick
        return float((moment - self._clock.min()) / self._ticks_in(time_unit))

    def stated(self, time_unit: TimeUnit) -> Array:
        """The durations that the log states, and NaN for the others."""
        if self._stated is None:
            return np.full(len(self.order), np.nan)
        unit = self._ticks_in(time_unit)
        stated: Array = self._stated_ticks(self._stated, unit)[self.order] / unit
        return stated

    def unit_if_unstated(self) -> TimeUnit:
        """`natural_unit`, unless there are durations that only the user can give a unit."""
        column = self._stated
        if self.are_times and column is not None and column.dtype.kind != "m" and column.any():
            raise InputError(
                f"the durations are numbers, such as {column.max():g}, and the dates are times: "
                "say what they count, such as --time-unit 1min"
            )
        return self.natural_unit()

    def natural_unit(self) -> TimeUnit:
        """1 for dates that are numbers, else the typical gap."""
        if self._tick is None:
            return 1
        return self._tick * round(self._typical_gap) if self._typical_gap else pd.Timedelta("1s")

    def durations(self, time_unit: TimeUnit) -> Array:
        """The time from each row to the next, and for a last row the stated or the typical one."""
        unit = self._ticks_in(time_unit)
        durations = np.where(self.last, self._typical_gap or unit, self.gaps)
        if self._stated is not None:
            stated = self._stated_ticks(self._stated, unit)[self.order]
            usable = self.last & ~np.isnan(stated)
            if self._clock.dtype.kind == "f":  # a running sum has rounded the stated ones
                usable |= abs(stated - durations) <= 4 * np.spacing(abs(self._clock) + durations)
            np.copyto(durations, stated, where=usable)
        durations /= unit
        return durations

    @cached_property
    def gaps(self) -> Array:
        """From each row to the next of its episode, in the clock's own ticks."""
        gaps: Array = np.diff(self._clock, append=self._clock[-1:]).astype(np.float64)
        gaps[self.last] = 0
        return gaps

    @cached_property
    def _typical_gap(self) -> float:
        """The median of the gaps that are not 0, or 0 if there is none."""
        lasting = self.gaps[self.gaps > 0]
        return float(np.median(lasting, overwrite_input=True)) if len(lasting) else 0.0

    def _stated_ticks(self, column: Any, unit: float) -> Array:
        if self._tick is None:
            return floats(column)
        return floats(column / self._tick) if column.dtype.kind == "m" else floats(column) * unit

    def _ticks_in(self, time_unit: TimeUnit) -> float:
        unit = parse_time_unit(time_unit)
        if isinstance(unit, float) and self._tick is None:
            return unit
        if isinstance(unit, pd.Timedelta) and self._tick is not None:
            return unit / self._tick
        wanted = (
            "numbers, so it must be a number; if they count days as a spreadsheet does, or seconds "
            "since 1970, add --date-format excel, unix or unix-ms"
        )
        if self._tick is not None:
            wanted = 'times, so it must be such as "1min", "1h" or "1D"'
        raise InputError(f"the time unit is {unit_name(unit) or unit}, but the dates are {wanted}")


def parse_time_unit(time_unit: Any, name: str = "time unit") -> float | pd.Timedelta:
    if isinstance(time_unit, str) and pd.notna(pd.to_numeric(time_unit, errors="coerce")):
        time_unit = float(time_unit)
    if not isinstance(time_unit, str | datetime.timedelta | np.timedelta64):
        return positive_number(re.sub("[ -]", "_", name), time_unit)
    if isinstance(time_unit, str):  # pandas 3 wants days and weeks in capitals
        time_unit = re.sub(r"(?<=[\d ])[dw]\b", lambda letter: letter[0].upper(), time_unit)
    span: pd.Timedelta = pd.to_timedelta(time_unit, errors="coerce")
    if not span > pd.Timedelta(0):
        raise InputError(
            f'the {name} must be a fixed span such as "1min", "1h" or "30D", not {time_unit!r}'
        )
    return span


def unit_name(unit: float | pd.Timedelta) -> str | None:
    """Such as 90min. A number has no name."""
    if isinstance(unit, float):
        return None
    steps = {name: pd.Timedelta(f"1{name}") for name in ("D", "h", "min", "s", "ms", "us", "ns")}
    return next(f"{unit // step}{name}" for name, step in steps.items() if not unit % step)


def episode_levels(index: pd.Index) -> list[int]:
    return [level for level, name in enumerate(index.names) if name != "date"]


def _episode_numbers(index: pd.MultiIndex) -> Array:
    """Numbers that rise with the episodes' names, whatever the order of the rows."""
    numbers, count = np.zeros(len(index), np.int64), 1
    for level in episode_levels(index):
        ranks = pd.factorize(index.levels[level], sort=True)[0]
        numbers, count = numbers * len(ranks) + ranks[index.codes[level]], count * len(ranks)
        if count > len(index):
            numbers, distinct = pd.factorize(numbers, sort=True)
            count = len(distinct)
    return numbers


@kernel
def _sorted_rows(episode: Array, clock: Array) -> Array:
    """A counting sort by episode, and then a stable sort of each episode that needs one."""
    stops = np.bincount(episode).cumsum()
    starts = stops.copy()
    order = np.empty(len(episode), np.int64)
    for row in range(len(episode) - 1, -1, -1):
        starts[episode[row]] -= 1
        order[starts[episode[row]]] = row
    for number in range(len(starts)):
        rows = order[starts[number] : stops[number]]
        for i in range(1, len(rows)):
            if clock[rows[i]] < clock[rows[i - 1]]:
                rows[:] = rows[np.argsort(clock[rows], kind="mergesort")]
                break
    return order
