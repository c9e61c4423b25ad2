"""Trees that divide states into cells.

A tree is grown large and then pruned. A split must be significant by Bonferroni's bound, for a test
at each row and feature, or else lead to splits that make up for it.
"""

from typing import Any

import numpy as np
from scipy.stats import chi2
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sojourn.core.nested import Array

MIN_SUPPORT = 8  # logged decisions, below which no mean is relied on
FEW_ROWS = 100  # so few decisions can miss a loss that comes once in a hundred
MAX_LEAVES = 256
ALPHA = 0.05
_MAX_ROWS = 20_000  # on which a regression is fitted


class Partition:
    """The leaves of a decision tree, numbered from 0.

    Attributes:
        nodes: scikit-learn's arrays for the tree before pruning.
        is_split: the nodes that still split.
        leaf_of_node: the leaf that each other node is, or lies below.
    """

    def __init__(self, tree: Any, surplus: Array | None = None) -> None:
        """A subtree is kept if the `surplus` of its splits, by node, adds up to more than 0."""
        self.nodes = nodes = tree.tree_
        children = np.column_stack([nodes.children_left, nodes.children_right])
        splits = np.flatnonzero(children[:, 0] >= 0)
        worth = np.zeros(nodes.node_count)
        for node in splits[::-1]:
            own = 1 if surplus is None else surplus[node]
            worth[node] = max(own + worth[children[node]].sum(), 0)
        self.is_split, top = worth > 0, np.arange(nodes.node_count)
        for node in splits:
            if not self.is_split[node]:
                self.is_split[children[node]], top[children[node]] = False, top[node]
        self.leaf_of_node = np.searchsorted(np.unique(top[~self.is_split]), top)
        self._is_significant = self.is_split if surplus is None else self.is_split & (surplus > 0)
        self.count = int(self.is_split.sum()) + 1

    def __call__(self, inputs: Array) -> Array:
        leaves: Array = self.leaf_of_node[self.nodes.apply(np.asarray(inputs, np.float32))]
        return leaves

    @property
    def features(self) -> Array:
        """Those that it splits on."""
        return np.unique(self.nodes.feature[self.is_split])

    @property
    def significant_features(self) -> Array:
        """Those that it splits on for their own sake, and not to make way for other splits."""
        return np.unique(self.nodes.feature[self._is_significant])


def strata(inputs: Array, scores: Array, **limits: float) -> Partition:
    """Cells within which `scores`, which are free of noise, vary little."""
    tree = DecisionTreeRegressor(max_leaf_nodes=MAX_LEAVES, random_state=0, **limits)
    return Partition(tree.fit(inputs, scores))


def regression_tree(inputs: Array, targets: Array, alpha: float = ALPHA) -> Partition:
    """Cells between which the mean of some target differs by more than chance."""
    step = len(inputs) // _MAX_ROWS + 1
    inputs, targets = inputs[::step], standardized(targets[::step].reshape(-1, targets[0].size))
    tree = DecisionTreeRegressor(
        max_leaf_nodes=MAX_LEAVES, min_samples_leaf=MIN_SUPPORT, random_state=0
    ).fit(inputs, targets)
    nodes, count = tree.tree_, tree.tree_.n_node_samples[:, None]
    mean = nodes.value[:, :, 0]
    variance = tree.decision_path(inputs).T @ targets**2 / count - mean**2
    left, right = nodes.children_left, nodes.children_right
    # The larger of two variances keeps one rare event, or the lack of one, from seeming certain.
    noise = sum(np.maximum(variance[side], variance) / count[side] for side in (left, right))
    squared_t = ((mean[left] - mean[right]) ** 2 / (noise + 1e-12)).max(axis=1)
    return Partition(tree, squared_t - chi2.isf(alpha / (inputs.size * mean.shape[1]), 1))


def classification_tree(inputs: Array, classes: Array) -> Partition:
    """Cells between which the chances of the classes differ by more than chance."""
    per_bit = 2 * np.log(2)  # of deviance
    tree = DecisionTreeClassifier(
        criterion="entropy",
        max_leaf_nodes=4 * MAX_LEAVES,
        min_impurity_decrease=np.log(len(inputs)) / (per_bit * len(inputs)),
        random_state=0,
    ).fit(inputs, classes)
    nodes, count = tree.tree_, tree.tree_.n_node_samples
    deviance = per_bit * count * nodes.impurity
    gain = deviance - deviance[nodes.children_left] - deviance[nodes.children_right]
    freedom = np.maximum(np.count_nonzero(nodes.value[:, 0], axis=1) - 1, 1)
    return Partition(tree, gain - chi2.isf(ALPHA / inputs.size, freedom))


def standardized(columns: Array) -> Array:
    """With a mean of 0 and a variance of 1, or all 0 where they differ only by rounding."""
    spread = columns.std(axis=0)
    varies = spread > 1e-9 * abs(columns).max(axis=0)
    scaled: Array = (columns - columns.mean(axis=0)) * varies / np.where(varies, spread, 1)
    return scaled
