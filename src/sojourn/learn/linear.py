"""A linear policy by CMA-ES (Hansen, 2016). Base-stock and threshold rules have this form."""

import math
from copy import deepcopy
from typing import Any

import numpy as np

from sojourn.core.actor import Population
from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Nested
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
_RAISED = 1.8
_RESTARTS, _LOW_AMOUNT = 3, -0.5  # in half ranges from the middle
_SHORT, _DUEL = 0.1, 0.005  # of the budget: for a restart, and for each side of its test
_RESTART_GENERATIONS = 0.4  # of a whole descent's, at the least
_RESTARTING = 0.1, 0.75  # the stretch of the budget in which one may begin


class LinearSettings(Settings):
    noise: Positive = 0.03


class _Descent:
    """One run of CMA-ES from the weights of `network`, which it keeps at its latest mean."""

    def __init__(
        self, network: LinearNetwork, noise: float, is_trusted: bool, rng: np.random.Generator
    ) -> None:
        """Weights that are trusted may lie beyond the bound."""
        self.network, self._noise, self._is_trusted, self._rng = network, noise, is_trusted, rng
        self._strategy: Any = None
        self._best: Array | None = None

    def ask(self) -> Population:
        from cmaes import CMA

        if self._strategy is None:
            start = self.network.vector.astype(float)
            bounds = np.maximum(abs(start) * self._is_trusted, _BOUND)[:, None] * [-1, 1]
            options = {"seed": int(self._rng.integers(2**31)), "population_size": _MEMBERS}
            self._strategy = CMA(start.clip(*bounds.T), self._noise, bounds, 1, **options)
            self._means = list[Array]()
        self._points = np.array([self._strategy.ask() for _ in range(_MEMBERS)])
        return perturbations(self.network, self._points)

    def tell(self, fitness: Array) -> dict[str, float]:
        self._best = self._points[fitness.argmax()]
        if len(np.unique(fitness)) > 1:  # ties would only make it wander
            self._strategy.tell(list(zip(self._points, (-fitness).tolist(), strict=True)))
            self._means.append(self._strategy.mean.copy())
            late = self._means[-math.ceil(_AVERAGED * len(self._means)) :]
            self.network.vector[:] = np.mean(late, axis=0)
        elif not self._means:  # steps this small change no discrete amount
            self._strategy, self._noise = None, min(2 * self._noise, _BOUND)
        return {"noise": float(self._points.std(axis=0).mean())}

    def follow_scale(self, obs: Nested) -> None:
        """It goes on afresh from its best member, if that meets states on quite another scale."""
        features = self.network.scaling(obs)
        spreads = features.std(axis=0)
        is_spread_otherwise = abs(np.log(spreads[spreads > 0])) > math.log(_OTHER_SCALE)
        is_other = is_spread_otherwise.any() or (abs(features.mean(axis=0)) > _OTHER_SCALE).any()
        if is_other and self._best is not None:
            self.network.vector[:], self._strategy = self._best, None
            self.network.rescale(obs, keep_actions=True)


class Linear(Learner):
    """An amount that always exceeds what there is to send is a plateau, which no descent leaves.

    So where the budget allows, each of several parts in turn starts again from a low constant.
    After a short descent, that version plays against the policy, and the better one goes on.
    """

    Settings = LinearSettings
    fixed_settings = ("noise",)
    gains_by_a_start = True
    actor: LinearNetwork
    settings: LinearSettings

    def __init__(self, problem: Problem, settings: Any, rng: np.random.Generator) -> None:
        super().__init__(problem, settings, rng)
        self._descent: _Descent | None = None
        self._restart_began: float | None = None  # the progress at which the one under way did
        self._restarts, self._may_restart, self._is_duel = 0, False, False
        self._restarts_budget = 0.0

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
        if not self.generations:
            self.actor.rescale(batch.obs, keep_actions=self.has_head_start)
        elif self._descent:
            self._descent.follow_scale(batch.obs)

    def trial_decisions(self, budget: float, members: int, progress: float) -> float:
        generations = _GENERATIONS[0] + _GENERATIONS[1] * len(self.actor.vector)
        is_affordable = (
            _SHORT * budget >= _RESTART_GENERATIONS * generations * _MEMBERS * _LEAST_TRIAL
        )
        self._may_restart = is_affordable and self.actor.head.sizes[-1] > 1
        if budget > _RAISED * self._restarts_budget:  # with that much more, it is worth another try
            self._restarts, self._restarts_budget = 0, budget
        if self._is_duel:
            return _DUEL * budget
        if self._restart_began is not None:
            budget, progress = _SHORT * budget, (progress - self._restart_began) / _SHORT
        first = (1 - 1 / _GROWTH) / math.log(_GROWTH) * budget / generations / members
        return float(max(first * _GROWTH**progress, _LEAST_TRIAL))

    def ask(self, progress: float) -> Population:
        noise, began, is_warm = self.settings.noise, self._restart_began, self.has_head_start
        self._is_duel = began is not None and not began <= progress < began + _SHORT
        if self._descent and self._is_duel:
            return Population([self.actor, self._descent.network])
        is_due = self._restarts < _RESTARTS and _RESTARTING[0] <= progress < _RESTARTING[1]
        if began is None and is_due and self._may_restart and not is_warm:
            self._descent = _Descent(self._with_a_part_reset(), noise, is_warm, self.rng)
            self._restart_began, self._restarts = progress, self._restarts + 1
        self._descent = self._descent or _Descent(self.actor, noise, is_warm, self.rng)
        return self._descent.ask()

    def tell(self, fitness: Array, progress: float) -> dict[str, float] | None:
        assert self._descent
        if not self._is_duel:
            return self._descent.tell(fitness)
        if fitness[1] > fitness[0]:
            self.actor.load_weights(self._descent.network.weights())
        self._descent = self._restart_began = None
        return None

    def state(self) -> dict[str, Array]:
        """The covariance is found again, from the policy as it is."""
        return {
            "generations": np.array([self.generations, self._restarts]),
            "budget": np.array(self._restarts_budget),
        }

    def load_state(self, state: dict[str, Array]) -> None:
        self.generations, self._restarts = state["generations"].tolist()
        self._restarts_budget = float(state["budget"])

    def _with_a_part_reset(self) -> LinearNetwork:
        network = deepcopy(self.actor)
        (weights,), (biases,) = network.last_layer_in(network.vector[None])
        parts = slice(self._restarts % len(biases), None, _RESTARTS)
        weights[parts], biases[parts] = 0, _LOW_AMOUNT
        return network


def _weights_for(problem: Problem) -> float:
    if isinstance(problem.action_space, RowIndex):
        return math.inf
    codec = ActionCodec(problem.action_space)
    return (problem.plain_features + 1) * (len(codec.branches) + codec.controls)
