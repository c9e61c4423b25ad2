"""PPO's networks: a distribution over actions, and a critic of states."""

from typing import Any

import numpy as np

from sojourn.core.jit import kernel, may_compile
from sojourn.core.nested import Array, Nested
from sojourn.core.transitions import Transitions
from sojourn.policy import distribution
from sojourn.policy.distribution import sample_kernel
from sojourn.policy.mlp import Parameters
from sojourn.policy.mlp_kernels import forward
from sojourn.policy.network import NetworkSpec, PolicyNetwork
from sojourn.policy.scaling import standardize_kernel
from sojourn.policy.scoring import ScoringNetwork
from sojourn.policy.value_scale import ValueScale
from sojourn.spaces.actions import ALL_ALLOWED, scale_kernel


class ActorCritic(PolicyNetwork):
    head_name, head_gives_outputs = "actor", True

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
        if self.has_memory or not (self._has_plain_inputs and may_compile()):
            choices, memo = distribution.sample(self.outputs(obs), log_std, mask, codec, rng)
            return codec.decode(choices, memo[:, 1:]), memo
        scaling, head = self.scaling.nested, self.head
        choices, memo, controls = _explore(
            np.ascontiguousarray(obs, np.float32), scaling.mean, scaling.gain, scaling.tail,
            head.vector, head.sizes, head.scratch,
            log_std, ALL_ALLOWED if mask is None else mask, codec.branches, codec.is_free,
            *distribution.draws_for(len(obs), codec, rng),
            codec.centre, codec.radius, codec.low, codec.high,
        )  # fmt: skip
        return codec.assemble(choices, controls), memo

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


@kernel
def _explore(
    obs: Array, mean: Array, gain: Array, tail: Array,
    weights: Array, sizes: Array, units: Array,
    log_std: Array, mask: Array, branches: Array, is_free: Array, draws: Array, noise: Array,
    centre: Array, radius: Array, low: Array, high: Array,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """The four kernels of a step in one call. With few envs, the calls cost more than the work."""
    features = standardize_kernel(obs, mean, gain, tail)
    outputs = forward(weights, sizes[:0], sizes, features, units, len(sizes[:0]))
    choices, memo = sample_kernel(outputs, log_std, mask, branches, is_free, draws, noise)
    return choices, memo, scale_kernel(memo[:, 1:], centre, radius, low, high)
