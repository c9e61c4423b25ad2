"""Pictures of what a policy did, over the two features that matter most."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from sojourn.analysis.explaining.examples import Examples
from sojourn.analysis.explaining.features import ActionParts, Choice, Control
from sojourn.core.nested import Array
from sojourn.core.text import printable
from sojourn.pictures import Picture
from sojourn.reports.palette import COLOURS

MOST_PANELS = 6
_MOST_CELLS = 24  # along an axis
_LONGEST_LABEL = 40


class _Axis(NamedTuple):
    name: str
    edges: Array
    cells: Array  # of each example; -1 outside the picture
    is_whole: bool


class ActionMap:
    """It shows only states that occurred: a policy's answer to any other would mean little."""

    def __init__(self, examples: Examples, parts: ActionParts, features: dict[str, int]) -> None:
        """`features` has the column of one or two, by name."""
        is_free = examples.is_free(parts)
        rows = is_free if is_free.any() else ~is_free
        cells = int(np.clip(np.sqrt(rows.sum() / 8), 6, _MOST_CELLS))
        self._axes = [
            _axis(name, examples.features[rows, i], cells) for name, i in features.items()
        ]
        if len(self._axes) == 1:
            self._axes.append(_axis("", np.zeros(rows.sum()), 1))
        self._parts: list[Choice | Control] = [*parts.choices, *parts.controls]
        self._values = [*examples.choices[rows].T, *examples.controls[rows].T]
        self.panels = min(len(self._parts), MOST_PANELS)

    def draw(self, panels: Sequence[int]) -> Figure:
        """A panel for each of these parts of the action."""
        columns = min(len(panels), 2)
        rows, height = -(-len(panels) // columns), 4.2 if self._axes[1].name else 2
        with rc_context({"text.parse_math": False}):  # a $ in a name is not a formula
            figure = Picture(5 * columns, height * rows)
            for place, panel in enumerate(panels, 1):
                self._draw_panel(figure.add_subplot(rows, columns, place), panel)
        return figure

    def _draw_panel(self, axes: Axes, panel: int) -> None:
        (x, y), part = self._axes, self._parts[panel]
        inside = (x.cells >= 0) & (y.cells >= 0)
        cell, values = (y.cells[inside], x.cells[inside]), self._values[panel][inside]
        shape = len(y.edges) - 1, len(x.edges) - 1
        if isinstance(part, Choice):
            options, which = np.unique(values, return_inverse=True)
            counts = np.zeros((*shape, len(options)))
            np.add.at(counts, (*cell, which), 1)
            self._draw_choices(axes, counts, options, part)
        else:
            sums, counts = np.zeros((2, *shape))
            np.add.at(sums, cell, values)
            np.add.at(counts, cell, 1)
            self._draw_numbers(axes, np.ma.divide(sums, counts), f"{part.name}, on average")
        axes.set(xlabel=_label(x.name), ylabel=_label(y.name))
        for axis, own in [(axes.xaxis, x), (axes.yaxis, y)]:
            axis.set_major_locator(
                MaxNLocator(6, integer=own.is_whole, steps=[1, 2, 5, 10], min_n_ticks=1)
            )
        axes.yaxis.set_visible(bool(y.name))
        axes.spines[["top", "right"]].set_visible(False)

    def _draw_choices(self, axes: Axes, counts: Array, options: Array, part: Choice) -> None:
        totals, commonest = counts.sum(axis=2), counts.argmax(axis=2)
        shown = np.unique(commonest[totals > 0])
        if len(shown) > len(COLOURS):  # so many are most likely amounts
            amounts = np.ma.masked_where(totals == 0, options[commonest] + part.first)
            self._draw_numbers(axes, amounts, f"{part.name}, most often")
            return
        has_own_colours = options.max(initial=0) < len(COLOURS)  # as on a timeline
        palette = to_rgba_array(COLOURS)[options[shown] if has_own_colours else slice(len(shown))]
        colours = palette[np.searchsorted(shown, commonest) % len(shown)]
        colours[..., 3] = counts.max(axis=2) / np.maximum(totals, 1)
        axes.pcolormesh(self._axes[0].edges, self._axes[1].edges, colours)
        axes.legend(
            [Patch(color=colour) for colour in palette],
            [_label(part.labels[option]) for option in options[shown]],
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=3 if max(len(part.labels[option]) for option in options[shown]) < 14 else 1,
            frameon=False,
            borderpad=0,
            handlelength=1,
            columnspacing=1.2,
        )

    def _draw_numbers(self, axes: Axes, values: Array, label: str) -> None:
        mesh = axes.pcolormesh(self._axes[0].edges, self._axes[1].edges, values)
        axes.figure.colorbar(mesh, ax=axes, location="top", label=_label(label))


def _axis(name: str, values: Array, cells: int) -> _Axis:
    """The rare extremes are left out, since they would squeeze the rest into a corner."""
    low, high = np.quantile(values, [0.005, 0.995], method="nearest")
    if low == high:
        low, high = values.min(), values.max()
    is_whole = bool((values == values.round()).all())
    if is_whole or low == high:
        width = np.ceil((high - low + 1) / _MOST_CELLS)
        edges = low - 0.5 + width * np.arange((high - low) // width + 2)
    else:
        edges = np.linspace(low, high, cells + 1)
    index = np.searchsorted(edges[1:-1], values)
    return _Axis(name, edges, np.where((low <= values) & (values <= high), index, -1), is_whole)


def _label(name: str) -> str:
    text = printable(name)
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
