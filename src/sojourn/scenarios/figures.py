"""Outcomes as tables of numbers, by policy and scenario."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sojourn.core.errors import InputError, unknown_name
from sojourn.core.kpis import column_name
from sojourn.core.nested import Array
from sojourn.core.sketches import Pooled, Sketch
from sojourn.core.statistics import Group, Statistic
from sojourn.scenarios.intervals import linearised
from sojourn.scenarios.outcomes import MEASURES, Outcome

_LEAST_SHARE_STEP = 0.002


class Figures:
    """The outcomes of several policies on as many scenarios each, as a table for each figure.

    Attributes:
        columns: the measures and the KPIs. Statistics and groups of those are there on request.
    """

    def __init__(self, outcomes: Sequence[Sequence[Outcome]]) -> None:
        self._outcomes, self._samples = outcomes, dict[str, Array]()
        self._rows = [[each.figures() for each in own] for own in outcomes]
        self.durations, self._returns, ended = (
            np.array([[getattr(each, name) for each in own] for own in outcomes], float)
            for name in ("duration", "plain_return", "ended_in_warmup")
        )
        self.ended_in_warmup = ended.astype(bool)
        every = [each for own in outcomes for each in own]
        self.levels = {column_name(n) for each in every for n in each.kpis if n not in each.records}
        kpis = {column_name(name) for each in every for name in each.kpis}
        self.columns = [*MEASURES, *sorted(kpis)]

    @cached_property
    def sketched(self) -> dict[str, Group | None]:
        """The columns that have records, each with its group if it is of one."""
        every = (each.sketches for own in self._outcomes for each in own)
        return {column: sketch.group for own in every for column, sketch in own.items()}

    def has(self, column: str) -> bool:
        return column in self.columns or Statistic.of(column).kpi in self.sketched

    def refuse_unknown(self, column: str, what: str = "measure") -> None:
        if self.has(column):
            return
        if (kpi := Statistic.of(column).kpi) in self.columns:
            raise InputError(
                f"{column} needs a KPI that is recorded or timed, and {kpi} is "
                + ("a level" if kpi in self.levels else "one of Sojourn's own measures")
            )
        groups = [name for name, group in self.sketched.items() if group and "[" in kpi]
        has_reward = self._returns.any() or len(self.columns) == len(MEASURES)
        raise unknown_name(what, kpi, groups or self.columns[0 if has_reward else len(MEASURES) :])

    def values(self, column: str) -> Array:
        """By policy and scenario. NaN where there is none; but a level is 0 until it is set."""
        if column not in self.columns and self.has(column):
            statistic = Statistic.of(column)
            sketches = self._sketches(statistic.kpi)
            return np.array([[_value_of(statistic, each) for each in own] for own in sketches])
        unset = 0.0 if column in self.levels else np.nan
        return np.array([[row.get(column, unset) for row in own] for own in self._rows])

    def samples(self, column: str) -> Array:
        """Like `values`, but so that the mean of a row is that policy's figure.

        A rate is total reward over total time, and a level likewise its total area over that time.
        A percentile, and the mean of a group, are those of all scenarios' records together.
        """
        if column not in self._samples:
            self._samples[column] = self._work_out(column)
        return self._samples[column]

    def failures(self, column: str) -> Array:
        """Where a policy has no figure to its name, since that is NaN, or came to nothing."""
        return np.asarray(np.isnan(self.samples(column)) | self.ended_in_warmup)

    def _work_out(self, column: str) -> Array:
        if column == "reward_rate":
            return np.array(list(map(linearised, self._returns, self.durations)))
        if column in self.levels:
            areas = np.where(self.durations > 0, self.values(column) * self.durations, 0)
            return np.array(list(map(linearised, areas, self.durations)))
        if column in self.columns or not self.has(column):
            return self.values(column)
        if (statistic := Statistic.of(column)).grows_with_time:
            return self.values(column)
        # A class may be absent from a scenario. A policy that records nothing at all has failed.
        absent = 0.0 if self.sketched[statistic.kpi] else np.nan
        return np.array([_pooled(statistic, own, absent) for own in self._sketches(statistic.kpi)])

    def _sketches(self, kpi: str) -> list[list[Sketch | None]]:
        return [[each.sketches.get(kpi) for each in own] for own in self._outcomes]


def _value_of(statistic: Statistic, sketch: Sketch | None) -> float:
    if sketch is None:
        return 0.0 if statistic.grows_with_time else math.nan
    if statistic.kind == "sum" or math.isnan(sketch.total):
        return sketch.total
    if statistic.kind == "percentile":
        return Pooled([sketch]).quantiles([statistic.share])[0]
    return sketch.records if statistic.kind == "count" else sketch.total / sketch.records


def _pooled(statistic: Statistic, sketches: list[Sketch | None], absent: float) -> Array:
    """A percentile's interval is Woodruff's (1952): that of the share below it, times a slope."""
    counts = np.array([each.records if each else 0 for each in sketches], float)
    totals = np.array([each.total if each else absent for each in sketches])
    is_usable = (counts > 0) & ~np.isnan(totals)
    if statistic.kind == "mean" or not is_usable.any():
        return linearised(totals, counts)
    pooled = Pooled(each for each, ok in zip(sketches, is_usable, strict=True) if each and ok)
    (quantile,), below = pooled.quantiles([statistic.share]), 0 * totals
    below[is_usable] = counts[is_usable] * pooled.shares_below(quantile)
    shares = linearised(below, counts)
    step = max(2 * np.nanstd(shares) / math.sqrt(is_usable.sum()), _LEAST_SHARE_STEP)
    around = np.clip([statistic.share - step, statistic.share + step], 0, 1)
    slope = np.ptp(pooled.quantiles(around.tolist())) / np.ptp(around)
    return np.asarray(quantile - slope * (shares - np.nanmean(shares)))
