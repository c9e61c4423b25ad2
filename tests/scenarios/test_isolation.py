"""Scenarios cannot touch each other through a rule's state, a module's state or a generator."""

import itertools
import random
from functools import partial
from pathlib import Path
from random import expovariate

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from numpy.random import exponential

import sojourn
from sojourn.sources.simpy import Simulation

SLOW = pytest.mark.slow
SPREADS = [{"workers": 2}, pytest.param({"cluster": "local:2"}, marks=SLOW)]


def first(obs, mask):
    return 0


class TwoServers(gymnasium.Env):
    """Each of 100 jobs pays 1 if it goes to another server than the last. The first is due at 0."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.last, self.left = 1, 100
        return np.float32([0]), {}

    def step(self, action):
        pay, self.last, self.left = float(action != self.last), action, self.left - 1
        return np.float32([0]), pay, not self.left, False, {}


TURN = 1


def by_global(obs, mask):
    global TURN
    TURN = 1 - TURN
    return TURN


def by_closure():
    calls = -1

    def rule(obs, mask):
        nonlocal calls
        calls += 1
        return calls % 2

    return rule


def by_default_argument(obs, mask, seen=[]):  # noqa: B006
    seen.append(obs)
    return (len(seen) - 1) % 2


def by_iterator():
    turns = iter([0, 1] * 100_000)
    return lambda obs, mask: next(turns)


def by_array():
    uses = np.zeros(2)

    def rule(obs, mask):
        uses[server := uses.argmin()] += 1
        return server

    return rule


class ByAttribute:
    def __init__(self):
        self.turn = 1

    def __call__(self, obs, mask):
        self.turn = 1 - self.turn
        return self.turn


class BySlot:
    __slots__ = ("turn",)
    __init__, choose = ByAttribute.__init__, ByAttribute.__call__


class ByClass:
    turn = 1

    @classmethod
    def choose(cls, obs, mask):
        cls.turn = 1 - cls.turn
        return cls.turn


def by_generator():
    turns = (turn % 2 for turn in itertools.count())  # which nothing can copy
    return lambda obs, mask: next(turns)


ROUND_ROBINS = {
    "global": lambda: by_global,
    "closure": by_closure,
    "default argument": lambda: by_default_argument,
    "iterator": by_iterator,
    "array": by_array,
    "attribute": ByAttribute,
    "slot": lambda: BySlot().choose,
    "class": lambda: ByClass.choose,
    "partial": lambda: partial(ByAttribute.__call__, ByAttribute()),
    "generator": by_generator,
}


@pytest.mark.parametrize("kind", ROUND_ROBINS)
def test_each_scenario_has_a_round_robin_of_its_own(kind):
    rule = ROUND_ROBINS[kind]()
    table = sojourn.compare(TwoServers, {"a": rule, "b": rule}, scenarios=18).table
    assert set(table["score"]) == {100}


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.guard
def test_so_it_has_in_other_processes(spread):
    rules = {"closure": by_closure(), "object": ByAttribute()}
    assert set(sojourn.compare(TwoServers, rules, scenarios=35, **spread).table["score"]) == {100}


def test_so_it_has_while_it_is_tuned():
    def rule(obs, mask, period=3, calls=[0]):  # noqa: B006
        calls[0] += 1
        return (calls[0] - 1) % period > 0

    result = sojourn.tune(TwoServers, rule, {"period": (1, 5)}, decisions=12_000, scenarios=2)
    assert (result.params, result.comparison.mean("tuned").mean) == ({"period": 2}, 100)


def paying(draw):
    """A model that is paid `draw(rng)` after each of five decisions."""

    def build(sim, agents, rng):
        def process():
            while True:
                yield agents[0].decide([0])
                agents.reward(draw(rng))
                yield sim.timeout(1)

        sim.process(process())

    return Simulation(build, Box(0, 1, (1,)), Discrete(2), 5)


BACKLOG = []


def from_the_backlog(rng):
    BACKLOG.append(rng.random())
    return sum(BACKLOG)


@pytest.mark.parametrize("spread", [{}, *SPREADS])
@pytest.mark.guard
def test_a_list_at_the_top_of_a_module_starts_empty_in_each_scenario(spread):
    def alone(rng, own={}):  # noqa: B006
        own[rng] = own.get(rng, 0) + rng.random()
        return own[rng]

    leaky, sound = (
        sojourn.compare(paying(draw), {"a": first, "b": first}, scenarios=20, **options).table
        for draw, options in [(from_the_backlog, spread), (alone, {})]
    )
    np.testing.assert_allclose(leaky, sound)
    assert BACKLOG == []


def test_state_that_only_logs_keeps_every_entry_once():
    log, calls = [], itertools.count()

    def draw(rng):
        log.append((next(calls), pay := rng.random()))
        return pay

    model = paying(draw)
    sojourn.evaluate(model, first, episodes=1, baseline=False)
    overhead = len(log) - 5  # the brief check of the model
    log.clear()
    total = sojourn.evaluate(model, first, episodes=20, baseline=False).score.mean * 20
    assert sum(pay for _, pay in log[overhead:]) == pytest.approx(total)


NUMPY_RNG, PYTHON_RNG = np.random.default_rng(42), random.Random(42)
DRAWS = {
    "from random import": lambda _: expovariate(1),
    "from numpy.random import": lambda _: exponential(),  # noqa: NPY002
    "a module's Generator": lambda _: NUMPY_RNG.exponential(),
    "a module's Random": lambda _: PYTHON_RNG.expovariate(1),
}


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.guard
def test_any_generator_gives_each_scenario_numbers_of_its_own(spread):
    model = paying(lambda rng: sum(draw(rng) for draw in DRAWS.values()))
    here, there = (
        sojourn.compare(model, {"a": first, "b": first}, scenarios=20, **options).table
        for options in ({}, spread)
    )
    assert here.equals(there)
    assert here.loc["a"].equals(here.loc["b"])


@pytest.mark.parametrize("kind", DRAWS)
def test_so_does_each_alone(kind):
    result = sojourn.compare(paying(DRAWS[kind]), {"a": first, "b": first}, scenarios=40)
    assert result.difference("a", "b") == (0, 0, 0)
    assert result.table["score"].nunique() == 40
    assert result.mean("a").mean == pytest.approx(5, abs=1)


def test_a_rules_own_generator_draws_anew_in_each_scenario():
    rng = np.random.default_rng(0)
    result = sojourn.compare(TwoServers, {"a": lambda *_: rng.integers(2)}, scenarios=20)
    assert result.table["score"].nunique() > 5


def test_an_env_that_seeds_itself_once_is_built_anew_and_found_to_be_one_scenario():
    class Stubborn(TwoServers):
        def __init__(self):
            self.rng = np.random.default_rng(42)

        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, float(self.rng.integers(2) == action), *rest

    result = sojourn.compare(Stubborn, {"heads": first, "tails": lambda *_: 1}, scenarios=40)
    assert "all 40 scenarios were the same one" in result.verdict


SHARED = """
import simpy
from gymnasium.spaces import Box, Discrete
from sojourn.sources.simpy import Simulation

wanted = 0

def build(sim, agents, rng):
    def process():
        global wanted
        while True:
            wanted = rng.integers(2)
            agents.reward((yield agents[0].decide([0])) == wanted)
            yield sim.timeout(1)
    sim.process(process())

def peek(obs, mask):
    return wanted

model = Simulation(build, Box(0, 1, (1,)), Discrete(2), 10)
"""


@pytest.mark.parametrize("spread", [{}, {"workers": 2}])
@pytest.mark.guard
def test_a_rule_that_reads_its_models_globals_sees_its_own_scenarios(cli, spread):
    Path("shared.py").write_text(SHARED)
    flags = [f"--{name}={value}" for name, value in spread.items()]
    out = cli("compare", "shared.py:model", "shared.py:peek", "--scenarios=20", *flags).out
    assert "peek has a mean score of 10." in out
