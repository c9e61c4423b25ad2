"""Problems in which the time within a scenario matters."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from sojourn.sources.simpy import Simulation


class Evening(gymnasium.Env):
    """A second clerk costs 1, and saves 4 in the last 30% of the day. One feature says so.

    Never hiring scores -1.2 a step, and hiring for the evening alone -0.3.
    """

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, length=1000):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def observe(self):
        return np.float32([self.time >= 0.7 * self.length])

    def step(self, action):
        cost = 1.0 if action else 4.0 * self.observe().item()
        self.time += 1
        return self.observe(), -cost, False, self.time == self.length, {}


def simpy_evening():
    def day(sim, agent):
        while True:
            is_evening = sim.now >= 700
            agent.reward(-1 if (yield agent.decide([is_evening])) else -4 * is_evening)
            yield sim.timeout(1)

    return model(day, horizon=1000)


class Season(gymnasium.Env):
    """Preparing a thing costs 1. Selling it pays 3, but only in the second half."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.stock = 0
        return np.float32([0]), {}

    def step(self, sells):
        is_sale = int(sells and self.stock > 0 and self.time >= 300)
        self.stock += (not sells) - is_sale
        self.time += 1
        pay = 3.0 * is_sale - (not sells)
        return np.float32([self.time / 600]), pay, False, self.time == 600, {}


class Queue(gymnasium.Env):
    """Arrivals at `rate(share of the day)`, which nothing shows. It serves 1 or 2 on average."""

    observation_space, action_space = Box(0, 1e9, (1,)), Discrete(2)

    def __init__(self, rate, cap=10**9):
        self.rate, self.cap = rate, cap

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.jobs = self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        come, go = self.np_random.poisson([self.rate(self.time / 2000), 1 + action]).tolist()
        self.jobs, self.time = min(max(self.jobs + come - go, 0), self.cap), self.time + 1
        return np.float32([self.jobs]), -self.jobs - 2.0 * action, False, self.time == 2000, {}


def model(process, horizon, **options):
    """A Simulation of `process(sim, agent)`."""

    def build(sim, agents, rng):
        sim.process(process(sim, agents["agent"]))

    return Simulation(build, Box(0, 1, (1,)), Discrete(2), horizon, **options)
