"""Small semi-Markov problems with exact answers, solved here without any of Sojourn's code."""

import itertools
import math
from dataclasses import dataclass, replace

import gymnasium
import numpy as np


@dataclass(frozen=True)
class Problem:
    """Arrays are indexed [state, action]. Episodes start in state 0 and are cut at `horizon`."""

    moves: np.ndarray  # [state, action, next state]
    mean_time: np.ndarray
    pay: np.ndarray  # at the action's end
    allowed: np.ndarray
    gamma: float
    horizon: float
    cost_rate: float = 0.0
    exponential: bool = True

    def in_unit(self, ticks):
        """The same problem on a clock with `ticks` to the old unit."""
        return replace(
            self,
            mean_time=self.mean_time * ticks,
            gamma=self.gamma ** (1 / ticks),
            horizon=self.horizon * ticks,
            cost_rate=self.cost_rate / ticks,
        )

    def _model(self):
        rate = -math.log(self.gamma)
        times = rate * self.mean_time
        factor = 1 / (1 + times) if self.exponential else np.exp(-times)
        return self.pay * factor - self.cost_rate * (1 - factor) / rate, factor

    def values(self, actions):
        reward, factor = self._model()
        chosen = np.arange(len(actions)), np.asarray(actions)
        system = np.eye(len(actions)) - factor[chosen][:, None] * self.moves[chosen]
        return np.linalg.solve(system, reward[chosen])

    def value(self, actions):
        return self.values(actions)[0]

    def optimum(self):
        """The best actions, by policy iteration."""
        reward, factor = self._model()
        actions = self.allowed.argmax(axis=1)
        for _ in itertools.repeat(None, 100):
            worth = reward + factor * (self.moves @ self.values(actions))
            actions = np.where(self.allowed, worth, -np.inf).argmax(axis=1)
        return tuple(actions.tolist())

    def reward_rate(self, actions):
        chosen = np.arange(len(actions)), np.asarray(actions)
        visits = np.linalg.matrix_power((self.moves[chosen] + np.eye(len(actions))) / 2, 4096)[0]
        return visits @ self.pay[chosen] / (visits @ self.mean_time[chosen]) - self.cost_rate

    def actions_of(self, policy):
        one_hot = np.eye(len(self.allowed), dtype=np.float32)
        return tuple(
            int(policy(obs, mask)) for obs, mask in zip(one_hot, self.allowed, strict=True)
        )

    def share_of_optimum(self, policy):
        return self.value(self.actions_of(policy)) / self.value(self.optimum())

    def env(self):
        return ProblemEnv(self)


class ProblemEnv(gymnasium.Env):
    def __init__(self, problem):
        self.problem = problem
        states, actions = problem.allowed.shape
        self.metadata = {"gamma": problem.gamma, "reward_timing": "end"}
        self.observation_space = gymnasium.spaces.Box(0, 1, (states,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(actions)
        self.one_hot = np.eye(states, dtype=np.float32)
        self.thresholds = problem.moves.cumsum(axis=2)[..., :-1]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.clock = 0, 0.0
        return self.one_hot[0], {"action_mask": self.problem.allowed[0]}

    def step(self, action):
        problem, chosen = self.problem, (self.state, action)
        assert problem.allowed[chosen], "a forbidden action was taken"
        time = problem.mean_time[chosen] * (
            self.np_random.exponential() if problem.exponential else 1
        )
        pay, cost = problem.pay[chosen], problem.cost_rate * time
        self.state = int(self.thresholds[chosen].searchsorted(self.np_random.random()))
        self.clock += time
        info = {"duration": time, "action_mask": problem.allowed[self.state]}
        if cost:
            info["reward_events"] = [(0, time, -cost), (time, time, pay)]
        return self.one_hot[self.state], pay - cost, False, self.clock >= problem.horizon, info


def _workshop():
    moves = np.zeros((5, 3, 5))
    for wear, (action, chance) in itertools.product(range(4), [(0, 0.15), (1, 0.5)]):
        moves[wear, action, wear : wear + 2] = 1 - chance, chance
    moves[:, 2, 0] = moves[4, :, 0] = 1
    mean_time, pay = (
        np.array([[1.0, 8, 2]] * 4 + [[10] * 3]),
        np.array([[3.0, 12, -2]] * 4 + [[-10] * 3]),
    )
    allowed = np.array([[True] * 3] * 4 + [[False, False, True]])
    return Problem(moves, mean_time, pay, allowed, math.exp(-0.05), 200, cost_rate=0.5)


WORKSHOP = _workshop()


def maintenance(gamma):
    """Tijms, A First Course in Stochastic Models, Example 6.1.1. Action 0 runs and 1 repairs."""
    moves = np.zeros((5, 2, 5))
    moves[:4, 0] = [
        [0.9, 0.1, 0, 0, 0],
        [0, 0.8, 0.1, 0.05, 0.05],
        [0, 0, 0.7, 0.1, 0.2],
        [0, 0, 0, 0.5, 0.5],
    ]
    moves[:, 1, 0] = moves[4, 0, 0] = 1
    mean_time, pay = np.ones((5, 2)), np.zeros((5, 2))
    mean_time[4, 1], pay[:, 1] = 2, [0, -7, -7, -5, -10]
    allowed = np.array([[1, 0], [1, 1], [1, 1], [1, 1], [0, 1]], bool)
    return Problem(moves, mean_time, pay, allowed, gamma, 200, exponential=False)


def random_problem(seed):
    """Masks, mean durations spread over a factor of 100, and a clock in any unit."""
    rng = np.random.default_rng(seed)
    states, actions = rng.integers(5, 13), rng.integers(3, 6)
    allowed = rng.random((states, actions)) < 0.75
    allowed[np.arange(states), rng.integers(actions, size=states)] = True
    mean_time = 10 ** rng.uniform(-1, 1, (states, actions))
    pay = rng.uniform(0, 1, (states, actions)) * mean_time ** rng.choice([0, 0.5, 1])
    problem = Problem(
        moves=rng.dirichlet(np.full(states, 0.3), (states, actions)),
        mean_time=mean_time,
        pay=pay * 10 ** rng.uniform(-2, 3),
        allowed=allowed,
        gamma=math.exp(-rng.choice([0.01, 0.03, 0.1])),
        horizon=150,
        exponential=bool(rng.integers(2)),
    )
    return problem.in_unit(10 ** rng.uniform(-3, 4))
