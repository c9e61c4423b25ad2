"""A policy that scores every combination of an action's parts, so that the parts can coordinate."""

from typing import Any

import numpy as np

from sojourn.core.actor import Requests
from sojourn.core.nested import Array, Nested, grown
from sojourn.core.transitions import count_streams
from sojourn.policy import distribution
from sojourn.policy.network import NetworkSpec, PolicyNetwork
from sojourn.spaces.actions import ranking

_REPEAT_CHANCE, _LONGEST_REPEAT = 0.001, 100


class JointNetwork(PolicyNetwork):
    """One hidden layer, whose units are the features of both its scores and its values.

    Attributes:
        combinations: for each joint action, the choice in each part.
        value_weights: for the units, and then a constant.
    """

    head_gives_outputs = True

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        branches = self.codec.branches
        self.combinations = np.indices(branches.tolist()).reshape(len(branches), -1).T
        self.head = spec.mlp(self.feature_count, len(self.combinations), last_gain=0)
        self.value_weights = np.zeros(spec.hidden[-1] + 1)
        flags = self.combinations + (branches.cumsum() - branches)
        self._needs = np.eye(branches.sum(), dtype=np.float32)[flags].sum(axis=1).T.copy()
        self._one_branch = np.array([len(self.combinations)])
        self._repeats = np.zeros(0, [("left", int), ("action", int)])  # for each stream

    def parts(self) -> dict[str, Any]:
        return super().parts() | {"value_weights": self.value_weights}

    @property
    def score_weights(self) -> Array:
        """For each joint action, those of the units and then a constant."""
        return np.column_stack(self.head.layers[1])

    @score_weights.setter
    def score_weights(self, weights: Array) -> None:
        weight, bias = self.head.layers[1]
        weight[:], bias[:] = weights[:, :-1], weights[:, -1]

    def units(self, obs: Nested) -> Array:
        """With a last column of ones."""
        (weight, bias), features = self.head.layers[0], self.scaling(obs)
        units = np.ones((len(features), len(bias) + 1), np.float32)
        np.maximum(features @ weight.T + bias, 0, out=units[:, :-1])
        return units

    def joint_mask(self, mask: Any) -> Any:
        """A combination is allowed if each of its choices is. This works on ONNX symbols too."""
        if mask is None or len(self.codec.branches) == 1:
            return mask
        return mask.astype(np.float32) @ self._needs >= len(self.codec.branches)

    def joint_actions(self, actions: Nested) -> Array:
        choices = self.codec.encode(actions)[0].T
        return np.asarray(np.ravel_multi_index(tuple(choices), self.codec.branches.tolist()))

    def chances(self, scores: Array, mask: Array | None) -> Array:
        """Of each combination."""
        return distribution.probabilities(scores, self.joint_mask(mask), self._one_branch)

    def greedy(self, obs: Nested, mask: Array | None) -> Nested:
        best = ranking(self.outputs(obs), self.joint_mask(mask)).argmax(axis=1)
        return self.codec.decode(self.combinations[best])

    def act(
        self, requests: Requests, rng: np.random.Generator | None
    ) -> tuple[Nested, Array | None]:
        """Exploring, it now and then repeats one action for a while (Dabney et al., 2021).

        That leads to states that a good policy seldom meets, and must still find its way out of,
        such as long queues. The memo is 1 for those decisions.
        """
        if rng is None:
            return self.greedy(requests.obs, requests.mask), None
        scores, streams = self.outputs(requests.obs), requests.stream
        scores += rng.gumbel(size=scores.shape)
        self._repeats = repeats = grown(self._repeats, count_streams(streams))
        for stream in streams[rng.random(len(streams)) < _REPEAT_CHANCE]:
            repeats[stream] = int(_LONGEST_REPEAT ** rng.random()), rng.integers(scores.shape[1])
        (rows,) = (is_repeating := repeats["left"][streams] > 0).nonzero()
        repeats["left"][streams[rows]] -= 1
        scores[rows, repeats["action"][streams[rows]]] = np.inf
        best = ranking(scores, self.joint_mask(requests.mask)).argmax(axis=1)
        return self.codec.decode(self.combinations[best]), is_repeating[:, None].astype(np.float32)

    def probabilities(self, obs: Nested, mask: Array | None) -> Array:
        chances: Array = self.chances(self.outputs(obs), mask) @ self._needs.T
        return chances

    def values(self, obs: Nested, mask: Array | None = None) -> Array:
        values: Array = self.units(obs) @ self.value_weights
        return values
