"""The compiled loops of the replay ring.

Rows sit in the order of their arrival, and each points to the next row of its episode. That row
holds its next observation, so every observation is stored once. A row with no successor, at an
episode's end or a stream's newest, keeps its next observation in a spare slot instead. Links only
point forward in time, so overwriting the oldest row can never break one.
"""

import numpy as np

from sojourn.core.intrinsics import prefetch
from sojourn.core.jit import helper, kernel
from sojourn.core.nested import Array

ROW = np.dtype(
    [
        ("reward", np.float64),
        ("discount", np.float64),  # gamma ** duration, or 0 after a termination
        ("duration", np.float64),
        ("next", np.int32),  # the successor's row, or ~slot among the spares
        ("terminated", np.bool_),
        ("opens_whole_episode", np.bool_),
    ],
    align=True,
)

# The ids of the first and the newest row of a stream's episode. -1 between episodes.
STREAM = np.dtype([("first", np.int64), ("newest", np.int64)])


# These take row numbers and not slices: making a slice counts a reference, and that atomic
# operation would stop cache misses from overlapping.


@helper
def _copy(target: Array, to: int, source: Array, row: int) -> None:
    for i in range(source.shape[1]):
        target[np.uintp(to), i] = source[np.uintp(row), i]


@helper
def _equal(left: Array, left_row: int, right: Array, right_row: int) -> bool:
    same = True
    for i in range(left.shape[1]):
        same &= left[np.uintp(left_row), i] == right[np.uintp(right_row), i]
    return same


@kernel
def append(
    rows: Array,
    stored_obs: Array,
    stored_actions: Array,
    spares: Array,
    free_slots: Array,
    free_count: int,
    streams: Array,
    added: int,
    obs: Array,
    next_obs: Array,
    actions: Array,
    stream: Array,
    reward: Array,
    duration: Array,
    terminated: Array,
    truncated: Array,
    log_gamma: float,
) -> int:
    """Add a batch whose first row gets the id `added`. Returns the new count of free slots."""
    capacity = len(rows)
    for i in range(len(stream)):
        row_id = added + i
        at, episode = row_id % capacity, streams[stream[i]]
        row = rows[at]
        if row_id >= capacity and row.next < 0:
            free_slots[free_count] = ~row.next
            free_count += 1

        previous = rows[episode.newest % capacity]
        in_ring = episode.newest > max(row_id - capacity, -1)
        # A different observation means that the stream was reset with no end flag.
        if in_ring and _equal(spares, ~previous.next, obs, i):
            slot = ~previous.next
            previous.next = at
        else:
            free_count -= 1
            slot = free_slots[free_count]
            episode.first = row_id if in_ring or episode.newest < 0 else -1

        _copy(stored_obs, at, obs, i)
        _copy(stored_actions, at, actions, i)
        _copy(spares, slot, next_obs, i)
        row.reward = reward[i]
        row.discount = 0.0 if terminated[i] else np.exp(log_gamma * duration[i])
        row.duration, row.terminated = duration[i], terminated[i]
        row.next = ~slot
        row.opens_whole_episode = False
        episode.newest = row_id
        if terminated[i] or truncated[i]:
            if episode.first > max(row_id - capacity, -1):
                rows[episode.first % capacity].opens_whole_episode = True
            episode.newest = -1
    return free_count


@kernel
def gather(
    rows: Array,
    stored_obs: Array,
    stored_actions: Array,
    spares: Array,
    starts: Array,
    lengths: Array,
    oldest: int,
) -> tuple[Array, Array, Array, Array, Array, Array, Array, Array]:
    """For the window of up to `lengths` rows from each start, its first obs and action, then its
    return, discount and duration, and then its next obs, last row and id.
    """
    count = len(starts)
    returns, discounts, durations = np.empty(count), np.empty(count), np.zeros(count)
    last, ahead, ids = np.empty_like(starts), np.empty_like(starts), np.empty_like(starts)
    obs = np.empty((count, stored_obs.shape[1]), stored_obs.dtype)
    next_obs = np.empty((count, stored_obs.shape[1]), stored_obs.dtype)
    actions = np.empty((count, stored_actions.shape[1]), stored_actions.dtype)
    lap_start = oldest - oldest % len(rows)
    for i in range(count):
        prefetch(rows, starts[i])
        returns[i], discounts[i], ahead[i] = 0.0, 1.0, starts[i]
        ids[i] = lap_start + starts[i] + (len(rows) if lap_start + starts[i] < oldest else 0)
    # All windows advance together, so that their cache misses overlap.
    for step in range(min(lengths.max(), len(rows))):
        for i in range(count):
            if step == 0:
                prefetch(stored_obs, starts[i])
                prefetch(stored_actions, starts[i])
            if ahead[i] >= 0 and step < lengths[i]:
                row = rows[ahead[i]]
                returns[i] += discounts[i] * row.reward
                discounts[i] *= row.discount
                durations[i] += row.duration
                last[i], ahead[i] = ahead[i], row.next
                prefetch(rows, max(row.next, 0))
    for i in range(count):
        prefetch(stored_obs, max(ahead[i], 0))
        _copy(obs, i, stored_obs, starts[i])
        _copy(actions, i, stored_actions, starts[i])
    for i in range(count):
        if ahead[i] >= 0:
            _copy(next_obs, i, stored_obs, ahead[i])
        else:
            _copy(next_obs, i, spares, ~ahead[i])
    return obs, actions, returns, discounts, durations, next_obs, last, ids


@kernel
def episode_from(rows: Array, first: int) -> Array:
    found = [first]
    while rows[found[-1]].next >= 0:
        found.append(rows[found[-1]].next)
    return np.array(found)


@kernel
def successors(rows: Array, starts: Array, n: int) -> Array:
    found = np.empty((n, len(starts)), np.int64)
    for i in range(len(starts)):
        at = starts[i]
        for step in range(n):
            found[step, i] = at
            at = max(rows[at].next, -1) if at >= 0 else at
    return found
