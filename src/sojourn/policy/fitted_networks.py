"""The networks that `fit` made in run file format 1, so that those runs still act."""

from typing import Any

import numpy as np

from sojourn.core.nested import Array, Nested
from sojourn.policy.arrays import Stored
from sojourn.policy.network import NetworkSpec, PolicyNetwork
from sojourn.policy.q_network import duel
from sojourn.policy.scaling import Standardize
from sojourn.policy.value_scale import ValueScale

_UNSUPPORTED = 1e3  # a penalty that no advantage, in units of its critic, makes up for


class Critic(Stored):
    def __init__(self, spec: NetworkSpec, inputs: int, outputs: int) -> None:
        self.head, self.scale = spec.mlp(inputs, outputs, last_gain=0.1), ValueScale()

    def parts(self) -> dict[str, Any]:
        return {"head": self.head, "scale": self.scale}


class OfflineNetwork(PolicyNetwork):
    """A policy, and `judge`, which values any action on condition that the policy follows it."""

    head_name = "actor"

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        self.choices = int(self.codec.branches.sum())
        self.control_scaling = Standardize((self.codec.controls,))
        self.head = spec.mlp(self.feature_count, self.codec.width, last_gain=0.1)
        self.judge = Critic(spec, self.feature_count + self.codec.width, 1)

    def parts(self) -> dict[str, Any]:
        return super().parts() | {"control_scaling": self.control_scaling, "judge": self.judge}

    def values(self, obs: Nested, mask: Array | None = None) -> Array:
        (choices, controls), branches = (
            self.codec.encode(self.greedy(obs, mask)),
            self.codec.branches,
        )
        one_hot = np.zeros((len(choices), self.choices), np.float32)
        np.put_along_axis(one_hot, choices + (branches.cumsum() - branches), 1, axis=1)
        inputs = np.hstack([self.features(obs), one_hot, self.control_scaling(controls)])
        return self.judge.scale.values(self.judge.head(inputs)[:, 0])


class ConservativeNetwork(OfflineNetwork):
    """Scores an action by its Q-value, less the doubt that comes of its being rare in the log.

    The head imitates the log: it says how often each action was taken in such a situation.
    """

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        self.critic = Critic(spec, self.feature_count, 1 + self.choices)
        # Each action's penalty where it is always taken, in the critic's units.
        self.doubt = np.zeros(self.choices, np.float32)
        # Of the usual action's frequency. A rarer action is ruled out.
        self.least_share = np.zeros((), np.float32)

    def parts(self) -> dict[str, Any]:
        own = {"critic": self.critic, "doubt": self.doubt, "least_share": self.least_share}
        return super().parts() | own

    def from_features(self, features: Any) -> Any:
        logits = self.head(features)
        share = np.exp(logits - logits.max(axis=1, keepdims=True))
        frequency = share / share.sum(axis=1, keepdims=True)
        # The error of a mean falls with the square root of the number of its samples.
        doubt = self.doubt / np.sqrt(frequency.clip(min=1e-4))
        penalty = doubt + _UNSUPPORTED * (share < self.least_share).astype(np.float32)
        return duel(self.critic.head(features)) - penalty


class ImplicitNetwork(OfflineNetwork):
    """The head imitates the log's better actions. Its controls stay within the logged range."""

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        self.low, self.high = np.zeros((2, self.codec.controls), np.float32)

    def parts(self) -> dict[str, Any]:
        return super().parts() | {"low": self.low, "high": self.high}

    def from_head(self, raw: Any) -> Any:
        scaling = self.control_scaling
        controls = (raw[:, self.choices :] / scaling.gain + scaling.mean).clip(self.low, self.high)
        return np.concatenate([raw[:, : self.choices], controls], axis=1)
