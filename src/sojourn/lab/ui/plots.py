"""Plots of a run's scores, records and losses."""

from collections.abc import Sequence

import numpy as np
from textual_plot import HiResMode, NumericAxisFormatter, PlotWidget

from sojourn.core.nested import Array
from sojourn.lab.client import Curve, History
from sojourn.lab.ui.text import count, round_step

MEAN_OF = 100


def moving_mean(values: Array, window: int = MEAN_OF) -> Array:
    """The mean of the last `window` values at each, or of all so far."""
    sums = np.concatenate([[0], values.cumsum()])
    ends = np.arange(1, len(sums))
    starts = np.maximum(ends - window, 0)
    means: Array = (sums[ends] - sums[starts]) / (ends - starts)
    return means


class _ShortLabels(NumericAxisFormatter):
    def get_labels_for_ticks(self, ticks: Sequence[float]) -> list[str]:
        return [count(tick) for tick in ticks]


class Plot(PlotWidget, can_focus=False):
    """Against the number of the episode."""

    def __init__(self, title: str, id: str) -> None:
        super().__init__(id=id, allow_pan_and_zoom=False)
        self.border_title = title
        self._drawn: object = None

    def on_mount(self) -> None:
        self.margin_top, self.margin_bottom, self.margin_left = 0, 1, 6
        self.set_x_formatter(_ShortLabels())
        self.set_y_formatter(_ShortLabels())

    def follow(self, history: History) -> None:
        """Drawing is slow, so only what is on the screen and has changed is drawn."""
        if self.size.area and (state := (history.run, history.cursor, self.size)) != self._drawn:
            self._drawn = state
            self.clear()
            self.draw(history)

    def draw(self, history: History) -> None:
        raise NotImplementedError

    def _frame(self, last_episode: float, values: Array) -> None:
        """Limits and round ticks, no more than have room for their labels."""
        low, high = float(values.min()), float(values.max())
        if high - low <= 1e-9 * max(abs(high), 1e-90):
            low, high = low - max(abs(low), 1) / 2, high + max(abs(high), 1) / 2
        right = max(last_episode, 2)
        self.set_xlimits(0, right)
        self.set_ylimits(low, high)
        self.set_xticks(_ticks(0, right, min(self.size.width // 9, right)))
        self.set_yticks(_ticks(low, high, max(self.size.height // 2, 3)))

    def _draw_with_mean(self, curve: Curve, window: int, dots: str, line: str) -> None:
        if not curve.x:
            return
        x, y = np.array(curve.x), np.array(curve.y).clip(-1e100, 1e100)
        some, few = (_evenly(len(x), per_column * self.size.width) for per_column in (6, 2))
        means = moving_mean(y, window)[few]
        self._frame(x[-1], np.concatenate([y[some], means]))
        self.scatter(x[some], y[some], marker_style=dots, hires_mode=HiResMode.BRAILLE)
        self.plot(x[few], means, line_style=line, hires_mode=HiResMode.BRAILLE)


class ScorePlot(Plot):
    def draw(self, history: History) -> None:
        self._draw_with_mean(history.scores, MEAN_OF, "#3f5a73", "bold #7fe06e")


class LossPlot(Plot):
    def draw(self, history: History) -> None:
        self._draw_with_mean(history.losses, 10, "#5a4a6e", "bold #d08ce8")


class RecordPlot(Plot):
    def draw(self, history: History) -> None:
        if history.records:
            records = [history.records[i][:2] for i in _evenly(len(history.records), 200)]
            x, y = np.array(records).clip(-1e100, 1e100).T
            last = max(history.cursor.scores, x[-1])
            self._frame(last, y)
            stairs = np.append(x, last).repeat(2)[1:-1], y.repeat(2)
            self.plot(*stairs, line_style="bold #f0c674", hires_mode=HiResMode.BRAILLE)


def _evenly(total: int, most: int) -> Array:
    return np.linspace(total - 1, 0, min(total, most)).round().astype(int)[::-1]


def _ticks(low: float, high: float, most: float) -> list[float]:
    step = round_step((high - low) / max(most, 1))
    return [step * i for i in range(int(np.ceil(low / step)), int(high // step) + 1)]
