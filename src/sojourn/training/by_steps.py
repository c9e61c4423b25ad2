"""Training a learner that learns from single decisions: collect, record, learn."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from sojourn.core.errors import SojournError
from sojourn.core.generators import refuse_shared_draws, reseed_globals
from sojourn.core.transitions import Transitions
from sojourn.core.wild import WildRewards
from sojourn.learn.checkpoint import new_actor
from sojourn.sources.collector import Collector
from sojourn.training.callbacks import Callback, read_callbacks
from sojourn.training.sitting import Sitting
from sojourn.training.stage import Stage
from sojourn.training.tally import TICK_SECONDS

# Completes about so many decisions, or fewer if that takes long, and records them.
Collect: TypeAlias = Callable[[float], Transitions | None]


def train_by_steps(sitting: Sitting, stage: Stage) -> None:
    training, reports = sitting.training, sitting.reports
    learner, wild = training.learner, WildRewards()
    saved: list[Transitions] = []
    count = 0
    with _collecting(sitting) as collect:
        sitting.tally.tick()
        while not stage.is_over:
            wanted = min(learner.least_batch - count, stage.decisions_left, reports.decisions_to_go)
            if batch := collect(wanted):
                saved.append(batch)
                count += len(batch)
            if count >= learner.least_batch or (count and stage.progress >= 1):
                batch, saved, count = Transitions.concatenate(saved), [], 0
                learner.objective.observe(batch.duration)
                batch = learner.objective.for_learner(wild.tamed(batch))
                reports.after_learning(learner.learn(batch, stage.progress))
            reports.evaluate_if_due()
            if sitting.tally.tick():
                refuse_shared_draws()
        refuse_shared_draws()


@contextmanager
def _collecting(sitting: Sitting) -> Iterator[Collect]:
    training, plan, learner = sitting.training, sitting.plan, sitting.training.learner
    seed = sitting.seed_for(training.decisions)  # a resumed run must not replay itself
    if plan.resumed:
        reseed_globals(seed)
    if sitting.client is not None:
        with _on_cluster(sitting, seed) as collect:
            yield collect
        return
    with ExitStack() as stack:
        source = sitting.source
        if plan.is_auto:
            source = stack.enter_context(closing(plan.open_source(type(learner))))
        users = read_callbacks(plan.options["callbacks"])
        hears_each_step = any(type(u).on_transitions is not Callback.on_transitions for u in users)
        collector = Collector(source, learner.objective, seed)
        yield partial(_collect_here, sitting, collector, hears_each_step)


def _collect_here(
    sitting: Sitting, collector: Collector, hears_each_step: bool, wanted: float
) -> Transitions:
    training, wanted = sitting.training, 1 if hears_each_step else wanted
    actor, rng, deadline = training.actor, training.learner.rng, time.monotonic() + TICK_SECONDS
    try:
        while collector.completed < wanted and not training.stopping:
            collector.advance(actor, rng)
            if time.monotonic() > deadline:
                break
    except BaseException:
        with suppress(SojournError):  # the first error is the one to tell
            sitting.tally.record(collector.flush())
        raise
    sitting.tally.record(batch := collector.flush())
    return batch


@contextmanager
def _on_cluster(sitting: Sitting, seed: int) -> Iterator[Collect]:
    from sojourn.sources.cluster.collector import ClusterCollector

    training, plan, learner = sitting.training, sitting.plan, sitting.training.learner

    def on_lost(streams: list[int]) -> None:
        sitting.tally.interrupt(streams)
        training.record_event("worker lost", {"streams": streams})

    def collect(_: float) -> Transitions | None:
        batch = cluster.step(training.actor, learner.rollout_size)
        sitting.tally.record(batch) if batch else training.read_clock()
        return batch

    kind, on_cpu = type(learner), replace(learner.problem, device="cpu")
    build_actor, envs = partial(new_actor, kind, on_cpu, learner.settings), plan.envs_for(kind)
    cluster = ClusterCollector(
        sitting.client, plan.factory, envs, learner.objective, seed, build_actor, on_lost
    )
    with closing(cluster):
        yield collect
