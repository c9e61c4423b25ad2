"""Scaling of the observations that go into a network. It is saved with the network."""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from sojourn.core.errors import InputError
from sojourn.core.jit import kernel
from sojourn.core.nested import Array, Nested, leaves, map_leaves
from sojourn.spaces.structure import Space, choices_of, parts_of

_LIMIT = 5  # standard deviations
_FARTHEST = 1e30  # so that an overflow stays finite
_WILD_RANGES = 3
_MOST_LAG = 3  # behind a new batch: in its spreads, and as a factor on them
_PIXELS_TO_OBSERVE = 200_000


def is_image(space: Space) -> bool:
    """A bounded Box of height, width and channels in either order, or a larger grey one."""
    if not isinstance(space, spaces.Box) or not space.is_bounded():
        return False
    if len(space.shape) == 2:
        return space.dtype == np.uint8 and min(space.shape) >= 16
    return len(space.shape) == 3 and sorted(space.shape)[1] >= 8


def has_channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[2] < shape[0]


class ArrayViews:
    """NumPy views of CPU tensors, kept for as long as the tensors stay where they are."""

    def __init__(self) -> None:
        self._address = -1

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()  # a copy of a view would view nothing

    def of(self, witness: Any, tensors: Callable[[], Sequence[Tensor]]) -> list[Array]:
        """`witness` is one of the `tensors`, which all move together."""
        if (address := witness.data_ptr()) != self._address:
            self._address, self._arrays = address, [each.detach().numpy() for each in tensors()]
        return self._arrays


