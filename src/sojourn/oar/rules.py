"""The rules of the OAR format. Each check yields what is wrong, as sentences."""

from collections.abc import Callable, Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from sojourn.core.nested import Array
from sojourn.oar.dates import EpisodeDates, episode_levels
from sojourn.oar.signals import DURATION, LEVELS, REWARD_AT_END, SIGNALS, floats, terminations

REQUIRED = ("act0", "rew1")
ALREADY_ENDED = "the episode has already terminated"
_SHOWN = 20  # rows named for each kind of problem


def layout_problems(frame: pd.DataFrame, required: Sequence[str] = REQUIRED) -> Iterator[str]:
    """What is wrong with the columns and the index."""
    if list(frame.columns.names) != LEVELS:
        yield f"the columns need the two levels {LEVELS}, not {list(frame.columns.names)}"
    else:
        signals = frame.columns.unique("signal")
        for signal in signals:
            if signal not in SIGNALS:
                yield f"unknown signal {signal!r}; the signals are {', '.join(sorted(SIGNALS))}"
        for signal in required:
            if signal not in signals:
                yield f"there is no column with the signal {signal!r}"
        for label in frame.columns[frame.columns.duplicated()].unique():
            yield f"there are several columns {label}"
    yield from _index_problems(frame)


def all_problems(frame: pd.DataFrame) -> list[str]:
    """Rows are checked too, if the layout is sound enough to name them."""
    has_rows = frame.columns.nlevels == 2 and not any(_index_problems(frame))
    return [*layout_problems(frame), *(row_problems(frame) if has_rows else ())]


def _index_problems(frame: pd.DataFrame) -> Iterator[str]:
    names = list(frame.index.names)
    if names.count("date") != 1:
        yield f"the index needs exactly one level named 'date', but its levels are {names}"
    elif not episode_levels(frame.index):
        yield "the index needs at least one episode level beside 'date'"
    else:
        index: Any = frame.index
        dates = index.levels[names.index("date")]
        if dates.dtype.kind not in "iufmM" and len(dates):
            yield f"the dates must be numbers, datetimes or timedeltas, not {dates.dtype}"


def row_problems(frame: pd.DataFrame, rows: Array | None = None) -> Iterator[str]:
    """What is wrong with single rows. `rows` are their numbers, if not their positions."""
    index: Any = frame.index
    name = row_namer(frame, rows)

    placed = np.ones(len(frame), bool)
    for level, codes, values in zip(index.names, index.codes, index.levels, strict=True):
        missing = codes < 0
        if level == "date" and values.dtype.kind == "f":
            missing |= np.append(np.isinf(floats(values)), False)[codes]
        placed &= ~missing
        what = "the date" if level == "date" else "the episode's name"
        yield from listed(missing, name, f"{what} is missing")

    labels: list[Any] = frame.columns.to_list()
    for position, label in enumerate(labels):
        column = frame.iloc[:, position]
        if label[0] in ("rew1", "rtg0") or label == REWARD_AT_END:
            wrong, rule = ~np.isfinite(_numbers(column)), "a finite number"
        elif label[0] == "term1":
            wrong = column.notna().to_numpy() & ~np.isin(_numbers(column), (0, 1))
            rule = "true or false"
        elif label == DURATION:
            wrong, rule = _wrong_durations(column, index.levels[index.names.index("date")])
        else:
            continue
        yield from listed(wrong, name, f"{label} must be {rule}", column)

    if (terminated := terminations(frame) & placed).any():
        late = np.zeros(len(frame), bool)
        dates = EpisodeDates(index if placed.all() else index[placed])
        late[placed] = after_termination(dates, terminated[placed])
        yield from listed(late, name, ALREADY_ENDED)


def listed(
    wrong: Array, name: Callable[[int], str], problem: str, values: pd.Series | None = None
) -> Iterator[str]:
    """`problem` for the first few rows that have it, and a count of the others."""
    positions = np.flatnonzero(wrong)
    for position in positions[:_SHOWN].tolist():
        found = "" if values is None else f", but is {shown(values.iloc[position])}"
        yield f"{name(position)}: {problem}{found}"
    if len(positions) > _SHOWN:
        yield f"{len(positions) - _SHOWN:,} more rows: {problem}"


def row_namer(frame: pd.DataFrame, rows: Array | None = None) -> Callable[[int], str]:
    def name(position: int) -> str:
        labels = frame.index[position : position + 1].to_list()[0]
        episode = ", ".join(shown(labels[level]) for level in episode_levels(frame.index))
        if rows is not None:
            return f"episode {episode}, row {rows[position]}"
        return f"episode {episode}, row {position} (date {labels[frame.index.names.index('date')]})"

    return name


def in_one_line(problems: Sequence[str]) -> str:
    more = f"; and {len(problems) - 3} more" if len(problems) > 3 else ""
    return "; ".join(problems[:3]) + more


def shown(value: Any) -> str:
    if isinstance(value, str):
        return repr(value if len(value) < 50 else f"{value[:47]}...") if value else "missing"
    return "missing" if pd.isna(value) is True else str(value)


def _numbers(column: pd.Series) -> Array:
    """The values as floats, with NaN for any that is not a number."""
    if column.dtype.kind in "biuf" or infer_dtype(column) in ("floating", "integer", "decimal"):
        return floats(column)
    return np.array([x if isinstance(x, Real | np.bool_) else np.nan for x in column], np.float64)


def _wrong_durations(column: pd.Series, dates: pd.Index) -> tuple[Array, str]:
    is_span = column.dtype.kind == "m" and dates.dtype.kind in "mM"
    amounts = floats(column.dt.total_seconds()) if is_span else _numbers(column)
    wrong = column.notna().to_numpy() & ~(np.isfinite(amounts) & (amounts >= 0))
    return wrong, f"{'a span' if is_span else 'a number'}, 0 or more"


def after_termination(dates: EpisodeDates, terminated: Array) -> Array:
    ends = terminated[dates.order]
    if not (ends & ~dates.last).any():
        return np.zeros(len(ends), bool)
    before = ends.cumsum() - ends
    return dates.unsorted(before > np.maximum.accumulate(np.where(dates.first, before, 0)))
