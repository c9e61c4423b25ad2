"""Signs of life from a scenario under way, without a look at the clock for each decision."""

import time
from collections.abc import Callable

_SECONDS = 0.05
_LONGEST_STRIDE = 4096


class Heartbeat:
    """Calls `listener` many times a second. What that raises ends the play.

    Attributes:
        stride: how many decisions to make before `count` is told of them.
    """

    def __init__(self) -> None:
        self.listener: Callable[[], None] | None = None
        self.stride, self._counted, self._since = 1, 0, time.monotonic()

    def count(self, decisions: int) -> None:
        self._counted += decisions
        if self._counted < self.stride:
            return
        if self.listener:
            self.listener()
        now = time.monotonic()
        fitting = int(self._counted * _SECONDS / max(now - self._since, 1e-6))
        self.stride = max(min(fitting, 2 * self.stride, _LONGEST_STRIDE), 1)
        self._counted, self._since = 0, now
