"""Chunks whose observations are sets of candidates, each stored with the rows that it has."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import msgspec
import numpy as np

from sojourn.core.nested import Array, Nested
from sojourn.core.ragged import flat_mask, offsets_of, ragged, split
from sojourn.core.transitions import Transitions
from sojourn.spaces.candidates import Candidates
from sojourn.spaces.structure import Space
from sojourn.store.chunks import MAX_DECISIONS, MAX_OBSERVATION_BYTES, ChunkCodec, StoredChunk

_NUMBER = np.dtype("<f4")


def chunk_codec(observation_space: Space, action_space: Space) -> ChunkCodec:
    kind = CandidateChunkCodec if isinstance(observation_space, Candidates) else ChunkCodec
    return kind(observation_space, action_space)


class CandidateChunkCodec(ChunkCodec):
    """A state's bytes are its rows and then its context. `offsets_json` says where each begins."""

    def __init__(self, observation_space: Space, action_space: Space) -> None:
        super().__init__(observation_space, action_space)
        assert isinstance(observation_space, Candidates)
        self._width, self._context = len(observation_space.features), len(observation_space.context)

    def _states(self, batch: Transitions) -> list[tuple[Array, Array]]:
        states = [(_obs_bytes(batch.obs), _obs_bytes(batch.next_obs))]
        if batch.mask is not None or batch.next_mask is not None:
            states.append(
                (_mask_bytes(batch.mask, batch.obs), _mask_bytes(batch.next_mask, batch.next_obs))
            )
        return states

    def _cut(self, cut: Array, order: Array, states: list[tuple[Array, Array]]) -> None:
        for before, after in states:
            cut[:-1] |= after[order[:-1]] != before[order[1:]]
        length = size = 0
        for i, (is_cut, state) in enumerate(zip(cut.tolist(), states[0][0][order], strict=True)):
            length, size = length + 1, size + len(state)
            if is_cut or length == MAX_DECISIONS or size >= MAX_OBSERVATION_BYTES:
                cut[i], length, size = True, 0, 0

    def _state_columns(self, chains: list[Array], rows: slice) -> tuple[Any, ...]:
        states = chains[0][rows].tolist()
        masks = memoryview(b"".join(chains[1][rows])) if len(chains) > 1 else None
        offsets = msgspec.json.encode([0, *accumulate(map(len, states))]).decode()
        return masks, memoryview(b"".join(states)), offsets

    def _decode_states(self, chunks: Sequence[StoredChunk]) -> tuple[Nested, Nested, Any, Any]:
        sizes = np.array([size for chunk in chunks for size in _sizes(chunk)], np.int64)
        numbers = np.frombuffer(b"".join(chunk.observations for chunk in chunks), _NUMBER)
        counts, spare = np.divmod(sizes - 4 * self._context, 4 * self._width)
        if spare.any() or (counts < 0).any():
            raise ValueError("a set of candidates does not hold whole rows")
        in_context = (sizes.cumsum() // 4)[:, None] + np.arange(-self._context, 0)
        offsets = np.append(0, counts.cumsum())
        rows = np.delete(numbers, in_context).reshape(-1, self._width)
        states = {"candidates": split(rows, offsets)}
        if self._context:
            states["context"] = numbers[in_context]

        stops = np.cumsum([chunk.length + 1 for chunk in chunks], dtype=np.int64)
        before = np.delete(np.arange(len(sizes)), stops - 1)
        obs, next_obs = ({k: v[at] for k, v in states.items()} for at in (before, before + 1))
        if not any(chunk.masks for chunk in chunks):
            return obs, next_obs, None, None
        totals = np.diff(offsets[stops], prepend=0).tolist()
        flags = bytearray().join(c.masks or b"\1" * n for c, n in zip(chunks, totals, strict=True))
        masks = split(np.frombuffer(flags, bool).reshape(len(rows)), offsets)
        return obs, next_obs, masks[before], masks[before + 1]


def _obs_bytes(obs: Nested) -> Array:
    states = ragged([rows.astype(_NUMBER, copy=False).tobytes() for rows in obs["candidates"]])
    if "context" in obs:
        context = np.ascontiguousarray(obs["context"], _NUMBER)
        states += context.view(f"V{4 * context.shape[1]}").ravel().astype(object)
    return states


def _mask_bytes(masks: Array | None, obs: Nested) -> Array:
    offsets = offsets_of(obs["candidates"])
    flags = flat_mask(masks, offsets).tobytes()
    return ragged([flags[start:stop] for start, stop in pairwise(offsets.tolist())])


def _sizes(chunk: StoredChunk) -> Iterator[int]:
    offsets = msgspec.json.decode(chunk.offsets or "null", type=list[int])
    if len(offsets) != chunk.length + 2 or (offsets[0], offsets[-1]) != (
        0,
        len(chunk.observations),
    ):
        raise ValueError("a chunk's offsets do not match its observations")
    return (stop - start for start, stop in pairwise(offsets))
