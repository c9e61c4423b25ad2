"""Which features matter. Leaving the others out spares the few rows of a rare action."""

import numpy as np
from scipy.stats import chi2, rankdata

from sojourn.core.nested import Array
from sojourn.offline.estimation.models import (
    ALPHA,
    MIN_SUPPORT,
    Partition,
    classification_tree,
    regression_tree,
    standardized,
)
from sojourn.offline.estimation.rows import Rows, group_means, members_of
from sojourn.offline.estimation.values import value_tree


def relevant_features(rows: Rows) -> Array:
    """Those that sway the logged action, or what follows some action.

    A tree finds steps and interactions. A test for trends finds the weak effects that it leaves.
    """
    found = [heeded_features(classification_tree(rows.inputs, rows.group), rows)]
    seen = rows.take(rows.weight > 0)
    following = seen.onward * value_tree(rows, rows.weight)[1].next[rows.weight > 0]
    outcomes = np.column_stack([seen.reward + following, seen.reward, rankdata(seen.reward)])
    parts = [np.arange(seen.size), *members_of(seen.group)]
    for members in (each for each in parts if len(each) >= 2 * MIN_SUPPORT):
        inputs, targets = seen.inputs[members], outcomes[members]
        partition = regression_tree(inputs, targets)
        found += partition.significant_features, _trends(partition, inputs, targets, len(parts))
    return np.unique(np.concatenate(found))


def heeded_features(behaviour: Partition, rows: Rows) -> Array:
    """Those that sway the logged action. To miss one would count an action as tried where it never
    was, so every split counts.
    """
    return np.union1d(behaviour.features, _trends(behaviour, rows.inputs, rows.actions(), 1))


def _trends(partition: Partition, inputs: Array, targets: Array, rounds: int) -> Array:
    """The features that have a trend in a tree's residuals."""
    leaf, ranks = partition(inputs), rankdata(inputs, axis=0)
    ranks, residuals = (standardized(x - group_means(leaf, x)) for x in (ranks, targets))
    noise = np.maximum(np.square(ranks).T @ np.square(residuals), len(inputs))
    squared_t = np.square(ranks.T @ residuals) / noise
    return np.flatnonzero(squared_t.max(axis=1) > chi2.isf(ALPHA / (rounds * squared_t.size), 1))
