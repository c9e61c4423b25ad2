"""Problems with continuous states, whose gaps are simulated. The defaults were tuned on these."""

import random
from collections import deque

import gymnasium
import numpy as np
from gymnasium.spaces import Box

import sojourn

TEST_SEED = 1002


class Simulated(gymnasium.Env):
    """The gap is from `rule`, on the same scenarios."""

    warmup, scenarios = 0, 96

    def env(self):
        return type(self)()

    def gap(self, policy):
        policies = {"learned": policy, "rule": self.rule}
        result = sojourn.compare(
            self.env, policies, scenarios=self.scenarios, warmup=self.warmup, seed=TEST_SEED
        )
        return result.mean("learned").mean / result.mean("rule").mean - 1

    def rule_gap(self):
        return 0.0

    def best_rule(self):
        return self.rule

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rng, self.day = random.Random(int(self.np_random.integers(2**62))), 0
        self.begin()
        return self.observe(), {}


class SerialChain(Simulated):
    """Example 6.1 of Snyder and Shen. Its rule is optimal (Clark and Scarf, 1960), at 47.67."""

    observation_space, action_space = Box(-np.inf, np.inf, (4,)), Box(0, 15, (3,))
    metadata, warmup = {"objective": "average"}, 20

    def begin(self):
        self.stock, self.coming = (1.0, 5.0, 5.0), 5.0

    def observe(self):
        return np.array([*self.stock, self.coming], np.float32)

    def step(self, action):
        (first, second, third), orders = self.stock, action.tolist()
        down, middle = min(orders[0], second), min(orders[1], third)
        first += down - self.rng.gauss(5, 1)
        self.stock = first, second, third = (
            first,
            second - down + middle,
            third - middle + self.coming,
        )
        cost = (7 * first if first > 0 else -37.12 * first) + 4 * second + 2 * third
        self.coming, self.day = orders[2], self.day + 1
        return self.observe(), -cost, False, self.day == 500, {}

    @staticmethod
    def rule(obs, mask):
        echelons = obs.cumsum()[[0, 1, 3]]
        return (np.float32([6.49, 12.02, 22.70]) - echelons).clip(0, 15)


class LongLeadTime(Simulated):
    """Orders take 14 days and have a fixed cost. No optimum is known; its (s, S) rule costs 329."""

    observation_space, action_space = Box(0, np.inf, (2,)), Box(0, 10_000, (1,))
    metadata = {"objective": "average"}  # noqa: RUF012
    scenarios = 400  # a lost sale is rare, and costs much

    def begin(self):
        self.stock, self.coming = 6000.0, deque([0.0] * 14)

    def observe(self):
        return np.array([self.stock, self.stock + sum(self.coming)], np.float32)

    def step(self, action):
        self.coming.append(order := action.item())
        self.stock += self.coming.popleft() - max(self.rng.gauss(350, 190), 0)
        lost, self.stock, self.day = max(-self.stock, 0), max(self.stock, 0), self.day + 1
        cost = 100 * (order > 0) + 0.1 * self.stock + 400 * lost
        return self.observe(), -cost, False, self.day == 730, {}

    @staticmethod
    def rule(obs, mask):
        return np.float32([8200 - obs[1] if obs[1] <= 7300 else 0])


class CartPole:
    """The most that an episode can score is 500."""

    def env(self):
        return gymnasium.make("CartPole-v1")

    def gap(self, policy):
        result = sojourn.compare(self.env, {"it": policy}, scenarios=48, seed=TEST_SEED)
        return 1 - result.mean("it", "score").mean / 500

    def rule_gap(self):
        return self.gap(lambda obs, mask: int(obs @ [0.1, 0.5, 10, 2] > 0))
