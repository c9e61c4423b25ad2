"""Small continuous-time chains with a limit: as envs of three kinds, and solved exactly."""

import itertools
import random
from collections import Counter
from functools import cached_property, partial

import gymnasium
import numpy as np
import simpy
from gymnasium.spaces import Box, Discrete
from scipy import optimize

import sojourn


class Chain:
    """`moves(state, action)` gives the rate of each next state, and `rates` the cost and the KPI.

    Someone decides at every event. The cost is to be low, and the KPI is a level with a limit.
    """

    length, kind = 1000, "at_most"

    @property
    def goals(self):
        return {"measure": "cost", self.kind: {"limited": self.bound}}

    @property
    def env(self):
        return sojourn.Model(partial(self.play))

    def play(self, agents, seed):
        rng, state, now = random.Random(seed), self.states[0], 0.0
        agents.clock = lambda: now
        while now < self.length:
            action = agents["owner"].ask(self.features(state), among=range(self.actions))
            for name, level in zip(("cost", "limited"), self.rates(state, action), strict=True):
                agents.set_level(name, level)
            state, time = self.next(state, action, rng)
            now = min(now + time, self.length)

    def features(self, state):
        return {f"x{i}": each for i, each in enumerate(state)}

    def next(self, state, action, rng):
        moves = self.moves(state, action)
        (following,) = rng.choices(list(moves), moves.values())
        return following, rng.expovariate(sum(moves.values()))

    def keeps(self, figure):
        return figure <= self.bound if self.kind == "at_most" else figure >= self.bound

    def judge(self, policy):
        """The gap to the best deterministic policy that keeps the limit, and the limited KPI."""
        cost, figure = self.figures_of(partial(self.action_of, policy))
        return (cost - self.optimum) / abs(self.optimum), figure

    def action_of(self, policy, state):
        return policy(self.features(state))

    def figures_of(self, rule):
        """In the long run from the first state, by a faint chance of starting again."""
        rows = [i * self.actions + int(rule(state)) for i, state in enumerate(self.states)]
        flows, rates = (table[rows] for table in self._tables)
        shares = np.linalg.solve(1e-9 * np.eye(len(rows)) - flows.T, 1e-9 * np.eye(len(rows))[0])
        return shares @ rates

    @cached_property
    def optimum(self):
        """The linear program over shares of time (Altman, 1999), with one action in each state."""
        (flows, rates), count = self._tables, len(self.states)
        size, holds = len(flows), optimize.LinearConstraint

        def on_shares(matrix):
            return np.hstack([np.atleast_2d(matrix), 0 * np.atleast_2d(matrix)])

        bounds = (-np.inf, self.bound) if self.kind == "at_most" else (self.bound, np.inf)
        choices = np.kron(np.eye(count), np.ones(self.actions))
        scale = 1e3  # so that the solver's tolerance is small beside a rare state's share
        constraints = [
            holds(on_shares(flows.T), 0, 0),
            holds(on_shares(np.ones(size)), scale, scale),
            holds(on_shares(rates[:, 1] / scale), *bounds),
            holds(np.hstack([np.eye(size), -scale * np.eye(size)]), -np.inf, 0),
            holds(np.hstack([0 * choices, choices]), 1, 1),
        ]
        integrality = np.repeat([0, 1], size)
        costs = on_shares(rates[:, 0])[0] / scale
        return optimize.milp(costs, constraints=constraints, integrality=integrality).fun

    @cached_property
    def _tables(self):
        numbers = {state: number for number, state in enumerate(self.states)}
        pairs = list(itertools.product(self.states, range(self.actions)))
        flows = np.zeros((len(pairs), len(numbers)))
        for row, (state, action) in enumerate(pairs):
            for following, rate in self.moves(state, action).items():
                flows[row, numbers[following]] += rate
                flows[row, numbers[state]] -= rate
        return flows, np.array([self.rates(*pair) for pair in pairs], float)


