"""The kinds of problem that the defaults were developed on. `rng` draws an instance's numbers."""

import itertools
import math
from functools import partial

from gymnasium.spaces import Discrete, MultiBinary

from benchmarks.suite.markov import Markov, changed, poisson, shares


class Polling(Markov):
    """One machine, three queues and set-ups. The state: the queues, its place and its task."""

    ARRIVALS, SERVICES, SET_UPS, HOLDING = (0.5, 0.25, 0.1), (0.5, 1, 2), (0.5, 1, 1), (4, 2, 1)
    start, action_space, is_exponential = (0, 0, 0, 0, "free"), Discrete(3), True

    def decides(self, state):
        return state[4] == "free"

    def observe(self, state):
        return *state[:3], state[3] == 0, state[3] == 1, state[3] == 2

    def act(self, state, queue):
        if queue is None:
            return state, 0
        task = "set up" if queue != state[3] else "serve" if state[queue] else "free"
        return (*state[:3], queue, task), 0

    def _rates(self, after):
        times = {"serve": self.SERVICES, "set up": self.SET_UPS}.get(after[4])
        return *self.ARRIVALS, 1 / times[after[3]] if times else 0

    def mean_time(self, after):
        return 1 / sum(self._rates(after))

    def cost_rate(self, after):
        return 4 * after[0] + 2 * after[1] + after[2]

    def chances(self, after):
        return [shares(self._rates(after))]

    def advance(self, after, event):
        if event < 3:
            return (after, -100) if after[event] == 19 else (changed(after, event, 1), 0)
        return (*changed(after, after[3], -(after[4] == "serve"))[:4], "free"), 0

    def rules(self):
        yield lambda s: s[3] if s[s[3]] else next((q for q in range(3) if s[q]), s[3])


class Maintenance(Markov):
    """Parts that wear and seldom fail, at great cost. Replacing several at once saves a set-up."""

    FAILING = (0, 0.0005, 0.002, 0.01, 0.05)

    def __init__(self, rng=None):
        self.wearing, self.set_up, self.failure = (0.1, 0.15, 0.2, 0.25, 0.3), 40, 500
        if rng:
            self.wearing = [rng.uniform(0.05, 0.3) for _ in range(4)]
            self.set_up, self.failure = rng.uniform(20, 80), rng.uniform(300, 1500)
        self.start, self.action_space = (0,) * len(self.wearing), MultiBinary(len(self.wearing))

    def act(self, wear, replace):
        left = tuple(0 if new else old for old, new in zip(wear, replace, strict=True))
        return (left, any(replace)), -10 * sum(replace) - self.set_up * any(replace)

    def mean_time(self, after):
        return 1.5 if after[1] else 1.0

    def chances(self, after):
        pairs = zip((self.FAILING[wear] for wear in after[0]), self.wearing, strict=True)
        return [((1 - fails) * (1 - wears), (1 - fails) * wears, fails) for fails, wears in pairs]

    def advance(self, after, *events):
        pairs = zip(after[0], events, strict=True)
        wear = tuple(0 if event == 2 else min(old + event, 4) for old, event in pairs)
        return wear, -self.failure * events.count(2)

    def rules(self):
        def rule(must, may, wear):
            return tuple(int(max(wear) >= must and each >= may) for each in wear)

        return (partial(rule, must, may) for must in (3, 4) for may in range(1, must + 1))


class Perishable(Markov):
    """Stock that keeps for three days and takes one to come. The state: the stock by its age."""

    start = (0, 0, 0)

    def __init__(self, rng):
        mean = rng.uniform(2.5, 5)
        self.demand, self.action_space = poisson(mean, 14), Discrete(round(2 * mean) + 3)
        self.shortage, self.waste, self.holding = rng.uniform(4, 12), rng.uniform(3, 10), 0.5

    def act(self, stock, order):
        return (*stock, order), 0

    def chances(self, after):
        return [self.demand]

    def advance(self, after, demand):
        left = []
        for units in after[:3]:
            left.append(max(units - demand, 0))
            demand = max(demand - units, 0)
        cost = self.shortage * demand + self.waste * left[0] + self.holding * (left[1] + left[2])
        return (*left[1:], after[3]), -cost

    def rules(self):
        def order_up_to(level, stock):
            return min(max(level - sum(stock), 0), self.action_space.n - 1)

        return (partial(order_up_to, level) for level in range(4, 20))


