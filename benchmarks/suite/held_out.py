"""The kinds that were set aside before any tuning. Do not run them while you change a default."""

import itertools
import math
from functools import partial

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from benchmarks.suite.markov import Markov, changed, poisson, shares


class DualSourcing(Markov):
    """A dear supplier who is quick, and a cheap one who takes two periods. Demand waits."""

    start, action_space = (0, 0), MultiDiscrete([6, 6])

    def __init__(self, rng):
        self.demand = poisson(rng.uniform(1.8, 2.8), 8)
        self.backlog, self.premium = rng.uniform(9, 25), rng.uniform(1.5, 5)

    def act(self, state, orders):
        return (state[0] + orders[0], state[1], orders[1]), -self.premium * orders[0]

    def chances(self, after):
        return [self.demand]

    def advance(self, after, demand):
        stock = after[0] - demand
        cost = stock if stock > 0 else -self.backlog * stock
        return (min(max(stock + after[1], -15), 25), after[2]), -cost

    def rules(self):
        def dual_index(quick, slow, state):
            now = min(max(quick - state[0], 0), 5)
            return now, min(max(slow - sum(state) - now, 0), 5)

        return (partial(dual_index, *each) for each in itertools.product(range(2, 7), range(5, 13)))


class Batching(Markov):
    """An oven for two families, which bakes one at a time. The state: the queues, and its load."""

    start, action_space, is_exponential, has_masks = (0, 0, None), Discrete(3), True, True

    def __init__(self, rng):
        self.size, self.baking = rng.randint(4, 7), [rng.uniform(0.8, 1.2), rng.uniform(1.2, 2)]
        self.arrival = [rng.uniform(0.2, 0.3) * self.size / time for time in self.baking]
        self.holding, self.firing = [1, rng.uniform(1, 4)], rng.uniform(4, 16)

    def decides(self, state):
        return state[2] is None

    def allowed(self, state):
        return [*(family for family in range(2) if state[family]), 2]

    def observe(self, state):
        return state[:2]

    def act(self, state, family):
        if family in (None, 2):
            return state, 0
        return (*changed(state[:2], family, -min(state[family], self.size)), family), -self.firing

    def _rates(self, after):
        return *self.arrival, 0 if after[2] is None else 1 / self.baking[after[2]]

    def mean_time(self, after):
        return 1 / sum(self._rates(after))

    def cost_rate(self, after):
        return self.holding[0] * after[0] + self.holding[1] * after[1]

    def chances(self, after):
        return [shares(self._rates(after))]

    def advance(self, after, event):
        if event == 2:
            return (*after[:2], None), 0
        return (after, -100) if after[event] == 30 else (changed(after, event, 1), 0)

    def rules(self):
        def least_batch(least, state):
            family = max(range(2), key=lambda each: state[each] * self.holding[each])
            return family if state[family] >= least else 2

        return (partial(least_batch, least) for least in range(1, self.size + 1))


class Pricing(Markov):
    """A stock to sell before a deadline, at any price (Gallego and van Ryzin, 1994)."""

    length = None

    def __init__(self, rng):
        self.start, self.worth = (rng.randint(40, 80), rng.randint(5, 12)), rng.uniform(20, 200)
        self.action_space = Box(0, np.float32(5 * self.worth), (1,))

    def allowed(self, state):
        return [(price,) for price in np.linspace(0, 5 * self.worth, 201).tolist()]

    def act(self, state, price):
        return (*state, price[0]), 0

    def chances(self, after):
        sells = 0.9 * math.exp(-after[2] / self.worth)
        return [(1 - sells, sells)]

    def advance(self, after, sold):
        state = after[0] - 1, after[1] - sold
        return state if all(state) else None, sold * after[2]

    def rules(self):
        return (lambda _, price=price: price for price in self.allowed(self.start)[30:100:4])


class Storage(Markov):
    """A battery that trades at prices with a daily peak. The state: hour, charge and market."""

    start, action_space, has_masks, length = (0, 0, 2), Discrete(5), True, 960

    def __init__(self, rng):
        self.capacity, self.efficiency = rng.randint(6, 12), rng.uniform(0.8, 0.92)
        peak, height, self.swing = rng.uniform(16, 20), rng.uniform(10, 25), rng.uniform(5, 12)
        self.usual = [50 + height * math.cos((hour - peak) * math.tau / 24) for hour in range(24)]

    def price(self, state):
        return self.usual[state[0]] + self.swing * (state[2] - 2)

    def allowed(self, state):
        return [each for each in range(5) if 0 <= state[1] + each - 2 <= self.capacity]

    def observe(self, state):
        return state[0], state[1], self.price(state)

    def act(self, state, action):
        bought = action - 2
        paid = bought * self.price(state) * (self.efficiency if bought < 0 else 1)
        return changed(state, 1, bought), -paid

    def chances(self, after):
        down, up = 0.1 * after[2], 0.1 * (4 - after[2])
        return [(down, 1 - down - up, up)]

    def advance(self, after, move):
        return ((after[0] + 1) % 24, after[1], after[2] + move - 1), 0

    def rules(self):
        def two_prices(low, high, state):
            price, allowed = self.price(state), self.allowed(state)
            return allowed[-1] if price < low else allowed[0] if price > high else 2

        settings = itertools.product(range(32, 52, 4), range(52, 72, 4))
        return (partial(two_prices, *each) for each in settings)


class Dispatch(Markov):
    """Six ambulances for eight districts. The state: who is busy, and where the call is from."""

    start, action_space, is_exponential, has_masks = (0,) * 7, Discrete(6), True, True

    def __init__(self, rng):
        bases, self.districts = ([(rng.random(), rng.random()) for _ in range(n)] for n in (6, 8))
        self.distance = [[math.dist(base, place) for base in bases] for place in self.districts]
        self.calls = [2.5 * each for each in shares([rng.random() ** 2 + 0.05 for _ in range(8)])]

    def decides(self, state):
        return state[6] is not None

    def allowed(self, state):
        return [each for each in range(6) if not state[each]]

    def observe(self, state):
        return *state[:6], *self.districts[state[6]]

    def act(self, state, unit):
        if unit is None:
            return state[:6], 0
        return changed(state[:6], unit, 1), -(self.distance[state[6]][unit] ** 2)

    def mean_time(self, busy):
        return 1 / (sum(self.calls) + sum(busy))

    def chances(self, busy):
        return [shares([*self.calls, *busy])]

    def advance(self, busy, event):
        if event >= 8:
            return (*changed(busy, event - 8, -1), None), 0
        return ((*busy, None), -2) if all(busy) else ((*busy, event), 0)

    def rules(self):
        yield lambda state: min(self.allowed(state), key=self.distance[state[6]].__getitem__)
