"""The training loop: collect, record, learn."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, TypeAlias

import msgspec
import numpy as np

from sojourn.core.discount import look_ahead_warning
from sojourn.core.episodes import EpisodeTotals
from sojourn.core.errors import RunFileError, SojournError, warn
from sojourn.core.nested import Array
from sojourn.core.transitions import Transitions
from sojourn.learn.algorithms import seeded_torch, suit_threads_to
from sojourn.learn.explorer import Explorer
from sojourn.learn.learner import Learner
from sojourn.runs.run import Run
from sojourn.sources.base import Source
from sojourn.sources.collector import Collector
from sojourn.store.header import Header
from sojourn.store.reader import RunReader
from sojourn.store.writer import RunWriter
from sojourn.training.plan import Plan

CHECKPOINT_SECONDS = 30
TICK_SECONDS = 0.1
DECISIONS_BETWEEN_REPORTS = 2000
_DURATIONS_TO_JUDGE = 200

Collect: TypeAlias = Callable[[], Transitions | None]


class Watcher:
    """Follows a training. Every call comes from the loop's thread, between two steps."""

    def start(self, training: "Training") -> None:
        """The run file exists, and the first step is next."""

    def tick(self, training: "Training") -> None:
        """Called up to ten times a second."""

    def report(self, training: "Training", metrics: dict[str, float]) -> None:
        """These figures have just been recorded."""

    def finish(self, training: "Training") -> None:
        """Training is over, for whatever reason, and the run file is closed."""


