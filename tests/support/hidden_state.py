"""Tasks whose observation is not enough."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation


def cartpole_without_velocities():
    space = spaces.Box(-np.inf, np.inf, (2,))
    return TransformObservation(gymnasium.make("CartPole-v1"), lambda obs: obs[::2], space)


class Kiln(gymnasium.Env):
    """Wait, or unload. It pays 1 after 6 to 8 hours, and a wait takes up to 2. Nothing is seen.

    Adding up the waits always wins, and counting them wins half the time at best.
    """

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, unit=1):
        self.unit, self.metadata = unit, {"gamma": 0.999 ** (1 / unit)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hours = 0
        return 0, {}

    def step(self, action):
        if action or self.hours >= 8:
            return 0, float(6 <= self.hours < 8), True, False, {"duration": 0}
        self.hours += (wait := 2 * self.np_random.beta(0.5, 0.5))
        return 0, 0.0, False, False, {"duration": wait * self.unit}


class Stopwatch(gymnasium.Env):
    """After six actions of random lengths, say whether they took over six hours in all."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def __init__(self, unit=1):
        self.unit, self.metadata = unit, {"gamma": 1}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.waits = []
        return 0, {}

    def step(self, action):
        if len(self.waits) == 6:
            return 1, float(action == (sum(self.waits) > 6)), True, False, {"duration": 0}
        self.waits.append(self.np_random.uniform(0, 2))
        return (
            int(len(self.waits) == 6),
            0.0,
            False,
            False,
            {"duration": self.waits[-1] * self.unit},
        )
