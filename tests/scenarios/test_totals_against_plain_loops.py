"""Each scenario's totals and KPIs are those of a plain loop that plays its seed alone.

Every drawn time is a multiple of a quarter, so that events often fall exactly on the warm-up or the
horizon, and the references can pay running costs quarter by quarter.
"""

import math
from collections import defaultdict
from functools import partial

import gymnasium
import numpy as np
import pytest
import simpy
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo import AECEnv, ParallelEnv

import sojourn
from sojourn.scenarios.jobs import scenario_seeds
from sojourn.sources.simpy import Simulation

GAMMA, TICK, SCENARIOS = 0.9, 0.25, 18
SPACES = Box(0, 1, (1,)), Discrete(2)
DELAYS = st.sampled_from([[1], [1, 2, 3], [0, 1, 2], [0.25, 1.5, 4]])
WARMUPS, HORIZONS = st.sampled_from([0, 0, 1, 2, 2.5]), st.sampled_from([4, 7, 9.25])
CHANCES = st.sampled_from([0, 0.15, 0.5])
TIMINGS = st.sampled_from(["start", "end", "spread", "events"])

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.SojournWarning")


def rule(obs, mask):
    return int(obs[0] > 0.5)


class Books:
    def __init__(self, warmup, horizon=math.inf):
        self.warmup, self.horizon, self.plain, self.discounted = warmup, horizon, 0.0, 0.0
        self.records = defaultdict(list)

    def counts(self, time):
        return self.warmup <= time < self.horizon

    def pay(self, start, end, amount):
        ticks = np.arange(start, end, TICK) if end > start else [start]
        within = (GAMMA**TICK - 1) / (TICK * math.log(GAMMA)) if end > start else 1
        for time in filter(self.counts, ticks):
            self.plain += amount / len(ticks)
            self.discounted += amount / len(ticks) * GAMMA ** (time - self.warmup) * within

    def figures(self, end):
        time = min(end, self.horizon) - self.warmup
        return {
            "plain_return": self.plain,
            "score": self.plain,
            "discounted_return": self.discounted,
            "reward_rate": self.plain / time if time > 0 else math.nan,
        } | {name: np.mean(values) for name, values in self.records.items()}


def assert_alike(env, reference, seed, **options):
    expected = list(map(reference, scenario_seeds(seed, range(SCENARIOS))))
    play = partial(
        sojourn.compare, env, {"rule": rule}, scenarios=SCENARIOS, seed=seed, gamma=GAMMA
    )
    if options["warmup"] and all(math.isnan(each["reward_rate"]) for each in expected):
        with pytest.raises(sojourn.SojournError, match="leaves nothing"):
            play(**options)
        return
    rows = play(**options).table.to_dict("records")
    assert set(rows[0]) == {name for each in expected for name in each}
    for row, figures in zip(rows, expected, strict=True):
        assert row == pytest.approx(dict.fromkeys(row, math.nan) | figures, nan_ok=True, abs=1e-9)


class PlainAgent:
    def __init__(self, sim, books):
        self.sim, self.books, self.rate, self.since = sim, books, 0, 0
        self.has_ended = False

    def decide(self, obs):
        return self.sim.event().succeed(rule(np.float32(obs), None))

    def reward(self, amount):
        self.books.pay(self.sim.now, self.sim.now, amount)

    def set_reward_rate(self, rate):
        self.books.pay(self.since, self.sim.now, self.rate * (self.sim.now - self.since))
        self.rate, self.since = rate, self.sim.now

    def end(self):
        self.set_reward_rate(0)


class PlainTeam(PlainAgent):
    def __init__(self, sim, books):
        super().__init__(sim, books)
        self.members, self.levels, self.timers = {}, defaultdict(list), []

    def __getitem__(self, name):
        return self.members.setdefault(name, PlainAgent(self.sim, self.books))

    def record(self, name, value):
        if self.books.counts(self.sim.now):
            self.books.records[name].append(value)

    def set_level(self, name, value):
        self.levels[name].append((self.sim.now, value))

    def timer(self, name):
        self.timers.append(timer := PlainTimer(self, name, self.sim.now))
        return timer