class Training:
    """One sitting of a run: from its start or its last checkpoint, to its budget or a `stop`."""

    learner: Learner[Any, Any]
    writer: RunWriter
    metadata: Mapping[str, Any]  # the environment's

    def __init__(self, plan: Plan, watchers: Sequence[Watcher] = ()) -> None:
        self._watchers = watchers
        self._begin(plan)

    def _begin(self, plan: Plan) -> None:
        self.plan = plan
        self.next_plan: Plan | None = None  # set before a `stop`, it is run next
        self.decisions = self.episodes = 0
        self.seconds = 0.0
        self.recent_scores: deque[float] = deque(maxlen=100)
        self.stopping = False
        self._best_score = -math.inf
        self._first_durations: list[Array] | None = []
        self._said_dropping = False

    @property
    def progress(self) -> float:
        return self.plan.budget.spent(self.decisions, self.seconds)

    @property
    def recent_score(self) -> float | None:
        return sum(self.recent_scores) / len(self.recent_scores) if self.recent_scores else None

    def stop(self) -> None:
        """End after the current step, with a checkpoint. Safe from any thread or signal handler."""
        self.stopping = True

    def change_settings(self, changes: dict[str, Any]) -> None:
        """Learn with other settings from the next update on. For a watcher to call."""
        self.learner.reconfigure(changes)
        settings = msgspec.to_builtins(self.learner.settings)
        self.writer.update_header(settings=settings)
        self.record_event("settings", {name: settings[name] for name in changes})

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For a watcher that holds up the loop: time inside the block is not training time."""
        since = time.monotonic()
        try:
            yield
        finally:
            self._clock_zero += time.monotonic() - since

    def run(self) -> Run:
        run = self._run_plan()
        while self.next_plan:
            self._begin(self.next_plan)
            run = self._run_plan()
        return run

    def _run_plan(self) -> Run:
        plan = self.plan
        with ExitStack() as stack:
            stack.enter_context(seeded_torch(_derived_seed(plan.seed, "weights")))
            client = stack.enter_context(plan.connect())
            source = stack.enter_context(closing(plan.open_source()))
            header, self.metadata = plan.header_for(source), source.metadata
            self.learner = self._build_learner(source, header.gamma)
            watching = stack.enter_context(ExitStack())
            self.writer = RunWriter(plan.path, None if plan.resumed else header, plan.keep_bytes)
            stack.callback(self._close_writer)
            if plan.resumed:
                self._restore(header)
            collect = self._start_collecting(source, header.gamma, client, stack)
            for watcher in self._watchers:
                watcher.start(self)
                watching.callback(watcher.finish, self)
            self._train(collect, header)
        run = Run(plan.path)
        run._encoder = plan.encoder
        return run

    def _build_learner(self, source: Source, gamma: float) -> Learner[Any, Any]:
        plan, spaces = self.plan, (source.observation_space, source.action_space)
        network = plan.learner_type.network_type(*spaces, plan.settings.hidden, plan.encoder)
        network.place_on(plan.device)
        suit_threads_to(network)
        return plan.learner_type(network, plan.settings, gamma, source.copies, plan.seed)

    def _start_collecting(
        self, source: Source, gamma: float, client: Any, stack: ExitStack
    ) -> Collect:
        plan, learner = self.plan, self.learner
        seed = _derived_seed(plan.seed, self.decisions)  # a resumed run must not replay its start
        if client is None:
            return partial(Collector(source, gamma, seed).step, learner.act)
        from sojourn.sources.cluster.collector import ClusterCollector

        def on_lost(streams: list[int]) -> None:
            self.writer.interrupt(streams)
            self.record_event("worker lost", {"streams": streams})

        cluster = ClusterCollector(
            client, plan.factory, plan.envs, gamma, seed, Explorer(learner), on_lost
        )
        stack.callback(cluster.close)
        return lambda: cluster.step(learner.rollout_size)

    def _restore(self, header: Header) -> None:
        reader = RunReader(self.plan.path)
        totals = reader.totals()
        self.decisions, self.episodes = totals.decisions, totals.episodes
        self.seconds = self.writer.header.seconds
        self.recent_scores.extend(totals.recent_scores)
        if latest := reader.checkpoint("latest"):
            self.learner.load(latest.tensors)
        if (best := reader.checkpoint("best")) and best.score is not None:
            self._best_score = best.score
        self.learner.recall(lambda count: reader.batches(16_384, newest=count))
        self.writer.update_header(
            settings=header.settings, env_options=header.env_options, notes=header.notes
        )
        if self.progress >= 1:
            warn(
                f"{self.plan.path} has spent its budget, which counts over all sittings "
                f"({self.decisions:,} decisions in {self.seconds:.0f} s); "
                "raise --decisions or --seconds to train on"
            )

    def _train(self, collect: Collect, header: Header) -> None:
        details = {"settings": header.settings, "versions": header.versions, **header.notes}
        self.record_event("resume" if self.plan.resumed else "start", details)
        outcome = "error"
        try:
            self._loop(collect, EpisodeTotals(header.gamma))
            outcome = "finish" if self.progress >= 1 else "stop"
        except BaseException as error:
            if self.decisions and not isinstance(error, RunFileError):
                error.add_note(f"What was learned so far is saved in {self.plan.path}")
            raise
        finally:
            self.record_event(outcome, {})
            self.checkpoint()
        self._report()
        self._judge_look_ahead()

    def _loop(self, collect: Collect, totals: EpisodeTotals) -> None:
        self._clock_zero = time.monotonic() - self.seconds
        next_tick = next_checkpoint = self.seconds
        next_report = self.decisions + DECISIONS_BETWEEN_REPORTS
        while self.progress < 1 and not self.stopping:
            if self.seconds >= next_checkpoint:
                self.checkpoint()
                next_checkpoint = self.seconds + min(max(self.seconds, 2), CHECKPOINT_SECONDS)
            batch = collect()
            self.seconds = time.monotonic() - self._clock_zero
            if batch:
                self._record(batch, totals)
                if self._learn(batch) and self.decisions >= next_report:
                    self._report()
                    # Further apart as the run grows, so that the table of metrics stays small.
                    gap = max(DECISIONS_BETWEEN_REPORTS, self.decisions // 200)
                    next_report = self.decisions + gap
            if self.seconds >= next_tick:
                self._tick()
                next_tick = self.seconds + TICK_SECONDS

    def _record(self, batch: Transitions, totals: EpisodeTotals) -> None:
        self.writer.add(batch, self.seconds)
        self.decisions += len(batch)
        if len(finished := totals.add(batch)):
            self.episodes += len(finished)
            self.recent_scores.extend(finished["score"].tolist())
        if self._first_durations is not None:
            self._first_durations.append(batch.duration * ~batch.terminated)
            if sum(map(len, self._first_durations)) >= _DURATIONS_TO_JUDGE:
                self._judge_look_ahead()

    def _learn(self, batch: Transitions) -> bool:
        """Whether the learner was updated."""
        if losses := self.learner.learn(batch, self.progress):
            if not math.isfinite(sum(losses)):
                raise SojournError(
                    f"training diverged after {self.decisions:,} decisions: the loss is not "
                    "finite; try a lower learning_rate"
                )
            self.writer.add_losses(losses)
        return bool(losses)

    def _report(self) -> None:
        metrics, score = self.learner.take_metrics(), self.recent_score
        if not metrics:
            return
        if score is not None:
            metrics["score"] = score
            # The mean of the first few episodes is too noisy to set a mark for later ones.
            if score > self._best_score and len(self.recent_scores) >= 10:
                self._best_score = score
                self.writer.set_checkpoint("best", self.decisions, score, self.learner.save())
        self.writer.add_metrics(self.decisions, self.seconds, metrics)
        for watcher in self._watchers:
            watcher.report(self, metrics)

    def _tick(self) -> None:
        self._say_if_dropping()
        for watcher in self._watchers:
            watcher.tick(self)

    def checkpoint(self) -> None:
        if self.learner.optimizer.weights_are_finite():
            saved = self.learner.save()
            self.writer.set_checkpoint("latest", self.decisions, self.recent_score, saved)

    def record_event(self, kind: str, detail: object) -> None:
        self.writer.add_event(self.decisions, self.seconds, kind, detail)

    def _judge_look_ahead(self) -> None:
        durations, self._first_durations = self._first_durations, None
        gamma = self.writer.header.gamma
        if durations and (advice := look_ahead_warning(gamma, np.concatenate(durations))):
            warn(advice)

    def _say_if_dropping(self) -> None:
        if self.writer.has_dropped and not self._said_dropping:
            self._said_dropping = True
            warn(
                f"the recorded decisions have reached --keep {self.plan.keep}, so the oldest are "
                "now dropped, and record-breaking episodes last; episode summaries all stay"
            )

    def _close_writer(self) -> None:
        if self.decisions or self.plan.resumed or self.stopping:
            self.writer.close()
            self._say_if_dropping()
        else:
            self.writer.discard()  # so that the same command works once the env is mended


def _derived_seed(seed: int, purpose: str | int) -> int:
    """Unrelated seeds for each purpose, so that runs with seeds 0 and 1 share no environment."""
    key = int.from_bytes(str(purpose).encode())
    return int(np.random.SeedSequence([seed, key]).generate_state(1)[0] >> 2)
