"""SAC's networks: a normal distribution squashed by tanh, and two critics of its controls."""

import math
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Nested
from sojourn.policy.network import Network, NetworkSpec, PolicyNetwork
from sojourn.policy.value_scale import ValueScale
from sojourn.spaces.actions import has_bounded_controls

# log std = centre + reach * tanh(output + start): from -6 to 1, and at first nearly even draws.
_CENTRE, _REACH, _START = -2.5, 3.5, 0.8
_LOG_4_SQRT_TAU = math.log(4 * math.sqrt(math.tau))
_ALMOST_ONE = 1 - 1e-6


class SquashedNormal:
    """controls = tanh(mean + std * noise). A row of `outputs` has the means, then the stds.

    A control that is not free is always 0, and has no part in the density.
    """

    def __init__(self, outputs: Array, is_free: Array) -> None:
        count, self._free = len(is_free), is_free.astype(np.float32)
        self.free_count = max(int(np.count_nonzero(is_free)), 1)
        self._mean, self._width = outputs[:, :count], np.tanh(outputs[:, count:] + _START)
        self._log_std = _CENTRE + _REACH * self._width
        self._std = np.exp(self._log_std)

    def draw(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Controls for each row, and their surprise: minus the logarithm of their density."""
        self._noise = noise = rng.standard_normal(self._mean.shape, np.float32)
        unsquashed = self._mean + self._std * noise
        self._controls, size = np.tanh(unsquashed) * self._free, np.abs(unsquashed)
        log_slope = -2 * (size + np.log1p(np.exp(-2 * size)))  # of tanh, less log 4
        terms = noise * noise / 2 + self._log_std + log_slope + _LOG_4_SQRT_TAU
        return self._controls, terms @ self._free

    def gradient(self, for_controls: Array, surprise_weight: float) -> Array:
        """For `outputs`, of a function of the last draw plus its weighted surprise."""
        controls = self._controls
        for_mean = for_controls * (1 - controls * controls) - 2 * surprise_weight * controls
        for_mean *= self._free
        for_log_std = for_mean * self._std * self._noise + surprise_weight * self._free
        return np.concatenate([for_mean, for_log_std * _REACH * (1 - self._width**2)], axis=1)

    def squared_noise(self, controls: Array) -> Array:
        """For each row, the mean square of the noise that it would take to draw `controls`."""
        unsquashed = np.arctanh(controls.clip(-_ALMOST_ONE, _ALMOST_ONE))
        squares: Array = np.square((unsquashed - self._mean) / self._std) @ self._free
        return squares / self.free_count


class SquashedActor(PolicyNetwork):
    def __init__(self, spec: NetworkSpec) -> None:
        if not has_bounded_controls(space := spec.action_space):
            raise InputError(
                f"sac needs continuous actions with finite bounds, not {space}; use ppo"
            )
        super().__init__(spec)
        self.head = spec.mlp(self.feature_count, 2 * self.codec.controls, last_gain=0.01)

    def from_head(self, raw: Any) -> Any:
        return np.tanh(raw[:, : self.codec.controls])

    def gradient_for_head(self, raw: Array, gradient: Array) -> Array:
        for_means = gradient * (1 - self.from_head(raw) ** 2)
        return np.concatenate([for_means, np.zeros_like(for_means)], axis=1)

    def distribution(self, obs: Nested) -> SquashedNormal:
        return SquashedNormal(self.head(self.features(obs)), self.codec.is_free)

    def explore(
        self, obs: Nested, mask: Array | None, rng: np.random.Generator
    ) -> tuple[Nested, None]:
        return self.codec.best_actions(self.distribution(obs).draw(rng)[0], None), None


class TwinCritics(Network):
    """Two estimates of what controls are worth, in the units of `value_scale`."""

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        inputs = self.feature_count + self.codec.controls
        self.heads = [spec.mlp(inputs, 1, last_gain=0.1) for _ in range(2)]
        self.value_scale = ValueScale()

    def parts(self) -> dict[str, Any]:
        first, second = self.heads
        return super().parts() | {"first": first, "second": second, "value_scale": self.value_scale}

    def estimates(self, obs: Nested, controls: Array) -> Array:
        """A row for each critic."""
        inputs = np.concatenate([self.features(obs), controls], axis=1)
        return np.array([head(inputs)[:, 0] for head in self.heads])

    def follow(self, leader: "TwinCritics", share: float) -> None:
        for own, theirs in zip(self.heads, leader.heads, strict=True):
            own.vector += share * (theirs.vector - own.vector)
        if self.encoder and leader.encoder:
            self.encoder.follow(leader.encoder, share)

    def take_scaling_of(self, leader: "TwinCritics") -> None:
        self.scaling.assign(leader.scaling.arrays())
        self.value_scale.assign(leader.value_scale.arrays())
