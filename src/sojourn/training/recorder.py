"""Counting and recording a training's decisions, wherever and for whatever they were played."""

from collections.abc import Callable, Sequence

import numpy as np

from sojourn.core.episodes import EPISODE, EpisodeTotals
from sojourn.core.nested import Array
from sojourn.core.transitions import Transitions
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.player import ScenarioJob
from sojourn.scenarios.pool import ScenarioPool
from sojourn.training.callbacks import Callback, TimedCallback
from sojourn.training.training import Training

CHECKPOINT_SECONDS = 30
TICK_SECONDS = 0.1
_RATE_MEMORY = 0.05, 5000  # a share of the decisions so far, and the least number


class Stopped(Exception):
    """Training was told to stop in the middle of a scenario."""


class TrainingRecorder:
    def __init__(self, training: Training, callbacks: Sequence[Callback], gamma: float) -> None:
        self._training, self._callbacks = training, callbacks
        self._timed = [callback for callback in callbacks if isinstance(callback, TimedCallback)]
        self._totals = EpisodeTotals(gamma)
        self._next_tick = self._next_checkpoint = 0.0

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
        self,
        pool: ScenarioPool,
        plays: Sequence[ScenarioJob],
        watch: Callable[[Transitions], None] | None = None,
    ) -> list[list[Outcome]]:
        """Other processes send back only totals. With `watch`, the playing is done here."""

        def take(batch: Transitions) -> None:
            self.record(batch)
            if watch and len(batch):
                watch(batch)
            self._attend()

        results = []
        if watch or not pool.are_remote:
            for play in plays:
                results.append(pool.local.play(play, take))
                self.interrupt()
            return results
        for outcomes in pool.map(plays):
            results.append(outcomes)
            self._record_totals(outcomes)
        self._attend()
        return results

    def interrupt(self, streams: list[int] | None = None) -> None:
        """Close the episodes that are under way, since their streams start anew or are lost."""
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

    def _attend(self) -> None:
        self.tick()
        if self._training.stopping:
            raise Stopped

    def _record_totals(self, outcomes: Sequence[Outcome]) -> None:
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
        episodes = np.array(rows, EPISODE)
        training.writer.add_episodes(episodes, [each.kpis for each in outcomes], training.seconds)
        decisions = int(episodes["decisions"].sum())
        self._count(decisions, episodes["reward"].sum(), episodes["duration"].sum(), episodes)

    def _count(self, decisions: int, reward: float, time: float, finished: Array) -> None:
        training, (share, least) = self._training, _RATE_MEMORY
        training.decisions += decisions
        if len(finished):
            training.episodes += len(finished)
            training.recent_scores.extend(finished["score"].tolist())
            training.has_terminated |= bool(finished["terminated"].any())
        training.rates.add(reward, time, decisions / max(share * training.decisions, least))
