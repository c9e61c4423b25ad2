"""Which situations are alike: the observed columns that matter, and a distance between states."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.tree import DecisionTreeRegressor

from sojourn.core.nested import Array
from sojourn.learn.offline.rows import Rows

_SIGNIFICANT = 21.0  # a squared t statistic that chance seldom reaches among all splits tried
_MAX_COLUMNS, _MAX_LABELS = 24, 48
_MAX_ROWS, _MAX_NUMBERS = 12_000, 1_000_000  # that the search for columns looks at
_FLAG_DISTANCE = 1.5  # in standard deviations of a number


class Features(NamedTuple):
    """Each is a column of the state, less its centre, or whether that column has a certain label."""

    column: Array
    label: Array  # NaN for a number
    centre: Array

    @classmethod
    def of(cls, states: Array, is_label: Array, columns: Array) -> Self:
        pairs = [(c, x) for c in columns for x in (_commonest(states[:, c]) if is_label[c] else [np.nan])]
        column, label = np.array(pairs).reshape(-1, 2).T
        column = column.astype(np.int64)
        return cls(column, label, np.median(states[:, column], axis=0) * np.isnan(label))

    def __call__(self, states: Array) -> Array:
        if not len(self.column):
            return np.zeros((len(states), 1))
        values = states[:, self.column]
        return np.where(np.isnan(self.label), values - self.centre, values == self.label)


class Metric:
    """Places states so that the Euclidean distance says how unlike they are.

    Attributes:
        dimensions: how many of the coordinates are amounts, and not flags.
    """

    def __init__(self, states: Array, is_label: Array, evidence: Array) -> None:
        """`evidence` is what `relevance` gives."""
        strongest = np.argsort(-evidence, kind="stable")[:_MAX_COLUMNS]
        self.features = Features.of(states, is_label, np.sort(strongest[evidence[strongest] > 0]))
        values = self.features(states)
        low, high = values.min(axis=0), values.max(axis=0)
        self._is_flag = ((values == low) | (values == high)).all(axis=0)
        usual = np.clip(values, *np.quantile(values, [0.01, 0.99], axis=0)).std(axis=0)
        spread = np.where(self._is_flag, (high - low) / _FLAG_DISTANCE, usual)
        self._spread = np.where(spread > 0, spread, np.where(high > low, high - low, 1))
        shares = evidence[self.features.column] / (evidence.max() or 1)
        weights = np.maximum(shares**0.25, 0.4) if len(shares) else 1
        self._weights = np.where(self._is_flag, 1, weights)
        self.dimensions = int((~self._is_flag).sum())

    def __call__(self, states: Array) -> Array:
        scaled = self.features(states) / self._spread
        # Far values are drawn in, so that a few of them do not leave all others in one spot.
        points: Array = np.where(self._is_flag, scaled, 3 * np.arcsinh(scaled / 3)) * self._weights
        return points


def relevance(rows: Rows, is_label: Array, rng: np.random.Generator) -> Array:
    """For each column, the evidence that it matters, or 0 if there is too little.

    It matters if it sways the logged action, or what follows at once, or how a column that
    matters changes. The rows of an episode are independent in these, as they are not in returns.
    """
    features = Features.of(rows.state, is_label, np.flatnonzero(np.ptp(rows.state, axis=0)))
    evidence = np.zeros(len(is_label))
    if not len(features.column):
        return evidence
    most = min(_MAX_ROWS, max(_MAX_NUMBERS // len(features.column), 1000))
    rows = rows.take(np.sort(rng.permutation(rows.size)[:most]))
    inputs = features(rows.state)
    hot = [column[:, None] == _commonest(column)[:12] for column in rows.choices.T]
    actions = np.column_stack([*hot, rankdata(rows.controls, axis=0)])
    with_actions = np.column_stack([inputs, actions])

    def weigh(given: Array, targets: Array) -> None:
        found = _split_evidence(given, targets)[: len(features.column)]
        np.maximum.at(evidence, features.column, found * (found > _SIGNIFICANT))

    weigh(inputs, actions)
    outcomes = np.column_stack([rows.reward, rankdata([rows.reward, rows.factor], axis=1).T])
    for part in _strata(rows):
        weigh(with_actions[part], outcomes[part])
    followed = np.zeros(len(is_label), bool)
    while (fresh := (evidence > 0) & ~followed).any() and followed.sum() < _MAX_COLUMNS:
        followed |= fresh
        if (evidence[features.column] > 0).all():
            break
        own = np.flatnonzero(fresh[features.column])[:_MAX_LABELS]
        changes = rankdata(features(rows.next_state)[:, own] - inputs[:, own], axis=0)
        for part in _strata(rows):
            part &= rows.factor > 0
            weigh(with_actions[part], changes[part])
    return evidence


def _commonest(column: Array) -> Array:
    labels, counts = np.unique(column, return_counts=True)
    commonest: Array = labels[np.argsort(-counts, kind="stable")[:_MAX_LABELS]]
    return commonest


def _strata(rows: Rows) -> Iterator[Array]:
    """All rows, and those of each kind of action: a column may matter for one of them only."""
    kinds = rows.choices[:, 0] if rows.choices.shape[1] else rows.controls[:, 0] > np.median(rows.controls[:, 0])
    yield rows.complete.copy()
    if len(common := _commonest(kinds)[:8]) > 1:
        yield from (rows.complete & (kinds == kind) for kind in common)


def _split_evidence(inputs: Array, targets: Array) -> Array:
    """For each input, the largest squared t statistic of any split on it in a small tree."""
    evidence = np.zeros(inputs.shape[1])
    if len(inputs) < 12 or not (varies := np.ptp(targets, axis=0) > 0).any():
        return evidence
    targets = targets[:, varies] - targets[:, varies].mean(axis=0)
    targets /= targets.std(axis=0)
    leaves = int(np.clip(len(inputs) // 40, 3, 32))
    tree = DecisionTreeRegressor(max_leaf_nodes=leaves, min_samples_leaf=5, random_state=0)
    within = tree.fit(inputs, targets).decision_path(inputs).T
    count = np.asarray(within.sum(axis=1))
    mean = within @ targets / count
    variance = within @ targets**2 / count - mean**2
    splits = np.flatnonzero(tree.tree_.children_left >= 0)
    sides = tree.tree_.children_left[splits], tree.tree_.children_right[splits]
    # The larger of two variances keeps one rare event, or the lack of one, from seeming certain.
    noise = sum(np.maximum(variance[side], variance[splits]) / count[side] for side in sides)
    squared_t = (mean[sides[0]] - mean[sides[1]]) ** 2 / (noise + 1e-9)
    np.maximum.at(evidence, tree.tree_.feature[splits], squared_t.max(axis=1, initial=0))
    return evidence
