"""A heat map of what followed each kind of decision."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sojourn.core.errors import InputError, unknown_name, whole_number
from sojourn.core.text import printable
from sojourn.oar.schemas import RTGSchema
from sojourn.oar.signals import columns_of, floats, lazy_copy
from sojourn.pictures import Picture, save_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

DEFAULT_BINS = 8
MAX_CELLS_A_SIDE = 40
_COMMONEST = 20  # labels that are shown of a longer list
_ROWS_FOR_A_COLOUR = 5


def bin_with_quantiles(df: pd.DataFrame, counts: Mapping[tuple[str, str], int]) -> pd.DataFrame:
    """A copy of `df` with each named column cut into that many intervals of equally many rows.

    There are fewer intervals where many values are equal.
    """
    binned = lazy_copy(df)
    for label, count in counts.items():
        column, count = _column(df, label), whole_number(f"the count of bins for {label}", count)
        if column.dtype.kind not in "iuf" or np.isinf(floats(column)).any():
            raise InputError(f"{label} cannot be binned: it must hold finite numbers")
        if column.nunique() > 1:
            binned[label] = pd.qcut(column, count, duplicates="drop")
        else:
            binned[label] = pd.cut(column, 1) if column.count() else column
    return binned


def plot_insight(
    df: pd.DataFrame,
    col_labels: Sequence[tuple[str, str]],
    filename: str | os.PathLike[str] | None = None,
) -> Figure:
    """The mean return-to-go over two columns, with the number of rows in each cell.

    A cell of very few rows is not coloured, and of a long list of labels the commonest are shown.

    Args:
        df: a frame from `enrich_rtg`. Each of its `rtg0` columns gets a panel.
        col_labels: the (signal, key) of the horizontal axis, and of the vertical one. A column of
            many different numbers is first binned by quantiles.
        filename: also save the picture there, as .png, .svg or .pdf.
    """
    from matplotlib import rc_context

    RTGSchema.validate(df, inplace=True)
    if len(col_labels) != 2 or isinstance(col_labels[0], str):
        raise InputError(f"col_labels must be two (signal, key) pairs, not {col_labels!r}")
    (across, x_note), (up, y_note) = (_categories(df, label) for label in col_labels)
    returns = columns_of(df, "rtg0")
    width, height = max(0.75 * len(across.categories), 4), max(0.55 * len(up.categories), 2.4)

    with rc_context({"text.parse_math": False}):  # a $ in a label is not a formula
        size = (width + 2.8, (height + 1.5) * len(returns))
        figure = Picture(*size)
        panels = figure.subplots(len(returns), squeeze=False)[:, 0]
        for axes, (key, column) in zip(panels, returns.items(), strict=True):
            _draw(axes, across, up, floats(column))
            axes.set_xlabel(_text(col_labels[0][1], 60) + x_note)
            axes.set_ylabel(_text(col_labels[1][1], 30) + y_note)
            axes.set_title(f"Mean {_text(key, 40)}, and number of rows", loc="left")
        if filename is not None:
            save_figure(figure, Path(filename))
    return figure


def _column(df: pd.DataFrame, label: Any) -> pd.Series:
    labels: list[Any] = df.columns.to_list()
    if tuple(label) not in labels:
        raise unknown_name("column", label, map(str, labels))
    return df.iloc[:, labels.index(tuple(label))]


def _categories(df: pd.DataFrame, label: tuple[str, str]) -> tuple[pd.Categorical[Any], str]:
    """What an axis shows, and a note on what it leaves out."""
    column = _column(df, label)
    if column.dtype.kind in "iuf" and column.nunique() > 2 * DEFAULT_BINS:
        column = _column(bin_with_quantiles(df, {tuple(label): DEFAULT_BINS}), label)  # type: ignore[dict-item]
    categories = pd.Categorical(column).remove_unused_categories()
    if not (count := len(categories.categories)):
        raise InputError(f"{label} has no values to draw")
    if count <= MAX_CELLS_A_SIDE:
        return categories, ""
    sizes = np.bincount(categories.codes[categories.codes >= 0])
    rare = categories.categories[np.argsort(-sizes, kind="stable")[_COMMONEST:]]
    return categories.remove_categories(rare), f"\n(the {_COMMONEST} commonest of {count:,})"


def _draw(axes: Axes, across: pd.Categorical[Any], up: pd.Categorical[Any], returns: Any) -> None:
    shape = len(up.categories), len(across.categories)
    known = (across.codes >= 0) & (up.codes >= 0)
    cells = np.ravel_multi_index((up.codes[known], across.codes[known]), shape)
    counts, sums = (
        np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)
        for weights in (None, returns[known])
    )
    means: Any = np.ma.masked_array(sums / np.maximum(counts, 1), counts == 0)
    # The mean of a few rows is often the most extreme, and would set the scale for all.
    coloured = counts >= np.clip(counts.max(), 2, _ROWS_FOR_A_COLOUR)
    image: Any = axes.imshow(
        means,
        origin="lower",
        aspect="auto",
        cmap="viridis",
        interpolation="nearest",
        alpha=1.0 * coloured,
    )
    if coloured.any():
        image.set_clim(means[coloured].min(), means[coloured].max())
        axes.figure.colorbar(image, ax=axes).ax.set_frame_on(False)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if count and image.norm(means[row, column]) < 0.5 else "black"
        style: dict[str, Any] = {
            "ha": "center",
            "color": colour if coloured[row, column] else "grey",
        }
        if count:
            axes.text(column, row, _number(means[row, column]), va="bottom", size=9, **style)
        axes.text(column, row - 0.06, f"n={count:,}", va="top", size=7, **style)

    names = _tick_names(across.categories)
    slant: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(shape[1]), names, **(slant if max(map(len, names)) > 7 else {}))
    axes.set_yticks(range(shape[0]), _tick_names(up.categories))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


def _tick_names(values: pd.Index) -> list[str]:
    if isinstance(values, pd.IntervalIndex):  # pandas pads the lowest edge, so it is left out
        rest = (f"{span.left:.6g} to {span.right:.6g}" for span in values[1:])
        return [f"up to {values[0].right:.6g}", *rest]
    return [_text(value, 24) for value in values]


def _text(value: Any, width: int) -> str:
    text = printable(f"{value:.6g}" if isinstance(value, float) else value)
    return "\n".join(textwrap.wrap(text, width, max_lines=2, placeholder="..."))
