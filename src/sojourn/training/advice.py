"""Warnings about a training that goes on, but perhaps not as the user meant."""

import numpy as np

from sojourn.core.discount import look_ahead_warning
from sojourn.core.errors import WarnOnce, warn
from sojourn.core.nested import Array, Nested, concatenate, leaves
from sojourn.core.transitions import Transitions
from sojourn.spaces.bounds import doubts_about
from sojourn.training.callbacks import TimedCallback
from sojourn.training.training import Training

_DURATIONS_TO_JUDGE = 200
_NUMBERS_AT_ONCE = 50_000  # of observations: looking at each step's few would cost far more


class Advice(TimedCallback):
    """Says each thing once."""

    def on_start(self, training: Training) -> None:
        self._warn_once = WarnOnce()
        self._first_durations: list[Array] | None = []
        self._observations: list[Nested] = []
        self._numbers = 0
        if training.config.resumed and training.progress >= 1:
            warn(
                f"{training.path} has spent its budget, which counts over all sittings "
                f"({training.decisions:,} decisions in {training.seconds:.0f} s); "
                "raise --decisions or --seconds to train on"
            )

    def on_transitions(self, training: Training, batch: Transitions) -> None:
        if self._first_durations is not None:
            self._first_durations.append(batch.duration * ~batch.terminated)
            if sum(map(len, self._first_durations)) >= _DURATIONS_TO_JUDGE:
                self._judge_look_ahead(training)
        self._observations.append(obs := batch.obs)
        self._numbers += obs.size if type(obs) is np.ndarray else sum(x.size for x in leaves(obs))
        if self._numbers >= _NUMBERS_AT_ONCE:
            self._judge_observations(training)

    def on_tick(self, training: Training) -> None:
        if training.writer.has_dropped:
            self._warn_once(
                "dropping",
                f"the recorded decisions have reached --keep {training.config.keep}, so the oldest "
                "are now dropped, and record-breaking episodes last; episode summaries all stay",
            )

    def on_finish(self, training: Training) -> None:
        self._judge_look_ahead(training)
        self._judge_observations(training)
        self.on_tick(training)

    def _judge_look_ahead(self, training: Training) -> None:
        durations, self._first_durations = self._first_durations, None
        gamma = training.learner.objective.gamma
        if durations and (advice := look_ahead_warning(gamma, np.concatenate(durations))):
            warn(advice)

    def _judge_observations(self, training: Training) -> None:
        batches, self._observations, self._numbers = self._observations, [], 0
        if batches:
            space = training.learner.problem.observation_space
            for topic, doubt in doubts_about(space, concatenate(batches)):
                self._warn_once(topic, doubt)