class Standardize(nn.Module):
    """Subtracts the mean of all that it has seen, and divides by the spread.

    Beyond `_LIMIT` spreads the result grows as a logarithm, so that unusual values stay apart
    without swamping the network.
    """

    moments: Tensor
    origin: Tensor
    mean: Tensor
    gain: Tensor
    tail: Tensor

    def __init__(self, shape: tuple[int, ...], dtype: Any = np.float32) -> None:
        super().__init__()
        # Wide numbers are centred as they are: a time of 1.7e9 has no seconds left in float32.
        dtype = np.dtype(dtype)
        self._is_wide = dtype.itemsize > (4 if dtype.kind == "f" else 2)
        exact = torch.float64 if dtype.kind == "f" else torch.int64
        # Count, mean and sum of squared deviations, which float32 would round away on long runs.
        self.register_buffer("moments", torch.zeros(3, *shape, dtype=torch.float64))
        self.register_buffer("origin", torch.zeros(shape, dtype=exact))
        self.register_buffer("mean", torch.zeros(shape))  # from the origin
        self.register_buffer("gain", torch.ones(shape))
        self.register_buffer("tail", torch.ones(()))
        self._views = ArrayViews()

    def fade(self, kept: float) -> None:
        """Let what it has seen count for less beside what is to come."""
        self.moments[::2] *= kept

    def observe(self, batch: Tensor) -> None:
        count, mean, squares = self.moments
        batch_mean, batch_squares, low, high = self._summary(batch)
        reach = _LIMIT * (squares / count.clamp(min=1)).sqrt()
        # Sorting is slow, and seldom needed.
        suspects = (high - mean).maximum(mean - low) > _WILD_RANGES * 2 * reach
        if len(batch) >= 8 and suspects.any():
            batch_mean, batch_squares, *_ = self._summary(self._tamed(batch, suspects, reach))
        shift, total = batch_mean - mean, count + len(batch)
        squares += batch_squares + shift**2 * count * len(batch) / total
        mean += shift * len(batch) / total
        count += len(batch)
        spread, rounding = (squares / count).sqrt(), 1e-13 if self._is_wide else 1e-6
        if self._is_wide:
            self.origin.copy_(mean)
        self.mean.copy_(mean - self.origin)
        self.gain.copy_(torch.where(spread > rounding * mean.abs() + 1e-30, 1 / spread, 1))
        self.tail.fill_(1)

    def start_again(self, batch: Tensor, share: float = 1.0) -> tuple[Tensor, Tensor]:
        """Go by `batch` alone, or a `share` of the way there if that is near.

        Before, the result was `stretch * result + shift`, flat.
        """
        gain, centre = self.gain.clone(), self.origin.double() + self.mean
        self.moments.zero_()
        self.observe(batch)
        self.gain.copy_(self.gain.where(self.moments[2] > 0, gain))
        is_count = (batch % 1 == 0).all(dim=0)  # a step of one is then never a great change
        self.gain.copy_(self.gain.clamp(max=1).where(is_count, self.gain))
        if share < 1:
            reach, moved = _MOST_LAG / self.gain, self.origin.double() + self.mean - centre
            self.mean.sub_(((1 - share) * moved).clamp(-reach, reach))
            self.gain.mul_(((gain / self.gain) ** (1 - share)).clamp(1 / _MOST_LAG, _MOST_LAG))
        shift = (self.origin.double() + self.mean - centre) * gain
        return (gain / self.gain).flatten(), shift.float().flatten()

    def forward(self, batch: Tensor) -> Tensor:
        centred = batch.to(self.origin.dtype) - self.origin if self._is_wide else batch
        scaled = (centred.float() - self.mean).mul_(self.gain)
        usual = scaled.clamp(-_LIMIT, _LIMIT)
        beyond = (scaled - usual).clamp_(-_FARTHEST, _FARTHEST)
        return usual + self.tail * beyond.sign() * (beyond.abs() + 1).log()

    def forward_array(self, batch: Array) -> Array:
        """`forward` on the CPU, with each row flat."""
        origin, mean, gain, tail = self._views.of(self._buffers["mean"], self._flat_buffers)
        centred = batch.reshape(len(batch), len(mean))
        centred = centred - origin if self._is_wide else centred
        return _standardize(np.ascontiguousarray(centred, np.float32), mean, gain, tail)

    def _flat_buffers(self) -> list[Tensor]:
        return [each.view(-1) for each in (self.origin, self.mean, self.gain, self.tail)]

    def _summary(self, batch: Tensor) -> Tensor:
        rows = batch.numpy(force=True).reshape(len(batch), self.mean.numel())
        summary = _summarize(np.ascontiguousarray(rows, float if self._is_wide else np.float32))
        return torch.from_numpy(summary).reshape(4, *self.mean.shape).to(self.mean.device)

    def _tamed(self, batch: Tensor, suspects: Tensor, reach: Tensor) -> Tensor:
        """`batch`, with wild values brought in, so that one of them cannot flatten all the rest.

        A value is wild if it lies many ranges outside the range of nearly all the others.
        """
        (count, mean, _), batch = self.moments, batch.double()
        ordered, few = batch[:, suspects].sort(dim=0).values, math.ceil(len(batch) / 50)
        low, high, is_known = ordered[few], ordered[-1 - few], (count > 0)[suspects]
        low = low.minimum((mean - reach)[suspects]).where(is_known, low)
        high = high.maximum((mean + reach)[suspects]).where(is_known, high)
        # Where all the others are equal, as for a rare flag, there is no range to judge by.
        margin = (_WILD_RANGES * (high - low)).where(high > low, math.inf)
        tamed, values = batch.clone(), batch[:, suspects]
        inside = values.clamp(low, high)
        tamed[:, suspects] = inside.where((values - inside).abs() > margin, values)
        return tamed

    def _load_from_state_dict(self, saved: dict[str, Any], prefix: str, *rest: Any) -> None:
        """A checkpoint of format 1 lacks some buffers, and must go on acting as it did."""
        if f"{prefix}tail" not in saved:
            before = dict(self.named_buffers()) | {"tail": torch.zeros(())}
            saved |= {prefix + k: v.clone() for k, v in before.items() if prefix + k not in saved}
        super()._load_from_state_dict(saved, prefix, *rest)


@kernel
def _summarize(batch: Array) -> Array:
    """For each column its mean, its sum of squared deviations, its least and its greatest."""
    summary = np.empty((4, batch.shape[1]))
    means, squares, lows, highs = summary[0], summary[1], summary[2], summary[3]
    for i in range(len(means)):
        means[i], squares[i], lows[i], highs[i] = 0, 0, np.inf, -np.inf
    for row in range(len(batch)):
        for i in range(len(means)):
            value = np.float64(batch[row, i])
            means[i] += value - batch[0, i]  # which is exact for a large constant
            lows[i], highs[i] = min(lows[i], value), max(highs[i], value)
    for i in range(len(means)):
        means[i] = batch[0, i] + means[i] / len(batch)
    for row in range(len(batch)):
        for i in range(len(means)):
            squares[i] += (batch[row, i] - means[i]) ** 2
    return summary


