"""How much of a SimPy model's own speed is left when Sojourn collects from it.

Both sides run the same model with random allowed actions. The bare side has no Sojourn in its
loop: its agents answer themselves, add up their rewards and record nothing.

    python -m benchmarks.simpy_rate
"""

import random
from collections import defaultdict
from functools import partial

import numpy as np
import simpy

from benchmarks.timing import medians, report
from examples.dispatch import dispatch
from examples.workshop_simpy import workshop
from sojourn.core.objective import Objective
from sojourn.sources.collector import Collector
from sojourn.sources.factory import EnvFactory
from sojourn.spaces.actors import RandomActor
from sojourn.training.config import DEFAULT_ENVS

DECISIONS = 10_240


class BareAgent:
    """It is its own answer: an event that is over already, so that the process goes straight on."""

    decisions = 0
    callbacks, _ok = None, True

    def __init__(self, sim):
        self.sim, self.total, self.rate, self.since = sim, 0.0, 0.0, 0.0

    def decide(self, obs, mask):
        BareAgent.decisions += 1
        allowed = [action for action, is_allowed in enumerate(mask) if is_allowed]
        self._value = random.choice(allowed)
        return self

    def reward(self, amount):
        self.total += amount

    def set_reward_rate(self, rate):
        self.total += self.rate * (self.sim.now - self.since)
        self.rate, self.since = rate, self.sim.now


class BareAgents(defaultdict):
    def record(self, name, value):
        pass

    set_level = record

    def timer(self, name):
        return self

    def stop(self):
        pass


def run_bare(simulation, decisions=DECISIONS):
    BareAgent.decisions, rng = 0, np.random.default_rng(0)
    random.seed(0)
    while BareAgent.decisions < decisions:
        sim = simpy.Environment()
        simulation.build(sim, BareAgents(lambda sim=sim: BareAgent(sim)), rng)
        sim.run(until=simulation.horizon)


def collect(simulation):
    source = EnvFactory(simulation).open(DEFAULT_ENVS)
    actor, decisions = RandomActor(source.action_space, 0), 0
    collector = Collector(source, Objective(source.metadata["gamma"]), seed=0)
    while decisions < DECISIONS:
        while collector.completed < 1024:  # as PPO collects
            collector.advance(actor)
        decisions += len(collector.flush())


def main():
    for name, simulation in [("courier fleet", dispatch()), ("Workshop", workshop)]:
        rivals = {"Sojourn": partial(collect, simulation), "bare": partial(run_bare, simulation)}
        report(name, medians(rivals), "us a decision", 1e6 / DECISIONS)


if __name__ == "__main__":
    main()
