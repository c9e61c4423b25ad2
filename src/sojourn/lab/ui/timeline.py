"""An episode's actions, each drawn as long as it lasted."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from rich.text import Text
from textual.strip import Strip
from textual.widget import Widget

from sojourn.core.text import printable
from sojourn.lab.protocol import Step
from sojourn.lab.ui.text import count, number, round_step

# Each in two shades, which tell an action from a repeat of it.
_COLOURS = [
    ("#33628f", "#284e73"),
    ("#8a6d2f", "#6e5726"),
    ("#714a8c", "#5a3b70"),
    ("#3d7a45", "#306137"),
    ("#94444c", "#76363d"),
    ("#2c7876", "#23605e"),
]
_GUTTER = 6
_SECONDS_BETWEEN_DRAWINGS = 0.3
_CELLS_PER_AVERAGE_ACTION = 3
_MOST_STEPS = 2000  # more than any window shows


class Timeline(Widget):
    """Time runs left to right and wraps like text. The latest rows are shown."""

    def __init__(self) -> None:
        super().__init__()
        self._colours: dict[str, int] = {}
        self._strips: list[Strip] = [Strip([])]
        self.clear()

    def clear(self) -> None:
        self._steps: list[Step] = []
        self._dropped, self._start = 0, 0.0
        self._is_stale = True

    def extend(self, steps: Sequence[Step]) -> None:
        self._steps += steps
        if (excess := len(self._steps) - _MOST_STEPS) > 0:
            self._start += sum(step.duration for step in self._steps[:excess])
            self._dropped += excess
            del self._steps[:excess]
        if len(self._colours) > _MOST_STEPS:
            self._colours.clear()
        for step in steps:
            self._colours.setdefault(step.action, len(self._colours))
        self._is_stale = True

    def on_mount(self) -> None:
        self.set_interval(_SECONDS_BETWEEN_DRAWINGS, self._redraw_if_stale)

    def _redraw_if_stale(self) -> None:
        if self._is_stale:
            self.redraw()

    def on_resize(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        # As strips, because Textual lays out text in many styles several times more slowly.
        width, console, style = self.size.width, self.app.console, self.rich_style
        self._strips = [
            Strip(line.render(console)).adjust_cell_length(width).apply_style(style)
            for line in self._lines()
        ]
        self._strips += [Strip.blank(width, style)]
        self._is_stale = False
        self.refresh()

    def render_line(self, y: int) -> Strip:
        return self._strips[min(y, len(self._strips) - 1)]

    def _lines(self) -> list[Text]:
        width, height = self.size.width - _GUTTER, self.size.height - 2
        ends = np.cumsum([self._start, *(step.duration for step in self._steps)])
        if width < 1 or height < 1 or not 1e-300 < ends[-1] - ends[0] < 1e300:
            return [Text.assemble((" no time has passed yet", "dim"))]
        per_cell = round_step((ends[-1] - ends[0]) / len(self._steps) / _CELLS_PER_AVERAGE_ACTION)
        edges = (ends / per_cell).round()
        last_row = int(max(edges[-1] - 1, 0) // width)
        rows = range(max(last_row - height + 1, int(edges[0] // width)), last_row + 1)
        lines = [self._row(edges, row * width, width, per_cell) for row in rows]
        scale = Text.assemble(" " * _GUTTER, (f"each column lasts {number(per_cell)}", "dim"))
        return [self._legend(), *lines, scale]

    def _row(self, edges: np.ndarray, left: int, width: int, per_cell: float) -> Text:
        line = Text()
        line.append(f"{count(left * per_cell)[: _GUTTER - 1]:>{_GUTTER - 1}} ", "dim")
        cells = (edges - left).clip(0, width).astype(int)
        line.append(" " * cells[0])
        for i in np.flatnonzero(np.diff(cells)).tolist():
            span, label = cells[i + 1] - cells[i], printable(self._steps[i].action)
            shown = label if len(label) <= span else ""
            line.append(shown.ljust(span), self._style(self._steps[i].action, self._dropped + i))
        return line

    def _legend(self) -> Text:
        """Each action's share of the time."""
        spent: Counter[str] = Counter()
        for step in self._steps:
            spent[step.action] += step.duration  # type: ignore[assignment]
        legend = Text()
        for action, time in sorted(spent.most_common(len(_COLOURS))):
            legend.append(f" {printable(action)} ", self._style(action, 0))
            legend.append(f" {time / spent.total():.0%} ")
        return legend

    def _style(self, action: str, index: int) -> str:
        return f"#e6ebf2 on {_COLOURS[self._colours.get(action, 0) % len(_COLOURS)][index % 2]}"
