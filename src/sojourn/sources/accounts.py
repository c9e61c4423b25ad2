"""What one scenario earns and records within a window of its time, in constant memory."""

import math
from dataclasses import dataclass, field
from typing import Any

from sojourn.core.discount import log_of
from sojourn.core.errors import ContractError
from sojourn.core.jit import helper
from sojourn.core.kpis import KpiMeans, Kpis, read_kpi, refuse_too_many


@dataclass(slots=True)
class Totals:
    """Of one scenario, over all its agents, from the warm-up up to the horizon.

    Attributes:
        records: how many stand behind each KPI. A level has no entry, since it has no records.
        agents: how many there were.
        ended_in_warmup: whether the last episode terminated before anything counted.
    """

    duration: float
    plain_return: float
    discounted_return: float
    score: float
    kpis: Kpis = field(default_factory=dict)
    records: dict[str, int] = field(default_factory=dict)
    agents: int = 1
    ended_in_warmup: bool = False


@helper
def pay_within(
    start: float, end: float, amount: float, low: float, high: float, log_gamma: float
) -> tuple[float, float]:
    """The part of a payment that falls in [low, high), and its worth at `low`.

    The payment is a lump where `start` equals `end`, and else a constant rate.
    """
    if start < low or end >= high:
        whole, start, end = end - start, max(start, low), min(end, high)
        if start >= end:
            return 0.0, 0.0
        amount *= (end - start) / whole
    if not log_gamma:
        return amount, amount
    fading = log_gamma * (end - start)
    mean_discount = math.expm1(fading) / fading if fading else 1.0
    return amount, amount * math.exp(log_gamma * (start - low)) * mean_discount


class RewardAccount:
    """All pay, whoever got it, each amount once."""

    def __init__(self, start: float, end: float, gamma: float) -> None:
        self.start, self._end, self._log_gamma = start, end, log_of(gamma)
        self.total = self.discounted = 0.0

    def add(self, start: float, end: float, amount: float) -> float:
        """Returns the part that counts."""
        amount, worth = pay_within(start, end, amount, self.start, self._end, self._log_gamma)
        self.total += amount
        self.discounted += worth
        return amount


@dataclass(slots=True)
class _Level:
    value: float
    since: float
    area: float = 0.0  # under it, up to then


@dataclass(slots=True)
class _RunningTimers:
    """Of one name. Their sums do, so a timer that is never stopped takes no memory."""

    count: int = 0
    starts: float = 0.0


class KpiAccount:
    def __init__(self, start: float, end: float) -> None:
        self._start, self._end = start, end
        self._records = KpiMeans()
        self._levels: dict[str, _Level] = {}
        self._timers: dict[str, _RunningTimers] = {}
        self.final: Kpis = {}  # figures of the whole scenario, which no window applies to

    def record(self, name: str, value: Any, now: float) -> None:
        value = read_kpi(name, value)
        if name in self._levels:
            raise _of_both_kinds(name)
        if self._start <= now < self._end:
            self._records.add(name, value)

    def set_level(self, name: str, value: Any, now: float) -> None:
        level = self._levels.get(name) if type(name) is str else None
        if level is None or type(value) is not int:
            value = read_kpi(name, value)
            level = level or self._level(name)
        if now > level.since:
            now = now if now < self._end else self._end
            level.area += level.value * (now - level.since) if now > level.since else 0
            level.since = now
        level.value = value

    def start_timer(self, name: str, now: float) -> None:
        if (running := self._timers.get(name) if type(name) is str else None) is None:
            read_kpi(name, now)
            if name in self._levels:
                raise _of_both_kinds(name)
            running = self._timers[name] = _RunningTimers()
            refuse_too_many(self._timers)
        if now < self._end:
            running.count += 1
            running.starts += now

    def stop_timer(self, name: str, started: float, now: float) -> None:
        if now < self._end:  # or else it was still running at the end
            running = self._timers[name]
            running.count -= 1
            running.starts = running.starts - started if running.count else 0.0
            if now >= self._start:
                self._records.add(name, now - started)

    def means(self, now: float, timers_until: float | None = None) -> Kpis:
        """A timer that is still running counts with its time up to `timers_until`, or `now`."""
        now, levels = min(now, self._end), {}
        for name, level in self._levels.items():
            area = level.area + (level.value * (now - level.since) if now > level.since else 0)
            levels[name] = area / (now - self._start) if now > self._start else math.nan
        sums = self._sums(now if timers_until is None else timers_until)
        return {name: total / count for name, (total, count) in sums.items()} | levels | self.final

    def counts(self) -> dict[str, int]:
        counts = {name: int(count) for name, (_, count) in self._sums(self._end).items()}
        return counts | dict.fromkeys(self.final, 1)

    def _sums(self, now: float) -> dict[str, list[float]]:
        sums = dict(self._records.sums)
        for name, running in self._timers.items():
            if running.count and now >= self._start:
                total, count = sums.get(name, (0.0, 0))
                sums[name] = [total + running.count * now - running.starts, count + running.count]
        return sums

    def _level(self, name: str) -> _Level:
        if name in self._records.sums or name in self._timers:
            raise _of_both_kinds(name)
        level = self._levels.setdefault(name, _Level(0.0, self._start))
        refuse_too_many(self._levels)
        return level


def _of_both_kinds(name: str) -> ContractError:
    return ContractError(f"the KPI {name!r} is both recorded and set as a level; use two names")
