"""Single observations and masks, taken down as bytes until a batch of them is wanted.

For a few numbers that costs a fraction of making an array. Only what is plainly right takes the
short way; all else goes to `read_obs` and `MaskReader`, which say what is wrong.
"""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from sojourn.core.nested import Array, Leaf, Nested
from sojourn.spaces.masks import MaskReader
from sojourn.spaces.values import read_obs, stack_obs


class ObsColumn:
    """`read` gives a checked copy of one observation, and `stack` makes a batch of those."""

    def __init__(self, structure: Nested) -> None:
        self._structure = structure

    def read(self, obs: Any) -> Any:
        return read_obs(self._structure, obs)

    def stack(self, values: Sequence[Any]) -> Nested:
        return stack_obs(self._structure, values)


class _PackedObs(ObsColumn):
    def __init__(self, leaf: Leaf) -> None:
        super().__init__(leaf)
        self._dtype, self._shape = leaf.dtype, leaf.shape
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


def obs_column(structure: Nested) -> ObsColumn:
    return _PackedObs(structure) if type(structure) is Leaf else ObsColumn(structure)


def mask_column(reader: MaskReader) -> "MaskReader | _PackedMasks":
    """The same `read` and `stack` for masks."""
    return _PackedMasks(reader) if reader.width else reader
