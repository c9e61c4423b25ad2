"""Collecting in subprocesses that act by themselves, in a way that a seed repeats."""

import math
import pickle
from collections.abc import Callable

import numpy as np

from sojourn.core.actor import Actor
from sojourn.core.nested import Array
from sojourn.core.objective import Objective
from sojourn.core.transitions import Transitions
from sojourn.sources.base import Source
from sojourn.sources.packing import pack
from sojourn.sources.rollouts import Rollouts
from sojourn.sources.workers import WorkerPool

_REPORT_SECONDS = 0.1


class WorkerCollector:
    """Hands on the workers' decisions in the order of their steps, as if they kept in step.

    All take a planned number of steps with the same weights. Timing decides only how their reports
    are cut up. They wait while the learner works: if they went on with the old policy, PPO would
    learn less from each decision.
    """

    def __init__(
        self, pool: WorkerPool, objective: Objective, build_actor: Callable[[], Actor], seed: int
    ) -> None:
        self._workers, setup = pool.workers, pack((objective, build_actor))
        for worker, own_seed in zip(self._workers, pool.seeds_from(seed), strict=True):
            worker.send((_start_acting, setup, own_seed))
        for worker in self._workers:
            worker.receive()
        self._reported = [0] * len(self._workers)  # steps, as are the next two
        self._planned = self._handed_on = 0
        self._decisions = 0  # that have been handed on
        self._waiting: Transitions | None = None  # reported, and not yet handed on
        self._steps = np.zeros(0, np.int64)  # the step that completed each of those

    def collect(
        self, actor: Actor, wanted: float, spare: int = 0, *, one_step: bool = False
    ) -> Transitions | None:
        """The steps that complete `wanted` decisions, or fewer if the workers take long.

        They may make `spare` decisions more, for later calls, before they get new weights.
        """
        if self._handed_on == self._planned:
            self._planned += self._steps_for(wanted + spare)
            self._advance(actor.weights())
        elif self._handed_on == min(self._reported):
            self._advance(None)
        stop = self._handed_on + 1 if one_step else min(self._reported)
        if len(self._steps) >= wanted:
            stop = min(stop, int(self._steps[max(math.ceil(wanted), 1) - 1]) + 1)
        rows, waiting = int(self._steps.searchsorted(stop)), self._waiting
        self._handed_on, self._decisions = stop, self._decisions + rows
        if waiting is None:
            return None
        self._waiting, self._steps = waiting[rows:], self._steps[rows:]
        return waiting[:rows]

    def _steps_for(self, decisions: float) -> int:
        """At the pace so far, which is trusted for no more steps than it rests on."""
        steps = decisions * self._handed_on / self._decisions if self._decisions else math.inf
        return max(math.ceil(min(steps, self._handed_on)), 1)

    def _advance(self, weights: dict[str, Array] | None) -> None:
        """Each worker that has steps left takes at least one."""
        count = len(self._workers)
        behind = [index for index in range(count) if self._reported[index] < self._planned]
        for index in behind:
            left = self._planned - self._reported[index]
            self._workers[index].send(("collect", weights, _REPORT_SECONDS, left))
        batches, steps = [self._waiting], [self._steps]
        for index in behind:
            batch, completed = self._workers[index].receive()
            batch.stream = batch.stream * count + index
            batches.append(batch)
            steps.append(self._reported[index] + np.arange(len(completed)).repeat(completed))
            self._reported[index] += len(completed)
        if filled := [batch for batch in batches if batch]:
            waiting, step = Transitions.concatenate(filled), np.concatenate(steps)
            order = np.argsort(step * count + waiting.stream % count, kind="stable")
            self._waiting, self._steps = waiting[order], step[order]


def _start_acting(source: Source, setup: bytes, seed: int) -> Rollouts:
    objective, build_actor = pickle.loads(setup)
    return Rollouts(source, objective, build_actor, seed)
