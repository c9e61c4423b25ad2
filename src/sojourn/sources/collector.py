"""The one collector: arrivals in, completed decisions out."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sojourn.core.actor import Actor, Requests
from sojourn.core.errors import exit_as_error
from sojourn.core.jit import kernel
from sojourn.core.nested import Array, Nested, concatenate, grown, take
from sojourn.core.objective import Objective
from sojourn.core.transitions import Transitions, count_streams, unchecked_transitions
from sojourn.sources.base import Arrivals, Source, joined_column
from sojourn.sources.contract import Contract, reward_timing_of


class _Decisions(NamedTuple):
    """Made and not yet handed on, one a row."""

    stream: Array
    obs: Nested
    action: Nested
    mask: Array | None
    memo: Array | None


class Collector:
    """Keeps one open decision a stream, and closes it at that stream's next arrival.

    A decision stays open for as long as its action lasts, across any number of changes of
    policy, and keeps the memo of the policy that made it. `advance` only takes notes, and `flush`
    pairs them up, so that a step costs little however few streams it has.

    Attributes:
        completed: about how many decisions `flush` would give now, and never fewer.
    """

    def __init__(
        self, source: Source, objective: Objective, seed: int | Callable[[], Arrivals]
    ) -> None:
        """`seed` is for `source.reset`; or else it is a call that starts the source."""
        self._source = source
        self._objective = objective
        self._timing = reward_timing_of(source.metadata)
        self._contract = Contract(source.observation_space, source.action_space)
        self._made: list[_Decisions] = []  # those that were open at the last flush come first
        self._received: list[Arrivals] = []
        self._made_before: list[int] = []  # how many decisions came before each of those
        self._decisions = 0
        self._receive(seed if callable(seed) else partial(source.reset, seed))
        self.completed = 0
        self._clocks = np.zeros(0)  # the scenario's time for each stream, if there is a warm-up
        if objective.warmup:
            self._advance_clocks(self.arrivals)

    def step(self, actor: Actor, rng: np.random.Generator | None = None) -> Transitions:
        self.advance(actor, rng)
        return self.flush()

    def advance(self, actor: Actor, rng: np.random.Generator | None = None) -> None:
        """Decide for the streams that are due, and run the source until others arrive."""
        arrivals = self.arrivals
        asking = Requests(
            arrivals.obs, arrivals.mask, arrivals.stream, arrivals.first, arrivals.duration
        )
        if self._ends:
            asking = asking.select(~(arrivals.terminated | arrivals.truncated))
        if len(streams := asking.stream):
            actions, memo = actor.act(asking, rng)
            self._made.append(_Decisions(streams, asking.obs, actions, asking.mask, memo))
            self._decisions += len(streams)
        else:
            actions = take(self._made[-1].action, streams) if self._made else None
        # A copy, since an environment may work in place on its action.
        own = actions.copy() if type(actions) is np.ndarray else copy.deepcopy(actions)
        self.completed += self._receive(self._source.step, streams, own)
        self._received.append(self.arrivals)
        self._made_before.append(self._decisions)

    def flush(self) -> Transitions:
        """The decisions that have been completed since the last flush, in order."""
        return self.flush_with_arrivals()[0]

    def flush_by_step(self) -> tuple[Transitions, Array]:
        """With how many of them each call of `advance` completed."""
        stops = np.cumsum([0, *map(len, self._received)])
        batch, _, rows = self.flush_with_arrivals()
        return batch, np.diff(rows.searchsorted(stops))

    def flush_with_arrivals(self) -> tuple[Transitions, Arrivals, Array]:
        """With all that has arrived, and the row of that which completed each decision."""
        batch, arrivals, rows, still_open = self._paired()
        if self._objective.warmup:
            batch.in_warmup = self._advance_clocks(arrivals)[rows] <= self._objective.warmup
        self._made = [still_open] * bool(self._made)
        self._received, self._made_before = [], []
        self._decisions, self.completed = len(still_open.stream), 0
        return batch, arrivals, rows

    def peek(self) -> Transitions:
        """The first rows of the next flush. Another thread may call it during `advance`."""
        return self._paired()[0]

    def _paired(self) -> tuple[Transitions, Arrivals, Array, _Decisions]:
        """What `flush_with_arrivals` gives, and the decisions that are still open."""
        made_before = np.array(self._made_before[:], np.int64)
        received = self._received[: len(made_before)]
        nobody = [] if received else [self.arrivals.select(np.zeros(len(self.arrivals), bool))]
        arrivals, made = Arrivals.join(received + nobody), self._joined_decisions()
        rows, closed, still_open = _pair_up(
            made.stream,
            arrivals.stream,
            arrivals.first,
            made_before,
            np.array(list(map(len, received)), np.int64),
            max(count_streams(made.stream), count_streams(arrivals.stream)),
        )
        discounted = self._objective.value_at_start(
            arrivals.reward, arrivals.duration, self._timing, arrivals.events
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
        return batch, arrivals, rows, _Decisions(*(take(column, still_open) for column in made))

    def _advance_clocks(self, arrivals: Arrivals) -> Array:
        self._clocks = grown(self._clocks, count_streams(arrivals.stream))
        times: Array = _times_of(self._clocks, arrivals.stream, arrivals.first, arrivals.duration)
        return times

    def _receive(self, call: Callable[..., Arrivals], *arguments: Any) -> int:
        """Returns how many of the arrivals follow a decision."""
        try:
            arrivals = call(*arguments)
        except SystemExit as request:
            raise exit_as_error(request) from None
        starts, self._ends = self._contract.enforce(arrivals)
        self.arrivals = arrivals
        return len(arrivals.stream) - starts

    def _joined_decisions(self) -> _Decisions:
        if not self._made:
            return _Decisions(np.zeros(0, np.int64), None, None, None, None)
        streams, obs, actions, masks, memos = zip(*self._made[:], strict=True)
        return _Decisions(
            np.concatenate(streams),
            concatenate(obs),
            concatenate(actions),
            joined_column(masks, streams, True),  # before the first mask, all was allowed
            joined_column(memos, streams, True),
        )


@kernel
def _pair_up(
    deciding: Array, arriving: Array, first: Array, made_before: Array, counts: Array, streams: int
) -> tuple[Array, Array, Array]:
    """The arrivals that close a decision, the decision that each closes, and those left open.

    Step by step, the decisions up to `made_before` come first, and then `counts` arrivals.
    """
    rows, closed = np.empty(len(arriving), np.int64), np.empty(len(arriving), np.int64)
    open_at = np.full(streams, -1, np.int64)
    decision = row = pairs = left = 0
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
    for stream in range(streams):
        if open_at[stream] >= 0:
            open_at[left] = open_at[stream]
            left += 1
    return rows[:pairs], closed[:pairs], open_at[:left]


@kernel
def _times_of(clocks: Array, stream: Array, first: Array, duration: Array) -> Array:
    times = np.empty(len(stream))
    for row in range(len(stream)):
        times[row] = clocks[stream[row]] = duration[row] + clocks[stream[row]] * (not first[row])
    return times
