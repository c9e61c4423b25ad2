"""Where a game is shown: the live one, or one from the run file."""

import time

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Static

from sojourn.envs.snake.board import Board
from sojourn.lab.protocol import Episode, Frame, State
from sojourn.lab.ui.board import BoardView
from sojourn.lab.ui.text import number, rendering
from sojourn.lab.ui.timeline import Timeline

_FASTEST_DELAY = 0.002
_LIVE_TITLES: dict[State | None, str] = {
    "running": "Live game {}",
    "paused": "Paused · its policy plays game {}",
    "stopped": "Stopped · its policy plays game {}",
    None: "Not live · last view of game {}",
}


class Playback:
    """A recorded episode, and how far it has been played."""

    def __init__(self, episode: Episode, title: str) -> None:
        self.episode, self.title = episode, title
        self.shown = self.moves = 0
        self.moved_at = time.monotonic()

    @property
    def is_over(self) -> bool:
        return self.shown == len(self.episode.steps)


class GameView(Vertical):
    """A Snake board or an env's own text, above the timeline of the same episode."""

    def __init__(self) -> None:
        super().__init__()
        self.board, self.text, self.timeline = BoardView(), Static(id="rendering"), Timeline()
        self.timeline.border_title = "Actions"
        self.playback: Playback | None = None
        self._frame: Frame | None = None  # of the live game, while that is what is shown
        self._state: State | None = None

    def compose(self) -> ComposeResult:
        yield from (self.board, self.text, self.timeline)

    def clear(self) -> None:
        self.playback = self._frame = None
        self.timeline.clear()

    def show_live(self, frames: list[Frame], state: State | None) -> None:
        """Under a title that follows the run's `state`, which is None when it is out of reach."""
        has_changed, self._state = bool(frames) or state != self._state, state
        for frame in frames:
            if not self._frame or frame.game != self._frame.game:
                self.clear()
            self._frame = frame
            self.timeline.extend(frame.steps)
        if (shown := self._frame) and has_changed:
            title = _LIVE_TITLES[state].format(shown.game)
            self._show(shown.board, shown.text, title, number(shown.score))

    def replay(self, episode: Episode, title: str) -> None:
        self.clear()
        self.playback = Playback(episode, title)
        self._play(self.playback, 0)

    def advance(self, move_delay: float) -> None:
        """Play as many of the recorded decisions as have fallen due."""
        if (playback := self.playback) and not playback.is_over:
            delay = max(move_delay, _FASTEST_DELAY)
            if due := int((time.monotonic() - playback.moved_at) / delay):
                playback.moved_at += due * delay
                self._play(playback, due)

    def skip_to_end(self) -> None:
        if self.playback:
            self._play(self.playback, len(self.playback.episode.steps))

    def _play(self, playback: Playback, decisions: int) -> None:
        episode = playback.episode
        steps = episode.steps[playback.shown : playback.shown + decisions]
        playback.shown += len(steps)
        self.timeline.extend(steps)
        board, score = None, number(episode.score)
        if episode.track:
            playback.moves += sum(int(step.duration) for step in steps)
            board = episode.track.board_after(playback.moves)
            score = f"{len(board.body) - 3} of {score}"
        title = playback.title
        if playback.is_over and playback.shown < episode.decisions:
            title += f" · first {playback.shown:,}"
        elif playback.is_over:
            title += " · ended"
        self._show(board, None, title, score)

    def _show(self, board: Board | None, text: str | None, title: str, score: str) -> None:
        self.set_class(board is not None, "with-board")
        self.set_class(board is None and text is not None, "with-text")
        if board:
            self.board.show(board)
        elif text is not None:
            self.text.update(rendering(text))
        view = self.board if board else self.timeline if text is None else self.text
        if view is self.timeline:
            title = f"{title} · score {score}"
        else:
            _label(self.timeline, "border_title", "Actions")
            _label(view, "border_subtitle", f"score {score}")
        _label(view, "border_title", title)


def _label(view: object, edge: str, words: str) -> None:
    """Setting a border's text redraws the whole widget, even if the text is the same."""
    if getattr(view, edge) != words:
        setattr(view, edge, words)
