"""How much of a SimPy model's own speed is left when Sojourn collects from it.

Both sides run the same model with random allowed actions. The bare side has no Sojourn in its
loop: its agents answer themselves, add up their rewards and record nothing.

    python -m benchmarks.simpy_rate
"""

import random
import time
from collections import defaultdict

import numpy as np
import simpy

from examples.dispatch import dispatch
from examples.workshop_simpy import workshop
from sojourn.sources.collector import Collector
from sojourn.sources.recipe import Recipe
from sojourn.training.evaluation import random_actor

DECISIONS = 20_000
REPEATS = 5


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


def bare_rate(simulation):
    BareAgent.decisions, rng, start = 0, np.random.default_rng(0), time.process_time()
    random.seed(0)
    while BareAgent.decisions < DECISIONS:
        sim = simpy.Environment()
        simulation._build(sim, defaultdict(lambda sim=sim: BareAgent(sim)), rng)
        sim.run(until=simulation._horizon)
    return BareAgent.decisions / (time.process_time() - start)


def collected_rate(simulation, copies):
    source = Recipe(simulation).open(copies)
    actor, decisions, start = random_actor(source, 0), 0, time.process_time()
    collector = Collector(source, source.metadata["gamma"], seed=0)
    while decisions < DECISIONS:
        decisions += len(collector.step(actor))
    return decisions / (time.process_time() - start)


def main():
    print(f"Decisions a CPU second, the best of {REPEATS}")
    for name, simulation in [("workshop", workshop), ("dispatch", dispatch())]:
        bare = max(bare_rate(simulation) for _ in range(REPEATS))
        print(f"{name:10} bare       {bare:9,.0f}")
        for copies in (16, 64):
            rate = max(collected_rate(simulation, copies) for _ in range(REPEATS))
            print(f"{name:10} {copies} copies  {rate:9,.0f}  {rate / bare:.0%}")


if __name__ == "__main__":
    main()
