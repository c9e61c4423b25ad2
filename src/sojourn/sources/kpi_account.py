"""What one run of a simulation records within a window of its time, in constant memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sojourn.core.errors import ContractError
from sojourn.core.kpis import KpiMeans, Kpis, column_name, read_kpi, refuse_too_many
from sojourn.core.sketches import Sketch, Sketcher
from sojourn.core.statistics import Group, groups_of
from sojourn.core.tallies import Tally

_MOST_STARTS, _ROUNDED_STARTS = 4096, 1024


@dataclass(slots=True)
class _Level:
    value: float
    since: float
    area: float = 0.0  # under it, up to then

    def area_at(self, now: float) -> float:
        return self.area + (self.value * (now - self.since) if now > self.since else 0)


class _RunningTimers:
    """Of one name. If very many run, the older starts are rounded, but for their sum."""

    __slots__ = ("_by_start", "_exact_from", "_step", "count", "starts")

    def __init__(self) -> None:
        self.count, self.starts = 0, 0.0
        self._by_start: dict[float, int] = {}
        self._exact_from = self._step = 0.0

    def add(self, start: float) -> None:
        self.count += 1
        self.starts += start
        self._by_start[start] = self._by_start.get(start, 0) + 1
        if len(self._by_start) > _MOST_STARTS:
            self._round_before(start)

    def remove(self, start: float) -> None:
        self.count -= 1
        self.starts = self.starts - start if self.count else 0.0
        key = start if start >= self._exact_from else start - start % self._step
        if left := self._by_start.pop(key) - 1:
            self._by_start[key] = left

    def elapsed(self, now: float) -> Iterator[tuple[float, int]]:
        """Each time so far, and how many have it."""
        return ((now - start, count) for start, count in self._by_start.items())

    def _round_before(self, now: float) -> None:
        """To a power of 2, so that a start that is rounded twice is as one that is rounded once."""
        self._exact_from, self._step = now, 2.0 ** math.ceil(math.log2(now / _ROUNDED_STARTS))
        before, self._by_start = self._by_start, {}
        for start, count in before.items():
            key = start if start >= now else start - start % self._step
            self._by_start[key] = self._by_start.get(key, 0) + count


class KpiAccount:
    """Judging wants the records' sketches, and learning may want `tallies`."""

    def __init__(
        self, start: float, end: float, *, is_sketched: bool, tallies: Sequence[Tally] = ()
    ) -> None:
        self._start, self._end, self.tallies = start, end, tallies
        self._records = KpiMeans()
        self._levels: dict[str, _Level] = {}
        self._timers: dict[str | Group, _RunningTimers] = {}
        self._sketcher = Sketcher() if is_sketched else None
        self._tallied = [[0.0, 0.0] for _ in tallies]  # of the records that are complete
        self._final: Kpis = {}

    def record(self, name: str, value: Any, now: float, by: Any = None) -> None:
        value = read_kpi(name, value)
        if name in self._levels:
            raise _of_both_kinds(name)
        groups = () if by is None else groups_of(name, by)
        if self._start <= now < self._end:
            self._add(name, groups, value)

    def record_final(self, kpis: Kpis) -> None:
        """Figures of the whole scenario, which no window applies to. Each is one record."""
        refuse_too_many(kpis)
        self._final = kpis
        for name in self.only_returned:
            self._note(name, kpis[name])

    @property
    def only_returned(self) -> list[str]:
        return [n for n in self._final if n not in self._records.sums and n not in self._timers]

    def set_level(self, name: str, value: Any, now: float) -> None:
        level = self._levels.get(name) if type(name) is str else None
        if level is None or not (
            type(value) is int or (type(value) is float and value - value == 0)
        ):
            value = read_kpi(name, value)
            level = level or self._level(name)
        if now > level.since:
            now = now if now < self._end else self._end
            level.area += level.value * (now - level.since) if now > level.since else 0
            level.since = now
        level.value = value

    def start_timer(self, name: str, now: float, by: Any = None) -> Sequence[Group]:
        """Returns the groups that it counts in."""
        if type(name) is not str or name not in self._timers:
            read_kpi(name, now)
            if name in self._levels:
                raise _of_both_kinds(name)
            self._timers[name] = _RunningTimers()
            refuse_too_many({each: 0 for each in self._timers if isinstance(each, str)})
        groups = () if by is None else groups_of(name, by)
        if now < self._end:
            self._timers[name].add(now)
            for group in groups:
                self._timers.setdefault(group, _RunningTimers()).add(now)
        return groups

    def stop_timer(self, name: str, groups: Sequence[Group], started: float, now: float) -> None:
        if now < self._end:  # or else it was still running at the end
            self._timers[name].remove(started)
            for group in groups:
                self._timers[group].remove(started)
                if not self._timers[group].count:
                    del self._timers[group]
            if now >= self._start:
                self._add(name, groups, now - started)

    def means(self, now: float, timers_until: float | None = None) -> Kpis:
        """A timer that is still running counts with its time up to `timers_until`, or `now`."""
        now = min(now, self._end)
        time = now - self._start if now > self._start else math.nan
        levels = {name: level.area_at(now) / time for name, level in self._levels.items()}
        sums = self._sums(now if timers_until is None else timers_until)
        return {name: total / count for name, (total, count) in sums.items()} | levels | self._final

    def counts(self) -> dict[str, int]:
        counts = {name: int(count) for name, (_, count) in self._sums(self._end).items()}
        return dict.fromkeys(self._final, 1) | counts

    def sketches(self, now: float) -> dict[str, Sketch]:
        assert self._sketcher
        now, sketcher = min(now, self._end), self._sketcher.copy()
        for name, running in self._timers.items() if now >= self._start else ():
            for time, count in running.elapsed(now):
                sketcher.add(name, time, count)
        return sketcher.sketches()

    def tallied(self, now: float) -> list[float]:
        """The total and the weight of each tally so far, end to end."""
        now, sums = min(now, self._end), list[float]()
        for tally, (total, weight) in zip(self.tallies, self._tallied, strict=True):
            for name, level in self._levels.items():
                if column_name(name) == tally.kpi and name not in self._final:
                    total, weight = level.area_at(now), now
            for timed, running in self._timers.items():
                if _column_of(timed) != tally.kpi:
                    continue
                weight += running.count
                if tally.threshold is None:
                    total += running.count * now - running.starts
                else:
                    total += sum(n for time, n in running.elapsed(now) if time > tally.threshold)
            sums += total, weight
        return sums

    def _add(self, name: str, groups: Sequence[Group], value: float) -> None:
        self._records.add(name, value)
        self._note(name, value)
        for group in groups:
            self._note(group, value)

    def _note(self, name: str | Group, value: float) -> None:
        if self._sketcher:
            self._sketcher.add(name, value)
        elif self.tallies and value == value:
            for tally, sums in zip(self.tallies, self._tallied, strict=True):
                if tally.kpi == _column_of(name):
                    sums[0] += tally.amount(value)
                    sums[1] += 1

    def _sums(self, now: float) -> dict[str, list[float]]:
        sums = dict(self._records.sums)
        for name, running in self._timers.items():
            if isinstance(name, str) and running.count and now >= self._start:
                total, count = sums.get(name, (0.0, 0))
                sums[name] = [total + running.count * now - running.starts, count + running.count]
        return sums

    def _level(self, name: str) -> _Level:
        if name in self._records.sums or name in self._timers:
            raise _of_both_kinds(name)
        level = self._levels.setdefault(name, _Level(0.0, self._start))
        refuse_too_many(self._levels)
        return level


def _column_of(name: str | Group) -> str:
    return column_name(name) if isinstance(name, str) else name.column


def _of_both_kinds(name: str) -> ContractError:
    return ContractError(f"the KPI {name!r} is both recorded and set as a level; use two names")
