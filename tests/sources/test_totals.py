"""Nothing is dropped: each source's reward and time equal those of a plain loop over the env."""

import itertools
import warnings
from collections import defaultdict
from functools import partial

import gymnasium
import numpy as np
import pytest
import simpy
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

import sojourn
from sojourn import SojournError, SojournWarning
from tests.support.collecting import collect
from tests.support.envs import Bandit, Scripted
from tests.support.games import Rounds, Turns
from tests.support.simulations import model

AMOUNTS, TIMES = st.integers(-9, 9).map(float), st.sampled_from([0, 1, 2.75, 20])
STEPS = st.lists(
    st.fixed_dictionaries({"reward": AMOUNTS, "duration": TIMES}), min_size=1, max_size=6
)
ROUTES = {
    "single": lambda make: make,
    "merged": lambda make: sojourn.DecisionRequester(make(), period=3),
    "held": lambda make: sojourn.ActionHold(make()),
    "recorded": lambda make: wrappers.RecordEpisodeStatistics(make()),
}
for mode in AutoresetMode:
    ROUTES[mode.value] = lambda make, mode=mode: SyncVectorEnv([make], autoreset_mode=mode)
    ROUTES[f"{mode.value} as list"] = lambda make, mode=mode: wrappers.vector.DictInfoToList(
        ROUTES[mode.value](make)
    )


@pytest.mark.parametrize("route", ROUTES)
@settings(max_examples=15)
@given(steps=STEPS, end=st.sampled_from(["terminated", "truncated"]))
def test_gymnasium(route, steps, end):
    seen = collect(ROUTES[route](partial(Scripted, *steps[:-1], steps[-1] | {end: True})), 2)
    for column in ("reward", "duration"):
        assert getattr(seen, column).sum() == 2 * sum(step[column] for step in steps)


class Bookkeeper:
    """Stands in for an agent in a plain SimPy run."""

    def __init__(self, sim):
        self.sim, self.total, self.rate, self.since, self.time, self.began = sim, 0, 0, 0, 0, None

    def decide(self, obs):
        self.began = self.sim.now if self.began is None else self.began
        return self.sim.event().succeed(0)

    def reward(self, amount):
        self.total += amount

    def set_reward_rate(self, rate):
        self.total += self.rate * (self.sim.now - self.since)
        self.rate, self.since = rate, self.sim.now

    def end(self):
        self.set_reward_rate(0)
        self.time += 0 if self.began is None else self.sim.now - self.began
        self.began = None


MOVES = st.sampled_from(["decide", "end", "reward", "rate", "wait"])


@settings(max_examples=150)
@given(
    scripts=st.lists(
        st.lists(st.tuples(MOVES, AMOUNTS, TIMES), max_size=8), min_size=1, max_size=2
    ),
    last=AMOUNTS,
)
def test_simpy(scripts, last):
    def process(script, sim, agent):
        for move, amount, time in script:
            if move in ("decide", "wait"):
                yield agent.decide([0]) if move == "decide" else sim.timeout(time)
            elif move == "end":
                agent.end()
            else:
                (agent.reward if move == "reward" else agent.set_reward_rate)(amount)
        yield agent.decide([1])
        agent.end()
        yield sim.timeout(0)
        agent.reward(last)

    sim = simpy.Environment()
    books = [Bookkeeper(sim) for _ in scripts]
    for script, book in zip(scripts, books, strict=True):
        sim.process(process(script, sim, book))
    sim.run()

    def lives(script):
        moves = [move for move, *_ in script if move in ("decide", "end")] + ["decide", "end"]
        return sum(pair == ("decide", "end") for pair in itertools.pairwise(moves))

    with warnings.catch_warnings(action="error"):
        simulation = model(*(partial(process, script) for script in scripts), horizon=999)
        seen = collect(simulation, sum(map(lives, scripts)))
    finished = sojourn.core.episodes.EpisodeTotals(1).add(seen)
    assert finished["score"].sum() == pytest.approx(sum(book.total for book in books))
    assert finished["duration"].sum() == pytest.approx(sum(book.time for book in books))


def test_simpy_pay_that_comes_after_the_end_and_later_is_named():
    def process(sim, agent):
        yield agent.decide([0])
        agent.end()
        agent.reward(5)
        yield sim.timeout(1)
        agent.reward(3)

    with pytest.warns(SojournWarning, match="agent 'A' was paid 3 while it had no episode"):
        assert collect(model(process), 3).reward.tolist() == [5, 5, 5]


