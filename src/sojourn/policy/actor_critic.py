"""PPO's networks: a distribution over actions, and a critic of states."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from sojourn.core.nested import Array, Nested
from sojourn.core.transitions import Transitions
from sojourn.policy import distribution
from sojourn.policy.mlp import MLP
from sojourn.policy.network import Encoder, PolicyNetwork
from sojourn.policy.scaling import ArrayViews
from sojourn.policy.scoring import ScoringNetwork
from sojourn.policy.value_scale import ValueScale
from sojourn.spaces.structure import Space


class ActorCritic(PolicyNetwork):
    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        hidden: Sequence[int],
        encoder: Encoder | None = None,
    ) -> None:
        super().__init__(observation_space, action_space, encoder)
        outputs = int(self.codec.branches.sum()) + self.codec.controls
        self.actor = MLP([self.input_count, *hidden, outputs], last_gain=0.01)
        self.critic = MLP([self.input_count, *hidden, 1], last_gain=0.1)
        self.log_std = nn.Parameter(torch.full((self.codec.controls,), -0.5))
        self.value_scale, self._views = ValueScale(), ArrayViews()
        self.make_quick("actor", "log_std")

    @property
    def input_count(self) -> int:
        return self.feature_count

    def as_seen(self, rollout: Transitions) -> Transitions:
        """A rollout that is sorted by stream, with observations as this network takes them."""
        return rollout

    def shuffled(self, rollout: Transitions, rng: np.random.Generator) -> Array:
        """Its rows, in an order to learn from them."""
        return rng.permutation(len(rollout))

    def forward(self, obs: Nested) -> Tensor:
        return self.actor.forward(self.features(obs))

    def outputs(self, obs: Nested) -> Array:
        return self.run(self.actor, obs)

    def explore(
        self, obs: Nested, mask: Array | None, rng: np.random.Generator
    ) -> tuple[Nested, Array]:
        """The memo holds the log-probability, then the controls as they were before clipping."""
        own = self.log_std
        (log_std,) = self._views.of(own, lambda: [own]) if own.is_cpu else [own.numpy(force=True)]
        codec = self.codec
        choices, memo = distribution.sample(self.outputs(obs), log_std, mask, codec.branches, rng)
        return codec.decode(choices, memo[:, 1:]), memo

    def probabilities(self, obs: Nested, mask: Array | None) -> Array:
        branches = self.codec.branches
        return distribution.probabilities(self.outputs(obs)[:, : branches.sum()], mask, branches)

    def values(self, obs: Nested, mask: Array | None = None) -> Array:
        return self.value_scale.values(self.run(self.critic, obs)[:, 0])


class ScoringActorCritic(ScoringNetwork, ActorCritic):
    """A set's value is the mean of what the critic says of its rows."""

    @property
    def scorer(self) -> MLP:
        return self.actor

    explore = ScoringNetwork.sample
    probabilities = ScoringNetwork.softmax

    def values(self, obs: Nested, mask: Array | None = None) -> Array:
        return self.value_scale.values(self.run_on_sets(self.critic, obs).means()[:, 0])
