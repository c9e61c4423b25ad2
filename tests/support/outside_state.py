"""Envs that depend on something outside themselves."""

import gymnasium
from gymnasium.spaces import Box, Discrete

from sojourn.sources.simpy import Simulation


def drawing(draw, prepare=int):
    def process(sim, agent):
        while True:
            yield agent.decide([draw()])
            yield sim.timeout(draw())
            agent.reward(draw())

    def build(sim, agents, rng):
        prepare()
        sim.process(process(sim, agents[0]))

    return Simulation(build, Box(0, 1, (1,)), Discrete(2), 5)


class OneSimulator(gymnasium.Env):
    observation_space, action_space = Box(0, 99, (1,)), Discrete(2)
    clock = 0

    def reset(self, *, seed=None, options=None):
        OneSimulator.clock = 0
        return [0], {}

    def step(self, action):
        OneSimulator.clock += 1
        return [min(self.clock, 99)], 1.0, self.clock >= 10, False, {}
