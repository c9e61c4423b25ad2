"""The policy that `fit` makes: a decision tree, with an action and an estimate in each leaf."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Nested, leaves
from sojourn.policy.network import PolicyNetwork
from sojourn.policy.state_features import Features, Metric
from sojourn.spaces.names import count_numbers

MARGIN = 0.05  # of a column's logged range, within which a state beyond it still counts as known


def side_by_side(obs: Nested) -> Array:
    """A batch of observations as states, which have a column for each number."""
    parts = [leaf.reshape(len(leaf), math.prod(leaf.shape[1:])) for leaf in leaves(obs)]
    return np.concatenate(parts, axis=1, dtype=np.float64)


class Tree(NamedTuple):
    """A state goes from a node to its second child if `above < state[column] <= up_to`."""

    centre: Array  # of each column, which is subtracted first
    least: Array  # of each column; a state beyond these gets what the log usually does
    most: Array
    column: Array
    above: Array
    up_to: Array
    children: Array  # a leaf is its own child
    situation: Array  # each leaf's number
    outputs: Array  # for each leaf, a score for every choice, and then the controls
    usual_outputs: Array  # the same for what the log usually does

    def depth(self) -> int:
        nodes, depth = np.zeros(1, np.int64), 0
        while len(nodes := nodes[self.children[nodes, 0] > nodes]):
            nodes, depth = np.unique(self.children[nodes]), depth + 1
        return depth

    def locate(self, states: Array) -> tuple[Array, Array]:
        """The leaf of each state, and whether the log has been that far."""
        with np.errstate(over="ignore"):
            centred = (states - self.centre).astype(np.float32)
        rows, node = np.arange(len(states)), np.zeros(len(states), np.int64)
        for _ in range(len(self.column)):
            values = centred[rows, self.column[node]]
            inside = (values > self.above[node]) & (values <= self.up_to[node])
            node, parent = self.children[node, inside.astype(np.int64)], node
            if (node <= parent).all():
                break
        is_within = (centred >= self.least) & (centred <= self.most)
        return self.situation[node], np.asarray(is_within.all(axis=1))

    def outputs_for(self, states: Array, labels: "Labels") -> Array:
        leaf, is_known = self.locate(states)
        options = self.outputs[leaf], self.usual_outputs[leaf]
        outputs: Array = labels.choose(states, *options, is_known[:, None])
        return outputs


class Labels(NamedTuple):
    """What the log did with each label. A leaf may mix labels, but they lend no support."""

    column: Array
    level: Array
    tried: Array  # for each output, the decisions that had this label and took that choice
    barred: Array  # 1 for a choice that the log plainly avoids with this label

    def choose(self, states: Any, outputs: Any, usual: Any, is_known: Any) -> Any:
        """`outputs` where the log supports them, and else `usual`. It takes ONNX symbols too."""
        if not len(lacking := np.flatnonzero((self.tried == 0).any(axis=1))):
            return np.where(is_known, outputs, usual)
        has = (states[:, self.column[lacking]] == self.level[lacking]).astype(np.float64)
        untried = has @ (self.tried[lacking] == 0).astype(np.float64)
        borrowed = ((outputs > usual).astype(np.float64) * untried).sum(axis=1, keepdims=True)
        return np.where(is_known & (borrowed == 0), outputs, usual) - has @ self.barred[lacking]

    def fewest(self, states: Array, taken: Array) -> Array:
        """The fewest decisions that any label of each state has with any output that is `taken`."""
        fewest = np.full(len(states), np.inf)
        for column, level, tried in zip(self.column, self.level, self.tried, strict=True):
            has = states[:, column] == level
            fewest[has] = np.minimum(fewest[has], np.where(taken[has], tried, np.inf).min(axis=1))
        return fewest


class Prospects(NamedTuple):
    """What the policy expects in each leaf, and how much of the log says so."""

    value: Array  # of the policy from there on
    gain: Array  # over the logged behaviour from there on
    support: Array  # how many logged decisions took the policy's action in states like it
    points: Array  # where a typical state lies
    reach: Array  # a state that is farther from that is like none in the log
    metric: Metric
    usual_support: Array | None = None  # a run of version 0.1 lacks these two
    usual_value: Array | None = None

    def to_arrays(self) -> dict[str, Array]:
        fields = self._asdict() | self.metric._asdict() | self.metric.features._asdict()
        return {name: field for name, field in fields.items() if isinstance(field, np.ndarray)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        features = Features._make(arrays[name] for name in Features._fields)
        metric = Metric(features, *(arrays[name] for name in Metric._fields[1:]))
        return cls(metric=metric, **{k: v for k, v in arrays.items() if k in cls._fields})


class TreePolicy(PolicyNetwork):
    tree: Tree
    labels: Labels
    prospects: Prospects

    def weights(self) -> dict[str, Array]:
        parts = {"prospects": self.prospects.to_arrays(), "labels": self.labels._asdict()}
        named = {f"{part}.{k}": v for part, arrays in parts.items() for k, v in arrays.items()}
        control_range = np.array([self.codec.centre, self.codec.radius])
        return self.tree._asdict() | named | {"control_range": control_range}

    def load_weights(self, weights: dict[str, Array]) -> None:
        def part(prefix: str) -> dict[str, Array]:
            return {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}

        try:
            self.codec.centre, self.codec.radius = weights["control_range"]
            self.tree = tree = Tree._make(weights[name] for name in Tree._fields)
            self.prospects = Prospects.from_arrays(part("prospects."))
            none = np.zeros((0, self.codec.width), np.int64)
            labels = part("labels.")
            self.labels = Labels(**labels) if labels else Labels(none[:, 0], none[:, 0], none, none)
            # Every index must lead somewhere.
            state = np.zeros((1, count_numbers(self.observation_space)))
            every_leaf = tree.situation[tree.children].ravel()
            (state - tree.centre)[:, tree.column], state[:, self.labels.column]
            (
                tree.outputs[every_leaf],
                self.prospects.metric(state) - self.prospects.points[every_leaf],
            )
        except (IndexError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"the saved policy is damaged: {error}") from None

    def keep_to_the_usual(self) -> None:
        """From now on, take the log's usual action everywhere."""
        self.tree, known = self.tree._replace(outputs=self.tree.usual_outputs), self.prospects
        unknown = np.full(len(known.value), np.nan)
        self.prospects = known._replace(
            value=known.value - known.gain if known.usual_value is None else known.usual_value,
            gain=unknown,
            support=unknown if known.usual_support is None else known.usual_support,
        )

    def outputs(self, obs: Nested) -> Array:
        return self.tree.outputs_for(side_by_side(obs), self.labels)

    def values(self, obs: Nested, mask: Array | None = None) -> Array:
        values: Array = self.prospects.value[self.tree.locate(side_by_side(obs))[0]]
        return values

    def gain_and_support(self, obs: Nested) -> tuple[Array, Array]:
        """The gain over the log from each observation on, and the logged decisions behind it."""
        states, known, branches = side_by_side(obs), self.prospects, self.codec.branches
        leaf, is_known = self.tree.locate(states)
        # A leaf's box may reach into a gap of the log.
        distance = np.linalg.norm(known.metric(states) - known.points[leaf], axis=1)
        support = np.where(is_known & (distance <= known.reach[leaf]), known.support[leaf], 0)
        choices = self.codec.best(self.outputs(obs), None)
        taken = np.arange(self.codec.width) >= np.full((len(states), 1), branches.sum())
        np.put_along_axis(taken, choices + branches.cumsum() - branches, True, axis=1)
        is_the_leafs = (choices == self.codec.best(self.tree.outputs[leaf], None)).all(axis=1)
        gain = np.where(is_the_leafs, known.gain[leaf], np.nan)
        fewest = self.labels.fewest(states, taken)
        return gain, np.where(is_the_leafs | (support == 0), np.minimum(support, fewest), fewest)
