"""Training gives every part of the horizon its share."""

import json
import math
from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import sojourn
from sojourn import SojournWarning
from sojourn.scenarios.jobs import ScenarioJob
from sojourn.scenarios.pilot import Pilot
from sojourn.scenarios.pool import ScenarioPool
from sojourn.sources.factory import EnvFactory
from sojourn.spaces.actors import RandomActor
from tests.support.clocks import Evening, Queue, Season, model, simpy_evening
from tests.support.evenings import EveningGame

SLOW = pytest.mark.slow


def score_of(run):
    return sojourn.evaluate(run, episodes=1, baseline=False).score.mean


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=SLOW) for seed in (1, 2, 3, 4))])
@pytest.mark.parametrize("algo", ["ppo", "search", pytest.param("auto", marks=SLOW)])
def test_the_evening_gets_its_second_clerk(algo, seed):
    assert score_of(sojourn.train(Evening, algo=algo, seed=seed, keep="none")) == -300


@SLOW
@pytest.mark.parametrize(
    ("env", "options", "best"),
    [
        (simpy_evening, {}, -300),
        (simpy_evening, {"algo": "search"}, -300),
        (Evening, {"algo": "dqn"}, -300),
        (Evening, {"workers": 2}, -300),
        (Evening, {"algo": "search", "objective": "average"}, -300),
        (partial(Evening, 10_000), {}, -3000),
    ],
)
def test_so_it_does_by_every_route(env, options, best):
    assert score_of(sojourn.train(env, keep="none", **options)) == best


@pytest.mark.parametrize("env", [Evening, simpy_evening, EveningGame])
def test_every_update_sees_the_evening_in_about_its_share(env):
    class Notes(sojourn.Learner):
        least_batch = 1000

        @classmethod
        def build_actor(cls, problem, settings):
            return RandomActor(problem.action_space, 0)

        def learn(self, batch, progress):
            shares.append(batch.obs.mean())

    shares = []
    run = sojourn.train(env, algo=Notes, decisions=40_000)
    assert 0 < shares[0] < 0.3
    assert shares[1:-1] == pytest.approx([0.3] * (len(shares) - 2), abs=0.05)
    assert set(run.episodes()["decisions"]) == {1000}


def test_a_share_is_tuned_on_whole_seasons():
    def rule(obs, mask, share=0.2):
        return int(obs[0] >= share)

    result = sojourn.tune(Season, rule, {"share": (0.0, 1.0)}, decisions=80_000, scenarios=2)
    assert result.comparison.mean("untuned").mean == 240
    assert result.comparison.mean("tuned").mean >= 540  # of 600


def late_start():
    def day(sim, agent):
        yield sim.timeout(480)
        while True:
            agent.reward((yield agent.decide([0])))
            yield sim.timeout(1)

    return model(day, horizon=1000)


@pytest.mark.parametrize("algo", ["search", pytest.param("auto", marks=SLOW)])
def test_a_first_decision_may_come_late(algo):
    assert score_of(sojourn.train(late_start, algo=algo, decisions=20_000)) == 520


def test_a_rule_is_tuned_where_the_first_decision_comes_late():
    def rule(obs, mask, level=0.1):
        return int(level > 0.3)

    result = sojourn.tune(late_start, rule, {"level": (0.0, 1.0)}, decisions=30_000, scenarios=2)
    assert result.comparison.mean("tuned").mean == 520


@pytest.mark.parametrize("spread", [{}, pytest.param({"workers": 2}, marks=SLOW)])
def test_the_summary_of_a_search_is_of_whole_scenarios(cli, spread):
    def day(sim, agent):
        while True:
            agent.reward(-1 - (yield agent.decide([0])))
            yield sim.timeout(1)

    run = sojourn.train(model(day, horizon=1000), algo="search", decisions=20_000, **spread)
    episodes, summary = run.episodes(), json.loads(cli("show", run.path, "--json").out)
    assert episodes["interrupted"].mean() > 0.8
    assert set(episodes.query("not interrupted")["duration"]) == {1000}
    assert summary["recent_score"] == score_of(run) == -1000
    assert summary["high_score"] <= -1000
    assert f"-1000 on {summary['closing_scenarios']} whole scenarios" in cli("show", run.path).out
    assert run.plot().axes[0].get_ylabel().startswith("reward per unit of time")


@pytest.mark.parametrize("algo", ["ppo", "search"])
def test_a_budget_too_small_to_reach_the_horizon_is_named(algo):
    with pytest.warns(SojournWarning, match="only their beginnings are learned from"):
        sojourn.train(simpy_evening, algo=algo, decisions=2500)


@pytest.mark.parametrize(
    ("env", "matters"),
    [
        (partial(Queue, lambda _: 1.2), False),
        (partial(Queue, lambda _: 1.8), False),  # it runs away under random actions
        (partial(Queue, lambda _: 1.8, cap=200), False),
        (partial(Queue, lambda time: 1.8 if 0.7 < time < 0.8 else 1), True),
        (partial(Queue, lambda time: 1 + 0.7 * math.sin(60 * time)), True),
    ],
)
def test_a_rush_that_no_feature_shows_is_told_from_a_queue_that_runs_away(env, matters):
    assert time_matters(env) is matters


def test_at_the_second_look_a_mild_rise_counts_too():
    assert time_matters(partial(Queue, lambda time: 1.5 if time > 0.6 else 0.9), settling=200)
    assert not time_matters(partial(Queue, lambda _: 1.3), settling=200)


def time_matters(env, **options):
    with ScenarioPool(EnvFactory(env)) as pool:
        probe = ScenarioJob(RandomActor(Discrete(2), 0), [])
        pilot = Pilot(lambda jobs, watch: pool.play(jobs, watch=watch), pool.local, probe, 0)
        pilot.look(1e6)
        return pilot.depends_on_time(1e6, **options)


def test_a_clock_among_the_features_shows_that_time_matters_even_if_rewards_do_not():
    class Turns(Season):
        observation_space = Box(0, 1, (1,))

        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, float(action == (self.time > 300)), *rest

    policy = sojourn.train(Turns, algo="search", decisions=150_000, keep="none").policy()
    assert policy.batch(np.float32([[0.1], [0.9]])).tolist() == [0, 1]
