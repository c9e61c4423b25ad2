"""What the lab shows of a run, read from its file: the same while it trains and after."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from sojourn.core.errors import InputError
from sojourn.core.nested import Nested
from sojourn.core.transitions import Transitions
from sojourn.envs.snake.board import Track
from sojourn.lab import protocol
from sojourn.lab.protocol import Cursor, Episode, Page, Status, Step
from sojourn.spaces.names import describe_action
from sojourn.spaces.roles import RoleSpaces, describe_decisions
from sojourn.spaces.structure import Space
from sojourn.store import history
from sojourn.store.reader import RunReader

_TURNS = ("straight", "right", "left")
_LABEL_LENGTH = 24


class RunView:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._reader = RunReader(path.absolute())
        self._header = header = self._reader.header()
        self.run = hashlib.sha256(f"{header.created} {path.resolve()!r}".encode()).hexdigest()[:12]

    def end(self) -> Cursor:
        return Cursor(*history.last_rows(self._reader))

    def page(self, after: Cursor, end: Cursor) -> Page:
        """The next rows of each series on the way to `end`."""
        bounds = zip(after, end, strict=True)
        until = Cursor(*(min(last, first + protocol.PAGE_ROWS) for first, last in bounds))
        ranges = map(history.RowRange, history.SERIES, after, until)
        return Page(self.run, after, until, *history.rows_in(self._reader, *ranges))

    def thinned(self, series: history.Series, end: Cursor) -> list[Any]:
        """Evenly spaced rows of a whole series, the last among them."""
        last = end[history.SERIES.index(series)]
        every = max(-(-last // protocol.THINNED_ROWS), 1)
        return history.rows_in(self._reader, history.RowRange(series, 0, last, every))[0]

    def status(self) -> Status:
        """As far as the file can tell."""
        header = self._reader.header()
        return Status(
            run=self.run,
            name=file_name(self.path),
            env=header.env,
            algo=header.algo,
            state="stopped",
            cursor=self.end(),
            decisions=history.decisions_made(self._reader),
            seconds=header.seconds,
            settings=header.settings,
            kpis=self.kpis(),
            reward_rate=self._reader.recent_rate(),
        )

    def kpis(self) -> dict[str, float | None]:
        return self._reader.recent_kpis()

    def episode(self, number: int) -> Episode:
        """A finished episode. Number 0 stands for the latest."""
        number = number or self.end().scores
        summary = history.episode_summary(self._reader, number)
        if summary is None:
            raise InputError(f"episode {number or 1} has not ended yet")
        (score, decisions), recorded = summary, self._reader.episode(number)
        if len(recorded) < decisions:
            raise InputError(f"the decisions of episode {number} were not kept; see --keep")
        shown = recorded[: protocol.MAX_REPLAY_STEPS]
        track = self._track(shown)
        if track:
            labels = [_TURNS[action % 3] for action in shown.action]
        else:
            spaces, names = RoleSpaces(*self._header.spaces), self._header.names
            labels = list(map(_shortened, describe_decisions(shown, spaces, names)))
        steps = list(map(Step, labels, shown.duration.tolist(), shown.reward.tolist()))
        return Episode(self.run, number, score, decisions, steps, track)

    def _track(self, game: Transitions) -> Track | None:
        from sojourn.envs.snake.envs import SNAKES  # it loads numba, which a client can do without

        if snake := SNAKES.get(self._header.env):
            # A file can say anything. What is no game of Snake still has its timeline.
            with suppress(ValueError, TypeError, IndexError, OverflowError):
                return snake(**self._header.env_options.get("env_args") or {}).games.retrace(game)
        return None


def label_of(action: Nested, space: Space, names: list[str] | None, is_snake: bool) -> str:
    if is_snake:
        return _TURNS[action % 3]
    return _shortened(describe_action(action, space, names))


def _shortened(label: str) -> str:
    return label[:_LABEL_LENGTH].encode(errors="replace").decode()


def file_name(path: Path) -> str:
    """A file's name need not be valid Unicode, but JSON must."""
    return path.name.encode(errors="replace").decode()