class Admission(Markov):
    """Calls of three classes for a pool of lines. The state: those in service, and who calls."""

    start, action_space, is_exponential = (0, 0, 0, 0), Discrete(2), True

    def __init__(self, rng):
        self.lines = rng.randint(8, 14)
        self.service = [rng.uniform(0.5, 2) for _ in range(3)]
        self.arrival = [rng.uniform(0.5, 0.9) * self.lines * rate for rate in self.service]
        self.fee = [rng.uniform(0.7, 1.3) * each for each in (1, 3, 8)]

    def decides(self, state):
        return state[3] is not None

    def observe(self, state):
        return *state[:3], state[3] == 0, state[3] == 1, state[3] == 2

    def act(self, state, admit):
        busy, caller = state[:3], state[3]
        return (changed(busy, caller, 1), self.fee[caller]) if admit else (busy, 0)

    def _rates(self, busy):
        return *self.arrival, *(
            count * rate for count, rate in zip(busy, self.service, strict=True)
        )

    def mean_time(self, busy):
        return 1 / sum(self._rates(busy))

    def chances(self, busy):
        return [shares(self._rates(busy))]

    def advance(self, busy, event):
        if event >= 3:
            return (*changed(busy, event - 3, -1), None), 0
        return (*busy, event if sum(busy) < self.lines else None), 0

    def rules(self):
        def trunk_reservation(spare, state):
            return int(self.lines - sum(state[:3]) > spare[state[3]])

        levels = itertools.product((0, 2, 4, 7, 14), (0, 1, 2, 4), (0,))
        return (partial(trunk_reservation, spare) for spare in levels)


class Routing(Markov):
    """Jobs for three unlike servers, each with its own queue. The state ends: has one just come?"""

    start, action_space, is_exponential = (0, 0, 0, True), Discrete(3), True

    def __init__(self, rng):
        self.service = [rng.uniform(2, 4), rng.uniform(0.8, 1.5), rng.uniform(0.2, 0.6)]
        self.arrival = rng.uniform(0.7, 0.85) * sum(self.service)

    def decides(self, state):
        return state[3]

    def observe(self, state):
        return state[:3]

    def act(self, state, server):
        if server is None:
            return state[:3], 0
        return (state[:3], -50) if state[server] == 19 else (changed(state[:3], server, 1), 0)

    def _rates(self, queues):
        pairs = zip(self.service, queues, strict=True)
        return *(rate if jobs else 0 for rate, jobs in pairs), self.arrival

    def mean_time(self, queues):
        return 1 / sum(self._rates(queues))

    def cost_rate(self, queues):
        return sum(queues)

    def chances(self, queues):
        return [shares(self._rates(queues))]

    def advance(self, queues, event):
        return ((*queues, True) if event == 3 else (*changed(queues, event, -1), False)), 0

    def rules(self):
        def least_delay(power, state):
            return min(range(3), key=lambda k: (state[k] + 1) / self.service[k] ** power)

        return (partial(least_delay, power) for power in (0.6, 0.8, 1))


class Staffing(Markov):
    """A day of 24 hours with two peaks. The state: the hour, the backlog and the staff."""

    start, action_space, length = (0, 0, 1), Discrete(9), None

    def __init__(self, rng):
        peaks = [
            (rng.uniform(8, 11), rng.uniform(6, 10)),
            (rng.uniform(16, 20), rng.uniform(7, 12)),
        ]
        self.means = [
            1 + sum(height * math.exp(-((hour - at) ** 2) / 6) for at, height in peaks)
            for hour in range(24)
        ]
        self.arrivals = [poisson(mean, 24) for mean in self.means]
        self.waiting, self.change = rng.uniform(0.6, 1.5), rng.uniform(0.3, 1)

    def act(self, state, staff):
        return (*state[:2], staff), -staff - self.change * abs(staff - state[2])

    def chances(self, after):
        return [self.arrivals[after[0]]]

    def advance(self, after, arrivals):
        hour, backlog = after[0] + 1, max(after[1] + arrivals - 2 * after[2], 0)
        if hour == 24:
            return None, -5 * backlog
        return (hour, min(backlog, 40), after[2]), -self.waiting * backlog - 9 * max(
            backlog - 40, 0
        )

    def rules(self):
        def square_root_staffing(safety, catching_up, state):
            mean = self.means[state[0]]
            return min(round((mean + safety * mean**0.5 + catching_up * state[1]) / 2), 8)

        settings = itertools.product((0, 0.3, 0.6, 1), (0.25, 0.5, 1))
        return (partial(square_root_staffing, *each) for each in settings)
