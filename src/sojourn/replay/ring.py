"""The compiled loops of the replay ring.

Rows sit in the order of their arrival, and each points to the next row of its episode. That row
holds its next observation, so every observation is stored once. A row with no successor, at an
episode's end or a stream's newest, keeps its next observation in a spare slot instead. Links only
point forward in time, so overwriting the oldest row can never break one.
"""

import numpy as np

from sojourn.core.jit import kernel
from sojourn.core.nested import Array

ROW = np.dtype(
    [
        ("reward", np.float64),
        ("discount", np.float64),  # gamma ** duration, or 0 after a termination
        ("next", np.int32),  # the successor's row, or ~slot among the spares
        ("opens_whole_episode", np.bool_),
    ],
    align=True,
)

# The ids of the first and the newest row of a stream's episode. -1 between episodes.
STREAM = np.dtype([("first", np.int64), ("newest", np.int64)])


@kernel
def _copy(target: Array, source: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@kernel
def _equal(left: Array, right: Array) -> bool:
    same = True
    for i in range(len(left)):
        same &= left[i] == right[i]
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
        if in_ring and _equal(spares[~previous.next], obs[i]):
            slot = ~previous.next
            previous.next = at
        else:
            free_count -= 1
            slot = free_slots[free_count]
            episode.first = row_id if in_ring or episode.newest < 0 else -1

        _copy(stored_obs[at], obs[i])
        _copy(stored_actions[at], actions[i])
        _copy(spares[slot], next_obs[i])
        row.reward = reward[i]
        row.discount = 0.0 if terminated[i] else np.exp(log_gamma * duration[i])
        row.next = ~slot
        row.opens_whole_episode = False
        episode.newest = row_id
        if terminated[i] or truncated[i]:
            if episode.first > max(row_id - capacity, -1):
                rows[episode.first % capacity].opens_whole_episode = True
            episode.newest = -1
    return free_count


@kernel
def windows(rows: Array, starts: Array, n: int) -> tuple[Array, Array, Array, Array]:
    """The n-step return and discount from each start, its last row, and that row's link."""
    returns, discounts = np.zeros(len(starts)), np.ones(len(starts))
    last, ahead = starts.copy(), starts.copy()
    # All windows advance together, so that their cache misses overlap.
    for _ in range(n):
        moved = False
        for i in range(len(starts)):
            if ahead[i] >= 0:
                row = rows[ahead[i]]
                returns[i] += discounts[i] * row.reward
                discounts[i] *= row.discount
                last[i], ahead[i] = ahead[i], row.next
                moved = True
        if not moved:
            break
    return returns, discounts, last, ahead


@kernel
def gather(stored: Array, spares: Array, links: Array) -> Array:
    out = np.empty((len(links), stored.shape[1]), stored.dtype)
    for i in range(len(links)):
        _copy(out[i], stored[links[i]] if links[i] >= 0 else spares[~links[i]])
    return out


@kernel
def episode_from(rows: Array, first: int) -> Array:
    found = [first]
    while rows[found[-1]].next >= 0:
        found.append(rows[found[-1]].next)
    return np.array(found)
