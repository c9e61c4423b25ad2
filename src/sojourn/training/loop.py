"""The training loop: collect, record, learn."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import msgspec
import numpy as np

from sojourn.core.episodes import EpisodeTotals
from sojourn.core.errors import RunFileError, SojournError, warn
from sojourn.core.generators import refuse_shared_draws, reseed_globals, seeded_globals
from sojourn.core.objective import Objective
from sojourn.core.transitions import Transitions
from sojourn.core.wild import WildRewards
from sojourn.learn.algorithms import checked_actor
from sojourn.learn.checkpoint import Diverged, load_learner, new_actor
from sojourn.learn.learner import Problem
from sojourn.learn.nets.runtime import seeded_torch, torch_at_work
from sojourn.runs.run import Run, UsersCode
from sojourn.sources.base import Source
from sojourn.sources.collector import Collector
from sojourn.store.header import Header
from sojourn.store.reader import RunReader
from sojourn.training.advice import Advice
from sojourn.training.callbacks import Callback, TimedCallback, read_callbacks
from sojourn.training.display import displays_for
from sojourn.training.last_look import (
    warn_if_greedy_falls_short,
    warn_if_never_evaluated,
    warn_if_never_updated,
)
from sojourn.training.plan import Plan
from sojourn.training.reports import Reports
from sojourn.training.training import Training

CHECKPOINT_SECONDS = 30
TICK_SECONDS = 0.1

Collect: TypeAlias = Callable[[float], Transitions | None]


class TrainingLoop:
    """Runs a plan from its start or its last checkpoint, to its budget or a `stop`."""

    def __init__(self, plan: Plan, callbacks: Sequence[Callback] = ()) -> None:
        self.training = Training(plan)
        users = read_callbacks(plan.options["callbacks"])
        self._callbacks = [Advice(), *displays_for(plan), *callbacks, *users]

    def stop(self) -> None:
        self.training.stop()

    def run(self) -> Run:
        run = self._run_plan()
        while plan := self.training.next_plan:
            self.training = Training(plan)
            run = self._run_plan()
        return run

    def _run_plan(self) -> Run:
        training, plan = self.training, self.training.plan
        with ExitStack() as stack:
            stack.enter_context(torch_at_work())
            stack.enter_context(seeded_globals(_derived_seed(plan.seed, "globals")))
            client = stack.enter_context(plan.connect())
            source = stack.enter_context(closing(plan.open_source()))
            header, training.metadata = plan.header_for(source), source.metadata
            self._build_learner(source, header)
            finishing = stack.enter_context(ExitStack())
            training.writer = plan.open_writer(header)
            stack.callback(self._close_writer)
            best_score = self._restore(header) if plan.resumed else -math.inf
            collect = self._start_collecting(source, client, stack)
            for callback in self._callbacks:
                callback.on_start(training)
                finishing.callback(callback.on_finish, training)
            seed = _derived_seed(plan.seed, "evaluation")
            reports, began_at = (
                Reports(training, self._callbacks, best_score),
                training.decisions,
            )
            self._train(collect, reports, header)
        if training.progress >= 1 and training.decisions > began_at:
            warn_if_never_evaluated(training)
            if not reports.updates:
                warn_if_never_updated(training)
            elif plan.factory.can_reopen:
                with torch_at_work(), seeded_globals(seed):
                    warn_if_greedy_falls_short(training, seed)
        run = Run(plan.path)
        run.code = UsersCode(plan.factory, plan.learner_type, plan.encoder)
        return run

    def _build_learner(self, source: Source, header: Header) -> None:
        training, plan = self.training, self.training.plan
        spaces, objective = (source.observation_space, source.action_space), Objective(header.gamma)
        problem = Problem(*spaces, objective, source.copies, plan.device, plan.encoder)
        with seeded_torch(_derived_seed(plan.seed, "weights")):
            learner = plan.learner_type(problem, plan.settings, np.random.default_rng(plan.seed))
        if not hasattr(learner, "actor"):
            raise SojournError(f"{plan.algo}.__init__() must call super().__init__() first")
        training.learner = learner
        training.actor = checked_actor(plan.learner_type, learner.actor, problem)

    def _start_collecting(self, source: Source, client: Any, stack: ExitStack) -> Collect:
        training, plan, learner = self.training, self.training.plan, self.training.learner
        seed = _derived_seed(plan.seed, training.decisions)  # a resumed run must not replay itself
        if plan.resumed:
            reseed_globals(seed)
        if client is None:
            collector = Collector(source, learner.objective, seed)
            return partial(self._collect_here, collector)
        from sojourn.sources.cluster.collector import ClusterCollector

        def on_lost(streams: list[int]) -> None:
            training.writer.interrupt(streams)
            training.record_event("worker lost", {"streams": streams})

        on_cpu = replace(learner.problem, device="cpu")
        build_actor = partial(new_actor, plan.learner_type, on_cpu, plan.settings)
        cluster = ClusterCollector(
            client, plan.factory, plan.envs, learner.objective, seed, build_actor, on_lost
        )
        stack.callback(cluster.close)
        return lambda _: cluster.step(training.actor, learner.rollout_size)

    def _collect_here(self, collector: Collector, wanted: float) -> Transitions:
        training = self.training
        actor, rng, deadline = training.actor, training.learner.rng, time.monotonic() + TICK_SECONDS
        while (
            collector.completed < wanted and not training.stopping and time.monotonic() < deadline
        ):
            collector.advance(actor, rng)
        return collector.flush()

    def _restore(self, header: Header) -> float:
        """Take up the run where it was left, and return the score of its best checkpoint."""
        training, reader = self.training, RunReader(self.training.path)
        totals, before = reader.totals(), training.writer.header
        training.decisions, training.episodes = totals.decisions, totals.episodes
        training.seconds = before.seconds
        training.recent_scores.extend(totals.recent_scores)
        if latest := reader.checkpoint("latest"):
            load_learner(training.learner, latest.tensors)
        training.learner.recall(lambda count: reader.batches(16_384, newest=count))
        self._record_change_of_env(before, header)
        changes = ("settings", "env", "env_options", "options", "names", "seed")
        training.writer.update_header(**{name: getattr(header, name) for name in changes})
        best = reader.checkpoint("best")
        # Scores of training and of evaluation are not comparable.
        is_alike = bool(before.options.evaluate_every) == bool(header.options.evaluate_every)
        return best.score if best and best.score is not None and is_alike else -math.inf

    def _record_change_of_env(self, before: Header, now: Header) -> None:
        was, is_now = ({"env": header.env, **header.env_options} for header in (before, now))
        if changed := _differences(was, is_now):
            self.training.record_event("env changed", {"before": was, "after": is_now})
            warn(
                f"{self.training.path} goes on with another environment ({changed}); "
                "its earlier episodes are from the old one, and evaluate will play the new one"
            )

    def _train(self, collect: Collect, reports: Reports, header: Header) -> None:
        training = self.training
        details = {"settings": header.settings, "versions": header.versions}
        details |= msgspec.to_builtins(header.options)
        training.record_event("resume" if training.plan.resumed else "start", details)
        try:
            self._loop(collect, reports)
            refuse_shared_draws()
            training.checkpoint()
            reports.finish()
        except Diverged as error:
            training.record_event("error", {})
            raise SojournError(
                f"training diverged after {training.decisions:,} decisions: {error}; try a lower "
                f"learning_rate. {training.path} keeps its last sound checkpoint"
            ) from None
        except BaseException as error:
            training.record_event("error", {})
            with suppress(SojournError):  # the first error is the one to tell
                training.checkpoint()
            if training.decisions and not isinstance(error, RunFileError):
                error.add_note(f"What was learned so far is saved in {training.path}")
            raise
        is_done = training.progress >= 1 or training.reached_target
        training.record_event("finish" if is_done else "stop", {})

    def _loop(self, collect: Collect, reports: Reports) -> None:
        training, learner = self.training, self.training.learner
        totals, wild = EpisodeTotals(learner.objective.gamma), WildRewards()
        timed = [callback for callback in self._callbacks if isinstance(callback, TimedCallback)]
        saved: list[Transitions] = []
        training.start_clock()
        next_tick = next_checkpoint = training.seconds
        while training.progress < 1 and not training.stopping:
            if training.seconds >= next_checkpoint:
                training.checkpoint()
                pause = min(max(training.seconds, 2), CHECKPOINT_SECONDS)
                next_checkpoint = training.seconds + pause
            left = (training.plan.budget.decisions or math.inf) - training.decisions
            batch = collect(min(learner.least_batch - sum(map(len, saved)), left))
            training.read_clock()
            if batch:
                self._record(batch, totals)
                saved.append(batch)
            if saved and (sum(map(len, saved)) >= learner.least_batch or training.progress >= 1):
                batch, saved = Transitions.concatenate(saved), []
                learner.objective.observe(batch.duration)
                reports.after_learning(learner.learn(wild.tamed(batch), training.progress))
            if training.seconds >= next_tick:
                refuse_shared_draws()
                for callback in timed:
                    callback.on_tick(training)
                next_tick = training.seconds + TICK_SECONDS

    def _record(self, batch: Transitions, totals: EpisodeTotals) -> None:
        training = self.training
        training.writer.add(batch, training.seconds)
        training.decisions += len(batch)
        if len(finished := totals.add(batch)):
            training.episodes += len(finished)
            training.recent_scores.extend(finished["score"].tolist())
        for callback in self._callbacks:
            callback.on_transitions(training, batch)

    def _close_writer(self) -> None:
        training = self.training
        if training.decisions or training.plan.resumed or training.stopping:
            training.writer.close()
        else:
            training.writer.discard()  # so that the same command works once the env is mended


def _differences(before: dict[str, Any], after: dict[str, Any]) -> str:
    before, after = (msgspec.json.decode(msgspec.json.encode(each)) for each in (before, after))
    names = [name for name in before | after if before.get(name) != after.get(name)]
    return "; ".join(f"{name} was {before.get(name)}, now {after.get(name)}" for name in names)


def _derived_seed(seed: int, purpose: str | int) -> int:
    """Unrelated seeds for each purpose, so that runs with seeds 0 and 1 share no environment."""
    key = int.from_bytes(str(purpose).encode())
    return int(np.random.SeedSequence([seed, key]).generate_state(1)[0] >> 2)
