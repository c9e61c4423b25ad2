"""Playing scenarios one after another, with the policy called wherever a decision is due.

Nothing is paused or batched. The arrivals are checked and summed afterwards, by the stretch.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import numpy as np

from sojourn.core.errors import exit_as_error
from sojourn.core.nested import Array, map_leaves
from sojourn.core.objective import Objective
from sojourn.core.transitions import Transitions
from sojourn.scenarios.heartbeat import Heartbeat
from sojourn.scenarios.jobs import ScenarioJob, Watch
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.stepping import GroupTotals
from sojourn.sources.arrival_log import ArrivalLog
from sojourn.sources.base import Arrivals, ScenarioSource, Window
from sojourn.sources.contract import Contract, reward_timing_of
from sojourn.sources.pairing import Decisions, joined_decisions, pair_up
from sojourn.spaces.packed import Columns
from sojourn.spaces.singly import RowAnswer
from sojourn.spaces.structure import layout_of

_ROWS_AT_ONCE = 768


@runtime_checkable
class InPlaceSource(ScenarioSource, Protocol):
    """One that can also play its scenarios one after another, calling a policy where it must.

    Attributes:
        log: has their arrivals. None if these copies cannot be played so after all.
    """

    @property
    def log(self) -> ArrivalLog | None: ...

    def begin(self, copy: int, seed: int, window: Window) -> None:
        """Start this copy's scenario, from copy 0 on. `running` tells whether it goes on."""

    def answer(self, policy: RowAnswer, most: int, notes: list[Any] | None) -> int:
        """Make up to about so many of its decisions. Returns how many.

        For each, `notes` gets the stream, observation, mask and action, and the log's length.
        """


class _Pairing:
    """Makes `Transitions` of the notes, for a watcher."""

    def __init__(self, source: InPlaceSource, columns: Columns, gamma: float) -> None:
        self.notes, self._open = list[Any](), list[Decisions]()
        self._columns, self._structure = columns, layout_of(source.action_space).structure
        self._terms = Objective(gamma), reward_timing_of(source.metadata)

    def completed_by(self, arrivals: Arrivals) -> tuple[Transitions, Array]:
        streams, obs, masks, actions, logged = (self.notes[i::5] for i in range(5))
        self.notes.clear()
        made_before = np.searchsorted(logged, np.arange(len(arrivals)), "right")
        made_before += sum(len(each.stream) for each in self._open)
        if streams:
            action = map_leaves(
                lambda leaf, *own: np.array(own, leaf.dtype), self._structure, *actions
            )
            seen, mask = self._columns.obs.stack(obs), self._columns.masks.stack(masks)
            self._open.append(Decisions(np.array(streams), seen, action, mask, None))
        steps = made_before, np.ones(len(arrivals), np.int64)
        batch, rows, still_open = pair_up(
            joined_decisions(self._open), arrivals, steps, *self._terms
        )
        self._open = [still_open] * bool(self._open)
        return batch, rows


def play_in_place(
    source: InPlaceSource,
    job: ScenarioJob,
    answer_for: Callable[[int], RowAnswer],
    gamma: float,
    watch: Watch | None,
    heartbeat: Heartbeat,
) -> list[Outcome]:
    """As `play_group`. `answer_for` gives the policy for a scenario, from its number."""
    group, log = GroupTotals(source, job, gamma, watch), source.log
    assert log is not None
    contract, stopped_at = Contract(source.observation_space, source.action_space), {}
    rows_at_once = min(group.rows_at_once, _ROWS_AT_ONCE)

    pairing = _Pairing(source, log.columns, gamma) if watch else None
    notes = pairing.notes if pairing else None

    def take_arrivals() -> None:
        if len(log):
            contract.enforce_on_many(arrivals := log.flush())
            starts = group.add(arrivals)
            if pairing:
                batch, rows = pairing.completed_by(arrivals)
                group.show(batch, starts[rows], np.ones(len(batch), bool))

    try:
        for copy, seed in enumerate(job.seeds):
            source.begin(copy, seed, group.window)
            policy, made = answer_for(job.first + copy), 0
            while source.running and made < group.most_decisions:
                stretch = min(
                    heartbeat.stride, max(rows_at_once - len(log), 1), group.most_decisions - made
                )
                made += (count := source.answer(policy, math.ceil(stretch), notes))
                if len(log) >= min(rows_at_once, 8 * heartbeat.stride):
                    take_arrivals()
                heartbeat.count(count)
            if source.running:
                group.refuse_endless_episode()
                stopped_at[copy] = made
    except SystemExit as request:
        raise exit_as_error(request) from None
    finally:
        take_arrivals()  # after an error too, whose cause may be a breach of the contract
    outcomes = group.outcomes(stopped_at)
    for copy, made in stopped_at.items():
        outcomes[copy].decisions = made
    return outcomes
