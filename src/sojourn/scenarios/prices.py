"""Prices for limits, by dual ascent: each rises while training breaks its limit, and else falls."""

import numpy as np

from sojourn.core.nested import Array
from sojourn.scenarios.criterion import Criterion
from sojourn.scenarios.figures import Figures
from sojourn.scenarios.intervals import estimate_mean

_GAIN, _MOST_STEP = 8, 0.4  # in the logarithm of a price, for a whole miss and twice the decisions
_HEAD_START = 50_000  # decisions, that the first steps count as having come before
_RECENT, _LATE = 0.05, 0.15  # of the decisions so far: for the miss, and for the reported price
_MOST_MISS = 0.5
_AIM, _CAUTIOUS_AIM = 0.03, 0.3  # inside a limit, so that a test can tell that it is kept
_CURVATURE = 2
_OFFSET_STEP = 0.3
_RANGE = np.log([1e-3, 1e4])  # of an elasticity
_SLACK = 0.15  # with this much room left for long, a limit costs nothing


class Prices:
    """Each is in units of the measure for one unit of its limit.

    It is an elasticity, which starts at 1, times the measure's size over the limit's scale. A miss
    is in that scale too, so no unit matters. Prices `follow` all that a learner plays. But it is
    the greedy policy that must keep the limits, so checks of that `calibrate` them.

    Attributes:
        figures: those of the last check.
        caution: from 0 to 1, how far inside the limits to aim. It has no part in their `worth`.
    """

    def __init__(self, criterion: Criterion, first: Figures, budget: float) -> None:
        """`first` are the figures of any one policy, for their sizes."""
        self._criterion, self._sizes = criterion, list[float]()
        self._scales = np.array([limit.scale for limit in criterion.limits])
        for index, limit in enumerate(criterion.limits):
            if not limit.bound:
                self._scales[index] = abs(np.nan_to_num(limit.margins(first)).mean()) or 1
        self._logs, self._misses, self._offsets = np.zeros((3, len(self._scales)))
        self._late = np.zeros((2, len(self._scales)))  # the means of the logs and the misses
        self._decisions = min(_HEAD_START, budget / 2)
        self.figures, self.caution = first, 0.0
        self._note_size(first)

    @property
    def values(self) -> Array:
        """With a part that is proportional to the recent miss, against swings (Stooke, 2020)."""
        return np.asarray(np.exp(self._logs + _CURVATURE * self._aimed_misses) * self._units)

    def follow(self, margins: Array, decisions: float, weights: Array | float = 1) -> None:
        """`margins` are the room that so many decisions have left, or NaN.

        `weights` say how much each tells, beside what is usual for that many.
        """
        self._decisions += decisions
        share = decisions / self._decisions
        news = np.where(np.isfinite(margins), -margins / self._scales - self._misses, 0)
        self._misses += np.minimum(weights * share / _RECENT, 1) * news
        steps = np.clip(_GAIN * share * self._aimed_misses, -_MOST_STEP, _MOST_STEP)
        self._logs = np.clip(self._logs + steps, *_RANGE)
        self._late += (
            min(share / _LATE, 1)
            * (not self.caution)
            * (np.array([self._logs, self._aimed_misses]) - self._late)
        )

    def calibrate(self, greedy: Figures) -> None:
        self.figures = greedy
        self._note_size(greedy)
        misses = -self._criterion.margins(greedy)[0] / self._scales
        offsets = np.where(np.isnan(misses), self._offsets, misses - self._misses)
        self._offsets += _OFFSET_STEP * (offsets.clip(-2, 2) - self._offsets)

    def fitness(self, figures: Figures, decisions: float) -> Array:
        """For a generation, which they then follow: the augmented Lagrangian of each member."""
        margins = np.ma.masked_invalid(self._criterion.margins(figures))
        misses = -margins / self._scales + self._offsets + self._aim
        misses = misses.filled(misses.max(axis=0).filled(0) + 1)
        charges = np.maximum(1 + _CURVATURE * misses, 0) ** 2 / (2 * _CURVATURE)
        fitness = self._criterion.fitness(figures) - charges @ (
            np.exp(self._logs) * self._units * self._scales
        )
        self.follow(
            np.array([np.median(own.compressed() if own.count() else np.nan) for own in margins.T]),
            decisions,
        )
        return np.asarray(fitness)

    def worth(self) -> dict[str, float]:
        """What one more unit of each limit would gain. It is 0 for one that costs nothing.

        None is known while a limit is still well missed, since its price then only climbs.
        """
        if (self._late[1] > _SLACK).any():
            return {}
        worth = np.exp(self._late[0]) * self._units * (self._late[1] > -_SLACK)
        pairs = sorted(zip(worth.tolist(), self._criterion.limits, strict=True))
        return {limit.column: price for price, limit in pairs}  # of two bounds, the dearer

    @property
    def _aim(self) -> float:
        return _AIM + self.caution * (_CAUTIOUS_AIM - _AIM)

    @property
    def _aimed_misses(self) -> Array:
        return np.asarray(
            np.clip(self._misses + self._offsets + self._aim, -_MOST_MISS, _MOST_MISS)
        )

    @property
    def _units(self) -> Array:
        return np.asarray(np.median(self._sizes or [1]) / self._scales)

    def _note_size(self, figures: Figures) -> None:
        size = abs(estimate_mean(self._criterion.samples(figures)[0]).mean)
        self._sizes += [size] * bool(size > 0)
