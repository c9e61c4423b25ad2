"""States as the inputs of a tree, and as points whose distance says how unlike they are."""

from typing import NamedTuple, Self

import numpy as np

from sojourn.core.nested import Array

MAX_LABELS = 64  # of one column; the rarer ones count as one


class Features(NamedTuple):
    """Each is a column of the state less its centre, or whether that column has some label."""

    column: Array
    is_label: Array
    level: Array  # the label, or the centre of a number

    @classmethod
    def of(cls, states: Array, is_label: Array) -> Self:
        pairs = [
            (c, level)
            for c in np.flatnonzero(np.ptp(states, axis=0))
            for level in (_commonest(states[:, c]) if is_label[c] else [np.median(states[:, c])])
        ]
        column, level = np.array(pairs).reshape(-1, 2).T
        column = column.astype(np.int64)
        return cls(column, is_label[column], level)

    def only(self, kept: Array) -> Self:
        return type(self)(*(field[kept] for field in self))

    def __call__(self, states: Array) -> Array:
        if not len(self.column):
            return np.zeros((len(states), 1))
        values = states[:, self.column]
        return np.where(self.is_label, values == self.level, values - self.level)


class Metric(NamedTuple):
    features: Features
    is_flag: Array
    spread: Array
    weights: Array

    @classmethod
    def of(cls, features: Features, states: Array) -> Self:
        values = features(states)
        spread = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1)
        return cls(features, np.zeros(len(spread), bool), spread, np.ones(len(spread)))

    def __call__(self, states: Array) -> Array:
        scaled = self.features(states) / self.spread
        # Far values are drawn in, so that a few of them do not leave all others in one spot.
        points: Array = np.where(self.is_flag, scaled, 3 * np.arcsinh(scaled / 3)) * self.weights
        return points


def _commonest(column: Array) -> Array:
    labels, counts = np.unique(column, return_counts=True)
    found: Array = labels[np.argsort(-counts, kind="stable")[:MAX_LABELS]]
    return found
