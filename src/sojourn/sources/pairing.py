"""Closing each decision with its stream's next arrival."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sojourn.core.discount import RewardTiming
from sojourn.core.jit import lean_kernel
from sojourn.core.nested import Array, Nested, concatenate, take
from sojourn.core.objective import Objective
from sojourn.core.transitions import Transitions, count_streams, unchecked_transitions
from sojourn.sources.base import Arrivals, joined_column


class Decisions(NamedTuple):
    """Made and not yet handed on, one a row."""

    stream: Array
    obs: Nested
    action: Nested
    mask: Array | None
    memo: Array | None


def joined_decisions(parts: Sequence[tuple[Nested, ...]]) -> Decisions:
    if not parts:
        return Decisions(np.zeros(0, np.int64), None, None, None, None)
    streams, obs, actions, masks, memos = zip(*parts, strict=True)
    return Decisions(
        np.concatenate(streams),
        concatenate(obs),
        concatenate(actions),
        joined_column(masks, streams, True),  # before the first mask, all was allowed
        joined_column(memos, streams, True),
    )


def pair_up(
    made: Decisions,
    arrivals: Arrivals,
    steps: tuple[Array, Array],
    objective: Objective,
    timing: RewardTiming,
) -> tuple[Transitions, Array, Decisions]:
    """The completed decisions, the row of `arrivals` that completed each, and those left open.

    `steps` has for each step how many decisions came before it, and how many arrivals in it.
    """
    streams = max(count_streams(made.stream), count_streams(arrivals.stream))
    rows, closed = np.empty((2, len(arrivals)), np.int64)
    open_at = np.full(streams, -1)
    pairs = _pair_up(made.stream, arrivals.stream, arrivals.first, *steps, rows, closed, open_at)
    rows, closed, still_open = rows[:pairs], closed[:pairs], open_at[open_at >= 0]
    discounted = objective.value_at_start(
        arrivals.reward, arrivals.duration, timing, arrivals.events
    )
    chosen = slice(None) if len(rows) == len(arrivals) else rows  # a slice copies nothing
    batch = unchecked_transitions(
        **{name: take(column, closed) for name, column in zip(made._fields, made, strict=True)},
        reward=arrivals.reward[chosen],
        discounted_reward=discounted[chosen],
        duration=arrivals.duration[chosen],
        terminated=arrivals.terminated[chosen],
        truncated=(arrivals.truncated & ~arrivals.terminated)[chosen],
        next_obs=take(arrivals.obs, chosen),
        next_mask=take(arrivals.mask, chosen),
        score=take(arrivals.score, chosen),
        kpis=take(arrivals.kpis, chosen),
        tallies=take(arrivals.tallies, chosen),
    )
    return batch, rows, Decisions(*(take(column, still_open) for column in made))


@lean_kernel
def _pair_up(
    deciding: Array,
    arriving: Array,
    first: Array,
    made_before: Array,
    counts: Array,
    rows: Array,
    closed: Array,
    open_at: Array,
) -> int:
    """Fill in the arrivals that close a decision, the decision that each closes, and for each
    stream the one that is left open. Returns the number of pairs.
    """
    decision = row = pairs = 0
    for step in range(len(counts) + 1):
        while decision < (made_before[step] if step < len(counts) else len(deciding)):
            open_at[deciding[decision]] = decision
            decision += 1
        for _ in range(counts[step] if step < len(counts) else 0):
            if open_at[arriving[row]] >= 0 and not first[row]:
                rows[pairs], closed[pairs] = row, open_at[arriving[row]]
                pairs += 1
            open_at[arriving[row]] = -1
            row += 1
    return pairs
