"""How often `compare` names a winner among equal policies, and how often it finds a real lead.

    python -m benchmarks.verdicts [--seeds N] [KIND ...]

Each kind is played with policies whose true means are equal, and then with one policy made better
by three standard errors of its difference from another. The first policy and the last take turns
at being that one, since a skewed cost is easier to judge from one side than from the other.
"""

import argparse
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium
import numpy as np
import simpy
from gymnasium.spaces import Box, Discrete

import sojourn

STANDARD_ERRORS = 3


class Kind(NamedTuple):
    draw: Callable  # from a generator, each policy's reward; or for a rate, rewards and durations
    scenarios: int = 100
    is_rate: bool = False


def queue_waits(rng):
    """Total waits of 30 customers at load 0.9, first come and last come first served."""
    gaps, services = rng.exponential(1, 30), rng.exponential(0.9, (2, 30))

    def total(services, pick):
        sim, line, waits = simpy.Environment(), [], []
        bell = simpy.Container(sim)

        def arrivals():
            for gap in gaps:
                yield sim.timeout(gap)
                line.append(sim.now)
                bell.put(1)

        def server():
            for service in services:
                yield bell.get(1)
                waits.append(sim.now - line.pop(pick))
                yield sim.timeout(service)

        sim.process(arrivals())
        sim.process(server())
        sim.run()
        return -sum(waits)

    return total(services[0], 0), total(services[1], -1)


def erratic_rate(rng):
    return (10, 10), (10 + rng.normal(), rng.choice([1, 19]))


def lumpy_rate(rng):
    time = rng.exponential(5)
    return (2 * 5, 2 * rng.poisson(time)), (5, time)


KINDS = {
    "normal": Kind(lambda rng: rng.normal(size=2)),
    "shared luck": Kind(lambda rng: 100 * rng.normal() + rng.normal(size=2)),
    "5 policies": Kind(lambda rng: rng.normal(size=5), 50),
    "10 policies": Kind(lambda rng: rng.normal(size=10), 30),
    "6 skewed policies": Kind(lambda rng: -rng.gamma(k := 2.0 ** np.arange(-1, 5), 1 / k), 40),
    "exponential cost": Kind(lambda rng: (-1, -rng.exponential())),
    "lognormal, sigma 1": Kind(lambda rng: (-math.exp(0.5), -rng.lognormal(0, 1))),
    "lognormal, sigma 2": Kind(lambda rng: (-math.exp(2), -rng.lognormal(0, 2))),
    "two lognormals": Kind(lambda rng: -rng.lognormal(0, 2, 2)),
    "Pareto, index 2.5": Kind(lambda rng: (-1 / 1.5, -rng.pareto(2.5))),
    "insurance, 3% risk": Kind(lambda rng: (-3, -100 * (rng.random() < 0.03))),
    "two rare failures": Kind(lambda rng: -100 * (rng.random(2) < 0.02)),
    "rate, erratic times": Kind(erratic_rate, is_rate=True),
    "rate, lumpy pay": Kind(lumpy_rate, 30, is_rate=True),
    "queue disciplines": Kind(queue_waits, 20),
    "3 scenarios": Kind(lambda rng: rng.normal(size=2), 3),
    "4 coin tosses": Kind(lambda rng: (0.5, rng.integers(2)), 4),
    "8 skewed scenarios": Kind(lambda rng: (-1, -rng.exponential()), 8),
}


def draw(kind, rng):
    """Each policy's reward and duration."""
    drawn = np.array(kind.draw(rng), float)
    return drawn if kind.is_rate else np.array([drawn, np.ones(len(drawn))])


class Lottery(gymnasium.Env):
    """One decision, which says whose outcome to take. `gains` are added, per unit of time."""

    observation_space = Box(0, 1, (1,))

    def __init__(self, name, gains):
        self.name, self.gains, self.action_space = name, gains, Discrete(len(gains))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        reward, time = draw(KINDS[self.name], self.np_random)[:, action].tolist()
        return np.float32([0]), reward + self.gains[action] * time, True, False, {"duration": time}


def standard_error(kind):
    """Of the difference between the first policy and the last, from many draws."""
    rng = np.random.default_rng(0)
    draws = np.array([draw(kind, rng) for _ in range(1000 * kind.scenarios)])
    rewards, times = draws[:, 0], draws[:, 1]
    errors = (rewards - rewards.sum(0) / times.sum(0) * times) / times.mean(0)
    return (errors[:, 0] - errors[:, -1]).std() / math.sqrt(kind.scenarios), rewards.shape[1]


def compare(name, gains, seed):
    kind, env = KINDS[name], partial(Lottery, name, gains)
    policies = {str(k): lambda obs, mask, k=k: k for k in range(len(gains))}
    measure = "reward_rate" if kind.is_rate else "score"
    return sojourn.compare(env, policies, scenarios=kind.scenarios, seed=seed, measure=measure)


def false_verdicts(name, seeds):
    equal = (0.0,) * draw(KINDS[name], np.random.default_rng(0)).shape[1]
    return np.mean(["is ahead of" in compare(name, equal, seed).verdict for seed in range(seeds)])


def leads_found(name, seeds):
    (error, count), found = standard_error(KINDS[name]), 0
    for seed in range(seeds):
        better, worse = (0, count - 1)[:: 1 if seed % 2 else -1]
        gains = tuple(STANDARD_ERRORS * error * (k == better) for k in range(count))
        found += compare(name, gains, seed).is_ahead(str(better), str(worse))
    return found / seeds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kinds", nargs="*", help=", ".join(KINDS).replace("%", "%%"))
    parser.add_argument("--seeds", type=int, default=300)
    given, rows = parser.parse_args(), []
    for name in given.kinds or KINDS:
        rows.append((false_verdicts(name, given.seeds), leads_found(name, given.seeds)))
        print(f"{name:22} false {rows[-1][0]:6.1%}   found {rows[-1][1]:4.0%}", flush=True)
    false, found = np.mean(rows, axis=0)
    print(f"{'overall':22} false {false:6.1%}   found {found:4.0%}")
