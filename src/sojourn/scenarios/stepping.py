"""The one loop that plays scenarios: a group of them side by side, on the copies of a source."""

import math
import time
from functools import partial
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.nested import Array
from sojourn.core.objective import Objective
from sojourn.envs.horizon import HORIZON_KEY
from sojourn.scenarios.jobs import ScenarioJob, Watch, Watched
from sojourn.scenarios.outcomes import Outcome, OutcomeTotals
from sojourn.sources.base import Arrivals, ScenarioSource, Window
from sojourn.sources.collector import Collector
from sojourn.sources.contract import reward_timing_of
from sojourn.spaces.structure import layout_of

MAX_EPISODE_DECISIONS = 100_000
_SECONDS_AT_ONCE, _BYTES_AT_ONCE, _STEPS_AT_ONCE = 0.1, 1_000_000, 64


def play_group(
    source: ScenarioSource, job: ScenarioJob, seating: Any, gamma: float, watch: Watch | None
) -> list[Outcome]:
    """`job` has at most as many scenarios as `source` has copies. `seating` is like a `Seating`."""
    count, horizon = len(job.seeds), source.metadata.get(HORIZON_KEY, math.inf)
    is_cut = job.until < horizon
    window = Window(job.warmup, min(job.until, horizon), gamma, watch is not None, job.seats)
    totals = OutcomeTotals(source.copies, window, reward_timing_of(source.metadata))
    collector = Collector(source, Objective(gamma), partial(source.start, job.seeds, window))
    opens = range(job.first, job.first + count)

    def add(arrivals: Arrivals) -> Array:
        if job.is_final:
            totals.add_fingerprints(arrivals)
        return totals.add(arrivals)

    add(collector.arrivals)
    most = job.most_decisions
    if not (source.has_time_limit or window.end < math.inf):
        most = min(most, MAX_EPISODE_DECISIONS)
    rows_at_once = _BYTES_AT_ONCE // (256 + layout_of(source.observation_space).nbytes)
    steps = played = 0
    next_look = 1 if is_cut and not source.stops_at_window_end else math.inf
    is_over = not source.running
    while not is_over:
        deadline = time.monotonic() + _SECONDS_AT_ONCE
        rows = min(rows_at_once, most * count - played)
        while source.running:
            collector.advance(seating)
            steps += 1
            is_full = collector.completed >= rows or steps >= min(most, next_look)
            if is_full or not steps % _STEPS_AT_ONCE or time.monotonic() > deadline:
                break
        batch, arrivals, completing = collector.flush_with_arrivals()
        starts, played = add(arrivals)[completing], played + len(batch)
        # A step may complete the decisions of many agents, or of none.
        is_over = not source.running or played >= most * count or (steps >= most and played > 0)
        if steps == next_look:  # look again halfway to where the slowest should reach the cut
            share = totals.least_clock(count) / job.until
            is_over |= share >= 1
            next_look += math.ceil(steps * min(1, (1 - share) / (2 * share or 1)))
        if watch and len(batch):
            if is_cut and source.stops_at_window_end:
                batch.truncated = np.zeros(len(batch), bool)  # these are no whole episodes
            scenario = job.first + batch.stream % source.copies
            watch(Watched(batch, scenario, starts, seating.is_ours(batch.stream), opens))
            opens = range(0)
    if source.running and most < job.most_decisions:
        raise InputError(
            f"an episode has not ended after {MAX_EPISODE_DECISIONS:,} decisions; "
            "give it a time limit with --horizon or sojourn.Horizon"
        )
    own = source.totals()
    was_stopped = [bool(source.running) and not totals.has_ended(copy) for copy in range(count)]
    return [
        totals.outcome(copy, own[copy] if own else None, is_cut=is_cut or was_stopped[copy])
        for copy in range(count)
    ]
