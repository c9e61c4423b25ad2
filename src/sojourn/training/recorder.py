"""Counting and recording a training's decisions, wherever they were played, and its metrics."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real

import numpy as np

from sojourn.core.episodes import EPISODE, EpisodeTotals
from sojourn.core.errors import ContractError
from sojourn.core.nested import Array
from sojourn.core.transitions import Transitions
from sojourn.learn.checkpoint import Diverged
from sojourn.scenarios.jobs import ScenarioJob, Watch, Watched
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.pool import ScenarioPool
from sojourn.training.callbacks import Callback, TimedCallback, hears_transitions
from sojourn.training.training import Training

DECISIONS_BETWEEN_REPORTS = 2000
CHECKPOINT_SECONDS = 30
TICK_SECONDS = 0.1
_RATE_MEMORY = 0.05, 5000  # a share of the decisions so far, and the least number
_LEAST_EPISODES = 10  # the mean of fewer is too noisy to set a mark or to stop at
_LEAST_DECISIONS = 10_000  # likewise, for a rate


class Stopped(Exception):
    """Training was told to stop in the middle of a scenario."""


class TrainingRecorder:
    """`on_score` is told of the recent score or rate at each report, once there is a steady one.

    Attributes:
        updates: how many the learners have told of.
    """

    def __init__(
        self,
        training: Training,
        callbacks: Sequence[Callback],
        gamma: float,
        on_score: Callable[[float], None],
    ) -> None:
        self._training, self._callbacks, self._on_score = training, callbacks, on_score
        self._timed = [callback for callback in callbacks if isinstance(callback, TimedCallback)]
        self._totals = EpisodeTotals(gamma)
        self._figures: dict[str, list[float]] = defaultdict(list)
        self._next_tick = self._next_checkpoint = 0.0
        self.updates = self._next_report = 0
        config = training.config
        is_wanted = config.keep == "all" or hears_transitions(config.options["callbacks"])
        self._wants_every_decision = is_wanted and not config.workers and config.cluster is None

    def start(self) -> None:
        self._next_report = self._training.decisions + DECISIONS_BETWEEN_REPORTS

    def record(self, batch: Transitions | None, written: int = 0) -> None:
        """The first `written` rows are with the writer already."""
        training = self._training
        training.read_clock()
        if batch:
            training.writer.add(batch[written:] if written else batch, training.seconds)
            finished = self._totals.add(batch)
            self._count(len(batch), batch.reward.sum(), batch.duration.sum(), finished)
            for callback in self._callbacks:
                callback.on_transitions(training, batch)

    def play(
        self, pool: ScenarioPool, jobs: Sequence[ScenarioJob], watch: Watch | None
    ) -> list[list[Outcome]]:
        """As part of the budget. Single decisions are recorded if somebody wants them."""

        def take(watched: Watched) -> None:
            if watched.opens:
                self.interrupt()
            batch = watched.batch[:]
            batch.memo = None  # another actor's, which would not join with the learner's
            self.record(batch)
            if watch:
                watch(watched)
            self.attend()

        if watch or self._wants_every_decision:
            results = pool.play(jobs, watch=take, attend=self.attend)
            self.interrupt()
            return results
        results = pool.play(jobs, on_outcomes=self._record_totals, attend=self.attend)
        self.attend()
        return results

    @contextmanager
    def totals_only(self) -> Iterator[None]:
        before, self._wants_every_decision = self._wants_every_decision, False
        try:
            yield
        finally:
            self._wants_every_decision = before

    def after_learning(self, figures: Mapping[str, float] | None) -> None:
        """Reports follow an update, unless the learner is long in making or telling of one."""
        training = self._training
        if figures is not None:
            self.updates += 1
            self._take(figures)
        if training.decisions >= self._next_report and (
            figures is not None
            or training.decisions >= self._next_report + 2 * training.learner.rollout_size
        ):
            self._report()

    def report_the_rest(self) -> None:
        if self._figures:
            self._report()

    def interrupt(self, streams: list[int] | None = None) -> None:
        """Close the episodes that are under way, since they are cut short or lost."""
        streams = self._totals.unfinished()["stream"].tolist() if streams is None else streams
        if streams:
            self._totals.forget(streams)
            self._training.writer.interrupt(streams)
            self._training.writer.commit()

    def tick(self) -> bool:
        """Do what goes by the wall clock, and return whether that was due."""
        training = self._training
        if training.seconds >= self._next_checkpoint:
            training.checkpoint()
            pause = min(max(training.seconds, 2), CHECKPOINT_SECONDS)
            self._next_checkpoint = training.seconds + pause
        if is_due := training.seconds >= self._next_tick:
            for callback in self._timed:
                callback.on_tick(training)
            self._next_tick = training.seconds + TICK_SECONDS
        return is_due

    def attend(self) -> None:
        """While scenarios or helpers are at work."""
        self._training.read_clock()
        self.tick()
        if self._training.stopping:
            raise Stopped

    def _record_totals(self, _: ScenarioJob, outcomes: Sequence[Outcome]) -> None:
        """Each scenario stands as one episode."""
        training = self._training
        training.read_clock()
        rows = [
            (
                0,
                o.decisions,
                o.duration,
                o.plain_return,
                o.discounted_return,
                o.score,
                o.has_terminated,
            )
            for o in outcomes
        ]
        episodes, is_whole = np.array(rows, EPISODE), np.array([o.is_whole for o in outcomes])
        kpis = [each.kpis for each in outcomes]
        training.writer.add_episodes(episodes, kpis, training.seconds, ~is_whole)
        reward, time = episodes["reward"].sum(), episodes["duration"].sum()
        self._count(int(episodes["decisions"].sum()), reward, time, episodes[is_whole])

    def _count(self, decisions: int, reward: float, time: float, finished: Array) -> None:
        training, (share, least) = self._training, _RATE_MEMORY
        training.decisions += decisions
        if len(finished):
            training.episodes += len(finished)
            training.recent_scores.extend(finished["score"].tolist())
            training.has_terminated |= bool(finished["terminated"].any())
        training.rates.add(reward, time, decisions / max(share * training.decisions, least))

    def _take(self, figures: Mapping[str, float]) -> None:
        training = self._training
        if not isinstance(figures, Mapping) or not all(
            isinstance(name, str) and isinstance(value, Real) for name, value in figures.items()
        ):
            raise ContractError(
                f"{training.config.algo}.learn() must return None or a dict of plain numbers, "
                f"not {figures!r}"
            )
        if "loss" in figures:
            if not math.isfinite(figures["loss"]):
                raise Diverged("the loss is not finite")
            training.writer.add_losses([float(figures["loss"])])
        for name, value in figures.items():
            self._figures[name].append(float(value))

    def _report(self) -> None:
        training, figures, self._figures = self._training, self._figures, defaultdict(list)
        # Further apart as the run grows, so that the table of metrics stays small.
        gap = max(DECISIONS_BETWEEN_REPORTS, training.decisions // 200)
        self._next_report = training.decisions + gap
        metrics = {name: sum(values) / len(values) for name, values in figures.items()}
        if (score := training.recent_score) is not None:
            metrics["score"] = score
        is_known = len(training.recent_scores) >= _LEAST_EPISODES
        if training.learner.objective.is_average:
            score, is_known = training.recent_rate, training.decisions >= _LEAST_DECISIONS
            metrics |= {} if score is None else {"reward_rate": score}
        if score is not None and is_known:
            self._on_score(score)
        training.writer.add_metrics(training.decisions, training.seconds, metrics)
        for callback in self._callbacks:
            callback.on_report(training, dict(metrics))
