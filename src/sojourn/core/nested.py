"""Batches of Dict and Tuple values: dicts and tuples whose leaves are arrays, rows on axis 0."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sojourn.core.errors import InputError

Array: TypeAlias = NDArray[Any]
Nested: TypeAlias = Any  # a leaf, or a dict or tuple of Nested

_CACHE_LINE = 64


def map_leaves(function: Callable[..., Any], first: Nested, *others: Nested) -> Nested:
    """Apply `function` to the matching leaves of values that are nested as `first` is."""
    if isinstance(first, dict):
        return {k: map_leaves(function, v, *(o[k] for o in others)) for k, v in first.items()}
    if isinstance(first, tuple):
        return tuple(map_leaves(function, *parts) for parts in zip(first, *others, strict=True))
    return function(first, *others)


def leaves(value: Nested) -> Iterator[Any]:
    if isinstance(value, dict | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from leaves(part)
    else:
        yield value


def take(batch: Nested, rows: Any) -> Nested:
    if type(batch) is np.ndarray:
        is_index = type(rows) is np.ndarray and rows.dtype.kind == "i"
        return batch.take(rows, axis=0) if is_index else batch[rows]  # `take` is far quicker
    return None if batch is None else map_leaves(lambda leaf: leaf[rows], batch)


def put(batch: Nested, rows: Any, values: Nested) -> None:
    if type(batch) is np.ndarray:
        batch[rows] = values
    else:
        map_leaves(lambda leaf, value: leaf.__setitem__(rows, value), batch, values)


def concatenate(batches: Sequence[Nested]) -> Nested:
    if type(batches[0]) is np.ndarray:
        return np.concatenate(batches)
    return map_leaves(lambda *parts: np.concatenate(parts), *batches)


def grown(array: Array, rows: int, fill: float = 0) -> Array:
    """`array` with at least `rows` rows. It doubles, so that repeated growth stays cheap."""
    if rows <= len(array):
        return array
    larger = np.zeros((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    if fill:
        larger[len(array) :] = fill
    return larger


def aligned_zeros(count: int, dtype: DTypeLike) -> Array:
    """They start on a cache line, so that reading a few of them touches the fewest lines."""
    size = count * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype)


@dataclass(frozen=True)
class Leaf:
    """The type of one row of an array."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @cached_property
    def stored_dtype(self) -> np.dtype[Any]:
        return (
            self.dtype if np.little_endian and self.dtype.isnative else self.dtype.newbyteorder("<")
        )

    @cached_property
    def nbytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)


class Layout:
    """Turns a nested batch into rows of raw little-endian bytes, leaf after leaf, and back."""

    def __init__(self, structure: Nested) -> None:
        self.structure = structure
        self.nbytes: int = sum(leaf.nbytes for leaf in leaves(structure))

    @classmethod
    def of(cls, batch: Nested) -> "Layout":
        return cls(map_leaves(lambda array: Leaf(array.dtype, array.shape[1:]), batch))

    def pack(self, batch: Nested, name: str) -> NDArray[np.uint8]:
        """Shape (rows, nbytes). A batch of another form is refused under `name`."""
        if type(self.structure) is Leaf:
            return _leaf_bytes(self.structure, batch, name)
        return np.concatenate(list(_nested_bytes(self.structure, batch, name)), axis=1)

    def unpack(self, rows: NDArray[np.uint8]) -> Nested:
        if type(self.structure) is Leaf:
            return _leaf_values(self.structure, rows)
        offset = 0

        def read(leaf: Leaf) -> Array:
            nonlocal offset
            start, offset = offset, offset + leaf.nbytes
            return _leaf_values(leaf, rows[:, start:offset])

        return map_leaves(read, self.structure)


def _leaf_values(leaf: Leaf, rows: NDArray[np.uint8]) -> Array:
    return np.ndarray((len(rows), *leaf.shape), leaf.stored_dtype, np.ascontiguousarray(rows))


def _nested_bytes(structure: Nested, batch: Nested, name: str) -> Iterator[NDArray[np.uint8]]:
    if isinstance(structure, Leaf):
        yield _leaf_bytes(structure, batch, name)
        return
    expected, given = _keys(structure), _keys(batch)
    if set(given) != set(expected):
        raise InputError(f"{name} must have the parts {expected}, not {given}")
    for key in expected:
        yield from _nested_bytes(structure[key], batch[key], f"{name}[{key!r}]")


def _keys(value: Nested) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value)
    return list(range(len(value))) if isinstance(value, tuple) else []


def _leaf_bytes(leaf: Leaf, array: Array, name: str) -> NDArray[np.uint8]:
    if not isinstance(array, np.ndarray):
        raise InputError(f"{name} must be an array, not a {type(array).__name__}")
    if array.shape[1:] != leaf.shape:
        raise InputError(f"each {name} must have shape {leaf.shape}, not {array.shape[1:]}")
    if array.dtype != leaf.dtype:
        raise InputError(f"{name} must have dtype {leaf.dtype}, not {array.dtype}")
    if leaf.dtype.hasobject:
        raise InputError(f"{name} must hold numbers, not objects of dtype {leaf.dtype}")
    raw = np.ascontiguousarray(array, leaf.stored_dtype)
    return np.ndarray((len(array), leaf.nbytes), np.uint8, raw)
