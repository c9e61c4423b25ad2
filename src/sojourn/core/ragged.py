"""Ragged batches: an array of objects that holds one array, of any length, for each decision.

Indexing, assigning and concatenating work on them as on any column. Networks and files take them
flat: all rows end to end, with offsets that say where each decision's rows begin.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from sojourn.core.nested import Array, Leaf


@dataclass(frozen=True)
class Ragged(Leaf):
    """The type of an entry that has any number of rows, each of `width` float32."""

    width: int


def is_ragged(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.hasobject and column.ndim == 1


def ragged(entries: Iterable[Any]) -> Array:
    """`np.array` would make one block of entries that happen to be equally long."""
    return np.fromiter(entries, object)


def offsets_of(entries: Collection[Any]) -> Array:
    """Entry i has the rows from `offsets[i]` up to `offsets[i + 1]`."""
    return np.fromiter(accumulate(map(len, entries), initial=0), np.int64, len(entries) + 1)


def flatten(entries: list[Array]) -> tuple[Array, Array]:
    """All rows, and their offsets. There must be an entry."""
    return np.concatenate(entries), offsets_of(entries)


def split(rows: Array, offsets: Array) -> Array:
    """The way back from `flatten`, as views of `rows`."""
    return ragged([rows[start:stop] for start, stop in pairwise(offsets.tolist())])


def flat_mask(masks: Array | None, offsets: Array) -> Array:
    """A flag for each row. In ragged masks, an entry that is no array allows all its rows."""
    flags = np.ones(offsets[-1], bool)
    if masks is not None:
        for start, mask in zip(offsets.tolist(), masks.tolist(), strict=False):
            if type(mask) is np.ndarray:
                flags[start : start + len(mask)] = mask
    return flags


def stated_flags(masks: Array) -> Array:
    """All the flags in a batch of masks, ragged or not."""
    if masks.ndim > 1:
        return masks.ravel()
    return np.concatenate([np.ones(0, bool), *(m for m in masks if type(m) is np.ndarray)])
