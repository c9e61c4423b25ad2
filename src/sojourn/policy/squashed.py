"""SAC's networks: a normal distribution squashed by tanh, and two critics of its controls."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Nested
from sojourn.policy.mlp import MLP
from sojourn.policy.network import Encoder, PolicyNetwork
from sojourn.policy.value_scale import ValueScale
from sojourn.spaces.actions import has_bounded_controls
from sojourn.spaces.structure import Space

# log std = centre + reach * tanh(output + start): from -6 to 1, and at first nearly even draws.
_CENTRE, _REACH, _START = -2.5, 3.5, 0.8
_LOG_4_SQRT_TAU = math.log(4 * math.sqrt(math.tau))
_ALMOST_ONE = 1 - 1e-6


class SquashedNormal:
    """controls = tanh(mean + std * noise). A row of `outputs` has the means, then the stds."""

    def __init__(self, outputs: Array) -> None:
        count = outputs.shape[1] // 2
        self._mean, self._width = outputs[:, :count], np.tanh(outputs[:, count:] + _START)
        self._log_std = _CENTRE + _REACH * self._width
        self._std = np.exp(self._log_std)

    def draw(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Controls for each row, and their surprise: minus the logarithm of their density."""
        self._noise = noise = rng.standard_normal(self._mean.shape, np.float32)
        unsquashed = self._mean + self._std * noise
        self._controls, size = np.tanh(unsquashed), np.abs(unsquashed)
        log_slope = -2 * (size + np.log1p(np.exp(-2 * size)))  # of tanh, less log 4
        terms = noise * noise / 2 + self._log_std + log_slope + _LOG_4_SQRT_TAU
        return self._controls, terms.sum(axis=1)

    def gradient(self, for_controls: Array, surprise_weight: float) -> Array:
        """For `outputs`, of a function of the last draw plus its weighted surprise."""
        controls = self._controls
        for_mean = for_controls * (1 - controls * controls) - 2 * surprise_weight * controls
        for_log_std = for_mean * self._std * self._noise + surprise_weight
        return np.concatenate([for_mean, for_log_std * _REACH * (1 - self._width**2)], axis=1)

    def squared_noise(self, controls: Array) -> Array:
        """For each row, the mean square of the noise that it would take to draw `controls`."""
        unsquashed = np.arctanh(controls.clip(-_ALMOST_ONE, _ALMOST_ONE))
        squares: Array = np.square((unsquashed - self._mean) / self._std).mean(axis=1)
        return squares


class SquashedActor(PolicyNetwork):
    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        hidden: Sequence[int],
        encoder: Encoder | None = None,
    ) -> None:
        if not has_bounded_controls(action_space):
            raise InputError(
                f"sac needs continuous actions with finite bounds, not {action_space}; use ppo"
            )
        super().__init__(observation_space, action_space, encoder)
        self.head = MLP([self.feature_count, *hidden, 2 * self.codec.controls], last_gain=0.01)
        self.make_quick("head")

    def forward(self, obs: Nested) -> Tensor:
        return self.head.forward(self.features(obs))[:, : self.codec.controls].tanh()

    def outputs(self, obs: Nested) -> Array:
        controls: Array = np.tanh(self.run(self.head, obs)[:, : self.codec.controls])
        return controls

    def distribution(self, obs: Nested) -> SquashedNormal:
        return SquashedNormal(self.run(self.head, obs))

    def explore(
        self, obs: Nested, mask: Array | None, rng: np.random.Generator
    ) -> tuple[Nested, None]:
        return self.best_actions(self.distribution(obs).draw(rng)[0], None), None


class TwinCritics(PolicyNetwork):
    """Two estimates of what controls are worth, in the units of `value_scale`."""

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        hidden: Sequence[int],
        encoder: Encoder | None = None,
    ) -> None:
        super().__init__(observation_space, action_space, encoder)
        sizes = [self.feature_count + self.codec.controls, *hidden, 1]
        self.first, self.second = (MLP(sizes, last_gain=0.1) for _ in range(2))
        self.heads, self.value_scale = (self.first, self.second), ValueScale()

    def estimates(self, obs: Nested, controls: Array) -> Array:
        """A row for each critic."""
        return np.array([self.run(head, obs, controls)[:, 0] for head in self.heads])

    @torch.no_grad()
    def follow(self, leader: "TwinCritics", share: float) -> None:
        for own, theirs in zip(self.parameters(), leader.parameters(), strict=True):
            own.lerp_(theirs, share)

    @torch.no_grad()
    def take_scaling_of(self, leader: "TwinCritics") -> None:
        for own, theirs in zip(self.buffers(), leader.buffers(), strict=True):
            own.copy_(theirs)
