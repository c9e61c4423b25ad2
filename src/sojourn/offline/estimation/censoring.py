"""Decisions that were still running at the export. To drop them would favour slow actions."""

import numpy as np
from scipy.stats import rankdata

from sojourn.core.nested import Array
from sojourn.offline.estimation.models import regression_tree
from sojourn.offline.estimation.rows import Rows, members_of


def with_censoring_weights(rows: Rows) -> Rows:
    """Kaplan and Meier's weights, among decisions of one action and of a like duration."""
    if not rows.is_open.any():
        return rows
    weight, is_followed = rows.weight.copy(), np.flatnonzero(rows.weight)
    for same_action in (is_followed[part] for part in members_of(rows.group[is_followed])):
        inputs = rows.inputs[same_action]
        cells = regression_tree(inputs, rankdata(rows.duration[same_action]))(inputs)
        for alike in (same_action[part] for part in members_of(cells)):
            weight[alike] = kaplan_meier_weights(rows.duration[alike], rows.is_open[alike])
    return rows._replace(weight=weight)


def kaplan_meier_weights(duration: Array, is_open: Array) -> Array:
    """An open decision hands its weight to those that lasted longer (Efron, 1967).

    One that has outlasted every finished decision keeps its weight: nothing shows how it goes on.
    """
    order = np.lexsort([is_open, duration])
    later = np.arange(len(order))[::-1]
    hands_on = is_open[order] & ((~is_open[order])[::-1].cumsum()[::-1] > 0)
    weights = np.empty(len(order))
    weights[order] = np.cumprod(1 + hands_on / np.maximum(later, 1)) * ~hands_on
    return weights
