import json

import gymnasium
import numpy as np
import pytest

import sojourn
from sojourn import SojournError
from sojourn.envs.inventory import capped_base_stock
from tests.support import lost_sales
from tests.support.trainings import Aim


def line(obs, mask, slope=0.0, offset=0.5):
    return np.clip(slope * obs + offset, -1, 1)


RANGES = {"slope": (-2, 2), "offset": (-1, 1)}


def test_it_finds_known_values_and_judges_them_on_fresh_scenarios():
    seeds = []

    class Noting(gymnasium.Wrapper):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    result = sojourn.tune(Aim, line, RANGES, decisions=8000, scenarios=16, wrappers=[Noting])
    assert result.params == pytest.approx({"slope": 1, "offset": 0}, abs=0.05)
    assert result.rule(np.array([0.5]), None) == pytest.approx(0.5, abs=0.05)
    assert result.comparison.is_ahead("tuned", "untuned")
    assert 6000 < result.decisions <= 8000
    assert not set(seeds[-34:]) & set(seeds[:-34])


@pytest.mark.guard
def test_workers_change_nothing():
    options = {"decisions": 2000, "scenarios": 2}
    here, there = (sojourn.tune(Aim, line, RANGES, workers=n, **options) for n in (0, 2))
    assert here.params == there.params


def test_whole_numbers_stay_whole_and_reach_the_best_capped_base_stock():
    def rule(obs, mask, level=15, cap=10):
        assert type(level) is type(cap) is int
        return min(max(level - int(obs.sum()), 0), cap)

    ranges = {"level": (10, 40), "cap": (1, 12)}
    found = sojourn.tune("sojourn/LostSales-v0", rule, ranges, decisions=100_000, scenarios=2)
    cost = lost_sales.policy_cost(lambda *given: capped_base_stock(*given, **found.params), 4, 4)
    assert cost < 4.9


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, "params must be a dict"),
        ({"slop": (0, 1)}, r"cannot be called as rule\(obs, mask, slop=...\)"),
        ({"slope": 3}, "range of slope must be two finite numbers"),
        ({"slope": (0, np.inf)}, "range of slope must be two finite numbers"),
        ({"slope": (1, 1)}, "from low to high"),
    ],
)
def test_bad_ranges_are_named(params, message):
    with pytest.raises(SojournError, match=message):
        sojourn.tune(Aim, line, params)


def test_too_small_a_budget_is_refused():
    with pytest.raises(SojournError, match="100 decisions are too few"):
        sojourn.tune(Aim, line, RANGES, decisions=100)


def test_the_command_tunes_one_number_for_a_kpi(cli):
    module = "tests.analysis.test_tune"
    flags = "offset=-0.5,0.25 --measure max:height --decisions 3000 --scenarios 3 --json"
    result = cli("tune", f"{module}:Aim", f"{module}:line", *flags.split())
    assert 0.2 < json.loads(result.out)["params"]["offset"] <= 0.25


class Peak(gymnasium.Env):
    """Each step pays more the nearer the action is to 6, and nothing beyond `reach` of it."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Box(0, 1000)

    def __init__(self, reach):
        self.reach = reach

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        pay = max(1 - abs(action.item() - 6) / self.reach, 0) + self.np_random.normal()
        return 0, pay, self.np_random.random() < 0.04, False, {}


@pytest.mark.parametrize("seed", [0, 1, 2**40])
@pytest.mark.parametrize(("default", "reach"), [(6, 1000), (3, 14), (0, 14)])
def test_it_keeps_or_finds_the_best_value_in_a_wide_range(default, reach, seed):
    def rule(obs, mask, level=default):
        return [level]

    options = {"decisions": 20_000, "scenarios": 2, "seed": seed, "env_args": {"reach": reach}}
    assert sojourn.tune(Peak, rule, {"level": (0, 1000)}, **options).params == {"level": 6}