@kernel
def _standardize(batch: Array, mean: Array, gain: Array, tail: Array) -> Array:
    scaled = np.empty(batch.shape, np.float32)
    for row in range(len(batch)):
        for i in range(len(mean)):
            value = (batch[row, i] - mean[i]) * gain[i]
            if abs(value) > _LIMIT:
                beyond = tail[0] * math.log1p(min(abs(value) - _LIMIT, _FARTHEST))
                value = np.float32(math.copysign(_LIMIT + beyond, value))
            scaled[row, i] = value
    return scaled


class StandardizeChannels(Standardize):
    """For an image: one mean and spread for each channel. Until then, its declared range."""

    def __init__(self, space: spaces.Box) -> None:
        self._channel_axis = {2: None, 3: 3 if has_channels_last(space.shape) else 1}[
            len(space.shape)
        ]
        shape = [n if i == self._channel_axis else 1 for i, n in enumerate(space.shape, 1)]
        super().__init__(tuple(shape))
        low = float(space.low.min())
        self.mean.fill_(max(low, -_FARTHEST))
        self.gain.fill_(1 / (float(space.high.max()) - low or 1))

    def observe(self, batch: Tensor) -> None:
        some = batch[:: math.ceil(batch.numel() / _PIXELS_TO_OBSERVE)]
        by_pixel = some.movedim(self._channel_axis, -1) if self._channel_axis else some
        super().observe(by_pixel.reshape(-1, *self.mean.shape))


class OneHot(nn.Module):
    offsets: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__()
        sizes, starts = choices_of(space)
        self.width = int(sizes.sum())
        self._offsets = sizes.cumsum() - sizes - starts
        self.register_buffer("offsets", torch.tensor(self._offsets), False)

    def forward(self, batch: Tensor) -> Tensor:
        hot = batch.long().reshape(-1, len(self.offsets)) + self.offsets
        return hot.new_zeros(hot.shape[0], self.width, dtype=torch.float32).scatter(1, hot, 1.0)

    def forward_array(self, batch: Array) -> Array:
        hot = batch.astype(np.int64).reshape(len(batch), len(self._offsets)) + self._offsets
        if len(hot) and not 0 <= hot.min() <= hot.max() < self.width:
            raise InputError("the observation is outside its space")
        features = np.zeros((len(batch), self.width), np.float32)
        features[np.arange(len(batch))[:, None], hot] = 1
        return features


class ObservationScaling(nn.Module):
    """Turns each part of an observation into floats of about unit size, keeping the nesting."""

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.nested: Nested
        # Past `nn.Module`, which would register a lone part a second time.
        self.__dict__["nested"] = map_leaves(_scaling_for, parts_of(space))
        self.parts = nn.ModuleList(leaves(self.nested))

    def observe(self, obs: Nested, kept: float = 1.0) -> None:
        """`kept` is the weight that is left to all earlier observations."""
        for part, batch in zip(self.parts, leaves(obs), strict=True):
            if isinstance(part, Standardize):
                part.fade(kept)
                part.observe(batch)

    def start_again(self, obs: Nested, share: float = 1.0) -> tuple[Tensor, Tensor]:
        """As for `Standardize`, with all parts side by side."""
        changes = [
            part.start_again(batch, share)
            if isinstance(part, Standardize)
            else (torch.ones(cast(OneHot, part).width), torch.zeros(cast(OneHot, part).width))
            for part, batch in zip(self.parts, leaves(obs), strict=True)
        ]
        stretch, shift = map(torch.cat, zip(*changes, strict=True))
        return stretch, shift

    def forward(self, obs: Nested) -> Nested:
        return map_leaves(lambda part, batch: part.forward(batch), self.nested, obs)

    def features_array(self, obs: Nested) -> Array:
        """`forward` on the CPU, with all parts side by side. None of them may be an image."""
        if type(obs) is np.ndarray:
            features: Array = self.nested.forward_array(obs)
            return features
        pairs = zip(leaves(self.nested), leaves(obs), strict=True)
        return np.concatenate([part.forward_array(batch) for part, batch in pairs], axis=1)

    def novelty(self, obs: Nested) -> Array:
        """How far each row's numbers lie from their usual values. Images and categories aside."""
        novelty = np.zeros(len(next(leaves(obs))))
        for part, batch in zip(self.parts, leaves(obs), strict=True):
            if type(part) is Standardize:
                squares = part.forward(batch).square().reshape(len(batch), -1)
                novelty += squares.sum(dim=1).numpy(force=True)
        return novelty


def _scaling_for(space: Any) -> nn.Module:
    if is_image(space):
        return StandardizeChannels(space)
    is_category = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return OneHot(space) if is_category else Standardize(space.shape, space.dtype)
