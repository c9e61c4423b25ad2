"""Training a learner that learns from single decisions: collect, record, learn."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from sojourn.core.actor import Actor
from sojourn.core.errors import SojournError
from sojourn.core.generators import refuse_shared_draws, reseed_globals
from sojourn.core.transitions import Transitions
from sojourn.learn.checkpoint import actor_for_worker
from sojourn.learn.learner import Learner
from sojourn.learn.team import kind_of
from sojourn.sources.collector import Collector
from sojourn.sources.worker_collector import WorkerCollector
from sojourn.sources.workers import WorkerPool
from sojourn.training.budget import Stretch
from sojourn.training.callbacks import hears_transitions
from sojourn.training.recorder import TICK_SECONDS
from sojourn.training.session import Session
from sojourn.training.staggering import stagger_for
from sojourn.training.turns_ahead import turn_seed
from sojourn.training.updates import Updates

# Completes about so many decisions, or fewer if that takes long, and records them.
Collect: TypeAlias = Callable[[float], Transitions | None]


def train_by_steps(session: Session, budget: Stretch) -> None:
    if budget.is_over:
        return
    training, recorder, evaluator = session.training, session.recorder, session.evaluator
    learner, pricing, has_written = training.learner, session.pricing, False
    stagger = stagger_for(session, budget, session.config.envs_for(kind_of(learner)))
    updates = Updates(learner, pricing.rewards_for(learner), stagger.first_batch)
    with _collecting(session, stagger.interval) as collect:
        recorder.tick()
        while not budget.is_over:
            wanted = min(updates.wanted, budget.decisions_left, evaluator.decisions_to_go)
            if batch := collect(wanted if has_written else 1):
                updates.add(batch)
                # This loads the writer's kernels, which later would queue behind the learner's.
                if not has_written:
                    training.writer.commit()
                    has_written = True
            if updates.is_due(budget.progress):
                recorder.after_learning(updates.learn(budget.progress, pricing.prices))
                with recorder.totals_only():  # the streams are those of the training's own copies
                    pricing.check_if_due(budget)
            evaluator.evaluate_if_due(has_learned=not updates.count)
            if recorder.tick():
                refuse_shared_draws()
        refuse_shared_draws()


@contextmanager
def _collecting(session: Session, stagger: float) -> Iterator[Collect]:
    training, config, learner = session.training, session.config, session.training.learner
    seed = session.seed_for(training.decisions)  # a resumed run must not replay itself
    if config.is_portfolio:
        seed = turn_seed(learner)
    if config.resumed or config.is_portfolio:
        reseed_globals(seed)
    if session.client is not None:
        with _on_cluster(session, seed, stagger) as collect:
            yield collect
        return
    with ExitStack() as stack:
        source = session.source
        if config.is_portfolio:
            source = stack.enter_context(closing(config.open_source(kind_of(learner))))
        source.stagger(stagger)
        # A user's encoder may not travel, and a GPU does best with all copies in one batch.
        can_travel = config.encoder is None and config.device == "cpu"
        if isinstance(source, WorkerPool) and can_travel and training.actor.weights():
            yield _in_workers(session, source, seed)
            return
        here = _LocalCollecting(session, Collector(source, learner.objective, seed))
        training.writer.fetch_overdue = here.write_overdue
        stack.callback(setattr, training.writer, "fetch_overdue", None)
        yield here.collect


class _LocalCollecting:
    """Hands decisions on by the stretch, which costs far less than by the step."""

    def __init__(self, session: Session, collector: Collector) -> None:
        self._training, self._recorder, self._collector = (
            session.training,
            session.recorder,
            collector,
        )
        self._tells_each_step = hears_transitions(session.config.options["callbacks"])
        self._lock, self._deadline, self._written = threading.Lock(), math.inf, 0

    def collect(self, wanted: float) -> Transitions:
        training, collector = self._training, self._collector
        actor, rng = training.actor, training.learner.rng
        wanted = 1 if self._tells_each_step else wanted
        self._deadline = deadline = time.monotonic() + TICK_SECONDS
        try:
            while collector.completed < wanted and not training.stopping:
                collector.advance(actor, rng)
                if time.monotonic() > deadline:
                    break
        except BaseException:
            with suppress(SojournError):  # the first error is the one to tell
                self._record()
            raise
        return self._record()

    def write_overdue(self) -> None:
        """For the writer's thread: what is complete must not wait for a step that hangs."""
        with self._lock, suppress(SojournError):
            if time.monotonic() > self._deadline:
                batch = self._collector.peek()
                self._training.writer.add(batch[self._written :], self._training.seconds)
                self._written = len(batch)

    def _record(self) -> Transitions:
        with self._lock:
            written, self._written, self._deadline = self._written, 0, math.inf
        self._recorder.record(batch := self._collector.flush(), written)
        return batch


def _in_workers(session: Session, pool: WorkerPool, seed: int) -> Collect:
    training, learner = session.training, session.training.learner
    with training.off_the_clock():  # like the rest of their start
        workers = WorkerCollector(pool, learner.objective, _actor_builder(learner), seed)
    one_step = hears_transitions(session.config.options["callbacks"])

    def collect(wanted: float) -> Transitions | None:
        spare = max(learner.rollout_size - learner.least_batch, 0)
        batch = workers.collect(training.actor, wanted, spare, one_step=one_step)
        session.recorder.record(batch)
        return batch

    return collect


@contextmanager
def _on_cluster(session: Session, seed: int, stagger: float) -> Iterator[Collect]:
    from sojourn.sources.cluster.collector import ClusterCollector

    training, config, learner = session.training, session.config, session.training.learner

    def on_lost(streams: list[int]) -> None:
        session.recorder.interrupt(streams)
        training.record_event("worker lost", {"streams": streams})

    def collect(_: float) -> Transitions | None:
        batch = cluster.step(training.actor, learner.rollout_size)
        session.recorder.record(batch)
        return batch

    build_actor, envs = _actor_builder(learner), config.envs_for(kind_of(learner))
    cluster = ClusterCollector(
        session.client, config.factory, envs, stagger, learner.objective, seed, build_actor, on_lost
    )
    with closing(cluster):
        yield collect


def _actor_builder(learner: Learner) -> Callable[[], Actor]:
    on_cpu = replace(learner.problem, device="cpu")
    return partial(actor_for_worker, kind_of(learner), on_cpu, learner.settings)
