"""Collecting in subprocesses that act by themselves, in a way that a seed repeats."""

import math
import pickle
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sojourn.core.actor import Actor
from sojourn.core.nested import Array
from sojourn.core.objective import Objective
from sojourn.core.transitions import Transitions
from sojourn.sources.base import Source
from sojourn.sources.packing import pack
from sojourn.sources.rollouts import Rollouts
from sojourn.sources.workers import Worker, WorkerPool

_REPORT_SECONDS = 0.1
_AHEAD = 0.5  # of a rollout: what the workers may collect while the learner is busy


class _Stretch(NamedTuple):
    """Steps that all workers are to take with the same weights."""

    start: int
    stop: int
    weights: dict[str, Array]


@dataclass
class _Progress:
    worker: Worker
    steps: int = 0  # that it has reported
    is_busy: bool = False


class WorkerCollector:
    """Hands on the workers' decisions in the order of their steps, as if they kept in step.

    Timing decides only how their reports are cut up. Which weights a step is taken with follows
    from what has been handed on so far, and so is the same in every run.
    """

    def __init__(
        self, pool: WorkerPool, objective: Objective, build_actor: Callable[[], Actor], seed: int
    ) -> None:
        setup = pack((objective, build_actor))
        for worker, own_seed in zip(pool.workers, pool.seeds_from(seed), strict=True):
            worker.send((_start_acting, setup, own_seed))
        for worker in pool.workers:
            worker.receive()
        self._workers = [_Progress(worker) for worker in pool.workers]
        self._stretches: deque[_Stretch] = deque()
        self._planned = self._reported = self._handed = 0  # steps
        self._decisions = 0  # that have been handed on
        self._waiting: Transitions | None = None  # reported, and not yet handed on
        self._steps = np.zeros(0, np.int64)  # the step that completed each of those

    def collect(
        self, actor: Actor, wanted: float, rollout: int, *, one_step: bool = False
    ) -> Transitions | None:
        """The steps that complete `wanted` decisions, or fewer if the workers take long."""
        if self._handed == self._planned:
            self._plan(actor, self._steps_for(min(wanted, rollout)))
        if self._handed == self._reported:
            self._send()
            self._receive()
        stop = min(self._reported, self._handed + 1) if one_step else self._reported
        if len(self._steps) >= wanted:
            stop = min(stop, int(self._steps[max(math.ceil(wanted), 1) - 1]) + 1)
        batch = self._hand_on(stop)
        if batch and len(batch) >= wanted:
            ahead, left = self._steps_for(_AHEAD * rollout), self._planned - self._handed
            if left <= ahead / 2:
                self._plan(actor, ahead - left)
        self._send()
        return batch

    def _steps_for(self, decisions: float) -> int:
        """At the pace so far, which is trusted for no more steps than it rests on."""
        steps = decisions * self._handed / self._decisions if self._decisions else math.inf
        return max(math.ceil(min(steps, self._handed)), 1)

    def _plan(self, actor: Actor, steps: int) -> None:
        weights = {name: array.copy() for name, array in actor.weights().items()}
        self._stretches.append(_Stretch(self._planned, self._planned + steps, weights))
        self._planned += steps

    def _send(self) -> None:
        for each in self._workers:
            if not each.is_busy and each.steps < self._planned:
                start, stop, weights = next(s for s in self._stretches if each.steps < s.stop)
                news = weights if each.steps == start else None
                each.worker.send(("collect", news, _REPORT_SECONDS, stop - each.steps))
                each.is_busy = True

    def _receive(self) -> None:
        """From those that are furthest behind, and so at least one step more from all."""
        batches, steps, count = [self._waiting], [self._steps], len(self._workers)
        for index, each in enumerate(self._workers):
            if each.steps == self._reported:
                batch, completed = each.worker.receive()
                batch.stream = batch.stream * count + index
                batches.append(batch)
                steps.append(each.steps + np.arange(len(completed)).repeat(completed))
                each.steps, each.is_busy = each.steps + len(completed), False
        self._reported = min(each.steps for each in self._workers)
        while self._stretches and self._stretches[0].stop <= self._reported:
            self._stretches.popleft()
        if filled := [batch for batch in batches if batch]:
            waiting, step = Transitions.concatenate(filled), np.concatenate(steps)
            order = np.argsort(step * count + waiting.stream % count, kind="stable")
            self._waiting, self._steps = waiting[order], step[order]

    def _hand_on(self, stop: int) -> Transitions | None:
        rows, waiting = int(self._steps.searchsorted(stop)), self._waiting
        self._handed, self._decisions = stop, self._decisions + rows
        if waiting is None:
            return None
        self._waiting, self._steps = waiting[rows:], self._steps[rows:]
        return waiting[:rows]


def _start_acting(source: Source, setup: bytes, seed: int) -> Rollouts:
    objective, build_actor = pickle.loads(setup)
    return Rollouts(source, objective, build_actor, seed)
