"""Frames that arrive in bursts, and are shown one by one."""

from collections import deque
from collections.abc import Iterator

from sojourn.lab.protocol import Frame


class FrameQueue:
    def __init__(self) -> None:
        self._waiting: deque[tuple[float, Frame]] = deque()
        self.ends_at = 0.0

    @property
    def next_at(self) -> float:
        """When the next frame is due, or else the next burst."""
        return self._waiting[0][0] if self._waiting else self.ends_at

    def load(self, frames: list[Frame], now: float) -> None:
        """Whatever is left of the last burst falls due at once, so that no delay builds up."""
        self._waiting = deque((now, frame) for _, frame in self._waiting)
        self.ends_at = now
        for frame in frames:
            self._waiting.append((self.ends_at, frame))
            self.ends_at += frame.seconds

    def due(self, now: float) -> Iterator[Frame]:
        while self._waiting and self._waiting[0][0] <= now:
            yield self._waiting.popleft()[1]
