from functools import partial

import gymnasium
import numpy as np
import pytest
from scipy import stats

from sojourn.envs.inventory import base_stock, capped_base_stock
from tests.support.long_run import simulated_cost
from tests.support.lost_sales import OPTIMA, optimal_cost, policy_cost

LOST_SALES = "sojourn/LostSales-v0"


@pytest.mark.parametrize(
    "case",
    [pytest.param(c, marks=[pytest.mark.slow] * (c[1] == 4), id=str(c)) for c in OPTIMA],
)
def test_the_reference_finds_the_published_optimum(case):
    assert optimal_cost(*case) == pytest.approx(OPTIMA[case], abs=6e-4)


@pytest.mark.parametrize("lead_time", [1, 2, 3])
def test_larger_orders_would_not_help(lead_time):
    larger = optimal_cost(19, lead_time, max_order=30, cut=60)
    assert optimal_cost(19, lead_time) == pytest.approx(larger, abs=2e-5)


def test_the_reference_on_constant_orders():
    assert policy_cost(lambda obs, mask: np.full(len(obs), 0), 9, 2) == pytest.approx(9 * 5)
    assert policy_cost(lambda obs, mask: np.full(len(obs), 6), 9, 2) == np.inf


def test_the_rules_defaults_are_the_best_of_their_kind_and_cost_what_is_published():
    def best(rule, settings):
        return min(policy_cost(partial(rule, **each), 4, 4) for each in settings)

    levels = [{"level": level} for level in range(23, 29)]
    assert (
        policy_cost(base_stock, 4, 4) == best(base_stock, levels) == pytest.approx(5.20, abs=5e-3)
    )
    capped = best(capped_base_stock, [each | {"cap": cap} for each in levels for cap in (4, 5, 6)])
    assert policy_cost(capped_base_stock, 4, 4) == capped == pytest.approx(4.80, abs=5e-3)


@pytest.mark.parametrize(("penalty", "lead_time"), [(4, 1), (9, 2), (19, 3), (4, 4)])
def test_the_env_costs_what_the_reference_says(penalty, lead_time):
    rule = partial(capped_base_stock, level=6 * lead_time + 5.7, cap=6.2)
    cost, error = simulated_cost(
        LOST_SALES, rule, steps=4000, warmup=100, penalty=penalty, lead_time=lead_time
    )
    assert abs(cost - policy_cost(rule, penalty, lead_time)) < 3 * error < 0.01 * cost


def test_an_order_arrives_after_the_lead_time():
    env = gymnasium.make(LOST_SALES, lead_time=3)
    env.reset(seed=0)
    assert [env.step(order)[0].tolist() for order in (7, 8, 9)] == [[0, 0, 7], [0, 7, 8], [7, 8, 9]]


def test_one_seed_gives_every_policy_the_same_poisson_demands():
    env = gymnasium.make_vec(LOST_SALES, 2, penalty=1, lead_time=1, length=1e9)
    obs, _ = env.reset(seed=[4, 4])
    demands = []
    for _ in range(5000):
        stock = obs[1, 0]
        obs, rewards, *_ = env.step(np.array([0, 20]))
        demands.append(int(-rewards[0]))  # without stock, all of it is lost
        assert -rewards[1] == abs(stock - demands[-1])
    chances = np.diff([0, *stats.poisson(5).cdf(range(12)), 1])
    assert stats.chisquare(np.bincount(np.minimum(demands, 12)), 5000 * chances).pvalue > 0.01


def test_kpis_are_a_periods_means_and_add_up_to_the_cost():
    env = gymnasium.make(LOST_SALES, penalty=9)
    obs, _ = env.reset(seed=0)
    total = 0
    for _ in range(1000):
        obs, reward, _, _, info = env.step(base_stock(obs, None))
        total += reward
    assert info["kpis"]["stock_left"] + 9 * info["kpis"]["sales_lost"] == pytest.approx(
        -total / 1000
    )
