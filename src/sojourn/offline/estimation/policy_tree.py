"""From an action for each logged state to one tree, which any state can be put to."""

from typing import NamedTuple

import numpy as np

from sojourn.core.nested import Array
from sojourn.offline.estimation.action_groups import ActionGroups
from sojourn.offline.estimation.behaviour import Behaviour, median
from sojourn.offline.estimation.models import MIN_SUPPORT, Partition, standardized, strata
from sojourn.offline.estimation.rows import Rows, distinct, members_of
from sojourn.policy.state_features import Features, Metric
from sojourn.policy.tree import MARGIN, Labels, Prospects, Tree

_LARGEST = np.finfo(np.float32).max
_DETAIL = 1e-3  # the share of the values' variance that a further split must explain


class Leaves(NamedTuple):
    """The leaves of the policy's tree, with each row's leaf and each leaf's groups."""

    tree: Tree
    of_row: Array
    usual: Array
    advised: Array
    features: Array  # that the tree splits on


def grow_tree(
    rows: Rows,
    features: Features,
    behaviour: Behaviour,
    groups: ActionGroups,
    branches: Array,
    actions: tuple[Array, Array],
    values: Array,
) -> Leaves:
    """The behaviour policy's tree, with each leaf divided by the usual and the advised `actions`.

    It is also divided by `values`, so that each leaf can state one.
    """
    detail = standardized(np.column_stack([values, behaviour.usual_controls])) / np.sqrt(rows.size)
    of_row, subtrees, cell_of_leaf = np.zeros(rows.size, np.int64), [], list[int]()
    for cell, members in enumerate(members_of(behaviour.cell)):
        flags = [each[members, None] == np.unique(each[members]) for each in actions]
        targets = np.column_stack([*flags, detail[members]])
        least = _DETAIL / targets.size
        subtrees.append(strata(rows.inputs[members], targets, min_impurity_decrease=least))
        of_row[members] = len(cell_of_leaf) + subtrees[-1](rows.inputs[members])
        cell_of_leaf += [cell] * subtrees[-1].count
    usual, advised = (
        np.array([np.bincount(each[members]).argmax() for members in members_of(of_row)])
        for each in actions
    )

    def controls(chosen: Array) -> Array:
        """The usual ones if they are in the chosen group, and else the median of that group."""
        result: Array = groups.centres[chosen]
        if not result.size:
            return result
        by_group = {
            rows.group[each[0]]: median(rows.controls[each]) for each in members_of(rows.group)
        }
        for leaf, members in enumerate(members_of(of_row)):
            as_usual = members[behaviour.usual[members] == chosen[leaf]]
            result[leaf] = (
                median(behaviour.usual_controls[as_usual])
                if len(as_usual)
                else by_group.get(chosen[leaf], result[leaf])
            )
        return result

    def outputs(first: Array, *seconds: Array) -> Array:
        """A choice scores as the best group that has it: the first, then as often as logged."""
        scores, leaves = behaviour.rates[cell_of_leaf, :-1], np.arange(len(first))
        for rank, preferred in enumerate([*seconds, first], 2):
            scores[leaves, preferred] = rank
        by_choice = np.full((len(first), branches.sum()), -1.0)
        for group, flags in enumerate(groups.choices + branches.cumsum() - branches):
            by_choice[:, flags] = np.maximum(by_choice[:, flags], scores[:, [group]])
        return np.column_stack([by_choice, controls(first)])

    usual_outputs = outputs(usual)
    own = np.where((advised == usual)[:, None], usual_outputs, outputs(advised, usual))
    tree = _grafted(behaviour.partition, subtrees, features, rows.state, own, usual_outputs)
    used = np.concatenate([each.features for each in (behaviour.partition, *subtrees)])
    return Leaves(tree, of_row, usual, advised, np.unique(used))


