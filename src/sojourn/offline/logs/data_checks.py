"""What a table may hold by mistake. Each check warns, or notes a problem, and changes nothing."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from sojourn.core.errors import warn
from sojourn.core.nested import Array
from sojourn.oar.dates import EpisodeDates
from sojourn.offline.logs.options import Roles
from sojourn.offline.tables.table import Table
from sojourn.offline.tables.xes import LIFECYCLE

_YEAR, _HALF_DAY = pd.Timedelta("365D"), pd.Timedelta("12h")
_PLACEHOLDERS = pd.to_datetime(["1904-01-01", "1970-01-01", "2099-12-31"])


def check_table(
    table: Table,
    roles: Roles,
    columns: Mapping[tuple[str, str], pd.Series],
    moments: pd.Series,
    dates: EpisodeDates,
) -> None:
    is_one_off = roles.all_ended or roles.terminated or roles.end or roles.duration
    if roles.episode and roles.date and len(dates.last) > 1 and dates.last.all() and not is_one_off:
        warn("every episode has one row, and so ends with it; is --episode right?")
    _check_duplicates(table, dates)
    if roles.date:
        check_placeholders(table, roles.date[0], moments)
        _check_order(table, roles.date[0], moments, dates)
    if len(roles.action) == 1:
        _check_lifecycle(table)
    kinds = {"act0": "the action", "rew1": "the reward", "term1": "the end", "obs1": "the duration"}
    named = {
        (signal, key): column.rename(table.find(key.removeprefix("-")))
        for (signal, key), column in columns.items()
    }
    _check_foresight(
        {key: column for (signal, key), column in named.items() if signal == "obs0"},
        [(kinds[signal], column) for (signal, _), column in named.items() if signal in kinds],
    )


def _check_duplicates(table: Table, dates: EpisodeDates) -> None:
    tied = (dates.gaps == 0) & ~dates.last
    candidates = table.frame.iloc[np.sort(dates.order[tied | np.roll(tied, 1)])]
    if len(repeats := candidates.index[candidates.astype(str).duplicated()]):
        warn(
            f"row {repeats[0]} is a duplicate of an earlier row in every column, as are "
            f"{len(repeats) - 1:,} more; each counts, so remove those that are mistakes"
        )


def check_placeholders(table: Table, name: str, moments: pd.Series) -> None:
    """A date far from all the rest, or one that programs use for none, such as 1900-01-01."""
    if moments.dtype.kind != "M" or not moments.count():
        return
    moments = moments.dt.tz_localize(None).dt.as_unit("s")
    years = (moments - pd.Timestamp(0).as_unit("s")).dt.total_seconds() / _YEAR.total_seconds()
    is_stock = moments.dt.round("D").isin(_PLACEHOLDERS) | ~years.between(-69, 130)
    if not len(usual := years[~is_stock].dropna()):
        return
    low, high = usual.quantile(0.1, "higher"), usual.quantile(0.9, "lower")
    reach = np.where(is_stock, 3, 25) + np.where(is_stock, 1, 3) * max(high - low, 0)
    if (odd := ((years < low - reach) | (years > high + reach)).to_numpy()).any():
        warn(
            f"row {table.frame.index[odd.argmax()]}: {moments[odd].iloc[0].date()} in {name!r} "
            f"looks like a placeholder, as do {odd.sum() - 1:,} more, and would count as "
            "years of waiting; correct or remove those rows"
        )


def _check_order(table: Table, name: str, moments: pd.Series, dates: EpisodeDates) -> None:
    """The order of the rows can say more than their dates do."""
    within = ~dates.last[:-1]
    backward, gaps = np.diff(dates.order)[within] < 0, dates.gaps[:-1][within]
    is_reversed = (gaps > 0).any() and backward[gaps > 0].mean() > 0.95
    if is_reversed and (gaps == 0).any() and table.reading.newest_first is None:
        row = table.frame.index[dates.order[:-1][within][gaps == 0][0]]
        warn(
            f"the newest rows come first, and row {row} has the same date as another of its "
            "episode; add --newest-first if such rows are reversed too, else --oldest-first"
        )
    if moments.dtype.kind == "m" and moments.max() < 2 * _HALF_DAY:
        _check_midnight(table, name, dates, is_reversed)


def _check_midnight(table: Table, name: str, dates: EpisodeDates, is_reversed: bool) -> None:
    """Sorted by the time of day, an episode that crosses midnight has a long gap, or wraps."""
    step = np.diff(dates.order, append=0) * (-1 if is_reversed else 1)
    wraps = (step < 0) & ~dates.last
    episode = dates.first.cumsum() - 1
    last_before_first = np.sign(dates.order[dates.first] - dates.order[dates.last])
    once = (np.bincount(episode, wraps) == 1) & (last_before_first == (-1 if is_reversed else 1))
    long_gap = dates.durations(_HALF_DAY) * ~dates.last > 1
    advice = f"add the column with the day, as in --date DAY,{name}"
    if (crossed := wraps & long_gap & once[episode]).any():
        table.note(dates.unsorted(crossed), name, f"crosses midnight; {advice}")
    elif (doubtful := long_gap | (wraps & once[episode])).any():
        row = table.frame.index[dates.order[doubtful][0]]
        warn(f"row {row}: {name!r} is a time of day; if its episode crosses midnight, {advice}")


def _check_foresight(
    observed: Mapping[str, pd.Series], outcomes: Sequence[tuple[str, pd.Series]]
) -> None:
    """`outcomes` are the columns that are filled in after a decision, each with what it is."""
    for name, column in observed.items():
        for role, outcome in outcomes:
            if column.name == outcome.name or _is_copy(column, outcome):
                warn(
                    f"the observation {name!r} is {role}, which is not known before deciding; "
                    "leave it out of --obs"
                )


def _check_lifecycle(table: Table) -> None:
    if table.find(LIFECYCLE) and {"start", "complete"} <= set(
        table.text(LIFECYCLE).str.lower().unique()
    ):
        warn(
            f"{LIFECYCLE!r} has both start and complete, so an activity counts twice; "
            "keep the rows of one kind, unless that is meant"
        )


def _is_copy(column: pd.Series, outcome: pd.Series) -> bool:
    if column.dtype.kind not in "iuf" or outcome.dtype.kind not in "iuf":
        return False
    left, right = (_sizes(values) for values in (column, outcome))
    return bool(np.array_equal(left, right)) and len(np.unique(left[:1000])) > 2


def _sizes(column: pd.Series) -> Array:
    sizes: Array = abs(column.to_numpy(np.float64, na_value=0))
    return sizes