class PlainTimer:
    def __init__(self, team, name, start):
        self.team, self.name, self.start = team, name, start

    def stop(self):
        self.team.timers.remove(self)
        self.team.record(self.name, self.team.sim.now - self.start)


@settings(max_examples=40)
@given(DELAYS, WARMUPS, HORIZONS, CHANCES, CHANCES, st.integers(1, 3), st.integers(0, 99))
def test_simpy(delays, warmup, horizon, quiet, ending, workers, seed):
    def build(sim, agents, rng):
        def worker(name, rng):
            yield sim.timeout(99 if rng.random() < quiet else rng.choice(delays))
            agent = agents[name]
            while True:
                action = yield agent.decide([rng.random()])
                timer = agents.timer("job")
                agent.reward(1 + action)
                agent.set_reward_rate(-rng.integers(3))
                agents.set_level(f"pace {name}", action)
                yield sim.timeout(rng.choice(delays))
                timer.stop()
                agents.record("size", rng.random())
                agents.reward(action)
                if rng.random() < ending:
                    agent.end()
                    return

        def calendar():
            while True:
                agents.reward(10)
                agents.set_reward_rate(sim.now % 3)
                yield sim.timeout(1)

        sim.process(calendar())
        for name, own in enumerate(rng.spawn(workers)):
            sim.process(worker(name, own))

    def reference(seed):
        sim, books = simpy.Environment(), Books(warmup, horizon)
        build(sim, team := PlainTeam(sim, books), np.random.default_rng(seed))
        sim.run(until=horizon)
        for agent in (team, *team.members.values()):
            agent.end()
        for timer in team.timers:
            books.records[timer.name].append(horizon - timer.start)
        ticks = np.arange(warmup, horizon, TICK)
        return books.figures(horizon) | {
            name: np.mean([[0, *(v for at, v in changes if at <= t)][-1] for t in ticks])
            for name, changes in team.levels.items()
        }

    seeds = scenario_seeds(seed, range(SCENARIOS))
    unset = {name: 0 for each in map(reference, seeds) for name in each if name.startswith("pace")}
    model = Simulation(build, *SPACES, horizon)
    assert_alike(model, lambda seed: unset | reference(seed), seed, warmup=warmup)


class Drawn(gymnasium.Env):
    observation_space, action_space = SPACES

    def __init__(self, delays, timing, ending):
        self.delays, self.timing, self.ending = delays, timing, ending
        self.metadata = {"render_modes": [], "reward_timing": timing.replace("events", "start")}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        rng = self.np_random
        duration, reward = float(rng.choice(self.delays)), float(action + rng.integers(5))
        info = {"duration": duration} | ({"kpis": {"size": rng.random()}} if action else {})
        if self.timing == "events":
            info["reward_events"] = [(0, duration, reward - 3), (duration, duration, 2), (0, 0, 1)]
        return rng.random(1, np.float32), reward, rng.random() < self.ending, False, info


def book_a_step(books, timing, now, reward, info, is_last):
    end = now + info["duration"]
    usual = {"start": (0, 0), "end": (end - now, end - now), "spread": (0, end - now)}
    for since, until, amount in info.get("reward_events") or [(*usual[timing], reward)]:
        books.pay(now + since, now + until, amount)
    if books.counts(now) or (is_last and now < books.warmup < end):
        for name, value in info.get("kpis", {}).items():
            books.records[name].append(value)
    return end


@settings(max_examples=60)
@given(
    DELAYS,
    TIMINGS,
    WARMUPS,
    HORIZONS,
    CHANCES,
    st.sampled_from([None, *AutoresetMode]),
    st.integers(0, 99),
)
def test_gymnasium(delays, timing, warmup, horizon, ending, mode, seed):
    def make():
        return sojourn.Horizon(Drawn(delays, timing, ending), horizon)

    def reference(seed):
        env, books, now, is_over = make(), Books(warmup, horizon), 0, False
        obs, _ = env.reset(seed=seed)
        while not is_over:
            obs, reward, terminated, truncated, info = env.step(rule(obs, None))
            is_over = terminated or truncated
            now = book_a_step(books, timing, now, reward, info, is_over)
        return books.figures(now)

    env = make if mode is None else partial(SyncVectorEnv, [make] * 4, autoreset_mode=mode)
    assert_alike(env, reference, seed, warmup=warmup)


