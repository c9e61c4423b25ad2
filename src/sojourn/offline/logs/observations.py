"""What was known at each row of an event log. Reading a log and `recommend` both derive it here."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sojourn.core.nested import Array
from sojourn.oar.dates import EpisodeDates, TimeUnit
from sojourn.oar.signals import floats

TIME_SO_FAR = "time so far"


def previous_name(action: str) -> str:
    return f"previous {action}"


def flag_name(observation: str) -> str:
    return f"{observation} missing"


def carried_forward(column: pd.Series, dates: EpisodeDates) -> pd.Series:
    """Each empty cell takes the last value that its episode has had."""
    is_empty = column.isna() if column.dtype.kind in "biuf" else column.isna() | (column == "")
    sources = _latest(~is_empty.to_numpy(bool)[dates.order] | dates.first)
    return column.iloc[dates.unsorted(dates.order[sources])].set_axis(column.index)


def history(
    actions: Mapping[str, pd.Series], is_choice: Array, dates: EpisodeDates, unit: TimeUnit
) -> dict[str, pd.Series]:
    """For each row, its episode's decision before it, or nothing, and the time since its start."""
    start, before = _latest(dates.first), np.roll(_latest(is_choice[dates.order], -1), 1)
    sources = dates.unsorted(dates.order[before])
    is_known = dates.unsorted((before >= start) & ~dates.first)
    columns = {}
    for name, action in actions.items():
        previous = action.iloc[sources].set_axis(action.index)
        if action.dtype.kind in "biuf":
            columns[previous_name(name)] = previous.astype(np.float64).where(is_known)
        else:
            labels: Any = previous.astype("category").cat.rename_categories(str)
            labels = labels.cat.set_categories(sorted({"", *labels.cat.categories}))
            columns[previous_name(name)] = labels.where(is_known, "")
    index = next(iter(actions.values())).index
    return columns | {TIME_SO_FAR: pd.Series(dates.unsorted(dates.elapsed(unit)), index)}


def stand_ins(columns: Mapping[str, pd.Series]) -> dict[str, float]:
    """For each column of numbers that has gaps, a number to put there: its median."""
    return {
        name: float(np.nanmedian(floats(column))) if column.count() else 0.0
        for name, column in columns.items()
        if column.dtype.kind in "iuf" and column.hasnans
    }


def with_gaps_marked(
    columns: Mapping[str, pd.Series], stand_ins: Mapping[str, float]
) -> dict[str, pd.Series]:
    marked = {}
    for name, column in columns.items():
        marked[name] = column
        if name in stand_ins:
            marked |= {name: column.fillna(stand_ins[name]), flag_name(name): column.isna()}
    return marked


def _latest(flags: Array, default: int = 0) -> Array:
    """For each position, the last one up to it that is flagged."""
    positions: Array = np.maximum.accumulate(np.where(flags, np.arange(len(flags)), default))
    return positions
