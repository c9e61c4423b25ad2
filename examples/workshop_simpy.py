"""The Workshop in SimPy. Train it with: sojourn train examples/workshop_simpy.py:workshop"""

import math

import numpy as np
from gymnasium.spaces import Box, Discrete

from sojourn.sources.simpy import Simulation

# Mean hours, pay, and the chance of more wear: a short job, a long job, a service, a repair.
JOBS = [(1, 3, 0.15), (8, 12, 0.5), (2, -2, None), (10, -10, None)]
BROKEN = 4
ONE_HOT = np.eye(BROKEN + 1, dtype=np.float32)


def machine(sim, agents, rng):
    agent, wear = agents["machine"], 0
    agent.set_reward_rate(-0.5)
    while True:
        working = wear < BROKEN
        agents.set_level("share of time broken", not working)
        action = yield agent.decide(ONE_HOT[wear], [working, working, True])
        hours, pay, wear_chance = JOBS[action if working else -1]
        yield sim.timeout(rng.exponential(hours))
        agent.reward(pay)
        wear = 0 if wear_chance is None else wear + (rng.random() < wear_chance)


def build(sim, agents, rng):
    sim.process(machine(sim, agents, rng))


workshop = Simulation(
    build,
    Box(0, 1, (5,)),
    Discrete(3),
    horizon=200,
    gamma=math.exp(-0.05),
    feature_names=["wear 0", "wear 1", "wear 2", "wear 3", "broken"],
    action_names=["short job", "long job", "service"],
)
