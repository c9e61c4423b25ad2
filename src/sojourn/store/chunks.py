"""Transitions to the rows of `chunk_data`, and back."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from sojourn.core.jit import kernel
from sojourn.core.nested import Array, Nested
from sojourn.core.transitions import Transitions, by_stream, unchecked_transitions
from sojourn.spaces.structure import Space, branches_of, layout_of

# Each row of the `frames` view loads its chunk's BLOBs anew, so chunks must stay modest.
MAX_DECISIONS = 512
MAX_OBSERVATION_BYTES = 1 << 18

_FLOAT = np.dtype("<f8")


class Chunks(NamedTuple):
    """A batch cut into runs of one episode's decisions, ordered by stream and then by time."""

    last_row: Array  # in the batch
    length: Array
    payloads: Iterator[tuple[Any, ...]]  # the columns of `chunk_data` after its id


class StoredChunk(NamedTuple):
    episode: int
    first_index: int
    length: int
    stream: int
    ends_episode: bool
    terminated: bool
    score: float
    rewards: bytes
    durations: bytes | None
    discounted_rewards: bytes | None
    actions: bytes
    masks: bytes | None
    observations: bytes
    offsets: str | None


class ChunkCodec:
    def __init__(self, observation_space: Space, action_space: Space) -> None:
        self._obs, self._action = layout_of(observation_space), layout_of(action_space)
        self._mask_width = int(branches_of(action_space).sum())
        fitting = MAX_OBSERVATION_BYTES // max(self._obs.nbytes, 1)
        self._max_length = min(max(fitting, 16), MAX_DECISIONS)

    def encode(self, batch: Transitions) -> Chunks:
        states = self._states(batch)
        order = by_stream(batch.stream)
        cut = batch.ended[order] | (np.diff(batch.stream[order], append=-1) != 0)
        self._cut(cut, order, states)
        stops = np.flatnonzero(cut) + 1
        lengths = np.diff(stops, prepend=0)
        return Chunks(order[stops - 1], lengths, self._payloads(batch, states, order, stops))

    def _states(self, batch: Transitions) -> list[tuple[Array, Array]]:
        """The bytes of the observations before and after, and of the masks if there are any."""
        observations = self._obs.pack(batch.obs, "obs"), self._obs.pack(batch.next_obs, "next_obs")
        return [observations, *self._masks_of(batch)]

    def _masks_of(self, batch: Transitions) -> list[tuple[Array, Array]]:
        if batch.mask is None and batch.next_mask is None:
            return []
        allowed = np.ones((len(batch), self._mask_width), bool)
        before, after = (allowed if m is None else m for m in (batch.mask, batch.next_mask))
        return [(np.ascontiguousarray(before).view("u1"), after.view("u1").copy())]

    def _cut(self, cut: Array, order: Array, states: list[tuple[Array, Array]]) -> None:
        for before, after in states:
            _cut_at_jumps(cut, order, _words(before), _words(after))
        _cut_long_runs(cut, self._max_length)

    def _state_columns(self, chains: list[Array], rows: slice) -> tuple[Any, ...]:
        return chains[1][rows].data if len(chains) > 1 else None, chains[0][rows].data, None

    def _payloads(
        self, batch: Transitions, states: list[tuple[Array, Array]], order: Array, stops: Array
    ) -> Iterator[tuple[Any, ...]]:
        # Each chunk's states, with the one that its last decision led to, and so each just once.
        finals = stops + np.arange(len(stops))
        with_finals = np.insert(order, stops, 0)
        chains = [before.take(with_finals, axis=0) for before, _ in states]
        for chain, (_, after) in zip(chains, states, strict=True):
            chain[finals] = after[order[stops - 1]]
        actions = self._action.pack(batch.action, "action").take(order, axis=0)
        reward, duration, discounted = (
            column[order].astype(_FLOAT, copy=False)
            for column in (batch.reward, batch.duration, batch.discounted_reward)
        )
        starts = np.append(0, stops[:-1])
        timed = np.logical_or.reduceat(duration != 1, starts).tolist()
        differs = np.logical_or.reduceat(
            discounted.view("i8") != reward.view("i8"), starts
        ).tolist()
        for i, (start, stop) in enumerate(zip(starts.tolist(), stops.tolist(), strict=True)):
            rows, chain_rows = slice(start, stop), slice(start + i, stop + i + 1)
            yield (
                _json(reward[rows]),
                _json(duration[rows]) if timed[i] else None,
                reward[rows].data,
                duration[rows].data if timed[i] else None,
                discounted[rows].data if differs[i] else None,
                actions[rows].data,
                *self._state_columns(chains, chain_rows),
            )

    def decode(self, chunks: Sequence[StoredChunk]) -> Transitions:
        lengths = np.array([chunk.length for chunk in chunks], np.int64)
        count, last_rows = int(lengths.sum()), lengths.cumsum() - 1

        def column(blobs: Iterator[Any], dtype: Any, *shape: int) -> Array:
            return np.frombuffer(bytearray().join(blobs), dtype).reshape(count, *shape)

        def on_last_rows(values: list[Any], blank: Any) -> Array:
            filled = np.full(count, blank)
            filled[last_rows] = values
            return filled

        obs, next_obs, mask, next_mask = self._decode_states(chunks)
        one = np.ones(1, _FLOAT).tobytes()
        actions = column((c.actions for c in chunks), np.uint8, self._action.nbytes)
        return unchecked_transitions(
            obs=obs,
            next_obs=next_obs,
            action=self._action.unpack(actions),
            mask=mask,
            next_mask=next_mask,
            reward=column((c.rewards for c in chunks), _FLOAT),
            duration=column((c.durations or one * c.length for c in chunks), _FLOAT),
            discounted_reward=column((c.discounted_rewards or c.rewards for c in chunks), _FLOAT),
            terminated=on_last_rows([c.ends_episode and c.terminated for c in chunks], False),
            truncated=on_last_rows([c.ends_episode and not c.terminated for c in chunks], False),
            score=on_last_rows([c.score if c.ends_episode else np.nan for c in chunks], np.nan),
            stream=np.repeat(np.array([chunk.stream for chunk in chunks], np.int64), lengths),
        )

    def _decode_states(self, chunks: Sequence[StoredChunk]) -> tuple[Nested, Nested, Any, Any]:
        obs, next_obs = _before_and_after([c.observations for c in chunks], "u1", self._obs.nbytes)
        return self._obs.unpack(obs), self._obs.unpack(next_obs), *self._decode_masks(chunks)

    def _decode_masks(self, chunks: Sequence[StoredChunk]) -> tuple[Any, Any]:
        if not any(chunk.masks for chunk in chunks):
            return None, None
        masks = [c.masks or b"\1" * (c.length + 1) * self._mask_width for c in chunks]
        before, after = _before_and_after(masks, bool, self._mask_width)
        return before, after


def _before_and_after(blobs: list[bytes], dtype: Any, width: int) -> Iterator[Array]:
    for part in (slice(None, -width), slice(width, None)):
        joined = bytearray().join(memoryview(blob)[part] for blob in blobs)
        yield np.frombuffer(joined, dtype).reshape(-1, width)


def _json(values: Array) -> str:
    return msgspec.json.encode(values.tolist()).decode()


def _words(rows: Array) -> Array:
    """Rows of bytes as wider integers where they divide evenly, which compare faster."""
    return rows if rows.shape[1] % 4 else rows.view(np.uint32)


@kernel
def _cut_at_jumps(cut: Array, order: Array, before: Array, after: Array) -> None:
    """Logs do not always start a row where the last one ended. Both states must then be kept."""
    for i in range(len(order) - 1):
        reached, resumed = after[order[i]], before[order[i + 1]]
        jumps = False
        for column in range(len(reached)):
            jumps |= reached[column] != resumed[column]
        cut[i] |= jumps


@kernel
def _cut_long_runs(cut: Array, limit: int) -> None:
    length = 0
    for i in range(len(cut)):
        length += 1
        cut[i] |= length == limit
        if cut[i]:
            length = 0
