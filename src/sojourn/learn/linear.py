"""A linear policy by CMA-ES (Hansen, 2016). Base-stock and threshold rules have this form."""

import math
from typing import Any

import numpy as np

from sojourn.core.actor import Population
from sojourn.core.errors import InputError
from sojourn.core.nested import Array
from sojourn.core.transitions import Transitions
from sojourn.learn.learner import Learner, Problem
from sojourn.learn.settings import Positive, Settings
from sojourn.policy.network import NetworkSpec
from sojourn.policy.searched import LinearNetwork, perturbations
from sojourn.spaces.actions import ActionCodec
from sojourn.spaces.candidates import RowIndex

_MOST_WEIGHTS, _FEW_WEIGHTS = 1000, 100
_MEMBERS = 12
_GENERATIONS = 30, 16  # at least, and for each weight
_GROWTH, _LEAST_TRIAL = 30, 40  # short trials find the way, and long ones tell fine differences
_BOUND = 1.3  # on each weight; far beyond an action's range, nothing leads back
_OTHER_SCALE = 3
_AVERAGED = 1 / 12  # of the generations, whose means make the policy


class LinearSettings(Settings):
    noise: Positive = 0.03


class Linear(Learner):
    Settings = LinearSettings
    fixed_settings = ("noise",)
    gains_by_a_start = True
    actor: LinearNetwork
    settings: LinearSettings

    def __init__(self, problem: Problem, settings: Any, rng: np.random.Generator) -> None:
        super().__init__(problem, settings, rng)
        self._strategy: Any = None
        self._noise, self._means = settings.noise, list[Array]()

    @classmethod
    def build_actor(cls, problem: Problem, settings: LinearSettings) -> LinearNetwork:
        if _weights_for(problem) > _MOST_WEIGHTS:
            raise InputError(
                f"linear takes plain numbers, and has up to {_MOST_WEIGHTS:,} weights; "
                "for candidates or anything larger, use search or ppo"
            )
        return LinearNetwork(NetworkSpec(problem.observation_space, problem.action_space))

    @classmethod
    def variants(cls, problem: Problem, decisions: float) -> dict[str, dict[str, Any]]:
        return {"": {}} if _weights_for(problem) <= _FEW_WEIGHTS else {}

    def learn(self, batch: Transitions, progress: float) -> None:
        """It starts again from its best member, if that meets states on quite another scale."""
        if not self.generations:
            self.actor.rescale(batch.obs, keep_actions=self.has_head_start)
            return
        features = self.actor.scaling(batch.obs)
        spreads = features.std(axis=0)
        is_spread_otherwise = abs(np.log(spreads[spreads > 0])) > math.log(_OTHER_SCALE)
        if is_spread_otherwise.any() or (abs(features.mean(axis=0)) > _OTHER_SCALE).any():
            self.actor.vector[:], self._strategy = self._best, None
            self.actor.rescale(batch.obs, keep_actions=True)

    def trial_decisions(self, budget: float, members: int, progress: float) -> float:
        generations = _GENERATIONS[0] + _GENERATIONS[1] * len(self.actor.vector)
        first = (1 - 1 / _GROWTH) / math.log(_GROWTH) * budget / generations / members
        return float(max(first * _GROWTH**progress, _LEAST_TRIAL))

    def ask(self, progress: float) -> Population:
        from cmaes import CMA

        if self._strategy is None:
            start = self.actor.vector.astype(float)
            bounds = np.maximum(abs(start) * self.has_head_start, _BOUND)[:, None] * [-1, 1]
            options = {"seed": int(self.rng.integers(2**31)), "population_size": _MEMBERS}
            self._strategy = CMA(start.clip(*bounds.T), self._noise, bounds, 1, **options)
            self._means = []
        self._points = np.array([self._strategy.ask() for _ in range(_MEMBERS)])
        return perturbations(self.actor, self._points)

    def tell(self, fitness: Array, progress: float) -> dict[str, float]:
        self._best = self._points[fitness.argmax()]
        if len(np.unique(fitness)) > 1:  # ties would only make it wander
            self._strategy.tell(list(zip(self._points, (-fitness).tolist(), strict=True)))
            self._means.append(self._strategy.mean.copy())
            late = self._means[-math.ceil(_AVERAGED * len(self._means)) :]
            self.actor.vector[:] = np.mean(late, axis=0)
        elif not self._means:  # steps this small change no discrete amount
            self._strategy, self._noise = None, min(2 * self._noise, _BOUND)
        return {"noise": float(self._points.std(axis=0).mean())}

    def state(self) -> dict[str, Array]:
        """The covariance is found again, from the policy as it is."""
        return {"generations": np.array([self.generations])}

    def load_state(self, state: dict[str, Array]) -> None:
        self.generations = int(state["generations"][0])


def _weights_for(problem: Problem) -> float:
    if isinstance(problem.action_space, RowIndex):
        return math.inf
    codec = ActionCodec(problem.action_space)
    return (problem.plain_features + 1) * (len(codec.branches) + codec.controls)
