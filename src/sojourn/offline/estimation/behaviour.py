"""The behaviour policy: what the log did where, and so which actions it can speak for."""

import warnings

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import rankdata
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from sojourn.core.nested import Array
from sojourn.offline.estimation.action_groups import ActionGroups
from sojourn.offline.estimation.models import (
    MIN_SUPPORT,
    classification_tree,
    regression_tree,
    standardized,
)
from sojourn.offline.estimation.rows import Rows, distinct, members_of
from sojourn.offline.estimation.selection import heeded_features
from sojourn.policy.state_features import Features, Metric

_NEIGHBOURS = 2 * MIN_SUPPORT
_DIMENSIONS = 3
_FEWEST_NEARBY = 3  # decisions that took an action in a cell, and that lie beyond a state


class Behaviour:
    """A tree of the logged actions. It uses no outcome, so it is fitted to all the rows.

    Attributes:
        cell: each row's leaf.
        rates: for each leaf, how often each group was taken where it was allowed.
        propensity: for each row, the chance of each group.
        usual: for each row, the group of the commonest choices with their median controls.
        usual_controls: those controls.
    """

    def __init__(self, rows: Rows, groups: ActionGroups, features: Features) -> None:
        self.partition = classification_tree(rows.inputs, rows.group)
        self.cell = self.partition(rows.inputs)
        self._rows = rows
        heeded = features.only(heeded_features(self.partition, rows))
        self._points = _in_few_dimensions(Metric.of(heeded, rows.state)(rows.state), rows.actions())

        counts, offered = np.zeros((2, self.partition.count, groups.count + 1))
        np.add.at(counts, (self.cell, rows.group), 1)
        np.add.at(offered, self.cell, rows.allowed)
        self.rates = counts / np.maximum(offered, 1)
        self.propensity = self.rates[self.cell] * rows.allowed
        self.propensity /= np.maximum(self.propensity.sum(axis=1, keepdims=True), 1e-300)

        same_choices = (groups.choices[:, None] == groups.choices).all(axis=2)
        first_alike = same_choices.argmax(axis=1)  # stands for all groups with those choices
        commonest = first_alike[(self.rates[:, :-1] @ same_choices).argmax(axis=1)][self.cell]
        commonest = _commonest(rows, np.append(first_alike, -1)[rows.group], commonest)
        self.usual_controls = _median_controls(rows, groups, commonest)
        self.usual = self.if_allowed(groups(groups.choices[commonest], self.usual_controls))

    def if_allowed(self, groups: Array) -> Array:
        """A group for each row, or where the mask forbids it the commonest that is allowed."""
        is_allowed = self._rows.allowed[np.arange(len(groups)), groups]
        return np.where(is_allowed, groups, self.propensity[:, :-1].argmax(axis=1))

    def chance_of(self, groups: Array) -> Array:
        chances: Array = self.propensity[np.arange(len(groups)), groups]
        return chances

    def supports(self, group: int, asked: Array) -> Array:
        """Whether the log took `group` in the leaf of each of the rows `asked`, and all around it.

        Beside the edge of a rule, the nearest such decisions all lie to one side. They say nothing
        of the other side, however near it is (King and Zeng, 2006).
        """
        taken = np.flatnonzero((self._rows.group == group) & (self._rows.weight > 0))
        in_cell = np.bincount(self.cell[taken], minlength=self.partition.count)[self.cell[asked]]
        supported: Array = (in_cell >= _FEWEST_NEARBY) & self._rows.allowed[asked, group]
        if supported.any():
            supported[supported] = _surrounded(self._points[asked[supported]], self._points[taken])
        return supported


def _commonest(rows: Rows, taken: Array, by_tree: Array) -> Array:
    """Whichever guess at what was `taken` is right most often: a tree's, a score's or a table's.

    A rule that adds up its columns takes a tree many steps, and so does one that jumps from each
    value to the next. `taken` is -1 where that is too rare to guess.
    """
    known, own = taken >= 0, np.arange(rows.size)
    if not np.ptp(taken[known]):
        return by_tree
    inputs = standardized(rows.inputs)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        by_score = LogisticRegression().fit(inputs[known], taken[known]).predict(inputs)
    best: Array = max(by_tree, by_score, key=lambda guess: np.sum(guess == taken))

    state, votes = distinct(rows.inputs)[1], np.zeros((rows.size, taken.max() + 1))
    np.add.at(votes, (state[known], taken[known]), 1)
    votes = votes[state]
    votes[own, best] += 1.5  # so that one stray decision does not overrule it
    by_table: Array = votes.argmax(axis=1)
    votes[own[known], taken[known]] -= 1  # a table is judged by the other rows of each state
    return by_table if np.sum(votes.argmax(axis=1) == taken) > np.sum(best == taken) else best


def _median_controls(rows: Rows, groups: ActionGroups, commonest: Array) -> Array:
    """For each row, the median among like rows that had the choices of its `commonest` group."""
    controls: Array = groups.centres[commonest]
    for here in members_of(commonest) if controls.size else []:
        alike = (rows.choices == groups.choices[commonest[here[0]]]).all(axis=1)
        partition = regression_tree(rows.inputs[alike], rankdata(rows.controls[alike], axis=0))
        by_leaf = members_of(partition(rows.inputs[alike]))
        medians = np.array([median(rows.controls[alike][members]) for members in by_leaf])
        controls[here] = medians[partition(rows.inputs[here])]
    return controls


def median(controls: Array) -> Array:
    """Of each column, and always a value that was logged."""
    middle: Array = np.quantile(controls, 0.5, axis=0, method="nearest")
    return middle


def _in_few_dimensions(points: Array, actions: Array) -> Array:
    """In many, no point is surrounded, so amounts give way to scores that predict the action."""
    is_amount = np.array([len(np.unique(column)) > 2 for column in points.T])
    if is_amount.sum() <= _DIMENSIONS:
        return points
    amounts = standardized(points[:, is_amount])
    predicted = amounts @ np.linalg.lstsq(amounts, standardized(actions))[0]
    axes = np.linalg.svd(predicted.T @ predicted)[0]
    kept = np.clip(actions.shape[1] - 1, 1, _DIMENSIONS)  # the flags of a choice add up to 1
    return np.column_stack([points[:, ~is_amount], standardized(predicted @ axes[:, :kept])])


def _surrounded(points: Array, others: Array) -> Array:
    """Whether some of the nearest `others` lie beyond each point, as seen from their centre."""
    examples, kinds = distinct(points)
    places, place = distinct(others)
    nearest = list(range(1, min(_NEIGHBOURS, len(places)) + 1))
    near = KDTree(others[places]).query(points[examples], nearest)[1]
    offsets = others[places][near] - points[examples, None]
    is_beyond = np.matvec(offsets, offsets.mean(axis=1)) <= 0
    surrounded: Array = (np.bincount(place)[near] * is_beyond).sum(axis=1) >= _FEWEST_NEARBY
    return surrounded[kinds]
