"""Which situations are alike: a distance between states, on the columns that matter."""

from typing import NamedTuple, Self

import numpy as np

from sojourn.core.nested import Array

MAX_COLUMNS, MAX_LABELS = 24, 48
_FLAG_DISTANCE = 1.5  # in standard deviations of a number


class Features(NamedTuple):
    """Each is a column of the state less its centre, or whether that column has some label."""

    column: Array
    is_label: Array
    level: Array  # the label, or the centre of a number

    @classmethod
    def of(cls, states: Array, is_label: Array, columns: Array) -> Self:
        pairs = [
            (c, level)
            for c in columns
            for level in (commonest(states[:, c]) if is_label[c] else [np.median(states[:, c])])
        ]
        column, level = np.array(pairs).reshape(-1, 2).T
        column = column.astype(np.int64)
        return cls(column, is_label[column], level)

    def __call__(self, states: Array) -> Array:
        if not len(self.column):
            return np.zeros((len(states), 1))
        values = states[:, self.column]
        return np.where(self.is_label, values == self.level, values - self.level)


class Metric(NamedTuple):
    """Places states so that the Euclidean distance says how unlike they are."""

    features: Features
    is_flag: Array
    spread: Array
    weights: Array

    @classmethod
    def of(cls, states: Array, is_label: Array, evidence: Array) -> Self:
        """`evidence` is what `relevance` gives."""
        strongest = np.argsort(-evidence, kind="stable")[:MAX_COLUMNS]
        features = Features.of(states, is_label, np.sort(strongest[evidence[strongest] > 0]))
        values = features(states)
        low, high = values.min(axis=0), values.max(axis=0)
        is_flag = ((values == low) | (values == high)).all(axis=0)
        usual = np.clip(values, *np.quantile(values, [0.01, 0.99], axis=0)).std(axis=0)
        spread = np.where(is_flag, (high - low) / _FLAG_DISTANCE, usual)
        spread = np.where(spread > 0, spread, np.where(high > low, high - low, 1))
        shares = evidence[features.column] / (evidence.max() or 1)
        weights = np.maximum(shares**0.25, 0.4) if len(shares) else 1
        return cls(features, is_flag, spread, np.where(is_flag, 1.0, weights))

    @property
    def dimensions(self) -> int:
        """How many of the coordinates are amounts, and not flags."""
        return int((~self.is_flag).sum())

    def __call__(self, states: Array) -> Array:
        scaled = self.features(states) / self.spread
        # Far values are drawn in, so that a few of them do not leave all others in one spot.
        points: Array = np.where(self.is_flag, scaled, 3 * np.arcsinh(scaled / 3)) * self.weights
        return points


def commonest(column: Array) -> Array:
    labels, counts = np.unique(column, return_counts=True)
    found: Array = labels[np.argsort(-counts, kind="stable")[:MAX_LABELS]]
    return found
