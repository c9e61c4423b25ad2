"""The replay's candidate sets, which vary in size and so cannot lie in the ring itself."""

import zlib

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Nested, grown
from sojourn.core.ragged import is_ragged, ragged


def has_candidates(obs: Nested) -> bool:
    return isinstance(obs, dict) and is_ragged(obs.get("candidates"))


class CandidateSets:
    """A set for each row of the ring and for each spare slot, so that each is stored once."""

    def __init__(self, capacity: int, example: Nested) -> None:
        self._sets, self._spares = np.zeros(capacity, object), np.zeros(0, object)
        self._width = example["candidates"][0].shape[1:]

    def stand_in(self, obs: Nested, name: str) -> Nested:
        """`obs` with a checksum for each set, by which the ring tells where an episode goes on."""
        sets = obs["candidates"].tolist() if has_candidates(obs) else None
        if sets is None or {rows.shape[1:] for rows in sets} != {self._width}:
            raise InputError(f"{name} must hold sets of candidates with {self._width[0]} features")
        checksums = [zlib.crc32(rows.tobytes()) for rows in sets]
        return obs | {"candidates": np.array(checksums, np.uint32)}

    def put(self, rows: Array, links: Array, sets: Array, next_sets: Array) -> None:
        """`links` is the ring's `next` for `rows`."""
        self._sets[rows] = _copies(sets)
        slots = ~links[links < 0]
        self._spares = grown(self._spares, slots.max(initial=0) + 1)
        self._spares[slots] = _copies(next_sets[links < 0])

    def at(self, rows: Array) -> Array:
        sets: Array = self._sets[rows]
        return sets

    def after(self, links: Array) -> Array:
        spare, stored = self._spares[(~links).clip(0)], self._sets[links.clip(0)]
        sets: Array = np.where(links < 0, spare, stored)
        return sets


def _copies(sets: Array) -> Array:
    return ragged(map(np.ndarray.copy, sets))
