"""From a row for each event to a row for each decision."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from sojourn.core.discount import RewardTiming
from sojourn.core.errors import warn
from sojourn.core.nested import Array

TIME_COST = "time cost"


class Events(NamedTuple):
    """Sorted by episode and date."""

    name: pd.Series
    is_choice: Array
    first: Array  # of its episode
    date: Array
    duration: Array
    known_time: Array  # the duration, or 0 where that is a guess
    terminated: Array
    rewards: Mapping[str, Array]


class Merged(NamedTuple):
    """An entry for each decision."""

    duration: Array
    terminated: Array
    last: Array
    rewards: dict[str, Array]
    payments: Array  # a line (row, start, end, amount) for each, timed from its decision's start


def merge(events: Events, time_cost: float | None, timing: RewardTiming | None) -> Merged:
    """An event that is no choice adds its time and its rewards to the decision before it."""
    is_choice, rewards = events.is_choice, dict(events.rewards)
    paid = sum(rewards.values(), np.zeros(len(is_choice)))
    if time_cost is not None:
        rewards[TIME_COST] = -time_cost * events.known_time

    decided = is_choice.cumsum()
    follows = decided > np.maximum.accumulate(np.where(events.first, decided - is_choice, 0))
    _warn_of_the_undecided(events, follows, sum(rewards.values(), np.zeros(len(is_choice))))
    rows, decision = np.flatnonzero(is_choice), decided[follows] - 1

    def summed(values: Array) -> Array:
        return np.bincount(decision, values[follows], len(rows))

    offset, length = events.date[follows] - events.date[rows][decision], events.duration[follows]
    spans = {"end": (offset + length,) * 2, "spread": (offset, offset + length)}
    payments = [np.column_stack([decision, *spans.get(str(timing), (offset,) * 2), paid[follows]])]
    if time_cost is not None:
        whole = np.arange(len(rows)), np.zeros(len(rows)), summed(events.known_time)
        payments.append(np.column_stack([*whole, summed(rewards[TIME_COST])]))
    lines = np.concatenate(payments)
    return Merged(
        duration=summed(events.duration),
        terminated=summed(events.terminated) > 0,
        last=summed(np.roll(events.first, -1)) > 0,
        rewards={key: summed(amounts) for key, amounts in rewards.items()},
        payments=lines[lines[:, 3] != 0],
    )


def _warn_of_the_undecided(events: Events, follows: Array, rewards: Array) -> None:
    """Given to a later decision, what came before would make that one look better or worse."""
    whole_episodes = np.count_nonzero(np.roll(events.first, -1) & ~follows)
    if not (rewards[~follows].any() or whole_episodes):
        return
    openers = events.name[events.first & ~follows]
    commonest = openers.value_counts().loc[lambda count: count > 0].index[:5]
    warn(
        f"{np.count_nonzero(~follows):,} rows come before any choice, among them "
        f"{whole_episodes:,} whole episodes, so they are left out with "
        f"their rewards of {rewards[~follows].sum():,.10g}; to keep them, add "
        f"{', '.join(map(repr, commonest))} to --choices"
    )