class ChainEnv(gymnasium.Env):
    """The cost is its reward, and it reports the KPI at the end, or else with each step."""

    def __init__(self, chain):
        self.chain, self.metadata = chain, {"objective": "average"}
        self.observation_space = Box(-np.inf, np.inf, (len(chain.states[0]),))
        self.action_space = Discrete(chain.actions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rng = random.Random(int(self.np_random.integers(2**62)))
        self.state, self.now, self.area = self.chain.states[0], 0.0, 0.0
        return np.float32(self.state), {}

    def step(self, action):
        cost, level = self.chain.rates(self.state, action := int(action))
        self.state, time = self.chain.next(self.state, action, self.rng)
        self.now, self.area = self.now + time, self.area + level * time
        is_over, info = self.now >= self.chain.length, {"duration": time}
        if self.chain.reports_each_step:
            info["kpis"] = {"limited": level}
        elif is_over:
            info["kpis"] = {"limited": self.area / self.now}
        return np.float32(self.state), -cost * time, False, is_over, info


class PaidChain(Chain):
    """Its cost is a reward, and it observes an array."""

    reports_each_step = False

    @property
    def goals(self):
        return {self.kind: {"limited": self.bound}}

    @property
    def env(self):
        return partial(ChainEnv, self)

    def action_of(self, policy, state):
        return policy(np.float32(state))


class FastServer(Chain):
    """M/M/1 at a load of 0.9. The server may work twice as fast, for 22% of the time."""

    states, actions, bound = [(jobs,) for jobs in range(41)], 2, 0.22
    arrival = 0.9

    def moves(self, state, is_fast):
        (jobs,) = state
        return {(min(jobs + 1, 40),): self.arrival} | ({(jobs - 1,): 1 + is_fast} if jobs else {})

    def rates(self, state, is_fast):
        return state[0], is_fast


class Admission(PaidChain):
    """Two classes call ten lines. The cheap one is to find them open for 60% of the time."""

    states, actions, bound, kind = [(busy,) for busy in range(11)], 2, 0.6, "at_least"
    length = 60

    def moves(self, state, admits):
        (busy,) = state
        up = {(busy + 1,): 6 + 6 * admits} if busy < 10 else {}
        return up | ({(busy - 1,): busy} if busy else {})

    def rates(self, state, admits):
        is_open = state[0] < 10
        return -is_open * (6 * 10 + 6 * admits), is_open * admits


class TwoQueues(PaidChain):
    """One server. The first queue is to be short, while the second may hold 1.2 on average."""

    states, actions, bound = list(itertools.product(range(7), repeat=2)), 2, 1.2

    @property
    def env(self):
        space = Box(0, 6, (2,))
        return sojourn.Simulation(self.build, space, Discrete(2), self.length, objective="average")

    def build(self, sim: simpy.Environment, agents, rng):
        def server(rng, state):
            while True:
                action = int((yield agents["server"].decide(state)))
                cost, level = self.rates(state, action)
                agents.set_reward_rate(-cost)
                agents.set_level("limited", level)
                state, time = self.next(state, action, rng)
                yield sim.timeout(time)

        sim.process(server(random.Random(int(rng.integers(2**62))), self.states[0]))

    def moves(self, state, serves):
        a, b = state
        moves = {(min(a + 1, 6), b): 0.35}
        moves[a, min(b + 1, 6)] = moves.get((a, min(b + 1, 6)), 0) + 0.35
        if a or b:
            moves[(a, b - 1) if b and (serves or not a) else (a - 1, b)] = 1
        return moves

    def rates(self, state, serves):
        return state


class MakeToStock(Chain):
    """A machine that is off, slow or dear. Stock is to be on hand for 95% of the time."""

    states, actions, bound, kind = [(stock,) for stock in range(21)], 3, 0.95, "at_least"

    def moves(self, state, speed):
        (stock,) = state
        moves = {(max(stock - 1, 0),): 1.0}
        return moves | ({(stock + 1,): (0, 1.1, 2)[speed]} if speed and stock < 20 else {})

    def rates(self, state, speed):
        return 0.3 * state[0] + (0, 0.5, 4)[speed], state[0] > 0


class Repairs(PaidChain):
    """Two machines that wear, and one fitter. On average 0.06 of them may be broken."""

    states, actions, bound = list(itertools.product(range(5), repeat=2)), 3, 0.06

    def moves(self, state, mends):
        moves = {}
        for index, wear in enumerate(state):
            following = 0 if mends == index + 1 else min(wear + 1, 4)
            key = (following, state[1]) if index == 0 else (state[0], following)
            rate = (0.5 if wear == 4 else 1.5) if mends == index + 1 else (0.3, 0.5)[index]
            moves[key] = moves.get(key, 0) + rate
        return moves

    def rates(self, state, mends):
        working = sum(wear < 4 and mends != index + 1 for index, wear in enumerate(state))
        return -working + 0.5 * (mends > 0 and state[mends - 1] < 4) * 4, state.count(4)


class Transmitter(PaidChain):
    """Packets wait for a channel that is now poor and now good. It may send for 45% of the time.

    Events come at a constant rate, so a mean over steps is one over time.
    """

    states, actions, bound = list(itertools.product(range(13), (0, 1))), 2, 0.45
    reports_each_step = True

    def moves(self, state, sends):
        (packets, is_good), moves = state, Counter()
        success = (0.4, 1.2)[is_good] * sends * (packets > 0)
        moves[min(packets + 1, 12), is_good] += 0.4
        moves[packets, 1 - is_good] += 0.3
        moves[max(packets - 1, 0), is_good] += success
        moves[state] += 1.2 - success
        return moves

    def rates(self, state, sends):
        return state[0], sends


PROBLEMS = {
    "fast-server": FastServer(),
    "admission": Admission(),
    "two-queues": TwoQueues(),
    "make-to-stock": MakeToStock(),
    "repairs": Repairs(),
    "transmitter": Transmitter(),
}


class PricedServer(FastServer, PaidChain):
    """Speed costs 10 for each unit of time."""

    goals, env, action_of = {}, PaidChain.env, PaidChain.action_of

    def __init__(self, demand):
        self.arrival = 0.9 * demand

    def rates(self, state, is_fast):
        return state[0] + 10 * is_fast, is_fast


def priced_server(demand=1.0):
    return ChainEnv(PricedServer(demand))


def vary_gap(**options):
    """How far a policy that is trained over a range of demands is from the best one threshold."""
    run = sojourn.train(priced_server, vary={"demand": (0.6, 1.6)}, **options)
    chains = [PricedServer(demand) for demand in np.linspace(0.625, 1.575, 20)]

    def cost_of(rule):
        return np.mean([chain.figures_of(rule)[0] for chain in chains])

    best = min(cost_of(lambda state, k=k: state[0] >= k) for k in range(1, 12))
    return cost_of(partial(chains[0].action_of, run.policy())) / best - 1


def offers(agents, seed):
    """Twenty jobs, each worth 0 to 1, and each taking a unit of effort if it is done.

    With effort for a share b of them, the best gain is b - b^2 / 2, and its slope is 1 - b.
    """
    rng = random.Random(seed)
    for _ in range(20):
        takes = agents["owner"].ask({"worth": (worth := rng.random())}, among=[0, 1])
        agents.record("gain", worth * takes)
        agents.record("effort", takes)
        agents.record("missed", worth * (1 - takes))


def shop(agents, seed, demand=1.0):
    """Each hour of overtime takes 10 off the wait."""
    rng = random.Random(seed)
    hours = agents["boss"].ask({"x": 0}, between=(0.0, 2.0), usual=0.0)
    return {
        "wait": 30 * demand - 10 * hours + rng.gauss(0, 1),
        "overtime": hours + rng.gauss(0, 0.1),
    }


def working(hours):
    return lambda features, allowed=None: hours
