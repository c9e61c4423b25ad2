"""Off-policy evaluation: what a policy is worth, from the logged decisions that agree with it.

The estimate is doubly robust (Kallus and Uehara, 2020). A model V of the values is corrected by its
own errors on those decisions, each weighted by how often the policy would make it:

    value = mean of V(start) + sum over decisions of weight * (reward + factor * V(next) - V)

The weights are the visits of the chain between cells, shared out by inverse propensity.
"""

from typing import NamedTuple, Self

import numpy as np

from sojourn.core.estimate import Estimate
from sojourn.core.nested import Array
from sojourn.offline.estimation.behaviour import Behaviour
from sojourn.offline.estimation.models import MIN_SUPPORT, standardized, strata
from sojourn.offline.estimation.rows import Rows
from sojourn.offline.estimation.values import AtStates, Chain, td_errors

MOST_UNSEEN = 0.05  # the chance of going beyond the log, up to which it is taken to be like the log
_FAR_BEYOND = 10  # times its extreme returns, where the chance is greater
_DRAWS = 2000
_MOST_CLUSTERS = 2000  # more episodes than this are resampled in groups


class Valuation(NamedTuple):
    """A policy's value, or the difference of two. Each array has an entry for each row."""

    mean: float
    weights: Array
    influence: Array  # on the estimate
    errors: Array  # of the corrected model
    unseen: Array  # the discounted chance of going on from there into what the log does not show
    bias: float = 0.0  # a bound on what it owes to amounts that are only near the policy's

    def minus(self, other: Self) -> Self:
        errors = np.where(self.weights > other.weights, self.errors, other.errors)
        weights, influence = self.weights - other.weights, self.influence - other.influence
        unseen = self.unseen - other.unseen
        return type(self)(self.mean - other.mean, weights, influence, errors, unseen, self.bias)

    def allowing_for(self, offsets: Array) -> Self:
        """`offsets` are from the policy's controls to the logged ones, in standard deviations.

        Over one of those, the outcome's slope and its bend are taken to be within its noise.
        """
        noise = np.sqrt(self.weights @ self.errors**2 / (self.weights.sum() or 1))
        apart = abs(self.weights @ offsets).sum() + (self.weights @ offsets**2).sum()
        return self._replace(bias=float(noise * apart))


def agreement(rows: Rows, behaviour: Behaviour, policy: Array) -> Array:
    """The inverse propensity of each row that took the policy's group, and else 0."""
    agrees = rows.group == policy
    weights: Array = rows.weight * agrees / np.maximum(behaviour.chance_of(policy), 1e-9)
    return weights


def cells_for(rows: Rows, weight: Array, scores: AtStates, fewest: float = MIN_SUPPORT) -> AtStates:
    """Cells of like states and like `scores`, each with the `fewest` rows of some weight or more.

    The scores together count as much as the features together.
    """
    now, following = map(
        np.column_stack, [(rows.inputs, scores.now), (rows.next_inputs, scores.next)]
    )
    used, width = weight > 0 if weight.any() else np.ones(rows.size, bool), rows.inputs.shape[1]
    parts = np.split(standardized(now[used]), [width], axis=1)
    targets = np.column_stack([part / np.sqrt(part.shape[1]) for part in parts])
    partition = strata(now[used], targets, min_samples_leaf=max(int(fewest), MIN_SUPPORT))
    return AtStates(partition(now), partition(following))


def evaluate(
    rows: Rows, judged: Array, weight: Array, model: AtStates, cells: AtStates
) -> tuple[Valuation, AtStates]:
    """By the rows that are `judged`. Also gives the corrected model."""
    chain, starts = Chain(cells, weight * judged, rows.onward), rows.is_start & judged
    visits = chain.visits(starts)[cells.now]
    values, weights = model.plus(chain.values(td_errors(rows, model))), visits * chain.share
    errors, mean = td_errors(rows, values), float(values.now[starts].mean())
    # As in the jackknife, a row's error is taken from the mean of the others in its cell.
    influence = weights * errors / np.maximum(1 - chain.share, 1 / MIN_SUPPORT)
    influence += starts * (values.now - mean) / starts.sum()

    unseen = weights * rows.factor * rows.is_open
    unseen += chain.is_empty[cells.now] * visits / np.bincount(cells.now)[cells.now]
    return Valuation(mean, weights, influence, errors, unseen), values


class Bootstrap:
    """95% intervals, by the Bayesian bootstrap over episodes (Rubin, 1981).

    A sample may have missed a rare outcome. So each bound is taken with one more episode, which has
    the log's most extreme error on that side (Gaffke, 2005). What the log does not show counts as
    its worst return for one bound, and as its best for the other (Manski, 1990).
    """

    def __init__(self, rows: Rows, judged: Array, errors: Array, rng: np.random.Generator) -> None:
        self._judged = judged
        self._cluster = np.unique(rows.episode[judged], return_inverse=True)[1] % _MOST_CLUSTERS
        self._draws = rng.exponential(size=(_DRAWS, self._cluster.max() + 2))
        self._errors = np.array([errors.min(initial=0), errors.max(initial=0)])
        returns = rows.returns()
        self._returns = np.array([returns.min(initial=0), returns.max(initial=0)])

    def interval(self, value: Valuation) -> Estimate:
        influence = np.bincount(self._cluster, value.influence[self._judged])
        chance = self._draws[:, 1:] @ (influence - influence.mean())
        sides = np.array([np.maximum(value.weights, 0), np.minimum(value.weights, 0)])
        typical = np.square(sides).sum(axis=1) / (sides.sum(axis=1) + 1e-300)
        extreme = np.outer(typical, self._errors)
        reach = _FAR_BEYOND if abs(value.unseen).sum() > MOST_UNSEEN else 1
        unseen = np.outer(value.unseen, reach * self._returns)
        low = np.quantile(chance + self._draws[:, 0] * extreme.min(), 0.025) + unseen.min(1).sum()
        high = np.quantile(chance + self._draws[:, 0] * extreme.max(), 0.975) + unseen.max(1).sum()
        return Estimate(
            value.mean, value.mean + float(low) - value.bias, value.mean + float(high) + value.bias
        )


def effective_count(weights: Array) -> float:
    """How many equal rows the positive ones of these weights are worth (Kish, 1965)."""
    more = np.maximum(weights, 0)
    return float(more.sum() ** 2 / (np.square(more).sum() or 1))


def robustness_value(gain: Valuation, amount: float, judged: Array) -> float:
    """The share of what is unexplained, in both action and outcome, that a hidden cause would have
    to explain to bias the gain by `amount` (Chernozhukov, Cinelli, Newey et al., 2022).
    """
    scale = judged.sum() * np.square(gain.weights * gain.errors).sum()
    ratio = amount**2 / max(scale, 1e-12 * amount**2, 1e-300)
    return float(2 / (1 + np.sqrt(1 + 4 / ratio))) if ratio else 0.0
