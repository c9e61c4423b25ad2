"""Soft actor-critic (Haarnoja et al., 2018), with n-step targets that follow the clock.

The critics count a decision's entropy less the mean over all decisions. So entropy draws the
policy to where it has more freedom, and the number of decisions earns nothing. docs/learners.md
says why neither a bonus for each decision nor one for each unit of time will do.
"""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np

from sojourn.core.nested import Array, Nested, take
from sojourn.core.transitions import Transitions
from sojourn.learn.learner import Problem
from sojourn.learn.network_learner import backpropagation_for, spec_for
from sojourn.learn.replay_learner import MOST_ROWS_AT_ONCE, ReplayLearner, ReplaySettings
from sojourn.learn.settings import Count, Fraction, Positive
from sojourn.policy.squashed import SquashedActor, SquashedNormal, TwinCritics
from sojourn.spaces.actions import has_bounded_controls
from sojourn.spaces.structure import Space

_FIRST_TEMPERATURE, _TEMPERATURE_RATE = 0.05, 0.003
_LOG_TEMPERATURES = math.log(1e-6), math.log(10)
_MOST_SQUARED_NOISE = 4  # beyond this, an old action is not one that the policy would take
_REFITTING_PERIOD = 64  # updates
_EPSILON = 1e-8  # Adam's
_CRITICS_FIRST = 0.1  # of the budget, after a head start


class SACSettings(ReplaySettings):
    hidden: tuple[Count, ...] = (128, 128)
    learning_rate: Positive = 1e-3
    batch_size: Count = 128
    decisions_per_update: Positive = 1.0
    target_rate: Fraction = 0.01
    target_entropy: float = -1.0  # for each control


