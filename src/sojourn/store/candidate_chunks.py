"""Chunks whose observations are sets of candidates, each stored with the rows that it has."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import msgspec
import numpy as np

from sojourn.core.nested import Array, Layout, Nested, map_leaves, take
from sojourn.core.ragged import flat_mask, offsets_of, ragged, split
from sojourn.core.transitions import Transitions
from sojourn.spaces.candidates import Candidates, holds_rows
from sojourn.spaces.roles import blank_of, repeated, roles_in
from sojourn.spaces.structure import Space
from sojourn.store.chunks import MAX_DECISIONS, MAX_OBSERVATION_BYTES, ChunkCodec, StoredChunk

_NUMBER = np.dtype("<f4")


def chunk_codec(observation_space: Space, action_space: Space) -> ChunkCodec:
    kind = RolesChunkCodec if holds_rows(observation_space) else ChunkCodec
    is_one_set = isinstance(observation_space, Candidates)
    return (CandidateChunkCodec if is_one_set else kind)(observation_space, action_space)


class _VaryingStates(ChunkCodec):
    """A state's bytes are one `bytes` each. `offsets_json` says where each begins."""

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


class CandidateChunkCodec(_VaryingStates):
    """A state is its rows and then its context."""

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


class RolesChunkCodec(_VaryingStates):
    """For roles of which some choose among candidates.

    A state is all that has a fixed size, and then the rows of its own role, if that has any.
    """

    def __init__(self, observation_space: Space, action_space: Space) -> None:
        super().__init__(observation_space, action_space)
        self._blank, self._fixed = blank_of(observation_space), Layout(_fixed(self._obs.structure))
        self._choosers = [
            role
            for role in roles_in(observation_space, action_space)
            if isinstance(role.spaces.observation_space, Candidates)
        ]

    def _states(self, batch: Transitions) -> list[tuple[Array, Array]]:
        states = [(self._bytes_of(batch.obs), self._bytes_of(batch.next_obs))]
        for before, after in self._masks_of(batch):
            states.append((ragged(map(bytes, before)), ragged(map(bytes, after))))
        return states

    def _bytes_of(self, obs: Nested) -> Array:
        states = ragged(map(bytes, self._fixed.pack(_fixed(obs), "obs")))
        for role in self._choosers:
            for row in role.rows_in(obs).tolist():
                states[row] += obs["obs"][role.name]["candidates"][row].astype(_NUMBER).tobytes()
        return states

    def _decode_states(self, chunks: Sequence[StoredChunk]) -> tuple[Nested, Nested, Any, Any]:
        blob, size = b"".join(chunk.observations for chunk in chunks), self._fixed.nbytes
        bounds = [0, *accumulate(each for chunk in chunks for each in _sizes(chunk))]
        states = [blob[start:stop] for start, stop in pairwise(bounds)]
        heads = np.frombuffer(bytearray().join(state[:size] for state in states), np.uint8)
        fixed = self._fixed.unpack(heads.reshape(len(states), size))
        obs = repeated(self._blank, len(states))
        map_leaves(lambda values, leaf: np.copyto(leaf, values), fixed, _fixed(obs))
        for role in self._choosers:
            sets = obs["obs"][role.name]["candidates"]
            for row in role.rows_in(obs).tolist():
                numbers = np.frombuffer(bytearray(states[row][size:]), _NUMBER)
                sets[row] = numbers.reshape(-1, sets[row].shape[1])
        stops = np.cumsum([chunk.length + 1 for chunk in chunks], dtype=np.int64)
        before = np.delete(np.arange(len(states)), stops - 1)
        return take(obs, before), take(obs, before + 1), *self._decode_masks(chunks)


def _fixed(nested: Nested) -> Nested:
    """A joint observation, or its structure, without the sets of candidates."""

    def of_role(own: Nested) -> Nested:
        has_rows = isinstance(own, dict) and "candidates" in own
        if has_rows and own["candidates"].dtype.hasobject:
            return own.get("context")
        return own

    parts = {name: of_role(own) for name, own in nested["obs"].items()}
    return nested["role"], *(part for part in parts.values() if part is not None)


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
