"""Which observed columns matter. For each, the evidence that it does, or 0 if there is too little.

One matters if it sways the logged action, or what follows at once, or how a column that matters
changes. The rows of an episode are independent in these, as they are not in returns.
"""

from collections.abc import Iterator

import numpy as np
from scipy.stats import chi2, rankdata
from sklearn.tree import DecisionTreeRegressor

from sojourn.core.nested import Array
from sojourn.learn.offline.rows import Rows
from sojourn.learn.offline.similarity import MAX_COLUMNS, MAX_LABELS, Features, commonest

_SIGNIFICANT = 21.0  # a squared t statistic that chance seldom reaches among all splits tried
_FALSE_HABITS, _FALSE_EFFECTS = 0.05, 0.02  # the chances that some noise seems to have a trend
_MAX_ROWS, _MAX_NUMBERS = 12_000, 1_000_000  # that are looked at


def habit_relevance(rows: Rows, is_label: Array, rng: np.random.Generator) -> Array:
    """The columns that sway the logged action.

    To miss one is dangerous: an action would count as tried in places where it never was. So a
    test for trends, which needs fewer rows than one for splits, looks at what the splits leave.
    """
    features, rows = _sample(rows, is_label, rng)
    evidence = np.zeros(len(is_label))
    if not len(features.column):
        return evidence
    inputs, actions = features(rows.state), _actions(rows)
    found = _split_evidence(inputs, actions)
    found *= found > _SIGNIFICANT
    trends = _trend_evidence(inputs, _unexplained(actions, inputs[:, found > 0]), _FALSE_HABITS)
    np.maximum.at(evidence, features.column, np.maximum(found, trends))
    return evidence


def relevance(rows: Rows, is_label: Array, known: Array, rng: np.random.Generator) -> Array:
    """The `known` evidence, with that of the columns which sway the outcomes."""
    features, rows = _sample(rows, is_label, rng)
    evidence = known.copy()
    if not len(features.column):
        return evidence
    inputs = features(rows.state)
    with_actions = np.column_stack([inputs, _actions(rows)])

    def weigh(part: Array, targets: Array) -> None:
        found = _split_evidence(with_actions[part], targets[part])[: len(features.column)]
        np.maximum.at(evidence, features.column, found * (found > _SIGNIFICANT))

    reward = (rows.reward - rows.reward.mean()) / (rows.reward.std() or 1)
    outcomes = np.column_stack([reward, rankdata([reward, rows.factor], axis=1).T / rows.size])
    for part in _strata(rows):
        weigh(part, outcomes)
    weigh(rows.complete & (rows.factor == 0), outcomes)  # many logs pay only at the end
    if rows.complete.any():
        given = np.column_stack([inputs[:, evidence[features.column] > 0], _actions(rows)])
        rest = _unexplained(outcomes[rows.complete], given[rows.complete])
        trends = _trend_evidence(inputs[rows.complete], rest, _FALSE_EFFECTS)
        np.maximum.at(evidence, features.column, trends)
    followed = np.zeros(len(is_label), bool)
    while (fresh := (evidence > 0) & ~followed).any() and followed.sum() < MAX_COLUMNS:
        followed |= fresh
        if (evidence[features.column] > 0).all():
            break
        own = np.flatnonzero(fresh[features.column])[:MAX_LABELS]
        changes = rankdata(features(rows.next_state)[:, own] - inputs[:, own], axis=0)
        for part in _strata(rows):
            weigh(part & (rows.factor > 0), changes)
    return evidence


def _sample(rows: Rows, is_label: Array, rng: np.random.Generator) -> tuple[Features, Rows]:
    features = Features.of(rows.state, is_label, np.flatnonzero(np.ptp(rows.state, axis=0)))
    most = min(_MAX_ROWS, max(_MAX_NUMBERS // (len(features.column) or 1), 1000))
    return features, rows.take(np.sort(rng.permutation(rows.size)[:most]))


def _actions(rows: Rows) -> Array:
    flags = [column[:, None] == commonest(column)[:12] for column in rows.choices.T]
    return np.column_stack([*flags, rankdata(rows.controls, axis=0) / rows.size])


def _unexplained(targets: Array, given: Array) -> Array:
    tree = DecisionTreeRegressor(max_leaf_nodes=32, min_samples_leaf=20, random_state=0)
    given = given if given.size else np.zeros((len(targets), 1))
    rest: Array = targets - tree.fit(given, targets).predict(given).reshape(targets.shape)
    return rest


def _trend_evidence(inputs: Array, residuals: Array, false_alarms: float) -> Array:
    """For each input, the largest significant squared t statistic of a slope or a bend in it."""
    ranks = rankdata(inputs, axis=0) / len(inputs) - 0.5
    shapes = np.column_stack([ranks, abs(ranks)])
    shapes -= shapes.mean(axis=0)
    usual_noise = np.outer(np.square(shapes).mean(axis=0), np.square(residuals).sum(axis=0))
    noise = np.maximum(usual_noise, np.square(shapes).T @ np.square(residuals))
    squared_t = np.square(shapes.T @ residuals) / (noise + 1e-9)
    largest: Array = squared_t.max(axis=1).reshape(2, -1).max(axis=0)
    return np.where(largest > chi2.isf(false_alarms / squared_t.size, 1), largest, 0)


def _strata(rows: Rows) -> Iterator[Array]:
    """All rows, and those of each kind of action: a column may matter for one of them only."""
    kinds = (
        rows.choices[:, 0]
        if rows.choices.shape[1]
        else rows.controls[:, 0] > np.median(rows.controls[:, 0])
    )
    yield rows.complete.copy()
    if len(common := commonest(kinds)[:8]) > 1:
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
