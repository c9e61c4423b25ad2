"""The tree of a given size that best repeats some examples. It knows nothing of simulators.

scikit-learn grows a tree that is too large. Of its subtrees, the one is kept that makes the fewest
mistakes when each leaf takes the first allowed action of a ranking.
"""

import math
from itertools import pairwise, product
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from sojourn.analysis.explaining.examples import Examples
from sojourn.analysis.explaining.features import ActionParts, Control
from sojourn.analysis.explaining.tree import Leaf, Split, Tree
from sojourn.core.nested import Array

_MOST_CUTS = 255  # of one feature
_MOST_OPTIONS = 32  # of one choice, that splits try to tell apart
_OVERGROWTH = 6
_LEAVES_FOR_IMPORTANCE = 128
_LEAST_GAIN = 1e-4  # of all the weight, for which a leaf is added


class TreeFitter:
    def __init__(self, examples: Examples, parts: ActionParts) -> None:
        self._examples, self._parts = examples, parts
        self._cuts = [_round_cuts(values) for values in examples.features.T]
        # Ranks, since scikit-learn rounds to float32 and does not split gaps below 1e-7.
        ranks = map(np.searchsorted, self._cuts, examples.features.T)
        self._ranks = np.array(list(ranks), np.float32).T
        spreads = examples.controls.std(axis=0)
        self._spreads = np.where(spreads > 0, spreads, 1)

    def fit(self, leaves: int) -> Tree:
        """It has fewer leaves if more would gain nothing."""
        grown = self._grow(_OVERGROWTH * leaves, self._examples.weights).tree_
        options = self._subtrees(grown, 0, np.arange(len(self._examples)), leaves)
        price = _LEAST_GAIN * self._examples.weights.sum()
        return options[min(options, key=lambda size: options[size][0] + price * size)][1]

    def importance(self) -> Array:
        """Each feature's share in what a large tree explains. All 0 if free choices never vary."""
        weights = self._examples.weights * self._examples.is_free(self._parts)
        if not weights.any():
            return np.zeros(len(self._cuts))
        shares: Array = self._grow(_LEAVES_FOR_IMPORTANCE, weights).feature_importances_
        return shares

    def _grow(self, leaves: int, weights: Array) -> Any:
        """Squared error on one-hot choices is Gini impurity, so one tree serves any action."""
        examples = self._examples
        targets = [(examples.controls - examples.controls.mean(axis=0)) / self._spreads]
        for chosen in examples.choices.T:
            options, counts = np.unique(chosen, return_counts=True)
            targets.append(chosen[:, None] == options[np.argsort(-counts)[:_MOST_OPTIONS]])
        tree = DecisionTreeRegressor(
            max_leaf_nodes=leaves,
            min_weight_fraction_leaf=5 * _LEAST_GAIN,
            random_state=0,
        )
        return tree.fit(self._ranks, np.hstack(targets), weights)

    def _subtrees(
        self, grown: Any, node: int, rows: Array, most: int
    ) -> dict[int, tuple[float, Tree]]:
        """For each number of leaves, the least error below `node`, and the tree that has it."""
        best: dict[int, tuple[float, Tree]] = {1: self._leaf(rows)}
        if most == 1 or grown.children_left[node] < 0:
            return best
        feature, threshold = int(grown.feature[node]), grown.threshold[node]
        is_below, cut = self._ranks[rows, feature] <= threshold, self._cuts[feature][int(threshold)]
        below = self._subtrees(grown, grown.children_left[node], rows[is_below], most - 1)
        above = self._subtrees(grown, grown.children_right[node], rows[~is_below], most - 1)
        for (size, (error, low)), (more, (further, high)) in product(below.items(), above.items()):
            if size + more <= most and error + further < best.get(size + more, [math.inf])[0]:
                best[size + more] = error + further, Split(feature, float(cut), high, low)
        return best

    def _leaf(self, rows: Array) -> tuple[float, Leaf]:
        examples, rankings = self._examples, []
        weights, controls = examples.weights[rows], examples.controls[rows]
        means = np.average(controls, axis=0, weights=weights) if controls.size else np.zeros(0)
        error = float(weights @ (((controls - means) / self._spreads) ** 2).sum(axis=1))
        for choice, chosen in zip(self._parts.choices, examples.choices[rows].T, strict=True):
            allowed = examples.mask[rows, choice.offset : choice.offset + len(choice.labels)]
            ranking, missed = _rank_options(chosen, allowed, weights)
            rankings.append(ranking)
            error += missed
        settings = map(_round_control, means.tolist(), self._spreads.tolist(), self._parts.controls)
        return error, Leaf(tuple(rankings), tuple(settings))


def _rank_options(chosen: Array, allowed: Array, weights: Array) -> tuple[tuple[int, ...], float]:
    """First what is most often taken when it is allowed; then the same where that is forbidden.

    Also gives the weight of the rows in which the ranking leads to another choice.
    """
    ranking, missed = [], 0.0
    while len(chosen):
        taken = np.bincount(chosen, weights, allowed.shape[1])
        # Two more rows against each keep one that was hardly ever allowed from leading by luck.
        option = int(np.argmax(taken / (weights @ allowed + 2 * weights.mean())))
        ranking.append(option)
        missed += weights[allowed[:, option] & (chosen != option)].sum()
        rest = ~allowed[:, option]
        chosen, allowed, weights = chosen[rest], allowed[rest], weights[rest]
    return tuple(ranking), missed


def _round_cuts(values: Array) -> Array:
    """Where a feature may be cut: at whole values, or else at a short decimal between two."""
    points = np.unique(values)
    if len(points) > _MOST_CUTS:
        points = np.unique(np.quantile(values, np.linspace(0, 1, _MOST_CUTS + 1), method="lower"))
    if (values == values.round()).all():
        return points[:-1]
    return np.array([roundest_between(low, high) for low, high in pairwise(points.tolist())])


def roundest_between(low: float, high: float) -> float:
    """It keeps clear of both, so that float32 and float64 agree on which side they are."""
    middle, reach = low / 2 + high / 2, 0.999 * (high / 2 - low / 2)
    first = -math.floor(math.log10(max(abs(low), abs(high)))) - 1
    candidates = (round(middle, digits) + 0.0 for digits in range(first, first + 18))
    return next((each for each in candidates if abs(each - middle) < reach), low)


def _round_control(value: float, spread: float, control: Control) -> float:
    digits = 2 - math.floor(math.log10(min(spread, abs(value) or spread)))
    value = min(max(round(value, digits) + 0.0, control.low), control.high)
    return round(value) if control.is_whole else value