class Game:
    possible_agents = ("north", "south")

    def __init__(self, delays, timing, quiet):
        self.delays, self.quiet = delays, quiet
        self.metadata = {"render_modes": [], "reward_timing": timing}

    def observation_space(self, agent):
        return SPACES[0]

    def action_space(self, agent):
        return SPACES[1]

    def draw_obs(self):
        return self.rng.random(1, np.float32)


class Together(Game, ParallelEnv):
    """Either agent may leave early, and in a quiet game neither turns up."""

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        self.agents = [] if self.rng.random() < self.quiet else list(self.possible_agents)
        return {agent: self.draw_obs() for agent in self.agents}, {a: {} for a in self.agents}

    def step(self, actions):
        rng, duration = self.rng, float(self.rng.choice(self.delays))
        rewards = {agent: float(actions[agent] + rng.integers(5)) for agent in self.agents}
        infos = {a: {"duration": duration, "kpis": {"size": rng.random()}} for a in self.agents}
        ends = {agent: rng.random() < 0.25 for agent in self.agents}
        self.agents = [agent for agent in self.agents if not ends[agent]]
        return {a: self.draw_obs() for a in ends}, rewards, ends, dict.fromkeys(ends, False), infos


PLAIN_TIMINGS = st.sampled_from(["start", "end", "spread"])


@settings(max_examples=30)
@given(DELAYS, PLAIN_TIMINGS, WARMUPS, CHANCES, st.integers(0, 99))
def test_pettingzoo_in_parallel(delays, timing, warmup, quiet, seed):
    def reference(seed):
        env, books, now = Together(delays, timing, quiet), Books(warmup), 0
        observations, _ = env.reset(seed=seed)
        while env.agents:
            actions = {agent: rule(observations[agent], None) for agent in env.agents}
            observations, rewards, ends, _, infos = env.step(actions)
            for agent, reward in rewards.items():
                end = book_a_step(books, timing, now, reward, infos[agent], ends[agent])
            now = end
        return books.figures(now)

    assert_alike(partial(Together, delays, timing, quiet), reference, seed, warmup=warmup)


class InTurns(Game, AECEnv):
    """Each move pays both. It may end before the second has moved, or before anyone has."""

    def reset(self, seed=None, options=None):
        self.rng, self.agents = np.random.default_rng(seed), list(self.possible_agents)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0.0) for _ in "ab")
        self.terminations = dict.fromkeys(self.agents, self.rng.random() < self.quiet)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos, self.agent_selection = {agent: {} for agent in self.agents}, "north"
        self.obs = self.draw_obs()

    def observe(self, agent):
        return self.obs

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            self._was_dead_step(action)
            return
        self.rewards = {agent: float(action + self.rng.integers(5)) for agent in self.agents}
        self.infos[mover] = {"duration": float(self.rng.choice(self.delays))}
        self.terminations = dict.fromkeys(self.agents, self.rng.random() < 0.25)
        self._cumulative_rewards[mover], self.obs = 0.0, self.draw_obs()
        self._accumulate_rewards()
        self.agent_selection = "south" if mover == "north" else "north"


@settings(max_examples=30)
@given(
    DELAYS, PLAIN_TIMINGS, WARMUPS, CHANCES, st.sampled_from([None, "south"]), st.integers(0, 99)
)
def test_pettingzoo_in_turns(delays, timing, warmup, quiet, seat, seed):
    def reference(seed):
        env, books, now = InTurns(delays, timing, quiet), Books(warmup), 0
        env.reset(seed=seed)
        while not env.terminations[mover := env.agent_selection]:
            env.step(rule(env.observe(mover), None))
            reward = env.rewards[seat] if seat else sum(env.rewards.values())
            now = book_a_step(books, timing, now, reward, env.infos[mover], False)
        return books.figures(now)

    seating = {"opponent": rule, "seat": seat} if seat else {}
    assert_alike(partial(InTurns, delays, timing, quiet), reference, seed, warmup=warmup, **seating)