class SAC(ReplayLearner):
    Settings = SACSettings
    actor: SquashedActor
    settings: SACSettings

    def __init__(self, problem: Problem, settings: SACSettings, rng: np.random.Generator) -> None:
        super().__init__(problem, settings, rng)
        with_own_seed = replace(problem, seed=int(rng.integers(2**31)))
        self.critics = TwinCritics(spec_for(with_own_seed, settings.hidden))
        self.target, max_norm = copy.deepcopy(self.critics), settings.max_gradient_norm
        self._acting = backpropagation_for(self.actor, [self.actor.head], max_norm, _EPSILON)
        self._judging = backpropagation_for(self.critics, self.critics.heads, max_norm, _EPSILON)
        self._log_temperature, self._progress = np.array(math.log(_FIRST_TEMPERATURE)), 0.0

    @classmethod
    def build_actor(cls, problem: Problem, settings: SACSettings) -> SquashedActor:
        return SquashedActor(spec_for(problem, settings.hidden))

    @staticmethod
    def takes(action_space: Space) -> bool:
        return has_bounded_controls(action_space)

    def parts(self) -> dict[str, Any]:
        return {
            "optimizer": self._acting.optimizer,
            "critics": self.critics,
            "critics_optimizer": self._judging.optimizer,
            "target": self.target,
            "log_temperature": self._log_temperature,
        }

    @property
    def rollout_size(self) -> int:
        return 128  # it updates so often that its policy is soon out of date

    @property
    def temperature(self) -> float:
        """What entropy is worth, in spreads of the values. So no unit of reward matters either."""
        return math.exp(self._log_temperature)

    def learn(self, batch: Transitions, progress: float) -> dict[str, float] | None:
        self._progress, due = progress, self.store(batch)
        figures: list[tuple[float, float]] = []
        while len(figures) < due:
            age = int(self._judging.optimizer.steps) % _REFITTING_PERIOD
            if age == 0:
                self._refit()
            at_once = max(MOST_ROWS_AT_ONCE // self.settings.batch_size, 1)
            figures += self._update(min(due - len(figures), _REFITTING_PERIOD - age, at_once))
        if not due:
            return None
        loss, entropy = np.mean(figures, axis=0).tolist()
        return {"loss": loss, "entropy": entropy, "temperature": self.temperature}

    def _update(self, steps: int) -> list[tuple[float, float]]:
        """A few gradient steps, whose batches are drawn and given their targets together."""
        size, rate = self.settings.batch_size, self.learning_rate(self._progress)
        windows = self._windows(self.replay.draw(steps * size, beta=1)[0])
        targets = self.critics.value_scale.outputs(self._targets(windows))[:, None]
        for_actor, for_critics = self._acting.inputs(windows.obs), self._judging.inputs(windows.obs)
        controls, figures = self._controls(windows), []
        for start in range(0, steps * size, size):
            rows = slice(start, start + size)
            inputs = take(for_critics, rows)
            errors = [q - targets[rows] for q in self._judging.forward(inputs, controls[rows])]
            self._judging.descend([each / size for each in errors], rate)
            entropy = self._improve_actor(take(for_actor, rows), inputs, rate)
            figures.append((float(np.square(errors).mean()), entropy))
        self.target.follow(self.critics, 1 - (1 - self.settings.target_rate) ** steps)
        return figures

    def _improve_actor(self, inputs: Nested, for_critics: Nested, rate: float) -> float:
        """Ascend the lower critic's value + temperature * entropy. Returns a control's entropy."""
        distribution = SquashedNormal(self._acting.forward(inputs)[0], self.actor.codec.is_free)
        controls, surprise = distribution.draw(self.rng)
        entropy = float(surprise.sum() / (len(controls) * distribution.free_count))
        if self.has_head_start and self._progress < _CRITICS_FIRST:
            return entropy  # untrained critics would undo it
        first, second = self._judging.forward(for_critics, controls)
        is_lower = (first <= second).astype(np.float32)
        slopes = self._judging.gradient_for_controls([is_lower, 1 - is_lower])
        ascent = distribution.gradient(slopes, self.temperature)
        self._acting.descend([-ascent / len(controls)], rate)
        # The variance of the draws fades as the learning rate does.
        target = self.settings.target_entropy + math.log(self.annealing(self._progress)) / 2
        shortfall = min(max(target - entropy, -1), 1)
        low, high = _LOG_TEMPERATURES
        tuned = float(self._log_temperature) + _TEMPERATURE_RATE * shortfall
        self._log_temperature[()] = min(max(tuned, low), high)
        return entropy

    def _windows(self, starts: Array) -> Transitions:
        """Up to n decisions from each start, as one."""
        steps, _, exist = self.steps_from(starts)
        if not exist[1:].any():
            return steps[: len(starts)]
        later = steps[len(starts) :]
        noise = self.actor.distribution(later.obs).squared_noise(self._controls(later))
        is_likely = noise.reshape(-1, len(starts)) < _MOST_SQUARED_NOISE
        return self.windows_of(starts, steps, exist[1:] & is_likely)[0]

    def _targets(self, windows: Transitions) -> Array:
        sums, factors = self.objective.terms(windows)
        controls, surprise = self.actor.distribution(windows.next_obs).draw(self.rng)
        bonus = self.temperature * (surprise - surprise.mean())
        outputs = self.target.estimates(windows.next_obs, controls).min(axis=0) + bonus
        targets: Array = sums + factors * self.critics.value_scale.values(outputs)
        return targets

    def _controls(self, batch: Transitions) -> Array:
        codec = self.actor.codec
        return (codec.encode(batch.action)[1] * codec.is_free).astype(np.float32)

    def _refit(self) -> None:
        """Bring the scaling and the level of the values up to date."""
        critics, scale = self.critics, self.critics.value_scale
        self.update_scaling(self.actor, critics)
        self.target.take_scaling_of(critics)
        starts, weights = self.replay.draw(MOST_ROWS_AT_ONCE, beta=1)
        targets = self._targets(windows := self._windows(starts))
        values = scale.values(self.target.estimates(windows.obs, self._controls(windows)).mean(0))
        heads = critics.heads + self.target.heads
        self.refit_values(scale, heads, windows, targets, targets - values, weights)
