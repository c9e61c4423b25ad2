"""Deep Q-learning: double, duelling, n-step and optionally prioritized, by the clock."""

import copy
from contextlib import suppress
from typing import Annotated, Any, Literal

import numpy as np
from gymnasium import spaces
from msgspec import Meta

from sojourn.core.errors import InputError
from sojourn.core.jit import kernel
from sojourn.core.nested import Array, take
from sojourn.core.transitions import Transitions
from sojourn.learn.learner import Problem
from sojourn.learn.network_learner import backpropagation_for, spec_for
from sojourn.learn.replay_learner import MOST_ROWS_AT_ONCE, ReplayLearner, ReplaySettings
from sojourn.learn.settings import Count, Fraction
from sojourn.policy.q_network import QNetwork, ScoringQNetwork, chosen_q, duel_kernel
from sojourn.policy.scoring import ScoringNetwork, Sets
from sojourn.spaces.candidates import is_choice
from sojourn.spaces.structure import Space

_LONGEST_EXPLORATION = 300_000  # decisions; a run may have no budget to take a third of
_EPSILON_AFTER_HEAD_START = 0.2


class DQNSettings(ReplaySettings):
    replay: Literal["uniform", "prioritized", "episode"] = "uniform"
    priority_alpha: Fraction = 0.6
    priority_beta: Fraction = 0.4
    target_period: Count = 25
    epsilon_start: Fraction = 1.0
    epsilon_decay: Annotated[float, Meta(gt=0, le=1)] | None = None
    epsilon_floor: Fraction = 0.05

    @property
    def alpha(self) -> float:
        return self.priority_alpha if self.replay == "prioritized" else 0.0


