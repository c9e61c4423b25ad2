"""Keeping one wild value from setting the scale for all the others."""

import numpy as np

from sojourn.core.errors import warn
from sojourn.core.jit import kernel
from sojourn.core.nested import Array
from sojourn.core.transitions import Transitions

_WILD_REWARD = 1000  # times the next largest
_LEAST_REWARDS = 16  # that are not 0, before any is judged
_WILD_DURATION = 1000  # times the mean


class WildRewards:
    """Caps a reward that dwarfs all others, once. If another of its size comes, that is no slip."""

    def __init__(self) -> None:
        self._seen = np.zeros(3)  # how many were not 0, the largest size, and the next largest

    def tamed(self, batch: Transitions) -> Transitions:
        if (row := _find_wild(self._seen, batch.reward)) < 0:
            return batch
        reward, limit = batch.reward[row], _WILD_REWARD * self._seen[2]
        warn(
            f"one reward of {reward:g} is over {_WILD_REWARD:,} times any other so far. It is "
            f"recorded as it is, but learned from as {np.copysign(limit, reward):g}; "
            "any more of its size will count in full"
        )
        batch = batch[np.arange(len(batch))]
        batch.reward[row] *= limit / abs(reward)
        batch.discounted_reward[row] *= limit / abs(reward)
        return batch


@kernel
def _find_wild(seen: Array, rewards: Array) -> int:
    largest = -1
    for row in range(len(rewards)):
        size = abs(rewards[row])
        seen[0] += size > 0
        seen[2] = max(seen[2], min(size, seen[1]))
        if size > seen[1]:
            seen[1], largest = size, row
    return largest if seen[0] >= _LEAST_REWARDS and seen[1] > _WILD_REWARD * seen[2] else -1


@kernel
def tamed_sum(durations: Array, mean: float) -> float:
    """Their sum, with none counting for more than many times `mean`. A mean of 0 is unknown."""
    if mean == 0:  # the next longest stands in for it
        longest = 0.0
        for duration in durations:
            longest, mean = max(longest, duration), max(mean, min(longest, duration))
    total = 0.0
    for duration in durations:
        total += min(duration, _WILD_DURATION * mean) if mean else duration
    return total
