"""Stream numbers for sources whose agents come and go."""

from collections import deque
from typing import Any

import numpy as np

from sojourn.core.nested import Array, Nested
from sojourn.spaces.values import unbatch


class StreamPool:
    """Hands out small integers. Those given back go out again in turn, so none lies idle."""

    def __init__(self) -> None:
        self._free: deque[int] = deque()
        self._count = 0

    def take(self) -> int:
        if self._free:
            return self._free.popleft()
        self._count += 1
        return self._count - 1

    def give_back(self, stream: int) -> None:
        self._free.append(stream)


def actions_by_stream(streams: Array, actions: Nested) -> dict[int, Any]:
    if not len(streams):
        return {}
    is_numbers = type(actions) is np.ndarray and actions.ndim == 1
    # A model compares and indexes far faster with Python's integers than with NumPy's.
    each = actions.tolist() if is_numbers else unbatch(actions, len(streams))
    return dict(zip(streams.tolist(), each, strict=True))