def label_counts(
    rows: Rows,
    labels: dict[int, Array],
    behaviour: Behaviour,
    groups: ActionGroups,
    branches: Array,
) -> Labels:
    width, offsets = branches.sum() + rows.controls.shape[1], branches.cumsum() - branches
    keys, tried, barred = [], [], []
    for column, levels in labels.items():
        for level in levels:
            members = np.flatnonzero(rows.state[:, column] == level)
            counts = np.bincount((rows.choices[members] + offsets).ravel(), minlength=width)
            counts[branches.sum() :] = len(members)
            was_tried = (counts[groups.choices + offsets] > 0).all(axis=1)
            chances = behaviour.propensity[members] @ np.append(was_tried, True)
            # Fewer than one of the column's labels would keep to so few actions by chance.
            is_avoided = np.prod(chances) * len(levels) < 1
            keys.append((column, level))
            tried.append(counts)
            barred.append(5.0 * is_avoided * (counts == 0))  # more than any score
    column_of, level_of = np.array(keys).reshape(-1, 2).T
    tables = (np.array(each).reshape(-1, width) for each in (tried, barred))
    return Labels(column_of.astype(np.int64), level_of, *tables)


def prospects_of(
    leaves: Leaves,
    rows: Rows,
    features: Features,
    behaviour: Behaviour,
    values: tuple[Array, Array, Array],
) -> Prospects:
    """`values` are the new policy's, the usual action's and the log's, in each row."""
    leaf, metric = leaves.of_row, Metric.of(features.only(leaves.features), rows.state)
    sizes, points = np.bincount(leaf), metric(rows.state)
    new, usual, logged = (np.bincount(leaf, each) / sizes for each in values)
    centres = np.column_stack([np.bincount(leaf, column) / sizes for column in points.T])
    reach = np.full(len(sizes), np.sqrt(points.shape[1]) / MIN_SUPPORT)
    np.maximum.at(reach, leaf, np.linalg.norm(points - centres[leaf], axis=1))

    def support(actions: Array) -> Array:
        """Alike are the states in which the log behaves alike, and which get the same action."""
        alike = distinct(np.column_stack([behaviour.cell, actions[leaf]]))[1]
        counts = np.zeros(len(sizes), np.int64)
        counts[leaf] = np.bincount(alike, rows.group == actions[leaf])[alike]
        return counts

    counts = support(leaves.advised), support(leaves.usual)
    return Prospects(new, new - logged, counts[0], centres, 2 * reach, metric, counts[1], usual)


def _grafted(
    stem: Partition,
    subtrees: list[Partition],
    features: Features,
    states: Array,
    outputs: Array,
    usual_outputs: Array,
) -> Tree:
    """Both children of each leaf of `stem` are the root of that leaf's subtree."""
    parts = [stem, *subtrees]
    roots = np.cumsum([0, *(part.nodes.node_count for part in parts)])
    first_leaves = np.cumsum([0, 0, *(part.count for part in subtrees)])
    children, leaf = [], []
    for part, root, first_leaf in zip(parts, roots, first_leaves, strict=False):
        nodes = part.nodes
        onward = root + np.arange(nodes.node_count)
        if part is stem:
            onward = roots[1 + np.minimum(stem.leaf_of_node, stem.count - 1)]
        below = root + np.column_stack([nodes.children_left, nodes.children_right])
        children.append(np.where(part.is_split[:, None], below, onward[:, None]))
        leaf.append(np.where(part.is_split, 0, first_leaf + part.leaf_of_node))
    is_split = np.concatenate([part.is_split for part in parts])
    feature = np.concatenate([part.nodes.feature for part in parts])[is_split]
    threshold = np.concatenate([part.nodes.threshold for part in parts])

    column, label = np.zeros(len(is_split), np.int64), np.full(len(is_split), np.nan)
    column[is_split] = features.column[feature]
    label[is_split] = np.where(features.is_label, features.level, np.nan)[feature]
    centre, least, most = np.repeat([[0.0], [-_LARGEST], [_LARGEST]], states.shape[1], axis=1)
    numbers = features.only(~features.is_label)
    centre[numbers.column] = numbers.level
    used = np.intersect1d(numbers.column, column[is_split])
    low, high = (ends(states[:, used], axis=0) - centre[used] for ends in (np.min, np.max))
    least[used], most[used] = low - MARGIN * (high - low), high + MARGIN * (high - low)
    return Tree(
        centre=centre,
        least=least.clip(-_LARGEST).astype(np.float32),
        most=most.clip(None, _LARGEST).astype(np.float32),
        column=column,
        above=np.where(np.isnan(label), threshold, label - 0.5).astype(np.float32),
        up_to=np.where(np.isnan(label), _LARGEST, label + 0.5).astype(np.float32),
        children=np.concatenate(children),
        situation=np.concatenate(leaf),
        outputs=outputs,
        usual_outputs=usual_outputs,
    )
