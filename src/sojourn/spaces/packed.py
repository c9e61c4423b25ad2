"""Single observations and masks, taken down as bytes until a batch of them is wanted.

For a few numbers that costs a fraction of making an array. Only what is plainly right takes the
short way; all else goes to `read_obs` and `MaskReader`, which say what is wrong.
"""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from sojourn.core.nested import Array, Leaf, Nested, map_leaves
from sojourn.spaces.masks import MaskReader, mask_reader
from sojourn.spaces.structure import Space, layout_of
from sojourn.spaces.values import read_obs, stack_obs


class ObsColumn:
    """`read` gives a checked copy of one observation, and `stack` makes a batch of those.

    Attributes:
        packed_size: of what `read` gives, if that is bytes; and else 0.
    """

    packed_size = 0

    def __init__(self, structure: Nested) -> None:
        self._structure = structure

    def read(self, obs: Any) -> Any:
        return read_obs(self._structure, obs)

    def stack(self, values: Sequence[Any]) -> Nested:
        return stack_obs(self._structure, values)

    def own_copy(self, value: Any) -> Nested:
        """Of what `read` gave, as a rule gets it."""
        return map_leaves(lambda leaf: leaf.copy()[()], value)


class _PackedObs(ObsColumn):
    def __init__(self, leaf: Leaf) -> None:
        super().__init__(leaf)
        self._dtype, self._shape = leaf.dtype, leaf.shape
        self.packed_size = math.prod(leaf.shape) * leaf.dtype.itemsize
        # Like `read_obs`, struct refuses fractions and overflows where it wants whole numbers.
        is_row = len(leaf.shape) == 1 and leaf.dtype.isnative and leaf.dtype.char in "fdbBhHiIlLqQ"
        self._pack = struct.Struct(f"{leaf.shape[0]}{leaf.dtype.char}").pack if is_row else None

    def read(self, obs: Any) -> bytes:
        if type(obs) is np.ndarray:
            if obs.dtype is self._dtype and obs.shape == self._shape:
                return obs.tobytes()
        elif self._pack and (type(obs) is list or type(obs) is tuple):
            try:
                return self._pack(*obs)
            except (struct.error, TypeError, OverflowError):
                pass
        return bytes(read_obs(self._structure, obs).tobytes())

    def stack(self, values: Sequence[bytes]) -> Array:
        return np.ndarray((len(values), *self._shape), self._dtype, bytearray().join(values))

    def own_copy(self, value: bytes) -> Nested:
        return np.ndarray(self._shape, self._dtype, bytearray(value))[()]


class _PackedMasks:
    def __init__(self, reader: MaskReader) -> None:
        self._reader, self._width = reader, reader.width

    def read(self, mask: Any) -> bytes | None:
        if type(mask) is list:
            try:
                flags = bytes(mask)
                if len(flags) == self._width and not flags.strip(b"\0\1"):
                    return flags
            except (TypeError, ValueError):
                pass
        checked = self._reader.read(mask)
        return None if checked is None else checked.tobytes()

    def stack(self, masks: Sequence[Any]) -> Array | None:
        if not all(masks):
            if not any(masks):
                return None
            masks = [mask or b"\1" * self._width for mask in masks]
        return np.ndarray((len(masks), self._width), bool, bytearray().join(masks))


class Columns:
    """Both have a `read` and a `stack`."""

    def __init__(self, observation_space: Space, action_space: Space) -> None:
        structure, reader = layout_of(observation_space).structure, mask_reader(action_space)
        self.obs = _PackedObs(structure) if type(structure) is Leaf else ObsColumn(structure)
        self.masks = _PackedMasks(reader) if reader.width else reader