class PaidThroughLast(Turns):
    """Also adds to the totals that `last()` gives, without a trace in `rewards`."""

    def step(self, action):
        super().step(action)
        if action is not None:
            self._cumulative_rewards[self.agent_selection] += 7


@pytest.mark.filterwarnings("ignore:env.last")
@pytest.mark.parametrize("kind", [Turns, PaidThroughLast])
@settings(max_examples=20)
@given(seed=st.integers(0, 999))
def test_pettingzoo_in_turns(kind, seed):
    env, paid, movers = kind([]), defaultdict(float), set()
    env.reset(seed=seed)
    for agent in env.agent_iter():
        _, reward, terminated, truncated, _ = env.last()
        paid[agent] += reward
        movers |= set() if terminated or truncated else {agent}
        env.step(None if terminated or truncated else 0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        seen = collect(kind([]), len(movers), seed=seed)
    scores = sojourn.core.episodes.EpisodeTotals(1).add(seen)["score"]
    assert scores.sum() == pytest.approx(sum(paid[agent] for agent in movers))
    if any(paid[agent] for agent in paid.keys() - movers):
        assert any("had no episode" in str(warning.message) for warning in caught)


class PaysTheEnded(Rounds):
    def __init__(self, rounds):
        super().__init__(a=[0, 1], b=[0, 1, 2, 3])
        self.rounds = rounds

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, rewards | ({"a": 10} if self.round in self.rounds else {}), *rest


def test_a_parallel_env_may_go_on_paying_an_ended_agent():
    seen = collect(PaysTheEnded({2, 3}), 2)
    assert (seen.reward[seen.obs[:, 0] == 0], seen.reward.sum()) == (21, 27)
    with pytest.warns(SojournWarning, match="agent 'a' was paid 10 while it had no episode"):
        collect(PaysTheEnded({3}), 2)


class Skips(gymnasium.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


def timed():
    return Scripted({"duration": 5})


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: wrappers.MaxAndSkipObservation(timed()), "MaxAndSkipObservation"),
        (lambda: wrappers.TimeLimit(Skips(timed()), 9), "Skips"),
        (lambda: SyncVectorEnv([lambda: Skips(timed())]), "Skips"),
        (lambda: AsyncVectorEnv([lambda: wrappers.MaxAndSkipObservation(timed())]), "MaxAndSkip"),
    ],
)
def test_a_wrapper_that_loses_time_is_named(make, name):
    with pytest.raises(SojournError, match=f"{name}.* passes on the duration of the last alone"):
        sojourn.train(make, decisions=50, envs=2)


def test_skipping_frames_of_no_stated_duration_is_sound_and_the_env_is_left_as_it_was():
    env = Skips(Scripted({}))
    with warnings.catch_warnings(action="error"):
        collect(sojourn.Horizon(env, 2), 1)
    assert "step" not in vars(env) | vars(env.unwrapped)


@pytest.mark.parametrize(
    ("space", "obs", "message"),
    [
        (Box(0, 1, (1,), np.int32), [0.7], "holds 0.7, which its space's dtype int32 cannot"),
        (Box(0, 255, (1,), np.uint8), np.array([300]), "holds 300"),
        (Discrete(3), 1.5, "holds 1.5"),
        (Box(0, 9, (1,), np.int64), [np.nan], "holds nan"),
    ],
)
def test_an_observation_that_its_dtype_would_change_is_refused(space, obs, message):
    with pytest.raises(SojournError, match=message):
        collect(Bandit(space, Discrete(2), lambda _: obs, lambda *_: 0), 1)


@pytest.mark.parametrize(
    ("space", "draw", "message"),
    [
        (Dict(a=Discrete(2)), lambda _: {"a": 1, "b": 0}, "the key 'b', and its space has not"),
        (Box(0, 2e9, (1,)), lambda rng: [1.7e9 + 30 * rng.random()], "declare it as float64"),
    ],
)
def test_what_a_space_hides_from_the_policy_is_named(space, draw, message):
    with pytest.warns(SojournWarning, match=message):
        sojourn.train(partial(Bandit, space, Discrete(2), draw, lambda *_: 0), decisions=600)
