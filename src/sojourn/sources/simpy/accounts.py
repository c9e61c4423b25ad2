"""What one run of a model earns and records within a window of its time, in constant memory."""

import math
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
        since, until = max(start, self.start), min(end, self._end)
        if since > until:
            return
        if end > start:
            amount *= (until - since) / (end - start)
        self.total += amount
        if self._log_gamma:
            fading = self._log_gamma * (until - since)
            amount *= math.exp(self._log_gamma * (since - self.start))
            amount *= math.expm1(fading) / fading if fading else 1
        self.discounted += amount


class KpiAccount:
    def __init__(self, start: float, end: float) -> None:
        self._start, self._end = start, end
        self._records = KpiMeans()
        self._levels: dict[str, list[float]] = {}  # the level, since when, and the area so far

    def record(self, name: str, value: Any, now: float) -> None:
        value = read_kpi(name, value)
        if name in self._levels:
            raise _of_both_kinds(name)
        if self._start <= now <= self._end:
            self._records.add(name, value)

    def set_level(self, name: str, value: Any, now: float) -> None:
        value = read_kpi(name, value)
        if (level := self._levels.get(name)) is None:
            if name in self._records.sums:
                raise _of_both_kinds(name)
            self._levels[name] = [value, now, 0.0]
            refuse_too_many(self._levels)
        else:
            level[:] = value, now, self._area(level, now)

    def means(self, now: float) -> Kpis:
        time = min(now, self._end) - self._start
        levels = {
            name: self._area(level, now) / time if time > 0 else math.nan
            for name, level in self._levels.items()
        }
        return self._records.means() | levels

    def _area(self, level: list[float], now: float) -> float:
        value, since, area = level
        time = min(now, self._end) - max(since, self._start)
        return area + value * time if time > 0 else area


def _of_both_kinds(name: str) -> ContractError:
    return ContractError(f"the KPI {name!r} is both recorded and set as a level; use two names")
