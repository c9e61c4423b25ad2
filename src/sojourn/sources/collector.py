"""The one collector: arrivals in, completed decisions out."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sojourn.core.actor import Actor, Requests
from sojourn.core.errors import exit_as_error
from sojourn.core.nested import Array, Nested, grown, map_leaves, put, take
from sojourn.core.objective import Objective
from sojourn.core.transitions import Transitions, count_streams, unchecked_transitions
from sojourn.sources.base import Arrivals, Source
from sojourn.sources.contract import Contract, reward_timing_of


class Collector:
    """Keeps one open decision a stream, and closes it at that stream's next arrival.

    A decision stays open for as long as its action lasts, across any number of changes of
    policy, and keeps the memo of the policy that made it.
    """

    def __init__(
        self, source: Source, objective: Objective, seed: int | Callable[[], Arrivals]
    ) -> None:
        """`seed` is for `source.reset`; or else it is a call that starts the source."""
        self._source = source
        self._objective = objective
        self._timing = reward_timing_of(source.metadata)
        self._contract = Contract(source.observation_space, source.action_space)
        self._is_open = np.zeros(source.copies, bool)
        self._open: dict[str, Nested] = {}  # columns of the open decisions, indexed by stream
        self._receive(seed if callable(seed) else partial(source.reset, seed))

    def step(self, actor: Actor, rng: np.random.Generator | None = None) -> Transitions:
        """Decide for the streams that are due, run the source, and return what that completed."""
        arrivals = self.arrivals
        due = _rows(~(arrivals.terminated | arrivals.truncated))
        streams, obs, mask = arrivals.stream[due], take(arrivals.obs, due), take(arrivals.mask, due)
        actions = None
        if len(streams):
            actions, memo = actor.act(Requests(obs, mask, streams, arrivals.first[due]), rng)
            self._hold(streams, obs=obs, action=actions, mask=mask, memo=memo)
        elif self._open:
            actions = take(self._open["action"], streams)
        self._receive(self._source.step, streams, actions)
        return self._close()

    def _receive(self, call: Callable[..., Arrivals], *arguments: Any) -> None:
        try:
            self.arrivals = call(*arguments)
        except SystemExit as request:
            raise exit_as_error(request) from None
        self._contract.enforce(self.arrivals)
        self._make_room()

    def _hold(self, streams: Array, **columns: Nested) -> None:
        self._is_open[streams] = True
        for name, values in columns.items():
            if values is not None and name not in self._open:
                # Ones, because decisions made before the first mask was seen had all actions open.
                self._open[name] = map_leaves(
                    lambda leaf: np.ones((len(self._is_open), *leaf.shape[1:]), leaf.dtype), values
                )
            if name in self._open:
                put(self._open[name], streams, True if values is None else values)

    def _make_room(self) -> None:
        if (streams := count_streams(self.arrivals.stream)) > len(self._is_open):
            self._is_open = grown(self._is_open, streams)
            self._open = map_leaves(lambda leaf: grown(leaf, len(self._is_open)), self._open)

    def _close(self) -> Transitions:
        arrivals = self.arrivals
        rows = _rows(self._is_open[arrivals.stream] & ~arrivals.first)
        streams = arrivals.stream[rows]
        self._is_open[streams] = False
        discounted = self._objective.value_at_start(
            arrivals.reward, arrivals.duration, self._timing, arrivals.events
        )
        return unchecked_transitions(
            **{name: take(values, streams) for name, values in self._open.items()},
            stream=streams,
            reward=arrivals.reward[rows],
            discounted_reward=discounted[rows],
            duration=arrivals.duration[rows],
            terminated=arrivals.terminated[rows],
            truncated=(arrivals.truncated & ~arrivals.terminated)[rows],
            next_obs=take(arrivals.obs, rows),
            next_mask=take(arrivals.mask, rows),
            score=take(arrivals.score, rows),
            kpis=take(arrivals.kpis, rows),
        )


def _rows(chosen: Array) -> Array | slice:
    """An index for the chosen rows, which copies nothing when that is all of them."""
    (rows,) = chosen.nonzero()
    return slice(None) if len(rows) == len(chosen) else rows
