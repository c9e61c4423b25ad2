"""The policy that `fit` makes: a decision tree of situations, each with its action."""

from typing import NamedTuple

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Nested
from sojourn.learn.offline.prospects import Prospects
from sojourn.learn.offline.rows import side_by_side
from sojourn.policy.network import PolicyNetwork
from sojourn.spaces.names import count_numbers

_PROSPECTS = "prospects."


class Tree(NamedTuple):
    """A state goes from a node to its second child if `above < state[column] <= up_to`."""

    centre: Array  # of each column, which is subtracted first
    least: Array  # of each column; a state beyond these gets what the log usually does
    most: Array
    column: Array
    above: Array
    up_to: Array
    children: Array  # a leaf is its own child
    situation: Array  # of each leaf
    outputs: Array  # for each situation, a score for every choice, and then the controls
    usual_outputs: Array  # the same for what the log usually does

    def depth(self) -> int:
        nodes, depth = np.zeros(1, np.int64), 0
        while len(nodes := nodes[self.children[nodes, 0] > nodes]):
            nodes, depth = np.unique(self.children[nodes]), depth + 1
        return depth

    def locate(self, states: Array) -> tuple[Array, Array]:
        """The situation of each state, and whether the log has been that far."""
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

    def outputs_for(self, states: Array) -> Array:
        situation, is_known = self.locate(states)
        return np.where(is_known[:, None], self.outputs[situation], self.usual_outputs[situation])


class TreePolicy(PolicyNetwork):
    tree: Tree
    prospects: Prospects

    def weights(self) -> dict[str, Array]:
        prospects = {_PROSPECTS + name: part for name, part in self.prospects.to_arrays().items()}
        control_range = np.array([self.codec.centre, self.codec.radius])
        return self.tree._asdict() | prospects | {"control_range": control_range}

    def load_weights(self, weights: dict[str, Array]) -> None:
        try:
            self.codec.centre, self.codec.radius = weights["control_range"]
            self.tree = tree = Tree._make(weights[name] for name in Tree._fields)
            self.prospects = Prospects.from_arrays(
                {k.removeprefix(_PROSPECTS): v for k, v in weights.items() if _PROSPECTS in k}
            )
            # Every index must lead somewhere.
            situations = tree.situation[tree.children].ravel()
            state = np.zeros((1, count_numbers(self.observation_space)))
            (state - tree.centre)[:, tree.column], tree.outputs[situations]
            self.prospects.support_for(state, situations)
        except (IndexError, KeyError, ValueError) as error:
            raise InputError(f"the saved policy is damaged: {error}") from None

    def outputs(self, obs: Nested) -> Array:
        return self.tree.outputs_for(side_by_side(obs))

    def values(self, obs: Nested, mask: Array | None = None) -> Array:
        values: Array = self.prospects.value[self.tree.locate(side_by_side(obs))[0]]
        return values

    def gain_and_support(self, obs: Nested) -> tuple[Array, Array]:
        """The gain over the log from each observation on, and the logged decisions behind it."""
        states = side_by_side(obs)
        situation, is_known = self.tree.locate(states)
        support = self.prospects.support_for(states, situation) * is_known
        return self.prospects.gain[situation], support
