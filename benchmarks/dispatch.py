"""The courier fleet: PPO that follows the clock, against dispatch rules and two ways without it.

Every learner has the same network, settings and number of decisions. Every policy is scored on
the same shifts, by profit per courier-hour.

    python -m benchmarks.dispatch
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from examples import dispatch as city
from sojourn.analysis.evaluate import evaluate
from sojourn.api import prepare
from sojourn.core.nested import take
from sojourn.scenarios.intervals import estimate_mean
from sojourn.sources.base import Arrivals
from sojourn.sources.factory import EnvFactory

GAMMA = 0.5 ** (1 / city.HALF_LIFE)
RULES = {
    "first come, first served": city.first_come_first_served,
    "nearest first": city.nearest_first,
    "best fare a minute": city.best_fare_a_minute,
}


class Untimed:
    """A source as a library without durations sees it. With `survival`, the known workaround:
    an action of duration d ends the episode with probability 1 - survival**d.

    After such an ending the courier carries on from where it is, as a new episode.
    """

    def __init__(self, source, survival):
        self._source, self._survival = source, survival

    def __getattr__(self, name):
        return getattr(self._source, name)

    def reset(self, seed):
        self._rng = np.random.default_rng(seed)
        return self._source.reset(seed)

    def step(self, streams, actions):
        timed = self._source.step(streams, actions)
        dies = ~timed.first & (self._rng.random(len(timed)) >= self._survival**timed.duration)
        arrivals = replace(
            timed, duration=np.ones(len(timed)), events=None, terminated=timed.terminated | dies
        )
        again = np.flatnonzero(dies & ~timed.terminated & ~timed.truncated)
        zeros, no = np.zeros(len(again)), np.zeros(len(again), bool)
        obs, mask = take(timed.obs, again), timed.mask[again]
        starts = Arrivals(timed.stream[again], obs, ~no, zeros, zeros, no, no, no, mask)
        return Arrivals.join([arrivals, starts])


class UntimedFactory(EnvFactory):
    def __init__(self, env, survival=1.0):
        super().__init__(env)
        self.survival = survival

    def open(self, copies, workers=0):
        return Untimed(super().open(copies, workers), self.survival)


def learners(blind_gamma):
    """For each, its gamma and how it sees the simulation."""
    return {
        "PPO": (GAMMA, EnvFactory(city.dispatch)),
        "PPO, duration-blind": (blind_gamma, UntimedFactory(city.dispatch)),
        "PPO, random endings": (1.0, UntimedFactory(city.dispatch, survival=GAMMA)),
    }


def trained_policy(gamma, factory, decisions, seed):
    with tempfile.TemporaryDirectory() as folder:
        loop = prepare(
            city.dispatch,
            algo="ppo",
            gamma=gamma,
            decisions=decisions,
            seed=seed,
            envs=64,
            out=Path(folder, "run.db"),
            keep="none",
            progress=False,
        )
        loop.training.config.factory = factory
        return loop.run().policy()


def profit(policy, shifts, seed):
    return 60 * evaluate(city.dispatch, policy, episodes=shifts, seed=seed).reward_rate.mean


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--decisions", type=int, default=100_000)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--shifts", type=int, default=200, help="courier shifts for each score")
    parser.add_argument("--blind-gamma", type=float, default=0.85, help="per decision")
    arguments = parser.parse_args()
    seeds, shifts = range(arguments.seeds), arguments.shifts

    print(f"{'':26}{'profit an hour':>16}{'PPO leads by':>16}  (95% intervals over seeds)")
    scores = {}

    def report(name, policies):
        scores[name] = np.array(
            [profit(policy, shifts, 1 + i) for i, policy in enumerate(policies)]
        )
        lead = "" if name == "PPO" else estimate_mean(scores["PPO"] - scores[name])
        print(f"{name:26}{estimate_mean(scores[name])!s:>16}{lead!s:>16}", flush=True)

    for name, (gamma, factory) in learners(arguments.blind_gamma).items():
        report(name, (trained_policy(gamma, factory, arguments.decisions, seed) for seed in seeds))
    for name, policy in RULES.items():
        report(name, [policy] * len(seeds))


if __name__ == "__main__":
    main()
