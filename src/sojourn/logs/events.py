"""From a frame with a row for each event to a frame with a row for each decision."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sojourn.core.discount import RewardTiming
from sojourn.core.errors import warn
from sojourn.core.nested import Array
from sojourn.oar.dates import EpisodeDates
from sojourn.oar.signals import DURATION, build_frame, columns_of, floats, terminations

TIME_COST = "time cost"


class Decisions(NamedTuple):
    frame: pd.DataFrame  # by episode and date
    payments: Array  # a line (row, start, end, amount) for each, timed from its decision's start


def to_decisions(
    events: pd.DataFrame,
    dates: EpisodeDates,
    is_choice: Array,
    *,
    unit: float | pd.Timedelta,
    time_cost: float | None,
    timing: RewardTiming | None,
) -> Decisions:
    """An event that is no choice adds its time and its rewards to the decision before it."""
    order, is_choice = dates.order, is_choice[dates.order]
    rewards = {key: floats(column)[order] for key, column in columns_of(events, "rew1").items()}
    paid = sum(rewards.values(), np.zeros(len(order)))
    stated = columns_of(events, DURATION[0]).get(DURATION[1])
    durations, starts = dates.durations(unit, stated), dates.elapsed(unit)
    is_guessed = dates.last if stated is None else dates.last & stated.isna().to_numpy()[order]
    known_time = np.where(is_guessed, 0, durations)
    if time_cost is not None:
        rewards[TIME_COST] = -time_cost * known_time

    decided = is_choice.cumsum()
    follows = decided > np.maximum.accumulate(np.where(dates.first, decided - is_choice, 0))
    _warn_of_the_undecided(events, dates, follows, sum(rewards.values(), np.zeros(len(order))))
    rows, decision = np.flatnonzero(is_choice), decided[follows] - 1

    def summed(values: Array) -> Array:
        return np.bincount(decision, values[follows], len(rows))

    offset, length = starts[follows] - starts[rows][decision], durations[follows]
    spans = {"end": (offset + length,) * 2, "spread": (offset, offset + length)}
    payments = [np.column_stack([decision, *spans.get(str(timing), (offset,) * 2), paid[follows]])]
    if time_cost is not None:
        whole = np.arange(len(rows)), np.zeros(len(rows)), summed(known_time)
        payments.append(np.column_stack([*whole, summed(rewards[TIME_COST])]))

    chosen = events.iloc[order[rows]]
    columns: dict[tuple[str, str], object] = {
        (signal, key): column.array
        for signal in ("obs0", "act0")
        for key, column in columns_of(chosen, signal).items()
    }
    columns |= {("rew1", key): summed(amounts) for key, amounts in rewards.items()}
    columns["term1", "terminated"] = summed(terminations(events)[order]) > 0
    lasted = summed(durations)
    columns[DURATION] = (
        lasted * unit if isinstance(unit, float) else pd.Series(lasted).mul(unit).array
    )
    lines = np.concatenate(payments)
    return Decisions(build_frame(columns, chosen.index), lines[lines[:, 3] != 0])  # type: ignore[arg-type]


def _warn_of_the_undecided(
    events: pd.DataFrame, dates: EpisodeDates, follows: Array, rewards: Array
) -> None:
    """Given to a later decision, what came before would make that one look better or worse."""
    if not (rewards[~follows].any() or (dates.last & ~follows).any()):
        return
    openers = next(iter(columns_of(events, "act0").values())).iloc[
        dates.order[dates.first & ~follows]
    ]
    commonest = openers.value_counts().loc[lambda count: count > 0].index[:5]
    warn(
        f"{np.count_nonzero(~follows):,} rows come before any choice, among them "
        f"{np.count_nonzero(dates.last & ~follows):,} whole episodes, so they are left out with "
        f"their rewards of {rewards[~follows].sum():,.10g}; to keep them, add "
        f"{', '.join(map(repr, commonest))} to --choices"
    )
