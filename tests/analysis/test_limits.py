"""Limits and what-ifs in `compare`, `tune` and `explain`."""

import json
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import sojourn
from sojourn import SojournError
from tests.support.limited import FastServer, shop, working

RULES = {"usual": "usual", "some": working(0.4), "much": working(1.0)}


def test_a_policy_that_breaks_a_limit_is_behind_all_that_keep_it():
    free = sojourn.compare(shop, RULES, measure="wait")
    result = sojourn.compare(shop, RULES, measure="wait", at_most={"overtime": 0.5})
    assert (free.ranking, result.ranking) == (["much", "some", "usual"], ["some", "usual", "much"])
    assert result.limits == {
        "usual": {"overtime": "kept"},
        "some": {"overtime": "kept"},
        "much": {"overtime": "broken"},
    }
    assert "some is ahead of much, which breaks a limit" in result.verdict
    assert result.leaders == ["some"]


@pytest.mark.guard
def test_at_the_limit_nobody_can_tell_and_nobody_is_called_ahead():
    options = {"measure": "wait", "at_most": {"overtime": 0.4}, "scenarios": 30}
    rules = {"usual": "usual", "some": working(0.4)}
    results = [sojourn.compare(shop, rules, seed=seed, **options) for seed in range(40)]
    unsure = [each for each in results if each.status("some") == "cannot tell"]
    assert len(unsure) >= 35
    assert not unsure[0].is_ahead("some", "usual")
    assert "cannot tell whether some keeps the limits" in unsure[0].verdict


def test_where_all_break_the_limits_the_nearest_comes_first():
    limits = {"at_most": {"overtime": 0.3, "wait": 22}}
    result = sojourn.compare(shop, RULES, measure="wait", **limits)
    assert {result.status(name) for name in RULES} == {"broken"}
    assert result.ranking[0] == "usual"
    assert not result.is_ahead("usual", "much")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at_most": {"overtme": 1}}, "unknown limit 'overtme'; did you mean 'overtime'"),
        ({"at_most": {"overtime": "low"}}, "needs a name and a number"),
        ({"at_most": {"overtime": float("nan")}}, "needs a name and a number"),
        ({"at_least": 3}, "at_least must be a dict"),
        ({"at_most": {"wait": 1}, "at_least": {"wait": 2}}, "cannot be met together"),
        ({"vary": {"demand": 1.2}}, "needs a list of values"),
        ({"vary": {"demnd": [1, 2]}}, "unexpected keyword argument 'demnd'"),
        ({"vary": {"demand": range(101)}}, "100 combinations at most"),
    ],
)
def test_bad_goals_are_refused(options, message):
    with pytest.raises(SojournError, match=message):
        sojourn.compare(shop, RULES, measure="wait", **options)


def test_there_is_a_verdict_at_each_level_and_todays_comes_first(cli):
    rules = "from tests.support.limited import shop, working\nsome = working(0.4)\n"
    Path("m.py").write_text(rules)
    flags = "--measure", "wait", "--at-most", "wait=29", "--vary", "demand=0.8,1,1.2", "--json"
    found = json.loads(cli("compare", "m.py:shop", "usual", "m.py:some", *flags).out)
    assert found["settings"]["demand"] == "1"
    statuses = {label: each["limits"]["some"]["wait"] for label, each in found["what_ifs"].items()}
    assert statuses == {"demand=0.8": "kept", "demand=1": "kept", "demand=1.2": "broken"}
    means = [each["means"]["usual"]["wait"]["mean"] for each in found["what_ifs"].values()]
    assert np.diff(means) == pytest.approx([6, 6])  # the same luck at each level
    assert all(f"With {label}:" in found["verdict"] for label in statuses)


@pytest.mark.guard
def test_tune_goes_up_to_the_limit_and_finds_its_price():
    def rule(features, allowed=None, hours=0.0):
        return hours

    goals = {"measure": "wait", "at_most": {"overtime": 0.5}}
    result = sojourn.tune(shop, rule, {"hours": (0, 2)}, decisions=20_000, **goals)
    assert 0.46 < result.params["hours"] <= 0.5
    assert result.comparison.prices["overtime"] == pytest.approx(10, rel=0.35)
    assert "Loosening the limit on overtime by 0.1 would gain about" in str(result)


def test_a_tree_must_keep_the_limit_that_the_policy_keeps():
    def threshold(features, allowed=None):
        return int(features["x0"] >= 1)

    server = FastServer()
    server.length = 200
    free = sojourn.explain(threshold, server.env, measure="cost", scenarios=10)
    held = sojourn.explain(
        threshold, server.env, scenarios=10, measure="cost", at_most={"limited": 0.6}
    )
    assert free.comparison.mean("the tree", "limited").mean > 0.6
    assert held.comparison.status("the tree") == "kept"


class Echo(gymnasium.Env):
    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, level=0.0):
        self.level = level

    def action_masks(self):
        return [self.level < 1.5, self.level >= 1.5]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_masks()[action]
        kpis = {"level": self.level, "luck": self.np_random.random()}
        return np.zeros(1, np.float32), 0.0, True, False, {"kpis": kpis}


def echoing_model(agents, seed, level=0.0):
    agents[0].ask({"x": 0}, among=[0, 1])
    return {"level": level, "luck": np.random.default_rng(seed).random()}


def echoing_simulation(level=0.0):
    def build(sim, agents, rng):
        def process():
            agents.record("level", level)
            agents.record("luck", rng.random())
            while True:
                yield agents[0].decide([0])
                yield sim.timeout(1)

        sim.process(process())

    return sojourn.Simulation(build, Box(0, 1, (1,)), Discrete(2), 1)


@pytest.mark.parametrize("env", [Echo, echoing_model, echoing_simulation])
def test_a_range_is_drawn_evenly_by_the_seed_and_leaves_the_scenarios_own_luck_alone(env):
    options = {"algo": "ppo", "decisions": 300, "measure": "level", "against": False}
    run = sojourn.train(env, vary={"level": (1.0, 2.0)}, **options)
    assert run.episodes()["level"].between(1, 2).all()
    assert run.episodes()["level"].nunique() > 200
    play = partial(sojourn.compare, run, {"a": "random", "b": run}, scenarios=200)
    varied, fixed = play().table, play(env_args={"level": 7}).table
    assert varied.loc["a", "level"].equals(varied.loc["b", "level"])
    assert varied["level"].quantile([0.25, 0.75]).tolist() == pytest.approx([1.25, 1.75], abs=0.08)
    assert abs(varied["level"].corr(varied["luck"])) < 0.2
    assert (fixed["level"] == 7).all()
    assert fixed["luck"].equals(varied["luck"])
