"""PPO's networks: a distribution over actions, and a critic of states."""

from typing import Any

import numpy as np

from sojourn.core.nested import Array, Nested
from sojourn.core.transitions import Transitions
from sojourn.policy import distribution
from sojourn.policy.mlp import Parameters
from sojourn.policy.network import NetworkSpec, PolicyNetwork
from sojourn.policy.scoring import ScoringNetwork
from sojourn.policy.value_scale import ValueScale


class ActorCritic(PolicyNetwork):
    head_name = "actor"

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        self.head = spec.mlp(self.input_count, self.codec.width, last_gain=0.01)
        self.critic = spec.mlp(self.input_count, 1, last_gain=0.1)
        self.log_std = Parameters(np.full(self.codec.controls, -0.5, np.float32))
        self.value_scale = ValueScale()

    def parts(self) -> dict[str, Any]:
        of_values = {"critic": self.critic, "value_scale": self.value_scale}
        return {"log_std": self.log_std} | super().parts() | of_values

    @property
    def input_count(self) -> int:
        return self.feature_count

    def as_seen(self, rollout: Transitions) -> Transitions:
        """A rollout that is sorted by stream, with observations as this network takes them."""
        return rollout

    def shuffled(self, rollout: Transitions, rng: np.random.Generator) -> Array:
        """Its rows, in an order to learn from them."""
        return rng.permutation(len(rollout))

    def explore(
        self, obs: Nested, mask: Array | None, rng: np.random.Generator
    ) -> tuple[Nested, Array]:
        """The memo holds the log-probability, then the controls as they were before clipping."""
        codec, log_std = self.codec, self.log_std.vector
        choices, memo = distribution.sample(self.outputs(obs), log_std, mask, codec, rng)
        return codec.decode(choices, memo[:, 1:]), memo

    def probabilities(self, obs: Nested, mask: Array | None) -> Array:
        branches = self.codec.branches
        return distribution.probabilities(self.outputs(obs)[:, : branches.sum()], mask, branches)

    def values(self, obs: Nested, mask: Array | None = None) -> Array:
        return self.value_scale.values(self.critic(self.features(obs))[:, 0])


class ScoringActorCritic(ScoringNetwork, ActorCritic):
    """A set's value is the mean of what the critic says of its rows."""

    explore = ScoringNetwork.sample
    probabilities = ScoringNetwork.softmax

    def values(self, obs: Nested, mask: Array | None = None) -> Array:
        return self.value_scale.values(self.run_on_sets(self.critic, obs).means()[:, 0])
