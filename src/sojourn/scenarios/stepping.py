"""Playing a group of scenarios side by side, on the copies of a source."""

import math
import time
from collections.abc import Container
from functools import partial
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.nested import Array
from sojourn.core.objective import Objective
from sojourn.core.transitions import Transitions
from sojourn.envs.horizon import HORIZON_KEY
from sojourn.scenarios.heartbeat import Heartbeat
from sojourn.scenarios.jobs import ScenarioJob, Watch, Watched
from sojourn.scenarios.outcomes import Outcome, OutcomeTotals
from sojourn.sources.base import Arrivals, ScenarioSource, Window
from sojourn.sources.collector import Collector
from sojourn.sources.contract import reward_timing_of
from sojourn.spaces.structure import layout_of

MAX_EPISODE_DECISIONS = 100_000
_SECONDS_AT_ONCE, _BYTES_AT_ONCE, _STEPS_AT_ONCE = 0.1, 1_000_000, 64


class GroupTotals(OutcomeTotals):
    """Of `job`, which has at most as many scenarios as `source` has copies."""

    def __init__(
        self, source: ScenarioSource, job: ScenarioJob, gamma: float, watch: Watch | None
    ) -> None:
        horizon = source.metadata.get(HORIZON_KEY, math.inf)
        self._source, self._job, self.is_cut = source, job, job.until < horizon
        end = min(job.until, horizon)
        self.window = Window(
            job.warmup, end, gamma, bool(watch), job.seats, bool(watch) or job.by_episodes
        )
        self._watch, self._opens = watch, range(job.first, job.first + len(job.seeds))
        super().__init__(source.copies, self.window, reward_timing_of(source.metadata))
        self.most_decisions = job.most_decisions
        if not (source.has_time_limit or end < math.inf):
            self.most_decisions = min(job.most_decisions, MAX_EPISODE_DECISIONS)
        row_bytes = 256 + layout_of(source.observation_space).nbytes
        self.rows_at_once = max(_BYTES_AT_ONCE // row_bytes, 1)

    def add(self, arrivals: Arrivals) -> Array:
        if self._job.is_final:
            self.add_fingerprints(arrivals)
        return super().add(arrivals)

    def show(self, batch: Transitions, starts: Array, is_ours: Array) -> None:
        if not (self._watch and len(batch)):
            return
        if self.is_cut and self._source.stops_at_window_end:
            batch.truncated = np.zeros(len(batch), bool)  # these are no whole episodes
        scenario = self._job.first + batch.stream % self._source.copies
        opens, self._opens = self._opens, range(0)
        self._watch(Watched(batch, scenario, starts, is_ours, opens))

    def refuse_endless_episode(self) -> None:
        """For when a scenario is stopped at `most_decisions`."""
        if self.most_decisions < self._job.most_decisions:
            raise InputError(
                f"an episode has not ended after {MAX_EPISODE_DECISIONS:,} decisions; "
                "give it a time limit with --horizon or sojourn.Horizon"
            )

    def outcomes(self, stopped: Container[int]) -> list[Outcome]:
        own = self._source.totals()
        return [
            self.outcome(copy, own[copy] if own else None, is_cut=self.is_cut or copy in stopped)
            for copy in range(len(self._job.seeds))
        ]


def play_group(
    source: ScenarioSource,
    job: ScenarioJob,
    seating: Any,
    gamma: float,
    watch: Watch | None,
    heartbeat: Heartbeat,
) -> list[Outcome]:
    """`seating` is like a `Seating`."""
    group = GroupTotals(source, job, gamma, watch)
    collector = Collector(source, Objective(gamma), partial(source.start, job.seeds, group.window))
    count, most = len(job.seeds), group.most_decisions
    group.add(collector.arrivals)
    steps = played = 0
    next_look = 1 if group.is_cut and not source.stops_at_window_end else math.inf
    is_over = not source.running
    while not is_over:
        deadline = time.monotonic() + _SECONDS_AT_ONCE
        rows = min(group.rows_at_once, most * count - played)
        while source.running:
            collector.advance(seating)
            steps += 1
            is_full = collector.completed >= rows or steps >= min(most, next_look)
            if is_full or not steps % _STEPS_AT_ONCE or time.monotonic() > deadline:
                break
        batch, arrivals, completing = collector.flush_with_arrivals()
        starts, played = group.add(arrivals)[completing], played + len(batch)
        # A step may complete the decisions of many agents, or of none.
        is_over = not source.running or played >= most * count or (steps >= most and played > 0)
        if steps == next_look:  # look again halfway to where the slowest should reach the cut
            share = group.least_clock(count) / job.until
            is_over |= share >= 1
            next_look += math.ceil(steps * min(1, (1 - share) / (2 * share or 1)))
        if watch:
            group.show(batch, starts, seating.is_ours(batch.stream))
        heartbeat.count(len(batch))
    if not source.running:
        return group.outcomes(())
    group.refuse_endless_episode()
    return group.outcomes([copy for copy in range(count) if not group.has_ended(copy)])
