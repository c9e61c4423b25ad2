"""Stream numbers for sources whose agents come and go."""

import itertools
from collections import deque
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from sojourn.core.nested import Array, Nested
from sojourn.spaces.values import unbatch


class StreamPool:
    """Hands out small integers. Those given back go out again in turn, so none lies idle.

    They are `first`, `first + stride` and so on. The first few are kept for the agents in `seats`.
    """

    def __init__(self, first: int = 0, stride: int = 1, seats: Sequence[Hashable] = ()) -> None:
        self._numbers = itertools.count(first, stride)
        self._kept = dict(zip(seats, self._numbers, strict=False))
        self._least_shared = first + stride * len(seats)
        self._free: deque[int] = deque()

    def take(self, agent: Hashable = None) -> int:
        if agent in self._kept:
            return self._kept[agent]
        return self._free.popleft() if self._free else next(self._numbers)

    def give_back(self, stream: int) -> None:
        if stream >= self._least_shared:
            self._free.append(stream)


def actions_by_stream(streams: Array, actions: Nested) -> dict[int, Any]:
    if not len(streams):
        return {}
    is_numbers = type(actions) is np.ndarray and actions.ndim == 1
    # A model compares and indexes far faster with Python's integers than with NumPy's.
    each = actions.tolist() if is_numbers else unbatch(actions, len(streams))
    return dict(zip(streams.tolist(), each, strict=True))
