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

    A tree finds steps and interactions. Two tests find the weak effects that it leaves.
    """
    found = [heeded_features(classification_tree(rows.inputs, rows.group), rows)]
    seen = rows.take(rows.weight > 0)
    following = seen.onward * value_tree(rows, rows.weight)[1].next[rows.weight > 0]
    outcomes = np.column_stack([seen.reward + following, seen.reward, rankdata(seen.reward)])
    parts = [np.arange(seen.size), *members_of(seen.group)]
    for members in (each for each in parts if len(each) >= 2 * MIN_SUPPORT):
        inputs, targets = seen.inputs[members], outcomes[members]
        partition = regression_tree(inputs, targets, ALPHA / len(parts))
        found += partition.significant_features, _overlooked(partition, inputs, targets, len(parts))
    return np.unique(np.concatenate(found))


def heeded_features(behaviour: Partition, rows: Rows) -> Array:
    """Those that sway the logged action. To miss one would count an action as tried where it never
    was, so every split counts.
    """
    return np.union1d(behaviour.features, _overlooked(behaviour, rows.inputs, rows.actions(), 1))


def _overlooked(partition: Partition, inputs: Array, targets: Array, rounds: int) -> Array:
    """The features that have a trend in a tree's residuals, or whose values each have a level."""
    leaf, ranks = partition(inputs), rankdata(inputs, axis=0)
    ranks, residuals = (standardized(x - group_means(leaf, x)) for x in (ranks, targets))
    noise = np.maximum(np.square(ranks).T @ np.square(residuals), len(inputs))
    squared_t = np.square(ranks.T @ residuals) / noise
    alpha = ALPHA / (2 * rounds * squared_t.size)
    is_jagged = [_analysis_of_variance(column, residuals) < alpha for column in inputs.T]
    return np.flatnonzero((squared_t.max(axis=1) > chi2.isf(alpha, 1)) | is_jagged)


def _analysis_of_variance(column: Array, residuals: Array) -> float:
    """The least p-value of Kruskal and Wallis's test, between the values of `column`."""
    values, level = np.unique(column, return_inverse=True)
    if not 2 < len(values) <= len(column) / 2:
        return 1.0
    between = np.square(group_means(level, standardized(rankdata(residuals, axis=0)))).sum(axis=0)
    return float(chi2.sf(between.max(), len(values) - 1))
