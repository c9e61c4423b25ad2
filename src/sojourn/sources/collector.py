"""The one collector: arrivals in, completed decisions out."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sojourn.core.actor import Actor, Requests
from sojourn.core.errors import exit_as_error
from sojourn.core.jit import kernel
from sojourn.core.nested import Array, grown, take
from sojourn.core.objective import Objective
from sojourn.core.transitions import Transitions, count_streams
from sojourn.sources.base import Arrivals, Source
from sojourn.sources.contract import Contract, reward_timing_of
from sojourn.sources.pairing import Decisions, joined_decisions, pair_up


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
        # The columns of `Decisions`. Those that were open at the last flush come first.
        self._made: list[tuple[Any, ...]] = []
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
            self._made.append((streams, asking.obs, actions, asking.mask, memo))
            self._decisions += len(streams)
        else:
            actions = take(self._made[-1][2], streams) if self._made else None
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

    def _paired(self) -> tuple[Transitions, Arrivals, Array, Decisions]:
        """What `flush_with_arrivals` gives, and the decisions that are still open."""
        made_before = np.array(self._made_before[:], np.int64)
        received = self._received[: len(made_before)]
        nobody = [] if received else [self.arrivals.select(np.zeros(len(self.arrivals), bool))]
        arrivals, made = Arrivals.join(received + nobody), joined_decisions(self._made[:])
        steps = made_before, np.array([len(each.stream) for each in received], np.int64)
        batch, rows, still_open = pair_up(made, arrivals, steps, self._objective, self._timing)
        return batch, arrivals, rows, still_open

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


@kernel
def _times_of(clocks: Array, stream: Array, first: Array, duration: Array) -> Array:
    times = np.empty(len(stream))
    for row in range(len(stream)):
        times[row] = clocks[stream[row]] = duration[row] + clocks[stream[row]] * (not first[row])
    return times
