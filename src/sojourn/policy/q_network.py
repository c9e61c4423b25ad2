"""DQN's networks: a value for each action, and exploration by chance."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sojourn.core.errors import InputError
from sojourn.core.jit import compiled_as, kernel
from sojourn.core.nested import Array, Nested, leaves, take
from sojourn.core.ragged import split
from sojourn.policy.network import NetworkSpec, PolicyNetwork
from sojourn.policy.scoring import ScoringNetwork, Sets
from sojourn.policy.value_scale import ValueScale
from sojourn.spaces.choices import RowCodec


class QNetwork(PolicyNetwork):
    """Q = state value + advantage (Wang et al., 2016), in the units of `value_scale`."""

    def __init__(self, spec: NetworkSpec) -> None:
        if not isinstance(space := spec.action_space, spaces.Discrete):
            raise InputError(f"dqn needs a Discrete action space, not {space}; use ppo")
        super().__init__(spec)
        self.head = spec.mlp(self.feature_count, 1 + int(space.n), last_gain=0.1)
        self.value_scale, self.epsilon = ValueScale(), 0.0

    def parts(self) -> dict[str, Any]:
        return super().parts() | {"value_scale": self.value_scale}

    def from_head(self, raw: Any) -> Any:
        return duel(raw)

    def gradient_for_head(self, raw: Array, gradient: Array) -> Array:
        for_value = gradient.sum(axis=1, keepdims=True)
        return np.concatenate([for_value, gradient - for_value / gradient.shape[1]], axis=1)

    def values(self, obs: Nested, mask: Array | None = None) -> Array:
        return self.value_scale.values(self.outputs_for(obs, self.best_choices(obs, mask)))

    def best_choices(self, obs: Nested, mask: Array | None) -> Array:
        return self.codec.best(self.outputs(obs), mask)[:, 0]

    def outputs_for(self, obs: Nested, choices: Array) -> Array:
        outputs: Array = self.outputs(obs)[np.arange(len(choices)), choices]
        return outputs

    def explore(
        self, obs: Nested, mask: Array | None, rng: np.random.Generator
    ) -> tuple[Nested, None]:
        """Greedy, but random with chance `epsilon`."""
        rows = len(next(leaves(obs)))
        (exploring,) = (rng.random(rows) < self.epsilon).nonzero()
        if len(exploring) == rows:
            return self.codec.random(rows, mask, rng), None
        scores = self.outputs(obs)
        if len(exploring):
            scores[exploring] = rng.random((len(exploring), scores.shape[1]))
        return self.codec.decode(self.codec.best(scores, mask)), None

    def probabilities(self, obs: Nested, mask: Array | None) -> Array:
        greedy = super().probabilities(obs, mask)
        allowed = np.ones(greedy.shape) if mask is None else mask
        even: Array = allowed / allowed.sum(axis=1, keepdims=True)
        return (1 - self.epsilon) * greedy + self.epsilon * even

    def weights(self) -> dict[str, Array]:
        return super().weights() | {"epsilon": np.array(self.epsilon)}

    def load_weights(self, weights: dict[str, Array]) -> None:
        self.epsilon = float(weights.get("epsilon", self.epsilon))  # format 1 did not keep it
        super().load_weights({name: weights[name] for name in weights if name != "epsilon"})


class ScoringQNetwork(ScoringNetwork, QNetwork):
    """The head gives each row a value and an advantage. A set's value is the mean of its rows'."""

    best_choices = ScoringNetwork.greedy

    def outputs_for(self, obs: Nested, choices: Array) -> Array:
        return chosen_q(self.run_on_sets(self.head, obs), choices)

    def explore(
        self, obs: Nested, mask: Array | None, rng: np.random.Generator
    ) -> tuple[Nested, None]:
        actions = self.greedy(obs, mask)
        (some,) = (rng.random(len(actions)) < self.epsilon).nonzero()
        if len(some):
            actions[some] = RowCodec().random(len(some), take(mask, some), rng, take(obs, some))
        return actions, None

    def probabilities(self, obs: Nested, mask: Array | None) -> Array:
        scores = self.run_on_sets(self.head, obs)
        chances = self.epsilon * scores.even_chances(mask)
        chances[scores.offsets[:-1] + scores.best(mask)] += 1 - self.epsilon
        return split(chances, scores.offsets)


def chosen_q(outputs: Sets, choices: Array) -> Array:
    value, mean_advantage = outputs.means().T
    q: Array = value + outputs.rows[outputs.offsets[:-1] + choices, 1] - mean_advantage
    return q


@kernel
def duel_kernel(outputs: Array) -> Array:
    q = np.empty((len(outputs), outputs.shape[1] - 1), np.float32)
    for row in range(len(q)):
        total = np.float32(0)
        for action in range(q.shape[1]):
            total += outputs[row, 1 + action]
        for action in range(q.shape[1]):
            q[row, action] = outputs[row, 1 + action] + (outputs[row, 0] - total / q.shape[1])
    return q


@compiled_as(duel_kernel)
def duel(outputs: Any) -> Any:
    """Q-values, from a state's value and then its advantages."""
    value, advantages = outputs[:, :1], outputs[:, 1:]
    return advantages + (value - advantages.sum(axis=1, keepdims=True) / advantages.shape[1])
