"""Scaling of the observations that go into a network. It is saved with the network."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sojourn.core.errors import InputError
from sojourn.core.jit import compiled_as, helper, kernel, lean_kernel
from sojourn.core.nested import Array, Nested, leaves, map_leaves
from sojourn.policy.arrays import Stored
from sojourn.spaces.structure import Space, choices_of, parts_of

_LIMIT = 5  # standard deviations
_FARTHEST = 1e30  # so that an overflow stays finite
_WILD_RANGES = 3
_PIXELS_TO_OBSERVE = 200_000


def is_image(space: Space) -> bool:
    """A bounded Box of height, width and channels in either order, or a larger grey one."""
    if not isinstance(space, spaces.Box) or not space.is_bounded():
        return False
    if len(space.shape) == 2:
        return space.dtype == np.uint8 and min(space.shape) >= 16
    return len(space.shape) == 3 and sorted(space.shape)[1] >= 8


def has_images(space: Space) -> bool:
    return any(map(is_image, leaves(parts_of(space))))


def has_channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[2] < shape[0]


class Standardize(Stored):
    """Subtracts the mean of all that it has seen, and divides by the spread. Rows come out flat."""

    def __init__(self, shape: tuple[int, ...], dtype: Any = np.float32) -> None:
        self.shape, self.width, dtype = shape, math.prod(shape), np.dtype(dtype)
        # Wide numbers are centred as they are: a time of 1.7e9 has no seconds left in float32.
        self.is_wide = dtype.itemsize > (4 if dtype.kind == "f" else 2)
        # Count, mean and sum of squared deviations, which float32 would round away on long runs.
        self.moments = np.zeros((3, self.width))
        self.origin = np.zeros(self.width, np.float64 if dtype.kind == "f" else np.int64)
        self.mean = np.zeros(self.width, np.float32)  # from the origin
        self.gain = np.ones(self.width, np.float32)
        self.tail = np.ones(1, np.float32)  # 0 cuts unusual values off, as format 1 did

    def parts(self) -> dict[str, Array]:
        shaped = {name: vars(self)[name].reshape(self.shape) for name in ("origin", "mean", "gain")}
        moments = self.moments.reshape(3, *self.shape)
        return shaped | {"moments": moments, "tail": self.tail.reshape(())}

    def defaults(self) -> dict[str, Array]:
        return self.parts() | {"tail": np.zeros(())}

    def __call__(self, batch: Array) -> Array:
        centred = batch.reshape(len(batch), self.width)
        centred = centred - self.origin if self.is_wide else centred
        return _standardize_rows(
            np.ascontiguousarray(centred, np.float32), self.mean, self.gain, self.tail
        )

    @np.errstate(all="ignore")
    def observe(self, batch: Array) -> None:
        (count, mean, squares), rows = self.moments, batch.reshape(len(batch), len(self.mean))
        batch_mean, batch_squares, low, high = self._summary(rows)
        reach = _LIMIT * np.sqrt(squares / np.maximum(count, 1))
        # Sorting is slow, and seldom needed.
        suspects = np.maximum(high - mean, mean - low) > _WILD_RANGES * 2 * reach
        if len(rows) >= 8 and suspects.any():
            batch_mean, batch_squares, *_ = self._summary(self._tamed(rows, suspects, reach))
        shift, total = batch_mean - mean, count + len(rows)
        squares += batch_squares + shift**2 * count * len(rows) / total
        mean += shift * len(rows) / total
        count += len(rows)
        spread, rounding = np.sqrt(squares / count), 1e-13 if self.is_wide else 1e-6
        if self.is_wide:
            self.origin[:] = mean
        self.mean[:], self.tail[:] = mean - self.origin, 1
        self.gain[:] = np.where(spread > rounding * abs(mean) + 1e-30, 1 / spread, 1)

    def start_again(self, batch: Array) -> tuple[Array, Array]:
        """Go by `batch` alone. Before, the result was `stretch * result + shift`."""
        gain, centre = self.gain.copy(), self._centre()
        self.moments[:] = 0
        self.observe(batch)
        np.copyto(self.gain, gain, where=self.moments[2] == 0)
        is_count = (batch % 1 == 0).all(axis=0).ravel()  # a step of one is then no great change
        np.minimum(self.gain, 1, out=self.gain, where=is_count)
        return gain / self.gain, ((self._centre() - centre) * gain).astype(np.float32)

    def _centre(self) -> Array:
        return self.origin.astype(np.float64) + self.mean

    def _summary(self, rows: Array) -> Array:
        summary = np.empty((4, rows.shape[1]))
        _summarize(np.ascontiguousarray(rows, float if self.is_wide else np.float32), *summary)
        return summary

    def _tamed(self, rows: Array, suspects: Array, reach: Array) -> Array:
        """`rows`, with wild values brought in, so that one of them cannot flatten all the rest.

        A value is wild if it lies many ranges outside the range of nearly all the others.
        """
        (count, mean, _), reach = self.moments[:, suspects], reach[suspects]
        tamed, few = rows.astype(np.float64), math.ceil(len(rows) / 50)
        values = tamed[:, suspects]
        low, high = np.sort(values, axis=0)[[few, -1 - few]]
        low = np.where(count > 0, np.minimum(low, mean - reach), low)
        high = np.where(count > 0, np.maximum(high, mean + reach), high)
        # Where all the others are equal, as for a rare flag, there is no range to judge by.
        margin = np.where(high > low, _WILD_RANGES * (high - low), np.inf)
        inside = values.clip(low, high)
        tamed[:, suspects] = np.where(abs(values - inside) > margin, inside, values)
        return tamed


def standardized(centred: Any, parts: Mapping[str, Any], xp: Any = np) -> Any:
    """By the `parts` of a `Standardize`, for float32 values that are counted from its origin.

    Beyond `_LIMIT` spreads the result grows as a logarithm, so that unusual values stay apart
    without swamping the network. `xp` is NumPy, or torch for tensors.
    """
    scaled = (centred - parts["mean"]) * parts["gain"]
    usual = scaled.clip(-_LIMIT, _LIMIT)
    beyond = (scaled - usual).clip(-_FARTHEST, _FARTHEST)
    return usual + parts["tail"] * xp.sign(beyond) * xp.log1p(abs(beyond))


@lean_kernel
def _summarize(batch: Array, means: Array, squares: Array, lows: Array, highs: Array) -> None:
    """For each column its mean, its sum of squared deviations, its least and its greatest."""
    for i in range(len(means)):
        means[i], squares[i], lows[i], highs[i] = 0.0, 0.0, np.inf, -np.inf
    for row in range(len(batch)):
        for i in range(len(means)):
            value = np.float64(batch[row, i])
            means[i] += value - batch[0, i]  # which is exact for a large constant
            lows[i] = value if value < lows[i] else lows[i]
            highs[i] = value if value > highs[i] else highs[i]
    for i in range(len(means)):
        means[i] = batch[0, i] + means[i] / len(batch)
    for row in range(len(batch)):
        for i in range(len(means)):
            deviation = batch[row, i] - means[i]
            squares[i] += deviation * deviation


@kernel
def standardize_kernel(batch: Array, mean: Array, gain: Array, tail: Array) -> Array:
    scaled = np.empty(batch.shape, np.float32)
    for row in range(len(batch)):
        for i in range(len(mean)):
            scaled[row, i] = standardized_value(batch[row, i], mean[i], gain[i], tail[0])
    return scaled


@helper
def standardized_value(value: Any, mean: Any, gain: Any, tail: Any) -> Any:
    scaled = (value - mean) * gain
    if abs(scaled) <= _LIMIT:
        return scaled
    beyond = tail * math.log1p(min(abs(scaled) - _LIMIT, _FARTHEST))
    return np.float32(math.copysign(_LIMIT + beyond, scaled))


@compiled_as(standardize_kernel)
def _standardize_rows(batch: Array, mean: Array, gain: Array, tail: Array) -> Array:
    scaled: Array = (batch - mean) * gain
    if np.count_nonzero(abs(scaled) > _LIMIT):
        scaled = standardized(batch, {"mean": mean, "gain": gain, "tail": tail})
    return scaled


class StandardizeChannels(Standardize):
    """For an image: one mean and spread for each channel. Until then, its declared range."""

    def __init__(self, space: spaces.Box) -> None:
        self._channel_axis = {2: None, 3: 3 if has_channels_last(space.shape) else 1}[
            len(space.shape)
        ]
        shape = [n if i == self._channel_axis else 1 for i, n in enumerate(space.shape, 1)]
        super().__init__(tuple(shape))
        self.width, low = space.low.size, float(space.low.min())
        self.mean[:], self.gain[:] = max(low, -_FARTHEST), 1 / (float(space.high.max()) - low or 1)

    def __call__(self, batch: Array) -> Array:
        scaled = standardized(batch.astype(np.float32), self.parts())
        return scaled.reshape(len(batch), self.width)  # type: ignore[no-any-return]

    def observe(self, batch: Array) -> None:
        some = batch[:: math.ceil(batch.size / _PIXELS_TO_OBSERVE)]
        by_pixel = np.moveaxis(some, self._channel_axis, -1) if self._channel_axis else some
        super().observe(by_pixel.reshape(-1, len(self.mean)))


class OneHot(Stored):
    def __init__(self, space: Space) -> None:
        self.sizes, starts = choices_of(space)
        self.width, self.offsets = int(self.sizes.sum()), self.sizes.cumsum() - self.sizes - starts

    def __call__(self, batch: Array) -> Array:
        hot = batch.astype(np.int64).reshape(len(batch), len(self.offsets)) + self.offsets
        if len(hot) and not 0 <= hot.min() <= hot.max() < self.width:
            raise InputError("the observation is outside its space")
        features = np.zeros((len(batch), self.width), np.float32)
        features[np.arange(len(batch))[:, None], hot] = 1
        return features

    def start_again(self, batch: Array) -> tuple[Array, Array]:
        return np.ones(self.width, np.float32), np.zeros(self.width, np.float32)


class ObservationScaling(Stored):
    """Turns the parts of an observation into floats of about unit size, side by side."""

    def __init__(self, space: Space) -> None:
        self.space, self.nested = space, map_leaves(_scaling_for, parts_of(space))
        self._leaves = list(leaves(self.nested))
        self.width: int = sum(part.width for part in self._leaves)

    def parts(self) -> dict[str, Stored]:
        return {f"parts.{i}": part for i, part in enumerate(self._leaves)}

    def __call__(self, obs: Nested) -> Array:
        if type(obs) is np.ndarray:
            features: Array = self.nested(obs)
            return features
        return np.concatenate([part(batch) for part, batch in self._paired(obs)], axis=1)

    def observe(self, obs: Nested) -> None:
        for part, batch in self._paired(obs):
            if isinstance(part, Standardize):
                part.observe(batch)

    def start_again(self, obs: Nested) -> tuple[Array, Array]:
        """As for `Standardize`."""
        changes = [part.start_again(batch) for part, batch in self._paired(obs)]
        stretch, shift = map(np.concatenate, zip(*changes, strict=True))
        return stretch, shift

    def novelty(self, obs: Nested) -> Array:
        """How far each row's numbers lie from their usual values. Images and categories aside."""
        novelty = np.zeros(len(next(leaves(obs))))
        for part, batch in self._paired(obs):
            if type(part) is Standardize:
                novelty += np.square(part(batch)).sum(axis=1)
        return novelty

    def _paired(self, obs: Nested) -> Iterator[tuple[Any, Array]]:
        return zip(self._leaves, leaves(obs), strict=True)


def _scaling_for(space: Any) -> Standardize | OneHot:
    if is_image(space):
        return StandardizeChannels(space)
    is_category = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return OneHot(space) if is_category else Standardize(space.shape, space.dtype)