class DQN(ReplayLearner):
    Settings = DQNSettings
    actor: QNetwork
    settings: DQNSettings

    def __init__(self, problem: Problem, settings: DQNSettings, rng: np.random.Generator) -> None:
        super().__init__(problem, settings, rng)
        actor = self.actor
        self._backpropagation = backpropagation_for(actor, [actor.head], settings.max_gradient_norm)
        self.optimizer, self.target = self._backpropagation.optimizer, copy.deepcopy(actor)
        self.replay.prioritize(settings.alpha)
        self._loss: Any = loss_over_sets if isinstance(actor, ScoringNetwork) else squared_loss
        self._first_action = int(getattr(problem.action_space, "start", 0))
        self._exploring_since = (0, 0.0)  # decisions and progress
        self._progress = 0.0
        self.actor.epsilon = self._epsilon()

    @classmethod
    def build_actor(cls, problem: Problem, settings: DQNSettings) -> QNetwork:
        spaces = problem.observation_space, problem.action_space
        kind = ScoringQNetwork if is_choice(*spaces) else QNetwork
        network = kind(spec_for(problem, settings.hidden))
        network.epsilon = settings.epsilon_floor
        return network

    @staticmethod
    def takes(action_space: Space) -> bool:
        return isinstance(action_space, spaces.Discrete)

    def parts(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer, "target": self.target}

    def reconfigure(self, changes: dict[str, Any]) -> None:
        old = self.settings
        super().reconfigure(changes)
        new = self.settings
        if new.alpha != old.alpha:
            self.replay.prioritize(new.alpha)
        if (new.epsilon_start, new.epsilon_decay) != (old.epsilon_start, old.epsilon_decay):
            self._exploring_since = (self.objective.decisions, self._progress)
        self.actor.epsilon = self._epsilon()

    def status(self) -> dict[str, float]:
        return {"epsilon": self.actor.epsilon}

    def learn(self, batch: Transitions, progress: float) -> dict[str, float] | None:
        self._progress = progress
        self.actor.epsilon = self._epsilon()
        settings, due = self.settings, self.store(batch)
        losses: list[float] = []
        while len(losses) < due:
            target_age = int(self.optimizer.steps) % settings.target_period
            if target_age == 0:
                self._refresh_target()
            losses += self._update(min(due - len(losses), settings.target_period - target_age))
        return {"loss": sum(losses) / due, "epsilon": self.actor.epsilon} if due else None

    def _epsilon(self) -> float:
        """Decays by `epsilon_decay` a thousand decisions, or else over a third of the budget."""
        start, floor = self.settings.epsilon_start, self.settings.epsilon_floor
        start = min(start, _EPSILON_AFTER_HEAD_START) if self.has_head_start else start
        decisions = self.objective.decisions - self._exploring_since[0]
        if self.settings.epsilon_decay is None:
            progress = self._progress - self._exploring_since[1]
            done = max(3 * progress, decisions / _LONGEST_EXPLORATION)
            return max(floor, start + (floor - start) * min(done, 1))
        decayed: float = start * self.settings.epsilon_decay ** (decisions / 1000)
        return max(floor, decayed)

    def _update(self, most_steps: int) -> list[float]:
        """A few gradient steps, whose batches are drawn and given their targets together."""
        network, rate = self._backpropagation, self.learning_rate(self._progress)
        starts, weights, size = self._draw(most_steps)
        windows, ids, best = self._windows(starts)
        targets = self.actor.value_scale.outputs(self._targets(windows, best, self.target))
        inputs, choices = network.inputs(windows.obs), self._choices(windows)
        losses = []
        for start in range(0, len(targets), size):
            rows = slice(start, start + size)
            (outputs,) = network.forward(take(inputs, rows))
            loss, errors, gradient = self._loss(
                outputs, choices[rows], targets[rows], weights[rows]
            )
            network.descend([gradient], rate)
            if self.settings.alpha:
                self.replay.update_priorities(ids[rows], np.abs(errors) + 1e-3)
            losses.append(loss)
        return losses

    def _draw(self, most_batches: int) -> tuple[Array, Array, int]:
        """The rows of one or more batches end to end, their weights, and the size of a batch."""
        if self.settings.replay == "episode":
            with suppress(InputError):  # until the first episode has ended
                rows, weights = self.replay.draw_episode()
                return rows, weights, len(rows)
        size, beta = self.settings.batch_size, self.settings.priority_beta
        batches = max(min(most_batches, MOST_ROWS_AT_ONCE // size), 1)
        return *self.replay.draw(batches * size, beta + (1 - beta) * self._progress), size

    def _windows(self, starts: Array) -> tuple[Transitions, Array, Array]:
        """Up to n decisions from each start as one, their ids, and the best choice after each."""
        steps, ids, exist = self.steps_from(starts)
        best = self.actor.best_choices(steps.next_obs, steps.next_mask)
        best, taken = best.reshape(exist.shape), self._choices(steps).reshape(exist.shape)
        windows, extra = self.windows_of(starts, steps, exist[1:] & (taken[1:] == best[:-1]))
        return windows, ids, best[extra, np.arange(len(starts))]

    def _targets(self, windows: Transitions, best: Array, judge: QNetwork) -> Array:
        """Double Q-learning: the network has picked the `best` choices, and `judge` values them."""
        sums, factors = self.objective.terms(windows)
        outputs = judge.outputs_for(windows.next_obs, best)
        targets: Array = sums + factors * judge.value_scale.values(outputs)
        return targets

    def _choices(self, batch: Transitions) -> Array:
        choices: Array = batch.action.astype(np.int64, copy=False) - self._first_action
        return choices

    def _refresh_target(self) -> None:
        """Bring the scaling and the level of the values up to date, then copy the network."""
        network, scale = self.actor, self.actor.value_scale
        self.update_scaling(network)
        starts, weights = self.replay.draw(4 * self.settings.batch_size, beta=1)
        windows, _, best = self._windows(starts)
        chosen = network.outputs_for(windows.obs, self._choices(windows))
        targets = self._targets(windows, best, network)
        errors = targets - scale.values(chosen)
        self.refit_values(scale, [network.head], windows, targets, errors, weights)
        self.target.assign(network.arrays())


@kernel
def squared_loss(
    outputs: Array, choices: Array, targets: Array, weights: Array
) -> tuple[float, Array, Array]:
    """The mean of weight * (Q - target)^2, each error, and the gradient for the head's `outputs`.

    Squared, not Huber: long actions make rare large targets, and their mean counts.
    """
    q, errors = duel_kernel(outputs), np.empty(len(outputs))
    gradient = np.empty(outputs.shape, np.float32)
    loss = 0.0
    for row in range(len(q)):
        errors[row] = q[row, choices[row]] - targets[row]
        slope = 2 * weights[row] * errors[row] / len(q)
        loss += slope * errors[row] / 2
        for action in range(q.shape[1]):
            gradient[row, 1 + action] = slope * ((action == choices[row]) - 1 / q.shape[1])
        gradient[row, 0] = slope
    return loss, errors, gradient


def loss_over_sets(
    outputs: Sets, choices: Array, targets: Array, weights: Array
) -> tuple[float, Array, Array]:
    """`squared_loss` where each decision has a set of rows. The gradient is for each row."""
    errors, sizes = chosen_q(outputs, choices) - targets, np.diff(outputs.offsets)
    slopes = 2 * weights * errors / len(errors)
    gradient = np.outer((slopes / sizes).repeat(sizes), (1, -1)).astype(np.float32)
    gradient[outputs.offsets[:-1] + choices, 1] += slopes
    return float(slopes @ errors / 2), errors, gradient
