"""A job's pace sets how long it takes, and haste costs money. The optimum is exact."""

import math

import gymnasium
import numpy as np
from gymnasium import spaces
from scipy.optimize import brentq

PAY, PACES, DIFFICULTIES, DISCOUNT = 5, (0.2, 3.0), (0.3, 2.0), 0.05  # an hour
_GRID = np.linspace(*DIFFICULTIES, 201)


class Pace(gymnasium.Env):
    """`unit` is the number of the clock's ticks in an hour. Blind, it states no durations."""

    observation_space, action_space = spaces.Box(*DIFFICULTIES, (1,)), spaces.Box(*PACES, (1,))

    def __init__(self, unit=1, is_blind=False):
        self.unit, self.is_blind = unit, is_blind
        self.metadata = {"gamma": math.exp(-DISCOUNT / unit)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hours = 0
        return self._next_job(), {}

    def step(self, action):
        hours = float(action[0])
        reward, self.hours = PAY - self.difficulty / hours, self.hours + hours
        info = {} if self.is_blind else {"duration": hours * self.unit}
        return self._next_job(), reward, False, self.hours >= 100, info

    def _next_job(self):
        self.difficulty = self.np_random.uniform(*DIFFICULTIES)
        return np.array([self.difficulty], np.float32)


def worth(hours, objective):
    """Of taking these hours for each difficulty of the grid."""
    leak = hours if objective == "average" else 1 - np.exp(-DISCOUNT * hours)
    return (PAY - _GRID / hours).mean() / leak.mean()


def optimum(objective):
    hours = np.linspace(*PACES, 2000)
    leak = hours if objective == "average" else 1 - np.exp(-DISCOUNT * hours)
    rewards = PAY - _GRID[:, None] / hours
    return brentq(lambda value: (rewards - leak * value).max(axis=1).mean(), 0, 1000)


def share_of_optimum(policy, objective="discounted"):
    return worth(policy.batch(_GRID[:, None])[:, 0].astype(float), objective) / optimum(objective)
