"""What learners share that learn values from a replay of past decisions."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from sojourn.core.nested import Array, Nested, concatenate
from sojourn.core.transitions import Transitions
from sojourn.learn.learner import FEW_FEATURES, Problem
from sojourn.learn.network_learner import NetworkLearner, NetworkSettings
from sojourn.learn.settings import Count, Positive
from sojourn.policy.mlp import MLP
from sojourn.policy.network import Network
from sojourn.policy.value_scale import ValueScale
from sojourn.replay.buffer import Replay
from sojourn.spaces.structure import Space, layout_of

_DEFAULT_REPLAY_BYTES = 2_000_000_000
_LEVEL_RATE = 0.5
_UPDATES_IN_A_RACE = 20_000  # more would take far longer than the other learners do
# At small sizes a call costs more than its arithmetic, so work is saved up.
_LEAST_NEW_DECISIONS = 16
MOST_ROWS_AT_ONCE = 1024


class ReplaySettings(NetworkSettings):
    max_gradient_norm: Positive = 10.0
    capacity: Count | None = None
    n: Annotated[int, Meta(ge=1, le=10_000)] = 3
    batch_size: Annotated[int, Meta(ge=1, le=1_000_000)] = 256
    learning_starts: Count = 1000
    decisions_per_update: Positive = 16.0


class ReplayLearner(NetworkLearner):
    fixed_settings = (*NetworkLearner.fixed_settings, "capacity")

    def __init__(self, problem: Problem, settings: Any, rng: np.random.Generator) -> None:
        super().__init__(problem, settings, rng)
        fitting = _DEFAULT_REPLAY_BYTES // layout_of(problem.observation_space).nbytes
        capacity = settings.capacity or min(fitting, 1_000_000)
        self.replay = Replay(capacity, gamma=self.objective.gamma, seed=rng)
        self._unscaled: list[Nested] = []
        self._updates_due = 0.0

    @classmethod
    def variants(cls, problem: Problem, decisions: float) -> dict[str, dict[str, Any]]:
        """The smaller the budget, the more it makes of each decision."""
        period = max(decisions / _UPDATES_IN_A_RACE, 1)
        applies = problem.plain_features <= FEW_FEATURES and cls.takes(problem.action_space)
        return {"": {"decisions_per_update": period}} if applies else {}

    @staticmethod
    @abstractmethod
    def takes(action_space: Space) -> bool: ...

    @property
    def least_batch(self) -> int:
        return max(_LEAST_NEW_DECISIONS, min(int(self.settings.decisions_per_update), 1024))

    def recall(self, newest: Callable[[int], Iterable[Transitions]]) -> None:
        for batch in newest(self.replay.capacity):
            self.replay.add(self.objective.for_learner(batch))

    def store(self, batch: Transitions) -> int:
        """Returns how many updates are due."""
        self.replay.add(batch)
        self._unscaled.append(batch.obs)
        if len(self.replay) < min(self.settings.learning_starts, self.replay.capacity):
            return 0
        self._updates_due += len(batch) / self.settings.decisions_per_update
        due, self._updates_due = divmod(self._updates_due, 1)
        return int(due)

    def update_scaling(self, *networks: Network) -> None:
        if self._unscaled:
            obs, self._unscaled = concatenate(self._unscaled), []
            for network in networks:
                network.observe(obs)

    def steps_from(self, starts: Array) -> tuple[Transitions, Array, Array]:
        """For k up to n, the k-th decision from each start; their ids; and which of them exist."""
        rows = self.replay.successors(starts, self.settings.n)
        steps, ids = self.replay.windows(rows.clip(min=0).ravel(), np.ones(rows.size, np.int64))
        return steps, ids, rows >= 0

    def windows_of(
        self, starts: Array, steps: Transitions, goes_on: Array
    ) -> tuple[Transitions, Array]:
        """The `steps` from each start as one decision, and how many follow the first in each.

        A window ends before an action that the policy would not take now (Watkins, 1989).
        Without that, the cost of old exploration is charged to whichever action came before it,
        and more so to short actions, which discount it less.
        """
        extra = goes_on.cumprod(axis=0).sum(axis=0)
        windows = self.replay.windows(starts, 1 + extra)[0] if extra.any() else steps[: len(starts)]
        return windows, extra

    def refit_values(
        self,
        scale: ValueScale,
        heads: list[MLP],
        windows: Transitions,
        targets: Array,
        errors: Array,
        weights: Array,
    ) -> None:
        """Correct the price of time by these TD errors, and the values' scale by their targets."""
        factors, weights = self.objective.terms(windows)[1], weights / weights.mean()
        errors = errors - windows.duration * self.objective.correct_rate(
            weights * errors, weights * windows.duration
        )
        level = scale.level_error(weights * errors, weights * (1 - factors))
        level *= _LEVEL_RATE if scale.spread else 1  # at first there is no level worth keeping
        scale.shift(level)
        scale.refit(targets + factors * level, *heads, rate=0.3)
        if self.objective.is_average:
            scale.centre()
