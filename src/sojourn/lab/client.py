"""What a client knows of a run, and how it stays up to date. Nothing here draws or blocks."""

import operator
import time
from array import array
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sojourn.core.errors import InputError, SojournError
from sojourn.lab.connection import RouterConnection
from sojourn.lab.endpoint import Endpoint, find_endpoint
from sojourn.lab.frame_queue import FrameQueue
from sojourn.lab.keys import ClientKeys
from sojourn.lab.protocol import (
    Changes,
    Command,
    Cursor,
    Episode,
    Frame,
    Message,
    Page,
    Roster,
    State,
    Status,
)
from sojourn.lab.run_view import RunView

_RETRY_SECONDS = 2.0
_STALE_SECONDS = 5.0
_FILE_SECONDS = 1.0


class Curve:
    """Points in two compact columns, for a run may have millions."""

    def __init__(self) -> None:
        self.x, self.y = array("d"), array("d")

    def extend(self, points: list[tuple[int, float]]) -> None:
        self.x.extend(x for x, _ in points)
        self.y.extend(y for _, y in points)


class History:
    """One run's series, complete up to `cursor`."""

    def __init__(self, run: str = "") -> None:
        self.run, self.cursor = run, Cursor()
        self.scores, self.losses = Curve(), Curve()
        self.records: list[tuple[int, float, str]] = []

    def add(self, page: Page) -> bool:
        """Take `page` only if it begins exactly where this ends."""
        if (
            page.run != self.run
            or page.after != self.cursor
            or not _is_ahead(page.until, page.after)
        ):
            return False
        self.scores.extend(page.scores)
        self.losses.extend(page.losses)
        self.records += page.records
        self.cursor = Cursor(*map(max, page.after, page.until))
        return True


class Client:
    """Follows the run at a router's address, or a run file: live while it is served, else as is.

    Call `poll` often, and then take what has gathered in `frames`, `episodes` and `notices`.
    """

    def __init__(
        self,
        target: str | Path,
        keys: ClientKeys | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.status: Status | None = None
        self.history = History()
        self.roster: Roster | None = None
        self.frames: deque[Frame] = deque(maxlen=1000)
        self.episodes: deque[Episode] = deque(maxlen=10)
        self.notices: deque[str] = deque(maxlen=5)
        self._clock, self._frame_queue = clock, FrameQueue()
        self._view = RunView(target) if isinstance(target, Path) else None
        self._connection = (
            None if isinstance(target, Path) else RouterConnection(target, keys, "SimClient", clock)
        )
        self._endpoint: Endpoint | None = None
        self._fault = ""
        self._status_at = self._asked_at = self._looked_at = -float("inf")

    @property
    def is_live(self) -> bool:
        return self._connection is not None and self.trouble is None

    @property
    def state(self) -> State | None:
        """None unless the run is live."""
        return self.status.state if self.status and self.is_live else None

    @property
    def is_browsing(self) -> bool:
        return self._connection is None

    @property
    def trouble(self) -> str | None:
        """Why the run cannot be reached, if it should be and cannot."""
        if (connection := self._connection) is None:
            return None
        if not connection.is_connected:
            return connection.refusal or f"waiting for {connection.address}"
        if self.roster and not self.roster.serving:
            return "waiting for a run to join the router"
        return "waiting for the run" if self._clock() > self._status_at + _STALE_SECONDS else None

    def poll(self, seconds: float = 0) -> None:
        for message in self._connection.receive(seconds) if self._connection else ():
            with suppress(InputError):
                self._take(message)
        self.frames.extend(self._frame_queue.due(self._clock()))
        try:
            if self._view and not self.is_live:
                self._look_at_file(self._view)
            self._catch_up()
        except SojournError as error:
            self._asked_at = self._clock()
            if str(error) != self._fault:  # a file that is gone fails at every look
                self._fault = str(error)
                self.notices.append(self._fault)

    def command(self, command: Command) -> None:
        self._order("cmd", command)

    def configure(self, changes: Changes) -> None:
        self._order("configure", changes)

    def ask_for_episode(self, number: int) -> None:
        """Number 0 stands for the latest."""
        if self._connection or not self._view:
            self._order("get_episode", number)
            return
        try:
            self.episodes.append(self._view.episode(number))
        except SojournError as error:
            self.notices.append(str(error))

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = self._endpoint = self.roster = None

    def _order(self, elem: str, data: object) -> None:
        if not (self._connection and self._connection.send(elem, data)):
            self.notices.append(self.trouble or "this run is not being served")

    def _take(self, message: Message) -> None:
        match message.elem:
            case "run_status":
                self._set_status(message.read(Status))
                self._status_at = self._clock()
            case "news" | "history":
                if self.history.add(message.read(Page)):
                    self._asked_at = -float("inf")
            case "frames":
                self._frame_queue.load(message.read(list[Frame]), self._clock())
            case "episode":
                self.episodes.append(message.read(Episode))
            case "roster":
                self.roster = message.read(Roster)
            case "error" | "notice":
                self.notices.append(message.read(str))

    def _set_status(self, status: Status) -> None:
        self.status = status
        if status.run != self.history.run:
            self.history, self._asked_at = History(status.run), -float("inf")

    def _catch_up(self) -> None:
        """Ask for what was missed, whether by coming late, being slow or being cut off."""
        status, cursor, now = self.status, self.history.cursor, self._clock()
        if status and _is_ahead(status.cursor, cursor) and now > self._asked_at + _RETRY_SECONDS:
            if self._connection and self.is_live and self._connection.send("get_history", cursor):
                self._asked_at = now
            elif self._view and self.is_browsing:
                self.history.add(self._view.page(cursor, status.cursor))

    def _look_at_file(self, view: RunView) -> None:
        if self._clock() < self._looked_at + _FILE_SECONDS:
            return
        self._looked_at = self._clock()
        endpoint = find_endpoint(view.path)
        if endpoint is None and self._connection and self.history.run not in ("", view.run):
            return  # a reset led on to another file, and no message may say which to open
        if endpoint != self._endpoint:
            self.close()
            if endpoint:
                self._connection = RouterConnection(
                    endpoint.address, endpoint.keys, "SimClient", self._clock
                )
                self._endpoint = endpoint
        if self.is_browsing:
            self._set_status(view.status())


def _is_ahead(cursor: Cursor, other: Cursor) -> bool:
    return any(map(operator.gt, cursor, other))
