"""The Snake board, in half-block pixels."""

from functools import lru_cache
from itertools import groupby

import numpy as np
from rich.color import Color
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip
from textual.widget import Widget

from sojourn.core.nested import Array
from sojourn.envs.snake.board import GROUND, Board

_CHANNELS = np.array([1 << 16, 1 << 8, 1])
_GROUND = int(_CHANNELS @ GROUND)


class BoardView(Widget):
    """As large as fits. A board that does not fit at all scrolls with the head."""

    _board: Board | None = None
    _blank = Style()
    _lines: Array = np.zeros((0, 0, 2), int)  # the upper and lower colour of each character

    def show(self, board: Board) -> None:
        self._board = board
        before, self._lines = self._lines, self._paint(board)
        if before.shape != self._lines.shape:
            self.refresh()
            return
        top = (self.size.height - len(before)) // 2
        for row in np.flatnonzero((before != self._lines).any(axis=(1, 2))).tolist():
            self.refresh(self.size.region._replace(y=top + row, height=1))

    def on_resize(self) -> None:
        self._blank = self.rich_style  # slow to look up for each line
        if self._board:
            self._lines = self._paint(self._board)

    def render_line(self, y: int) -> Strip:
        rows, columns, _ = self._lines.shape
        row, blank = y - (self.size.height - rows) // 2, self._blank
        if not 0 <= row < rows:
            return Strip.blank(self.size.width, blank)
        segments = [Segment(" " * ((self.size.width - columns) // 2), blank)]
        for (upper, lower), run in groupby(self._lines[row].tolist()):
            glyph = " " if upper == lower == _GROUND else "█" if upper == lower else "▀"
            segments.append(Segment(glyph * len(list(run)), _style(upper, lower)))
        return Strip(segments).adjust_cell_length(self.size.width, blank)

    def _paint(self, board: Board) -> Array:
        width, height = self.size.width, 2 * self.size.height
        pixels = board.pixels(max(min(width, height) // board.size, 1)) @ _CHANNELS
        y, x = divmod(board.body[0], board.size)
        top, left = (
            max(min(at - room // 2, len(pixels) - room), 0)
            for at, room in ((y, height), (x, width))
        )
        pixels = pixels[top : top + height, left : left + width]
        pixels = np.pad(pixels, [(0, len(pixels) % 2), (0, 0)], constant_values=_GROUND)
        return np.stack([pixels[::2], pixels[1::2]], axis=2)


@lru_cache(maxsize=1024)
def _style(upper: int, lower: int) -> Style:
    return Style(color=Color.parse(f"#{upper:06x}"), bgcolor=Color.parse(f"#{lower:06x}"))
