"""Environments that do as they are told."""

from copy import deepcopy

import gymnasium
import numpy as np
from gymnasium import spaces


class Scripted(gymnasium.Env):
    """Plays the same steps in every episode. It observes 100 * episode + step, in one reused array.

    A step is a dict that may hold reward, terminated, truncated and obs; the rest is its info.
    """

    def __init__(self, *steps, **metadata):
        self.steps, self.metadata, self.episode = steps, metadata, -1
        self.observation_space = spaces.Box(0, np.inf, (1,), np.float32)
        self.action_space = spaces.Discrete(2)
        self.obs = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.index = self.episode + 1, 0
        self.obs[0] = 100 * self.episode
        return self.obs, {}

    def step(self, action):
        info = dict(self.steps[self.index % len(self.steps)])
        self.index += 1
        self.obs[0] += 1
        ends = info.pop("terminated", False), info.pop("truncated", False)
        return info.pop("obs", self.obs), info.pop("reward", 1.0), *ends, info


class AnySpaces(gymnasium.Env):
    """Random observations, durations and ends in any spaces, with a log of all that it did."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space, self.log = (
            deepcopy(observation_space),
            action_space,
            [],
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.obs = self.observation_space.sample()
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        before, self.obs = self.obs, self.observation_space.sample()
        reward, duration, end = self.np_random.normal(), *self.np_random.random(2)
        self.log.append((before, action, reward, self.obs, duration))
        return self.obs, reward, bool(end < 0.05), bool(end > 0.95), {"duration": duration}


_NESTED = spaces.Dict(
    [
        ("z", spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(-1, 1, (2,), np.float16)])),
        ("a b", spaces.Box(0, 255, (9, 8, 3), np.uint8)),
        ("flags", spaces.MultiBinary(3)),
    ]
)

# Pairs of an observation space and an action space that between them cover every supported kind.
SPACES = {
    "box": (spaces.Box(-np.inf, np.inf, (3,), np.float64), spaces.Box(-2, np.array([1, 5], "f4"))),
    "scalar box": (spaces.Box(-1, 1, ()), spaces.Box(-np.inf, np.inf, ())),
    "matrix": (spaces.Box(-9, 9, (2, 3), np.int16), spaces.Box(0, 3, (2, 2), np.int32)),
    "image": (spaces.Box(0, 255, (3, 20, 33), np.uint8), spaces.Discrete(3, start=5)),
    "grey image": (spaces.Box(0, 255, (70, 16), np.uint8), spaces.MultiBinary(2)),
    "discrete": (spaces.Discrete(4, start=2), spaces.MultiDiscrete([2, 3], start=[1, -1])),
    "multi": (spaces.MultiDiscrete([[2, 3], [4, 2]]), spaces.Discrete(2)),
    "binary": (spaces.MultiBinary((2, 2)), spaces.Discrete(2)),
    "nested": (_NESTED, spaces.Tuple([spaces.Box(0, 1, (1,)), spaces.MultiDiscrete([2, 2])])),
}


class Bandit(gymnasium.Env):
    """Episodes of one decision. `draw(rng)` is what is seen, and `pay(obs, action)` the reward."""

    def __init__(self, observation_space, action_space, draw, pay):
        self.observation_space, self.action_space = observation_space, action_space
        self.draw, self.pay = draw, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.draw(self.np_random)
        return self.obs, {}

    def step(self, action):
        return self.obs, float(self.pay(self.obs, action)), True, False, {}
