"""The Lagrangian as a reward: each decision pays for what it adds to the measure and the limits."""

import math

import numpy as np

from sojourn.core.discount import log_of
from sojourn.core.nested import Array
from sojourn.core.objective import RecentRate
from sojourn.core.statistics import Statistic
from sojourn.core.tallies import Tally, tallies_in
from sojourn.core.transitions import Transitions
from sojourn.learn.learner import Problem
from sojourn.scenarios.criterion import Criterion
from sojourn.scenarios.figures import Figures
from sojourn.scenarios.limits import Limit
from sojourn.scenarios.outcomes import MEASURES
from sojourn.scenarios.prices import Prices
from sojourn.training.redistribution import Redistribution

_MEMORY = 20_000  # decisions, of the measure's recent mean


def tallies_for(criterion: Criterion) -> list[Tally]:
    """The measure's, and then each limit's. A percentile as the measure goes by the mean."""
    tallies = [Tally(Statistic.of(criterion.column).kpi)]
    for limit in criterion.limits:
        kind, kpi, _ = Statistic.of(limit.column)
        tallies.append(Tally(kpi, limit.bound if kind == "percentile" else None))
    return tallies


class PricedRewards:
    """A mean is below a bound just if its cases, each less that bound, add up to less than 0.

    So every figure becomes a sum over decisions. A KPI that is the measure takes the place of the
    env's reward, and its cases count from their recent mean (Dinkelbach, 1967).
    """

    def __init__(self, criterion: Criterion, gamma: float, problem: Problem) -> None:
        self._criterion, self._tallies, self._gamma = criterion, tallies_for(criterion), gamma
        self._recent = RecentRate()
        self.redistribution = None
        if criterion.limits and Redistribution.suits(problem):
            self.redistribution = Redistribution(problem, len(self._tallies))

    def priced(self, batch: Transitions, prices: Prices | None) -> Transitions:
        """The prices then follow how these decisions keep the limits."""
        criterion, tallies = self._criterion, tallies_in(batch, self._tallies)
        charges: Array | float = 0
        if prices:
            self._let_follow(prices, batch, tallies)
            if self.redistribution:
                length = prices.figures.durations.mean()
                tallies = self.redistribution.shared_out(batch, tallies, length)
            weight = self._weight_of(criterion.column, prices.figures)
            charges = weight * prices.values @ self._rooms(batch, tallies, prices.figures)
        batch = batch[:]
        if criterion.column not in MEASURES:
            totals, weights = tallies[:, 0].T
            self._recent.add(totals.sum(), weights.sum(), len(batch) / _MEMORY)
            kind = Statistic.of(criterion.column).kind
            own = _excess(kind, totals, weights, self._recent.rate or 0)
            batch.reward = batch.discounted_reward = criterion.sign * own
        batch.reward = batch.reward + charges
        batch.discounted_reward = batch.discounted_reward + charges
        return batch

    def _rooms(self, batch: Transitions, tallies: Array, figures: Figures) -> Array:
        """By limit and decision, what that adds to the room that its scenario leaves."""
        return np.array(
            [
                limit.sign
                * _excess_over(limit, batch, *tallies[:, index].T)
                / self._weight_of(limit.column, figures)
                for index, limit in enumerate(self._criterion.limits, 1)
            ]
        )

    def _let_follow(self, prices: Prices, batch: Transitions, tallies: Array) -> None:
        figures, margins, shares = prices.figures, [], []
        played = batch.duration.sum() / (figures.durations.mean() or math.inf)  # in scenarios
        rooms = self._rooms(batch, tallies, figures).sum(axis=1)
        for index, (limit, room) in enumerate(zip(self._criterion.limits, rooms, strict=True), 1):
            # A KPI that comes with the last step tells of a whole scenario at once.
            seen = tallies[:, index, 1].sum() / self._weight_of(limit.column, figures)
            is_total = _is_a_total(limit.column)
            seen = played if is_total or limit.column in MEASURES else seen
            margins.append(room / seen - limit.sign * limit.bound * is_total if seen else math.nan)
            shares.append(seen / (played or math.inf))
        prices.follow(np.array(margins), len(batch), np.array(shares))

    def _weight_of(self, column: str, figures: Figures) -> float:
        """What a scenario's sum over decisions is divided by, to give this figure."""
        statistic, time = Statistic.of(column), float(figures.durations.mean()) or 1
        if column == "discounted_return":
            return max(-log_of(self._gamma) * time, 1) if self._gamma else time
        if column == "reward_rate" or column in figures.levels:
            return time
        if _is_a_total(column):
            return 1
        return float(np.nan_to_num(figures.values(f"count:{statistic.kpi}")).mean()) or 1


def _is_a_total(column: str) -> bool:
    return column in MEASURES.keys() - {"reward_rate"} or Statistic.of(column).grows_with_time


def _excess_over(limit: Limit, batch: Transitions, totals: Array, weights: Array) -> Array:
    if limit.column in MEASURES:
        return batch.reward - limit.bound * batch.duration * (limit.column == "reward_rate")
    kind, _, share = Statistic.of(limit.column)
    if kind != "percentile":
        return _excess(kind, totals, weights, limit.bound)
    # The slope of an exponential tail. Where it is another, the price makes up for it.
    slope = limit.scale / ((share - 1) * math.log(1 - share))
    return slope * (totals - (1 - share) * weights)


def _excess(kind: str, totals: Array, weights: Array, centre: float) -> Array:
    return weights if kind == "count" else totals if kind == "sum" else totals - centre * weights
