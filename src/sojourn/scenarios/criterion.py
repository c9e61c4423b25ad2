"""The one meaning of "better"."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from sojourn.core.errors import InputError, unknown_name
from sojourn.core.kpis import column_name
from sojourn.core.nested import Array
from sojourn.scenarios.intervals import linearised
from sojourn.scenarios.outcomes import MEASURES, Outcome


class Figures:
    """The outcomes of several policies on as many scenarios each, as a table for each figure."""

    def __init__(self, outcomes: Sequence[Sequence[Outcome]]) -> None:
        self._rows = [[each.figures() for each in own] for own in outcomes]
        self._durations, self._returns, ended = (
            np.array([[getattr(each, name) for each in own] for own in outcomes], float)
            for name in ("duration", "plain_return", "ended_in_warmup")
        )
        self.ended_in_warmup = ended.astype(bool)
        every = [each for own in outcomes for each in own]
        self.levels = {column_name(n) for each in every for n in each.kpis if n not in each.records}
        kpis = {column_name(name) for each in every for name in each.kpis}
        self.columns = [*MEASURES, *sorted(kpis)]

    def values(self, column: str) -> Array:
        """By policy and scenario. NaN where there is none; but a level is 0 until it is set."""
        unset = 0.0 if column in self.levels else np.nan
        return np.array([[row.get(column, unset) for row in own] for own in self._rows])

    def samples(self, column: str) -> Array:
        """Like `values`, but so that the mean of a row is that policy's figure.

        A rate is total reward over total time, and a level likewise its total area over that time.
        """
        if column == "reward_rate":
            numerators = self._returns
        elif column in self.levels:
            numerators = np.where(self._durations > 0, self.values(column) * self._durations, 0)
        else:
            return self.values(column)
        return np.array(list(map(linearised, numerators, self._durations)))

    def failures(self, column: str) -> Array:
        """Where a policy has no figure to its name, since that is NaN, or came to nothing."""
        return np.asarray(np.isnan(self.samples(column)) | self.ended_in_warmup)


class Criterion(NamedTuple):
    """The figure that policies are judged by."""

    column: str
    sign: int  # 1 where higher is better, and -1 where lower is

    @classmethod
    def choose(cls, measure: object, objective: str, is_gamma_stated: bool) -> Self:
        """`measure`, or else what training improves. A gamma that nobody stated is only a means.

        A measure is to be high and a KPI low, unless "max:" or "min:" leads its name.
        """
        if measure is None:
            measure = "discounted_return" if is_gamma_stated else "score"
            measure = "reward_rate" if objective == "average" else measure
        if not isinstance(measure, str) or not measure:
            raise InputError(f"measure must be the name of a measure or a KPI, not {measure!r}")
        if measure.startswith(("max:", "min:")):
            return cls(measure[4:], 1 if measure.startswith("max:") else -1)
        return cls(measure, 1 if measure in MEASURES else -1)

    @property
    def label(self) -> str:
        return MEASURES.get(self.column, self.column)

    def refuse_unknown(self, figures: Figures) -> None:
        if self.column not in figures.columns:
            raise unknown_name("measure", self.column, figures.columns)

    def samples(self, figures: Figures) -> Array:
        """Higher is better."""
        return self.sign * figures.samples(self.column)

    def fitness(self, figures: Figures) -> Array:
        """One number for each policy, higher being better, or NaN if none has the figure.

        Those that fail in a scenario where another does not come last, the more so the more often.
        """
        samples, fails = self.samples(figures), figures.failures(self.column)
        if np.isnan(samples).all():
            return np.full(len(samples), np.nan)
        means = np.ma.masked_invalid(samples).mean(axis=1)
        failures, lowest = (fails & ~fails.all(axis=0)).sum(axis=1), means.min()
        penalty = failures * (1 + abs(lowest) + means.max() - lowest)
        return np.asarray(means.filled(lowest) - penalty)
