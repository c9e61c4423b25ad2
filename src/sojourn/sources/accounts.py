"""What one run of a model earns and records within a window of its time, in constant memory."""

import math
from dataclasses import dataclass
from typing import Any

from sojourn.core.discount import log_of
from sojourn.core.errors import ContractError
from sojourn.core.kpis import KpiMeans, Kpis, read_kpi, refuse_too_many


class RewardAccount:
    """All pay, whoever got it, each amount once."""

    def __init__(self, start: float, end: float, gamma: float) -> None:
        self.start, self._end, self._log_gamma = start, end, log_of(gamma)
        self.total = self.discounted = 0.0

    def add(self, start: float, end: float, amount: float) -> None:
        """A lump where `start` equals `end`, and else a constant rate."""
        if start < self.start or end > self._end:
            whole, start, end = end - start, max(start, self.start), min(end, self._end)
            if start > end:
                return
            amount *= (end - start) / whole
        self.total += amount
        if self._log_gamma:
            fading = self._log_gamma * (end - start)
            amount *= math.exp(self._log_gamma * (start - self.start))
            amount *= math.expm1(fading) / fading if fading else 1
        self.discounted += amount


@dataclass(slots=True)
class _Level:
    value: float
    since: float
    area: float = 0.0  # under it, up to then


class KpiAccount:
    def __init__(self, start: float, end: float) -> None:
        self._start, self._end = start, end
        self._records = KpiMeans()
        self._levels: dict[str, _Level] = {}

    def record(self, name: str, value: Any, now: float) -> None:
        value = read_kpi(name, value)
        if name in self._levels:
            raise _of_both_kinds(name)
        if self._start <= now <= self._end:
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

    def means(self, now: float) -> Kpis:
        now, levels = min(now, self._end), {}
        for name, level in self._levels.items():
            area = level.area + (level.value * (now - level.since) if now > level.since else 0)
            levels[name] = area / (now - self._start) if now > self._start else math.nan
        return self._records.means() | levels

    def _level(self, name: str) -> _Level:
        if name in self._records.sums:
            raise _of_both_kinds(name)
        level = self._levels.setdefault(name, _Level(0.0, self._start))
        refuse_too_many(self._levels)
        return level


def _of_both_kinds(name: str) -> ContractError:
    return ContractError(f"the KPI {name!r} is both recorded and set as a level; use two names")
