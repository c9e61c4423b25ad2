"""The log's states, divided into small boxes, and what the log did in each."""

import numpy as np
from scipy.spatial import KDTree

from sojourn.core.nested import Array
from sojourn.learn.offline.action_groups import ActionGroups
from sojourn.learn.offline.neighbours import Neighbours
from sojourn.learn.offline.rows import Rows, distinct
from sojourn.learn.offline.similarity import Metric

MIN_SUPPORT = 8  # logged decisions that must surround a situation for their action to be taken
_MAX_SITUATIONS = 1024
_PRIOR_ROWS = 3  # the weight of the habit nearby, beside a situation's own decisions


class Situations:
    """The leaves of a decision tree. Where the log has few different states, each is one.

    Attributes:
        points: where a typical state of each lies.
        states: those states.
        frequency: how often the log takes each group of actions in each.
        supported: the groups that the log has taken all around each.
        habit: the frequency among those alone.
    """

    def __init__(self, rows: Rows, metric: Metric, group: Array, groups: ActionGroups) -> None:
        from sklearn.tree import DecisionTreeRegressor  # slow to import, and only fitting needs it

        self.metric, features, points = metric, metric.features(rows.state), metric(rows.state)
        habits = _habits(features, group, groups.count + 1)
        examples, kinds = distinct(points)
        # Boxes follow the edges of the log's own rule first, and then cut what is still wide.
        usual = habits[examples, :-1] @ groups.points()
        self.tree = DecisionTreeRegressor(max_leaf_nodes=_MAX_SITUATIONS, random_state=0)
        self.tree.fit(features[examples], np.column_stack([points[examples], usual]))
        self.number_of_node = (self.tree.tree_.children_left < 0).cumsum() - 1

        own = self.of(rows.state)
        centres = self.tree.predict(features[examples])[kinds, : points.shape[1]]
        by_distance = np.lexsort([np.square(points - centres).sum(axis=1), own])
        typical = by_distance[np.unique(own[by_distance], return_index=True)[1]]
        self.points, self.states = points[typical], rows.state[typical]
        counts = _PRIOR_ROWS * habits[typical]
        np.add.at(counts, (own, group), 1)
        self.frequency = counts / counts.sum(axis=1, keepdims=True)
        counts[:, -1] = 0  # actions too rare to have a group
        self.usual = counts.argmax(axis=1)

        self.supported = np.zeros(counts.shape, bool)
        for number in range(groups.count):
            taken = points[(group == number) & rows.complete]
            self.supported[:, number] = _surrounded(taken, self.points, metric.dimensions)
        self.supported[np.arange(len(counts)), self.usual] = True
        self.habit = counts * self.supported + 1e-9 * self.supported
        self.habit /= self.habit.sum(axis=1, keepdims=True)
        self._rows, self._points, self._group = rows, points, group

    def of(self, states: Array) -> Array:
        numbers: Array = self.number_of_node[self.tree.apply(self.metric.features(states))]
        return numbers

    def controls(self, chosen: Array) -> Array:
        """For a group in each situation, the median controls of its nearest logged actions."""
        controls = np.zeros((len(chosen), self._rows.controls.shape[1]))
        for number in np.unique(chosen) if controls.size else []:
            members, here = np.flatnonzero(self._group == number), chosen == number
            if len(members):
                ranks = list(range(1, min(MIN_SUPPORT + 1, len(members)) + 1))
                nearest = KDTree(self._points[members]).query(self.points[here], ranks)[1]
                near = self._rows.controls[members[nearest]]
                controls[here] = np.quantile(near, 0.5, axis=1, method="nearest")
        return controls


def neighbours_among(points: Array, situations: Array, dimensions: int) -> Neighbours:
    examples, kinds = distinct(points)
    least = max(MIN_SUPPORT, 3 * dimensions + 2)
    return Neighbours.find(points[examples], np.bincount(kinds), situations, least)


def _surrounded(points: Array, situations: Array, dimensions: int) -> Array:
    if len(points) < MIN_SUPPORT:
        return np.zeros(len(situations), bool)
    near = neighbours_among(points, situations, dimensions)
    surrounded: Array = (near.outlying(dimensions) < 1) & ~near.in_a_gap(dimensions)
    return surrounded


def _habits(features: Array, group: Array, groups: int) -> Array:
    """The chance of each group in each row, from a tree that makes only significant splits."""
    from sklearn.tree import DecisionTreeClassifier

    freedom = len(np.unique(group)) - 1
    by_chance = freedom + 5 * np.sqrt(freedom) + 10  # of twice the gain in log-likelihood
    least_gain = by_chance / (2 * np.log(2) * len(group))
    tree = DecisionTreeClassifier(
        criterion="entropy", min_impurity_decrease=least_gain, random_state=0
    )
    habits = np.zeros((len(group), groups))
    habits[:, np.unique(group)] = tree.fit(features, group).predict_proba(features)
    return habits
