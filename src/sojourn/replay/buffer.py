"""A ring of recent decisions that samples n-step returns."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

import numpy as np
import psutil
from numpy.typing import ArrayLike

from sojourn.core.discount import log_of
from sojourn.core.errors import InputError, fraction, whole_number
from sojourn.core.nested import Array, Layout, Nested, aligned_zeros, grown
from sojourn.core.text import format_size
from sojourn.core.transitions import Transitions, count_streams, unchecked_transitions
from sojourn.replay import ring
from sojourn.replay.candidate_sets import CandidateSets, has_candidates
from sojourn.replay.priorities import SumTree
from sojourn.store.reader import RunReader

_MAX_CAPACITY = 2**31 - 1


class Sample(NamedTuple):
    """Decisions drawn from a `Replay`. Their target is `returns + discounts * V(next_obs)`.

    Attributes:
        obs: what was seen at each.
        action: what was done.
        returns: the discounted rewards of up to n decisions from there on.
        discounts: gamma to the time that those took, or 0 if the episode terminated.
        next_obs: what the last of them led to.
        next_mask: the actions allowed there; None if no masks were ever added.
        weights: importance weights, the largest being 1.
        ids: for `update_priorities`.
    """

    obs: Nested
    action: Nested
    returns: Array
    discounts: Array
    next_obs: Nested
    next_mask: Array | None
    weights: Array
    ids: Array


class Recorded(Protocol):
    """What `Replay.from_run` needs of a `Run`."""

    @property
    def reader(self) -> RunReader: ...


class Replay:
    """The newest `capacity` decisions of any interleaving of streams.

    A sample's window of `n` decisions never crosses an episode's end, another stream or the
    newest row. With `alpha` above 0, rows are drawn in proportion to priority ** alpha, and new
    rows get the highest priority so far. The first `add` fixes the shapes and dtypes.
    """

    def __init__(
        self,
        capacity: int,
        *,
        gamma: float,
        n: int = 1,
        alpha: float = 0.0,
        seed: int | np.random.Generator | None = None,
    ) -> None:
        self.capacity = whole_number("capacity", capacity)
        self.gamma = fraction("gamma", gamma)
        self.n = whole_number("n", n)
        if not 0 <= alpha < math.inf:
            raise InputError(f"alpha must be a number, 0 or more, not {alpha!r}")
        self._alpha = alpha
        self._check_memory(0)
        self._rng = np.random.default_rng(seed)
        self._added = 0
        self._rows = np.zeros(self.capacity, ring.ROW)
        self._streams = np.full(1, -1, ring.STREAM)
        self._next_masks: Array | None = None
        self._sets: CandidateSets | None = None
        self._free_count = 0
        self._tree: SumTree | None
        self._top_weight: float
        self.prioritize(alpha)

    @classmethod
    def from_run(
        cls,
        run: Recorded,
        capacity: int | None = None,
        *,
        gamma: float | None = None,
        n: int = 1,
        alpha: float = 0.0,
        seed: int | None = None,
    ) -> Replay:
        """A replay of the newest decisions that `run` has recorded: by default, all of them."""
        reader = run.reader
        own = reader.header().gamma
        if gamma is not None and not math.isclose(log_of(gamma), log_of(own), rel_tol=1e-6):
            raise InputError(
                f"gamma is {gamma}, but the rewards in {reader.path} were discounted with {own}"
            )
        recorded = reader.count_recorded()
        replay = cls(
            recorded if capacity is None else capacity, gamma=own, n=n, alpha=alpha, seed=seed
        )
        for batch in reader.batches(16_384, newest=replay.capacity):
            replay.add(batch)
        return replay

    def __len__(self) -> int:
        return min(self._added, self.capacity)

    def add(self, transitions: Transitions) -> None:
        """Append decisions, overwriting the oldest. A batch that is refused changes nothing."""
        if not isinstance(transitions, Transitions):
            raise InputError(f"add takes Transitions, not a {type(transitions).__name__}")
        if not len(transitions):
            return
        if not self._added:
            self._allocate(transitions)
        obs = self._obs_layout.pack(self._fixed(transitions.obs, "obs"), "obs")
        next_obs = self._obs_layout.pack(self._fixed(transitions.next_obs, "next_obs"), "next_obs")
        actions = self._action_layout.pack(transitions.action, "action")
        self._make_room(transitions)
        self._free_count = ring.append(
            self._rows,
            self._obs,
            self._actions,
            self._spares,
            self._free_slots,
            self._free_count,
            self._streams,
            self._added,
            obs.view(self._obs.dtype),
            next_obs.view(self._obs.dtype),
            actions,
            transitions.stream,
            transitions.discounted_reward,
            transitions.duration,
            transitions.terminated,
            transitions.truncated,
            log_of(self.gamma),
        )
        self._added += len(transitions)
        if self._tree or self._sets or self._next_masks is not None:
            kept = min(len(transitions), self.capacity)
            rows = np.arange(self._added - kept, self._added) % self.capacity
            if self._tree:
                self._tree.set(rows, np.full(kept, self._top_weight))
            if self._sets:
                sets = (
                    each["candidates"][-kept:] for each in (transitions.obs, transitions.next_obs)
                )
                self._sets.put(rows, self._rows["next"][rows], *sets)
            if self._next_masks is not None:
                masks = transitions.next_mask
                self._next_masks[rows] = True if masks is None else masks[-kept:]

    def sample(self, size: int, beta: float = 0.4) -> Sample:
        """Draw `size` decisions, with replacement. At `beta` 1, weights undo the priorities."""
        return self._sample_at(*self.draw(size, beta))

    def sample_episode(self) -> Sample:
        """Every decision of one episode, in order. Each that is whole here is equally likely."""
        return self._sample_at(*self.draw_episode())

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> None:
        """Set the priorities of sampled rows. Rows overwritten since are ignored."""
        ids, priorities = np.asarray(ids, np.int64), np.asarray(priorities, np.float64)
        if ids.ndim != 1 or ids.shape != priorities.shape:
            raise InputError(f"ids has shape {ids.shape}, but priorities has {priorities.shape}")
        if not len(ids):
            return
        if not 0 <= priorities.min() <= priorities.max() < math.inf:
            row = int(np.argmin(np.isfinite(priorities) & (priorities >= 0)))
            value = "NaN" if np.isnan(priorities[row]) else priorities[row]
            raise InputError(f"priorities[{row}] is {value}; it must be finite, and 0 or more")
        if ids.min() < 0 or ids.max() >= self._added:
            raise InputError("ids must come from a sample of this replay")
        if self._tree:
            live = ids >= self._added - self.capacity
            weights = priorities[live] ** self._alpha
            self._tree.set(ids[live] % self.capacity, weights)
            self._top_weight = weights.max(initial=self._top_weight)

    # Sojourn's own learners draw rows first, and then choose how long each one's window is.

    def draw(self, size: int, beta: float) -> tuple[Array, Array]:
        """Places in the ring, good until the next `add`, and their importance weights."""
        draws, beta = self._rng.random(whole_number("size", size)), fraction("beta", beta)
        if not self._added:
            raise InputError("the replay is empty: add transitions before sampling")
        if self._tree is None:
            draws *= len(self)
            return draws.astype(np.int64), np.ones(len(draws))
        if not (total := self._tree.total):
            raise InputError("every priority is 0, so no decision can be drawn")
        rows, weights = self._tree.find(draws * total)
        return rows, (weights.min() / weights) ** beta

    def draw_episode(self) -> tuple[Array, Array]:
        opens = self._rows["opens_whole_episode"][: len(self)]
        guesses = self._rng.integers(len(self), size=1024) if self._added else np.zeros(0, int)
        firsts = guesses[opens[guesses]]  # usually enough, and spares a scan of the whole ring
        if not len(firsts) and not len(firsts := np.flatnonzero(opens)):
            state = "holds no whole episode" if self._added else "is empty"
            raise InputError(f"the replay {state}: add an episode from its start to its end")
        rows = ring.episode_from(self._rows, int(self._rng.choice(firsts)))
        return rows, np.ones(len(rows))

    def successors(self, rows: Array, n: int) -> Array:
        """Shape (n, rows): each of `rows`, and those that follow it in its episode, or else -1."""
        return ring.successors(self._rows, rows, n)

    def windows(self, rows: Array, lengths: Array) -> tuple[Transitions, Array]:
        """Up to `lengths` decisions from each of `rows`, merged into one long one; and its id."""
        obs, action, returns, _, durations, next_obs, next_mask, last, ids = self._gather(
            rows, lengths
        )
        merged = unchecked_transitions(
            obs=obs,
            action=action,
            reward=returns,
            discounted_reward=returns,
            duration=durations,
            terminated=self._rows["terminated"][last],
            next_obs=next_obs,
            next_mask=next_mask,
        )
        return merged, ids

    def prioritize(self, alpha: float) -> None:
        """Start over with equal priorities."""
        self._alpha, self._top_weight = alpha, 1.0
        self._tree = SumTree(self.capacity) if alpha else None
        if self._tree and self._added:
            self._tree.set(np.arange(len(self)), np.ones(len(self)))

    def _sample_at(self, rows: Array, weights: Array) -> Sample:
        lengths = np.empty(len(rows), np.int64)
        lengths.fill(min(self.n, self.capacity))
        obs, action, returns, discounts, _, next_obs, mask, _, ids = self._gather(rows, lengths)
        return Sample(obs, action, returns, discounts, next_obs, mask, weights, ids)

    def _gather(self, rows: Array, lengths: Array) -> tuple[Nested, ...]:
        """As `ring.gather`, with its bytes unpacked, and the next masks after the next obs."""
        stored = self._rows, self._obs, self._actions, self._spares
        obs, actions, *sums, next_obs, last, ids = ring.gather(
            *stored, rows, lengths, self._added - len(self)
        )
        before, after = (self._obs_layout.unpack(each.view(np.uint8)) for each in (obs, next_obs))
        if self._sets:
            before["candidates"] = self._sets.at(rows)
            after["candidates"] = self._sets.after(self._rows["next"][last])
        return (
            before,
            self._action_layout.unpack(actions),
            *sums,
            after,
            None if self._next_masks is None else self._next_masks.take(last, axis=0),
            last,
            ids,
        )

    def _fixed(self, obs: Nested, name: str) -> Nested:
        return self._sets.stand_in(obs, name) if self._sets else obs

    def _allocate(self, example: Transitions) -> None:
        is_choice = has_candidates(example.obs)
        self._sets = CandidateSets(self.capacity, example.obs) if is_choice else None
        self._obs_layout = Layout.of(self._fixed(example.obs, "obs"))
        self._action_layout = Layout.of(example.action)
        obs_bytes, action_bytes = self._obs_layout.nbytes, self._action_layout.nbytes
        self._check_memory(obs_bytes + action_bytes)
        word = np.dtype(np.uint8 if obs_bytes % 4 else np.uint32)  # wider words copy faster
        self._obs = aligned_zeros(self.capacity * obs_bytes, np.uint8)
        self._obs = self._obs.reshape(self.capacity, obs_bytes).view(word)
        self._actions = np.empty((self.capacity, action_bytes), np.uint8)
        self._spares = self._obs[:0].copy()
        self._free_slots = np.zeros(0, np.int64)

    def _make_room(self, batch: Transitions) -> None:
        if batch.next_mask is not None:
            shape = batch.next_mask.shape[1:]
            if self._next_masks is None:
                self._next_masks = np.full((self.capacity, *shape), True, batch.next_mask.dtype)
            if shape != (known := self._next_masks.shape[1:]):
                raise InputError(f"each next_mask must have shape {known}, not {shape}")
        self._streams = grown(self._streams, count_streams(batch.stream), fill=-1)
        if self._free_count < len(batch):  # at worst, every row needs a spare slot
            before = len(self._spares)
            self._spares = grown(self._spares, before + len(batch))
            fresh = np.arange(before, len(self._spares))
            self._free_slots = np.concatenate([fresh[::-1], self._free_slots])
            self._free_count += len(fresh)

    def _check_memory(self, payload_bytes: int) -> None:
        needed = self.capacity * (payload_bytes + ring.ROW.itemsize + (10 if self._alpha else 0))
        if needed > (available := psutil.virtual_memory().available):
            raise InputError(
                f"a replay with capacity {self.capacity:,} needs {format_size(needed)} of memory, "
                f"and {format_size(available)} is available; choose a smaller capacity"
            )
        if self.capacity > _MAX_CAPACITY:
            raise InputError(f"capacity can be {_MAX_CAPACITY:,} at most, not {self.capacity:,}")
