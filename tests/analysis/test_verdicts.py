"""A verdict names the better policy, or says why it cannot."""

import json
import math
from functools import partial

import gymnasium
import numpy as np
import pytest
import simpy
from gymnasium.spaces import Box, Discrete

import sojourn
from sojourn.scenarios.intervals import survives_its_tail
from sojourn.sources.simpy import Simulation
from tests.support.envs import Scripted

FIRST, SECOND = (lambda obs, mask: 0), (lambda obs, mask: 1)
BOTH = {"first": FIRST, "second": SECOND}


class OneChoice(gymnasium.Env):
    """`outcome(action, rng)` gives the reward and the info of the only step."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(10)

    def __init__(self, outcome, **metadata):
        self.outcome, self.metadata = outcome, {"render_modes": [], **metadata}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([self.np_random.random()]), {}

    def step(self, action):
        reward, info = self.outcome(int(action), self.np_random)
        return np.float32([0]), float(reward), True, False, info


def simulation(build, horizon, **options):
    return Simulation(build, Box(0, 1, (1,)), Discrete(2), horizon, **options)


def soon_or_late(action, rng):
    return (12, {"duration": 20}) if action else (10, {"duration": 1})


def test_every_command_goes_by_the_discounted_return_where_a_gamma_is_stated():
    declared = partial(OneChoice, soon_or_late, reward_timing="end", gamma=0.9)
    plain = partial(OneChoice, soon_or_late, reward_timing="end")
    run = sojourn.train(plain, gamma=0.9, decisions=64)
    for result in [
        sojourn.compare(declared, BOTH),
        sojourn.compare(plain, BOTH, gamma=0.9),
        sojourn.compare(plain, BOTH, half_life=6.58),
        sojourn.compare(run, BOTH),
    ]:
        assert result.verdict.startswith("first is ahead of second in discounted return")
    assert sojourn.compare(plain, BOTH).verdict.startswith("second is ahead of first in score")
    assert sojourn.explain(FIRST, declared, scenarios=8).measure == "discounted return"
    tuning = sojourn.tune(run, lambda obs, mask, k=1: k, {"k": (0, 1)}, decisions=2000)
    assert tuning.params == {"k": 0}


def test_a_run_lends_the_measure_that_it_was_trained_for():
    env = partial(OneChoice, lambda action, rng: (action, {"kpis": {"wait": action}}))
    run = sojourn.train(env, algo="search", measure="wait", decisions=600)
    assert sojourn.compare(env, {"run": run} | BOTH).criterion == ("wait", -1, ())


def test_a_rate_is_total_reward_over_total_time():
    def outcome(action, rng):
        return 10, {"duration": rng.choice([1, 19]) if action else 5}

    result = sojourn.compare(partial(OneChoice, outcome, objective="average"), BOTH, scenarios=1000)
    steady, erratic = result.mean("first"), result.mean("second")
    assert (steady.mean, erratic.low < 1 < erratic.high < 1.15) == (2, True)
    assert result.difference("first", "second").mean == pytest.approx(2 - erratic.mean)
    assert result.verdict.startswith("first is ahead of second in reward per unit of time")


def test_a_level_is_its_total_area_over_total_time():
    def build(sim, agents, rng):
        def process():
            yield agents[0].decide([0])
            is_long = rng.random() < 0.5
            agents.set_level("queue", 0 if is_long else 10)
            yield sim.timeout(19 if is_long else 1)
            agents[0].end()

        sim.process(process())

    queue = sojourn.compare(simulation(build, 99), {"a": FIRST}, scenarios=1000).mean("a", "queue")
    assert queue.low < 0.5 < queue.high < 0.65


@pytest.mark.parametrize("sets_it_first", [True, False])
def test_a_scenario_without_a_decision_counts(sets_it_first):
    def build(sim, agents, rng):
        def machine():
            yield sim.timeout(rng.exponential(80))
            agents.set_level("down", 1)
            agents.set_reward_rate(-1)
            yield agents["repair"].decide([0])
            yield sim.timeout(99)

        if sets_it_first:
            agents.set_level("down", 0)
        sim.process(machine())

    exact, model = 1 - 80 / 8 * (1 - math.exp(-8 / 80)), simulation(build, 8)
    down = sojourn.compare(model, {"a": FIRST}, scenarios=3000).mean("a", "down")
    assert down.low < exact == pytest.approx(0.048, abs=5e-4)
    assert exact < down.high < 0.06
    result = sojourn.evaluate(model, FIRST, episodes=3000, baseline=False)
    assert result.kpis["down"] == down
    assert result.plain_return.mean == pytest.approx(-8 * down.mean)


@pytest.mark.parametrize("failure", [{"makespan": math.inf}, {"makespan": math.nan}, {}])
def test_a_failure_is_never_in_a_policys_favour(failure):
    def outcome(action, rng):
        makespan = {"makespan": 100 + rng.normal() - 30 * action}
        return 0, {"kpis": failure if action and rng.random() < 0.7 else makespan}

    env = partial(OneChoice, outcome)
    result = sojourn.compare(env, BOTH, measure="makespan")
    assert (result.ranking, result.is_ahead("second", "first")) == (["first", "second"], False)
    assert "cannot tell" in result.verdict
    assert f"second has no makespan in {result.table['makespan'].isna().sum()} of" in result.verdict
    rule, options = lambda obs, mask, k=1: k, {"measure": "makespan", "decisions": 5000}
    assert sojourn.tune(env, rule, {"k": (0, 1)}, **options).params == {"k": 0}


def crashing_in_gymnasium():
    class Crashes(Scripted):
        def step(self, action):
            return self.obs * 0, -1000.0 if action else -1.0, bool(action), False, {}

    return sojourn.Horizon(Crashes({}), 20)


def crashing_in_simpy():
    def build(sim, agents, rng):
        def driver():
            while not (yield agents[0].decide([0])):
                agents.reward(-rng.random())
                yield sim.timeout(1)
            agents.reward(-1000)
            agents[0].end()

        sim.process(driver())
        sim.timeout(50)  # the clock runs on

    return simulation(build, 20)


@pytest.mark.parametrize("env", [crashing_in_gymnasium, crashing_in_simpy])
def test_nor_is_a_crash_within_the_warm_up(env):
    result = sojourn.compare(env, BOTH, warmup=5)
    assert (result.ranking, result.is_ahead("second", "first")) == (["first", "second"], False)
    assert "second ended within the warm-up in 100 of 100 scenarios" in result.verdict


def overloaded(sim, agents, rng):
    arrivals, services = rng.spawn(2)
    line, bell = [], simpy.Container(sim)

    def customers():
        while True:
            yield sim.timeout(arrivals.exponential(1))
            line.append((sim.now, agents.timer("wait")))
            bell.put(1)

    def clerk():
        while True:
            yield bell.get(1)
            came, timer = line.pop(-1 if (yield agents[0].decide([0])) else 0)
            agents.record("wait of the served", sim.now - came)
            assert timer.stop() == timer.stop() == sim.now - came
            yield sim.timeout(services.exponential(1.5))

    sim.process(customers())
    sim.process(clerk())


def test_a_timer_counts_work_that_is_unfinished():
    model = simulation(overloaded, 200)
    result = sojourn.compare(model, BOTH, scenarios=20, measure="wait")
    assert "have the same wait (lower is better) in every scenario" in result.verdict
    assert result.mean("second", "wait of the served").high < result.mean("first").low / 2
    records = result.to_data()["records"]["first"]
    assert records["wait"] == pytest.approx(20 * 200, rel=0.05)
    assert records["wait of the served"] == pytest.approx(20 * 200 / 1.5, rel=0.05)
    assert f"{records['wait']:,}" in str(result)


def test_a_timer_may_be_a_block_and_outlasts_a_deadlock():
    def build(sim, agents, rng):
        def job(work):
            with agents.timer("stay"):
                yield work

        def boss():
            yield agents[0].decide([0])
            agents[0].end()

        sim.process(job(sim.timeout(2)))
        sim.process(job(sim.event()))
        sim.process(boss())

    assert sojourn.compare(simulation(build, 10), {"a": FIRST}).mean("a", "stay").mean == 6


@pytest.mark.parametrize("lodgers", [1, 2])
def test_what_comes_at_the_horizon_does_not_count(lodgers):
    def build(sim, agents, rng):
        def lodger(agent):
            while True:
                agent.reward(10)
                agents.record("day", sim.now)
                yield agent.decide([0])
                yield sim.timeout(1)

        for name in range(lodgers):
            sim.process(lodger(agents[name]))

    model = simulation(build, 7)
    result = sojourn.compare(model, {"a": FIRST}, scenarios=2)
    assert (result.mean("a").mean, result.mean("a", "day").mean) == (70 * lodgers, 3)
    assert sojourn.evaluate(model, FIRST, episodes=2).score.mean == 70


def test_an_action_that_crosses_the_horizon_counts_up_to_it():
    class Paced(Scripted):
        def step(self, action):
            time, rate = (39, 0.9) if action else (1, 1.0)
            return self.obs * 0, time * rate, False, False, {"duration": time}

    env = partial(Paced, {}, reward_timing="spread")
    result = sojourn.compare(env, BOTH, horizon=100, scenarios=2)
    assert [result.mean(name).mean for name in BOTH] == pytest.approx([100, 90])
    assert sojourn.evaluate(env, SECOND, horizon=100).plain_return.mean == pytest.approx(90)


def test_scenarios_that_are_all_the_same_count_as_one():
    def build(sim, agents, rng):
        def bet():
            coin = np.random.default_rng(42).integers(2)
            agents.reward(coin == (yield agents[0].decide([0])))
            agents[0].end()

        sim.process(bet())

    model = simulation(build, 1)
    result = sojourn.compare(model, BOTH)
    assert "all 100 scenarios were the same one" in result.verdict
    assert not result.is_ahead(*result.ranking)
    assert math.isnan(result.difference("first", "second").low)
    assert "All 100 scenarios were the same one" in str(sojourn.evaluate(model, FIRST))


def test_scenarios_that_differ_count_each_even_if_their_results_do_not():
    env = partial(OneChoice, lambda action, rng: (action, {}))
    assert sojourn.compare(env, BOTH).is_ahead("second", "first")
    assert "too few scenarios" in sojourn.compare(env, BOTH, scenarios=3).verdict


@pytest.mark.guard
def test_among_ten_equal_policies_a_winner_is_rare():
    env = partial(OneChoice, lambda action, rng: (rng.normal(size=10)[action], {}))
    policies = {str(k): lambda obs, mask, k=k: k for k in range(10)}
    verdicts = [sojourn.compare(env, policies, scenarios=16, seed=s).verdict for s in range(60)]
    assert sum("is ahead of" in verdict for verdict in verdicts) <= 6


@pytest.mark.guard
def test_a_cost_with_a_heavy_tail_is_not_ahead_of_its_own_mean():
    env = partial(OneChoice, lambda a, rng: (-rng.lognormal(0, 2) if a else -math.exp(2), {}))
    verdicts = [sojourn.compare(env, BOTH, seed=seed).verdict for seed in range(100)]
    assert sum("is ahead of" in verdict for verdict in verdicts) <= 10
    assert sum("tail is too heavy" in verdict for verdict in verdicts) >= 10


def test_a_heavy_tail_does_not_hide_a_large_lead_or_one_that_it_adds_to():
    costs = np.random.default_rng(0).lognormal(0, 2, 100)
    assert survives_its_tail(10 * math.exp(2) - costs, 0.05)
    assert survives_its_tail(costs - 1, 0.05)


def shop(demand=1.0, staff=2):
    return sojourn.Horizon(Scripted({"reward": demand, "kpis": {"wait": staff}}), 40)


def test_a_report_states_all_that_was_set(cli, tmp_path):
    flags = "--env-arg demand=1.2 --horizon 30 --warmup 5 --decision-period 2 --scenarios 7"
    command = "compare", f"{__name__}:shop", "random", *flags.split()
    stated = {"demand": "1.2", "staff": "2", "horizon": "30", "decision_period": "2"}
    assert json.loads(cli(*command, "--json").out)["settings"] == stated
    assert "demand=1.2, staff=2, horizon=30" in cli(*command, "--out", "report.html").out
    page = (tmp_path / "report.html").read_text()
    assert all(f"<b>{name}</b> = {value}" in page for name, value in stated.items())
    assert f"{7 * 12} records" in page
