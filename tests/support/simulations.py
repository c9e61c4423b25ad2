"""Simulations from a few processes."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from sojourn.sources.simpy import Simulation


def model(*processes, horizon=100, names="ABC"):
    """Each process is a generator function of (sim, agent), and sees one number."""

    def build(sim, agents, rng):
        for name, process in zip(names, processes, strict=False):
            sim.process(process(sim, agents[name]))

    return Simulation(build, Box(-np.inf, np.inf, (1,)), Discrete(3), horizon)


def every(period, label=0):
    def process(sim, agent):
        while True:
            yield agent.decide([label + sim.now])
            yield sim.timeout(period)
            agent.reward(1)

    return process
