"""Scaling of what goes into a network and of the values that come out. Both are saved with it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from sojourn.core.nested import Array, Nested, leaves, map_leaves
from sojourn.spaces.structure import Space, choices_of, parts_of

_LIMIT = 5  # standard deviations


def is_image(space: Space) -> bool:
    """A bounded Box of height, width and channels in either order, or a larger grey one."""
    if not isinstance(space, spaces.Box) or not space.is_bounded():
        return False
    if len(space.shape) == 2:
        return space.dtype == np.uint8 and min(space.shape) >= 16
    return len(space.shape) == 3 and sorted(space.shape)[1] >= 8


class ArrayViews:
    """NumPy views of CPU tensors, kept for as long as the tensors stay where they are."""

    def __init__(self) -> None:
        self._address = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()  # a copy of a view would view nothing

    def of(self, tensors: Sequence[Any]) -> Any:
        if (address := next(leaves(tensors[0])).data_ptr()) != self._address:
            self._address = address
            self._arrays = map_leaves(lambda tensor: tensor.detach().numpy(), tuple(tensors))
        return self._arrays


class Standardize(nn.Module):
    """Subtracts the mean of all that it has seen, and divides by the spread."""

    moments: Tensor
    mean: Tensor
    gain: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        # Count, mean and sum of squared deviations, which float32 would round away on long runs.
        self.register_buffer("moments", torch.zeros(3, *shape, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("gain", torch.ones(shape))
        self._views = ArrayViews()

    def observe(self, batch: Tensor) -> None:
        count, mean, squares = self.moments
        batch = batch.double()
        batch_mean = batch.mean(0)
        shift, total = batch_mean - mean, count + len(batch)
        squares += (batch - batch_mean).square().sum(0) + shift**2 * count * len(batch) / total
        mean += shift * len(batch) / total
        count += len(batch)
        spread = (squares / count).sqrt()
        self.mean.copy_(mean)
        self.gain.copy_(torch.where(spread > 1e-6 * mean.abs() + 1e-30, 1 / spread, 1))

    def forward(self, batch: Tensor) -> Tensor:
        return (batch.float() - self.mean).mul_(self.gain).clamp_(-_LIMIT, _LIMIT)

    def forward_array(self, batch: Array) -> Array:
        mean, gain = self._views.of((self.mean, self.gain))
        scaled: Array = np.minimum(
            np.maximum((batch.astype(np.float32) - mean) * gain, -_LIMIT), _LIMIT
        )
        return scaled


class ToUnitRange(nn.Module):
    def __init__(self, space: spaces.Box) -> None:
        super().__init__()
        self.low = float(space.low.min())
        self.span = float(space.high.max()) - self.low or 1.0

    def forward(self, batch: Tensor) -> Tensor:
        return (batch.float() - self.low).div_(self.span)


class OneHot(nn.Module):
    offsets: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__()
        sizes, starts = choices_of(space)
        self.width = int(sizes.sum())
        self.register_buffer("offsets", torch.tensor(sizes.cumsum() - sizes - starts), False)

    def forward(self, batch: Tensor) -> Tensor:
        hot = batch.long().reshape(-1, len(self.offsets)) + self.offsets
        return hot.new_zeros(hot.shape[0], self.width, dtype=torch.float32).scatter(1, hot, 1.0)


class ObservationScaling(nn.Module):
    """Turns each part of an observation into floats of about unit size, keeping the nesting."""

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.nested: Nested
        # Past `nn.Module`, which would register a lone part a second time.
        self.__dict__["nested"] = map_leaves(_scaling_for, parts_of(space))
        self.parts = nn.ModuleList(leaves(self.nested))

    def observe(self, obs: Nested) -> None:
        for part, batch in zip(self.parts, leaves(obs), strict=True):
            if isinstance(part, Standardize):
                part.observe(batch)

    def forward(self, obs: Nested) -> Nested:
        return map_leaves(lambda part, batch: part.forward(batch), self.nested, obs)

    def novelty(self, obs: Nested) -> Array:
        """How far each row's numbers lie from their usual values. Images and categories aside."""
        novelty = np.zeros(len(next(leaves(obs))))
        for part, batch in zip(self.parts, leaves(obs), strict=True):
            if isinstance(part, Standardize):
                squares = part.forward(batch).square().reshape(len(batch), -1)
                novelty += squares.sum(dim=1).numpy(force=True)
        return novelty


def _scaling_for(space: Any) -> nn.Module:
    if is_image(space):
        return ToUnitRange(space)
    is_category = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return OneHot(space) if is_category else Standardize(space.shape)


class ValueScale(nn.Module):
    """value = offset + spread * output, so that a network's outputs stay near unit size.

    The offset matters more than usual here. A TD error charges an action for its time through
    (1 - gamma**d) * V, so while the general level of V is wrong, time has the wrong price. With
    gamma near 1 bootstrapping would take ages to find that level; `level_error` solves for it.
    """

    state: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("state", torch.zeros(3, dtype=torch.float64))

    @property
    def offset(self) -> float:
        return float(self.state[0])

    @property
    def spread(self) -> float:
        return float(self.state[1])

    def values(self, outputs: Tensor | Array) -> Array:
        array = outputs.numpy(force=True) if isinstance(outputs, Tensor) else outputs
        return self.offset + self.spread * array.astype(np.float64)

    def outputs(self, values: Array) -> Array:
        return ((values - self.offset) / (self.spread or 1)).astype(np.float32)

    def level_error(self, td_errors: Array, leaks: Array) -> float:
        """The constant which, added to every value, makes the mean TD error 0.

        `leaks` are 1 minus the factor that each TD error bootstraps with.
        """
        # A batch that happens to hold no termination leaks far less than usual, and would
        # overshoot by as much. So the usual leak is the least that is assumed.
        leak = float(leaks.mean())
        usual = float(self.state[2]) or leak
        self.state[2] = usual + 0.2 * (leak - usual)
        return float(td_errors.mean()) / max(leak, usual) if leak > 0 else 0.0

    def shift(self, amount: float) -> None:
        self.state[0] += amount

    @torch.no_grad()
    def refit(self, targets: Array, layer: nn.Linear, rate: float) -> None:
        """Move toward the mean and spread of `targets`, and change `layer` to keep its values.

        This is PopArt (van Hasselt et al., 2016).
        """
        rate = rate if self.spread else 1.0
        offset = self.offset + rate * (float(targets.mean()) - self.offset)
        spread = math.sqrt((1 - rate) * self.spread**2 + rate * float(targets.var()))
        spread = max(spread, 1e-9 * abs(offset))
        if self.spread:
            layer.weight *= self.spread / spread
            layer.bias.mul_(self.spread / spread).add_((self.offset - offset) / spread)
        self.state[0], self.state[1] = offset, spread
