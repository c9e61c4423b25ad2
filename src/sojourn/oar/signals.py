"""The columns of an OAR frame. In a signal's name, 0 means before the step and 1 after it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from sojourn.core.nested import Array

SIGNALS = {"obs0", "act0", "rew1", "obs1", "term1", "rtg0"}
LEVELS = ["signal", "key"]

# Reserved columns, which are not observations.
DURATION = ("obs1", "duration")
REWARD_AT_END = ("obs1", "reward_at_end")  # the part of the reward that is paid as the action ends
STILL_OPEN = ("obs1", "still_open")  # the action was still running when its duration was taken
MASK_PREFIX = "action_mask["


def build_frame(columns: Mapping[tuple[str, str], Any], index: pd.MultiIndex) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(columns.values())), copy=False)
    frame.index, frame.columns = index, pd.MultiIndex.from_tuples(list(columns), names=LEVELS)
    return frame


def lazy_copy(frame: pd.DataFrame) -> pd.DataFrame:
    """A copy that shares memory only where pandas copies on write, as it does from version 3."""
    return frame.assign()


def without_arrow(column: pd.Series) -> pd.Series:
    """The column in pandas' own types. To pandas, Arrow's timestamps are not quite datetimes."""
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column
    converted: pd.Series = pyarrow.array(column).to_pandas()
    converted.index, converted.name = column.index, column.name
    return converted


def columns_of(frame: pd.DataFrame, signal: str) -> dict[str, pd.Series]:
    """The columns of one signal, by key."""
    labels: list[Any] = frame.columns.to_list()
    return {
        str(key): without_arrow(frame.iloc[:, i])
        for i, (kind, key) in enumerate(labels)
        if kind == signal
    }


def floats(column: pd.Series) -> Array:
    return column.to_numpy(np.float64, na_value=np.nan)


def terminations(frame: pd.DataFrame) -> Array:
    """True where any `term1` column is."""
    terminated = np.zeros(len(frame), bool)
    for column in columns_of(frame, "term1").values():
        terminated |= (column == 1).to_numpy(bool, na_value=False)
    return terminated
