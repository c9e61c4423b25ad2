"""From logged decisions to a policy and its worth: make it on some episodes, judge it on others."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from sojourn.core.nested import Array
from sojourn.learn.offline.action_groups import ActionGroups
from sojourn.learn.offline.improvement import rank_actions
from sojourn.learn.offline.judging import Judge, Judgement
from sojourn.learn.offline.prospects import Prospects
from sojourn.learn.offline.relevance import habit_relevance, relevance
from sojourn.learn.offline.rows import Rows
from sojourn.learn.offline.similarity import Metric
from sojourn.learn.offline.situations import Situations, neighbours_among
from sojourn.learn.offline.tree_policy import Tree
from sojourn.spaces.actions import ActionCodec

_LARGEST = np.finfo(np.float32).max
_MARGIN = 0.05  # of a column's logged range, within which a state beyond it still counts as known
_ALIKE = 0.25  # the distance, for each amount observed, within which situations count as alike
_SLACK = 1.5  # how much farther than the log's own a new state may lie from its situation


class Fitted(NamedTuple):
    tree: Tree
    prospects: Prospects
    judgement: Judgement
    is_vetoed: bool  # the held-out episodes spoke against the departures, so it makes none
    repeats_log: bool  # it takes the very action of every logged decision
    columns: list[int]  # of the state, which the policy looks at
    share_without_choice: float  # of the decisions, at which the log supports one action only
    share_ungrouped: float  # whose action is too rare to be considered


def fit_policy(
    training: Rows,
    held_out: Rows,
    is_label: Array,
    codec: ActionCodec,
    rng: np.random.Generator,
    show: Callable[[float, str], None],
) -> Fitted:
    show(0.05, "finding the columns that matter")
    groups = ActionGroups(training.choices, training.controls)
    group = groups(training.choices, training.controls)
    whole = training.followed_by(held_out)  # what was tried where says nothing of the outcomes
    evidence = relevance(training, is_label, habit_relevance(whole, is_label, rng), rng)
    metric = Metric.of(training.state, is_label, evidence)

    show(0.25, "learning a policy")
    situations = Situations(training, metric, group, groups)
    ranks = rank_actions(training, situations, group, groups, codec.branches)
    outputs = (
        _outputs(scores, situations, groups, codec) for scores in (ranks, situations.habit[:, :-1])
    )
    tree = _tree_of(situations, training.state, *outputs)

    def act(states: Array, mask: Array | None) -> tuple[Array, Array]:
        scores, controls = np.split(tree.outputs_for(states), [codec.branches.sum()], axis=1)
        return codec.encode(codec.decode(codec.best(scores, mask), controls))

    def policy(states: Array, mask: Array | None) -> Array:
        return groups(*act(states, mask))

    show(0.6, "judging it on other episodes")
    # A column that only the held-out episodes show to matter must not be ignored in judging.
    evidence = relevance(held_out, is_label, evidence, rng)
    judge = Judge(held_out, Metric.of(held_out.state, is_label, evidence), groups)
    judgement = judge.judge(policy, whole.reward)

    if is_vetoed := judgement.gain.mean < -judgement.noise / 2:
        tree = tree._replace(outputs=tree.usual_outputs)
        judgement = judge.judge(policy, whole.reward)

    show(0.95, "counting the support")
    advised = policy(situations.states, None)
    values = judge.prospects(situations, advised)
    taken = groups(whole.choices, whole.controls)
    choices, controls = act(whole.state, whole.mask)
    return Fitted(
        tree,
        _prospects(situations, advised, values, whole.state, taken),
        judgement,
        is_vetoed,
        np.array_equal(choices, whole.choices) and np.allclose(controls, whole.controls),
        np.unique(metric.features.column).tolist(),
        float((situations.supported.sum(axis=1) == 1)[situations.of(training.state)].mean()),
        float((group == groups.count).mean()),
    )


def _outputs(
    scores: Array, situations: Situations, groups: ActionGroups, codec: ActionCodec
) -> Array:
    """A choice scores as the best group that has it. The controls are those of the best of all."""
    by_choice = np.full((len(scores), codec.branches.sum()), -1.0)
    for number, flags in enumerate(groups.choices + codec.branches.cumsum() - codec.branches):
        by_choice[:, flags] = np.maximum(by_choice[:, flags], scores[:, [number]])
    return np.column_stack([by_choice, situations.controls(scores.argmax(axis=1))])


def _tree_of(situations: Situations, states: Array, outputs: Array, usual_outputs: Array) -> Tree:
    nodes, features = situations.tree.tree_, situations.metric.features
    is_split, is_number = nodes.children_left >= 0, ~features.is_label
    centre, least, most = np.repeat([[0.0], [-_LARGEST], [_LARGEST]], states.shape[1], axis=1)
    numbers = features.column[is_number]
    centre[numbers] = features.level[is_number]
    low, high = (ends(states[:, numbers], axis=0) - centre[numbers] for ends in (np.min, np.max))
    least[numbers], most[numbers] = low - _MARGIN * (high - low), high + _MARGIN * (high - low)

    column, label = np.zeros(nodes.node_count, np.int64), np.full(nodes.node_count, np.nan)
    column[is_split] = features.column[nodes.feature[is_split]]
    label[is_split] = np.where(is_number, np.nan, features.level)[nodes.feature[is_split]]
    children = np.column_stack([nodes.children_left, nodes.children_right])
    return Tree(
        centre=centre,
        least=least.clip(-_LARGEST).astype(np.float32),
        most=most.clip(None, _LARGEST).astype(np.float32),
        column=column,
        above=np.where(np.isnan(label), nodes.threshold, label - 0.5).astype(np.float32),
        up_to=np.where(np.isnan(label), _LARGEST, label + 0.5).astype(np.float32),
        children=np.where(is_split[:, None], children, np.arange(nodes.node_count)[:, None]),
        situation=situations.number_of_node.clip(0),
        outputs=outputs,
        usual_outputs=usual_outputs,
    )


def _prospects(
    situations: Situations,
    advised: Array,
    values: tuple[Array, Array],
    states: Array,
    taken: Array,
) -> Prospects:
    """`values` are the policy's and the log's. `states` and `taken` are the whole log's."""
    metric, points = situations.metric, situations.metric(states)
    support, radius = np.zeros(len(advised), np.int64), np.zeros(len(advised))
    for number in np.intersect1d(advised, taken):
        alike, here = points[taken == number], advised == number
        near = neighbours_among(alike, situations.points[here], metric.dimensions)
        surrounding = np.where(near.outlying(metric.dimensions) < 1, near.reach * 1.001, 0)
        radius[here] = np.maximum(surrounding, _ALIKE * np.sqrt(metric.dimensions) + 1e-9)
        support[here] = KDTree(alike).query_ball_point(
            situations.points[here], radius[here], return_length=True
        )
    own = situations.of(states)
    np.maximum.at(radius, own, np.linalg.norm(points - situations.points[own], axis=1))
    new, logged = values
    return Prospects(new, new - logged, support, situations.points, _SLACK * radius, metric)
