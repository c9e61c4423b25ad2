"""Scenario k of a seed is the same for every policy, however it comes to be played."""

import itertools
import random
import time
import tracemalloc
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import sojourn
from examples import dispatch
from examples.nim import Nim
from sojourn.scenarios.outcomes import MEASURES
from sojourn.sources.simpy import Simulation
from tests.support.envs import Bandit
from tests.support.games import Turns, perfect_nim
from tests.support.outside_state import OneSimulator, drawing

# ruff: noqa: NPY002


def first_allowed(obs, mask):
    return 0 if mask is None else int(np.argmax(mask))


def right_at_the_food(obs, mask):
    """In Snake. It eats only what happens to lie ahead and to the right, and then hits a wall."""
    return int(obs[25] == 0 and obs[26] > 0)


class Lottery(gymnasium.Env):
    """Its score is the first number that it draws, and it draws more for as long as it is told."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def __init__(self, generator=None):
        self.draw = {"random": random.random, "np.random": np.random.rand}.get(generator)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.draws = []
        return 0, {}

    def step(self, action):
        self.draws.append((self.draw or self.np_random.random)())
        is_over = len(self.draws) >= 2 + 3 * action
        return 0, 0.0, is_over, False, {"score": sum(self.draws[:2])}


def vector(mode):
    return SyncVectorEnv([Lottery] * 3, autoreset_mode=mode)


SOURCES = {
    "gymnasium": (Lottery, first_allowed),
    "random": (partial(Lottery, "random"), first_allowed),
    "np.random": (partial(Lottery, "np.random"), first_allowed),
    "shared simulator": (OneSimulator, first_allowed),
    "vector": (partial(vector, AutoresetMode.NEXT_STEP), first_allowed),
    "native vector": ("sojourn/Snake-v0", right_at_the_food),
    "simpy": (partial(dispatch.dispatch, couriers=2), dispatch.nearest_first),
    "simpy on random": (drawing(lambda: random.random()), first_allowed),
    "pettingzoo": (lambda: Turns([]), first_allowed),
}


@pytest.mark.filterwarnings("ignore:.*had no episode")
@pytest.mark.parametrize("source", SOURCES)
def test_a_rule_compared_with_itself_differs_by_exactly_0(source):
    env, rule = SOURCES[source]
    result = sojourn.compare(env, {"a": rule, "other": "random", "b": rule})
    assert {result.difference("a", "b", measure) for measure in MEASURES} == {(0, 0, 0)}
    assert (
        "a and b have the same score in every scenario"
        in sojourn.compare(env, {"a": rule, "b": rule}, scenarios=3, measure="score").verdict
    )
    assert result.table.loc[
        "a", "discounted_return" if "simpy" in source else "score"
    ].nunique() > (source != "shared simulator")
    fewer = sojourn.compare(env, {"a": rule}, scenarios=5).table
    assert fewer.equals(result.table.loc[["a"]].head(5))


@pytest.mark.parametrize(
    "env",
    [
        *(partial(Lottery, g) for g in (None, "random", "np.random")),
        *(partial(vector, m) for m in AutoresetMode),
    ],
)
def test_a_policy_that_draws_more_meets_the_same_scenarios(env):
    rules = {
        "short": lambda *_: 0,
        "long": lambda *_: 1,
        "erratic": lambda *_: int(random.random() < np.random.rand()),
    }
    scores = sojourn.compare(env, rules, scenarios=40, seed=3).table["score"].unstack("policy")
    assert (scores.nunique(axis=1) == 1).all()
    assert scores["short"].nunique() == 40
    alone = sojourn.compare(env, {"erratic": rules["erratic"]}, scenarios=1, seed=3)
    assert alone.mean("erratic").mean == scores["short"][0]
    evaluated = sojourn.evaluate(env, rules["long"], episodes=40, seed=3)
    assert (
        evaluated.score.mean == pytest.approx(scores["short"].mean()) == evaluated.random.score.mean
    )
    assert sojourn.evaluate(env, rules["long"], episodes=40, seed=4).score != evaluated.score


def test_a_model_that_only_seldom_draws_from_a_global_generator_is_found_out():
    def draw(rng):
        return [random.random() if rng.random() < 0.03 else 0]

    env = partial(Bandit, Box(0, 1, (1,)), Discrete(2), draw, lambda obs, _: obs[0])
    many, few = (sojourn.compare(env, {"a": first_allowed}, scenarios=n).table for n in (200, 90))
    assert few["score"].any()
    assert few.equals(many.head(90))


@pytest.mark.parametrize(
    ("source", "spread"),
    [
        ("simpy", {"workers": 2}),
        ("simpy on random", {"workers": 1}),
        *(pytest.param(name, {"workers": 3}, marks=pytest.mark.slow) for name in SOURCES),
        pytest.param("simpy", {"cluster": "local:2"}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.filterwarnings("ignore:.*had no episode")
def test_the_results_do_not_depend_on_the_workers(source, spread):
    env, rule = SOURCES[source]
    here, there = (
        sojourn.compare(env, {"a": rule, "b": "random"}, scenarios=35, **o) for o in ({}, spread)
    )
    assert here.table.equals(there.table)


@pytest.mark.slow
def test_dasks_own_draws_do_not_reach_a_model_on_the_global_generator():
    def draw(_):
        time.sleep(0.02)  # so that the worker's heartbeats, which draw, fall within scenarios
        return [random.random()]

    env = partial(Bandit, Box(0, 1, (1,)), Discrete(2), draw, lambda obs, _: obs[0])
    here, there = (
        sojourn.compare(env, {"a": first_allowed}, cluster=cluster) for cluster in (None, "local:1")
    )
    assert here.table.equals(there.table)


def test_a_random_policy_does_the_same_whatever_was_played_before_it():
    def erratic(obs, mask):
        return int(random.random() < 0.5)

    env = partial(Bandit, Box(0, 1, (1,)), Discrete(2), lambda _: [0], lambda _, action: action)
    alone, second = (
        sojourn.compare(env, rules | {"random": "random"}, scenarios=20).table.loc["random"]
        for rules in ({}, {"erratic": erratic})
    )
    assert alone["score"].nunique() > 1
    assert alone.equals(second)


def test_the_unit_of_an_interval_is_the_scenario():
    def build(sim, agents, rng):
        def process(agent):
            yield agent.decide([0])
            agent.reward(luck)
            agent.end()

        luck = rng.normal()
        for name in range(count):
            sim.process(process(agents[name]))

    results = []
    for count in (1, 9):  # noqa: B007
        model = Simulation(build, Box(0, 1, (1,)), Discrete(2), 1)
        results.append(sojourn.evaluate(model, first_allowed, episodes=30).score)
    assert results[0] == pytest.approx(results[1])


def test_a_policy_is_seated_against_an_opponent():
    policies = {"perfect": perfect_nim, "greedy": lambda obs, mask: np.flatnonzero(mask)[-1]}
    assert sojourn.compare(Nim, policies).mean("perfect").mean == 0  # it plays itself
    result = sojourn.compare(Nim, policies, opponent="random")
    assert (result.ranking[0], result.mean("perfect").mean > 0.8) == ("perfect", True)
    first, second = (
        sojourn.compare(Nim, {"a": perfect_nim}, opponent=perfect_nim, seat=seat).table["score"]
        for seat in Nim().possible_agents
    )
    turns = sojourn.compare(Nim, {"a": perfect_nim}, opponent=perfect_nim).table["score"]
    assert first.abs().eq(1).all()
    assert first.equals(-second)
    assert turns.tolist() == np.where(np.arange(100) % 2, second, first).tolist()


@pytest.mark.parametrize("kind", ["simpy", "gymnasium"])
def test_memory_does_not_grow_with_a_scenarios_length(kind):
    def build(sim, agents, rng):
        def busy():
            while True:
                yield agents["busy"].decide([0])
                agents.reward(1)
                yield sim.timeout(1)
                agents.record("wait", sim.now)
                agents.set_level("queue", sim.now % 3)

        def idle():
            yield agents["idle"].decide([0])
            yield sim.timeout(horizon)
            agents["idle"].end()

        sim.process(busy())
        sim.process(idle())

    class Endless(Lottery):
        steps = itertools.count()

        def step(self, action):
            return 0, 1.0, False, False, {"kpis": {"wait": float(next(self.steps))}}

    peaks = []
    for horizon in (100, 2500, 7500):
        env = Simulation(build, Box(0, 1, (1,)), Discrete(2), 1) if kind == "simpy" else Endless
        tracemalloc.start()
        result = sojourn.compare(env, {"a": first_allowed}, scenarios=1, horizon=horizon)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert result.mean("a").mean == horizon
    assert peaks[2] < peaks[1] + 100_000
