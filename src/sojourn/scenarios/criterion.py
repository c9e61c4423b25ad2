"""The one meaning of "better"."""

import math
from typing import NamedTuple, Self

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.nested import Array
from sojourn.scenarios.figures import Figures
from sojourn.scenarios.intervals import estimate_mean
from sojourn.scenarios.limits import Limit, Status
from sojourn.scenarios.outcomes import MEASURES

_BEST_FIRST: list[Status] = ["kept", "cannot tell", "broken"]


class Criterion(NamedTuple):
    """The figure that policies are judged by, and the limits that come before it."""

    column: str
    sign: int  # 1 where higher is better, and -1 where lower is
    limits: tuple[Limit, ...] = ()

    @classmethod
    def choose(
        cls, measure: object, objective: str, is_gamma_stated: bool, limits: tuple[Limit, ...] = ()
    ) -> Self:
        """`measure`, or else what training improves. A gamma that nobody stated is only a means.

        A measure is to be high and a KPI low, unless "max:" or "min:" leads its name.
        """
        if measure is None:
            measure = "discounted_return" if is_gamma_stated else "score"
            measure = "reward_rate" if objective == "average" else measure
        if not isinstance(measure, str) or not measure:
            raise InputError(f"measure must be the name of a measure or a KPI, not {measure!r}")
        if measure.startswith(("max:", "min:")):
            return cls(measure[4:], 1 if measure.startswith("max:") else -1, limits)
        return cls(measure, 1 if measure in MEASURES else -1, limits)

    @property
    def label(self) -> str:
        return MEASURES.get(self.column, self.column)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([self.column, *(limit.column for limit in self.limits)]))

    def refuse_unknown(self, figures: Figures) -> None:
        for column in self.columns:
            figures.refuse_unknown(column, "measure" if column == self.column else "limit")

    def samples(self, figures: Figures) -> Array:
        """Higher is better."""
        return self.sign * figures.samples(self.column)

    def fitness(self, figures: Figures) -> Array:
        """By the measure alone: a number for each policy, higher being better, or NaN for all.

        Those that fail in a scenario where another does not come last, the more so the more often.
        """
        samples, fails = self.samples(figures), figures.failures(self.column)
        if np.isnan(samples).all():
            return np.full(len(samples), np.nan)
        means = np.ma.masked_invalid(samples).mean(axis=1)
        failures, lowest = (fails & ~fails.all(axis=0)).sum(axis=1), means.min()
        penalty = failures * (1 + abs(lowest) + means.max() - lowest)
        return np.asarray(means.filled(lowest) - penalty)

    def statuses(self, figures: Figures) -> list[Status]:
        """For each policy, the worst of its limits."""
        kept: list[Status] = ["kept"] * len(figures.durations)
        by_policy = zip(kept, *(limit.statuses(figures) for limit in self.limits), strict=True)
        return [max(own, key=_BEST_FIRST.index) for own in by_policy]

    def margins(self, figures: Figures) -> Array:
        """By policy and limit, the mean room that is left."""
        by_limit = (limit.margins(figures) for limit in self.limits)
        return np.array([[estimate_mean(own).mean for own in each] for each in by_limit]).T

    def shortfalls(self, figures: Figures, *, at_worst: bool = False) -> Array:
        """How far each policy is from keeping the limits, by its means or by their intervals.

        Misses are squared, so that giving up one limit wholly is not the nearest way to keep two.
        """
        total = np.zeros(len(figures.durations))
        for limit in self.limits:
            margins = [estimate_mean(own) for own in limit.margins(figures)]
            room = np.array([np.fmin(m.mean, m.low) if at_worst else m.mean for m in margins])
            total += np.where(np.isnan(room), math.inf, room.clip(max=0) / limit.scale) ** 2
        return total

    def order(self, figures: Figures) -> list[int]:
        """The policies, best first: those that keep the limits by the measure, then the nearest."""
        tiers = np.array([_BEST_FIRST.index(each) for each in self.statuses(figures)])
        unsure, missed = (self.shortfalls(figures, at_worst=each) for each in (True, False))
        shortfalls = np.where(tiers == 1, unsure, missed)
        order: list[int] = np.lexsort(
            (-np.nan_to_num(self.fitness(figures)), shortfalls, tiers)
        ).tolist()
        return order
