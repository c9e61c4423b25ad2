from functools import partial

import gymnasium
import numpy as np
import pytest

import sojourn
from examples import criss_cross as example
from sojourn.core.errors import InputError
from sojourn.envs.queues import c_mu, last_buffer_first, longest_queue, threshold_rule
from tests.support.criss_cross import OPTIMA, optimal_cost, policy_cost
from tests.support.long_run import simulated_cost

CRISS_CROSS, LINE = "sojourn/CrissCross-v0", "sojourn/ReentrantLine-v0"
slow = partial(pytest.param, marks=pytest.mark.slow)


def play(env, rule, seed=0):
    """One episode, as columns: the clock after each step, the observations, masks and rewards."""
    obs, info = env.reset(seed=seed)
    rows, truncated = [(0, obs, info["action_mask"], 0)], False
    while not truncated:
        obs, reward, _, truncated, info = env.step(rule(obs, info["action_mask"]))
        rows.append((rows[-1][0] + info["duration"], obs, info["action_mask"], reward))
    return *map(np.array, zip(*rows, strict=True)), info


@pytest.mark.parametrize("regime", ["IL", "BL", "IM", "BM", slow("IH"), slow("BH")])
def test_the_reference_finds_the_published_optimum(regime):
    assert optimal_cost(regime) == pytest.approx(OPTIMA[regime], rel=5e-4)


@pytest.mark.parametrize(("regime", "jobs"), [("IL", 3 / 7 + 1 / 4), ("BM", 3), slow("BH", 18)])
def test_the_reference_matches_two_mm1_queues_when_class_1_goes_first(regime, jobs):
    """Class 1 then leaves station 1 as a Poisson stream, by Burke's theorem."""
    assert policy_cost(lambda obs, mask: np.zeros(len(obs)), regime) == pytest.approx(jobs, 5e-4)


@pytest.mark.parametrize(
    ("regime", "rule"),
    [
        ("IL", longest_queue),
        ("BL", c_mu),
        ("IM", last_buffer_first),
        ("BM", partial(threshold_rule, threshold=2)),
        slow("IH", longest_queue),
        slow("BH", threshold_rule),
    ],
)
def test_the_criss_cross_costs_what_the_reference_says(regime, rule):
    steps = 200_000 if regime[1] == "H" else 10_000
    cost, error = simulated_cost(CRISS_CROSS, rule, steps=steps, warmup=steps // 10, regime=regime)
    assert abs(cost - policy_cost(rule, regime)) < 3 * error < 0.015 * cost


@pytest.mark.parametrize(("stations", "published"), [(2, 17.4), slow(3, 23.3), slow(4, 33.0)])
def test_c_mu_on_a_reentrant_line_is_near_the_published_cost(stations, published):
    cost, _ = simulated_cost(LINE, c_mu, steps=30_000, warmup=10_000, copies=128, stations=stations)
    assert cost == pytest.approx(published, rel=0.05)


@pytest.mark.parametrize(
    "make",
    [
        partial(gymnasium.make, CRISS_CROSS, length=300),
        partial(gymnasium.make, LINE, length=3000),
        lambda: example.criss_cross().with_horizon(300).as_env(),
    ],
)
def test_one_seed_gives_every_policy_the_same_arrivals(make):
    def arrivals(rule, seed=0):
        clocks, obs, *_ = play(make(), rule, seed)
        rows = np.flatnonzero(np.diff(obs.sum(axis=1)) > 0)[:300]
        return np.column_stack([clocks[1:][rows], np.diff(obs, axis=0)[rows]])

    assert arrivals(c_mu) == pytest.approx(arrivals(longest_queue), rel=1e-12)
    assert arrivals(c_mu) != pytest.approx(arrivals(c_mu, seed=1))


def test_station_1_completes_jobs_at_the_same_times_whichever_class_it_serves():
    def first_station(rule):
        clocks, obs, *_ = play(gymnasium.make(CRISS_CROSS, length=300), rule)
        return clocks[1:][np.diff(obs[:, 0] + obs[:, 2]) < 0][:400]

    assert first_station(c_mu) == pytest.approx(first_station(last_buffer_first), rel=1e-12)


@pytest.mark.parametrize(
    ("make", "choices"),
    [
        (partial(gymnasium.make, CRISS_CROSS, length=500), [[0, 2]]),
        (partial(gymnasium.make, LINE, length=2000), [[0, 1, 2], [3, 4, 5]]),
        (lambda: example.criss_cross().with_horizon(500).as_env(), [[0, 2]]),
    ],
)
def test_each_step_is_one_event_paid_for_by_the_jobs_held(make, choices):
    clocks, obs, masks, rewards, _ = play(make(), longest_queue)
    changes = np.diff(obs, axis=0)
    assert {tuple(sorted(row[row != 0])) for row in changes} == {(1,), (-1,), (-1, 1)}
    assert rewards[1:] == pytest.approx(-obs[:-1].sum(axis=1) * np.diff(clocks))
    allowed = obs[:, choices] > 0
    allowed[..., 0] |= ~allowed.any(axis=-1)
    assert np.array_equal(masks, allowed.reshape(masks.shape))


def test_kpis_are_averages_over_time():
    clocks, obs, _, _, info = play(gymnasium.make(CRISS_CROSS, length=200), c_mu)
    first, second, third = np.average(obs[:-1], axis=0, weights=np.diff(clocks))
    assert info["kpis"] == pytest.approx(
        {
            "mean_jobs": first + second + third,
            "mean_jobs_at_station_1": first + third,
            "mean_jobs_at_station_2": second,
        }
    )


@pytest.mark.parametrize(
    ("name", "args"), [(CRISS_CROSS, {"regime": "IL"}), (LINE, {"stations": 4})]
)
def test_an_episode_has_about_ten_thousand_events(name, args):
    assert len(play(gymnasium.make(name, **args), c_mu)[0]) == pytest.approx(10_000, rel=0.08)


def test_a_station_told_to_serve_an_empty_queue_does_not_idle():
    env = gymnasium.make(CRISS_CROSS, length=200)
    assert np.array_equal(play(env, lambda obs, mask: 1)[1], play(env, last_buffer_first)[1])


@pytest.mark.parametrize(
    ("rule", "obs", "action"),
    [
        (c_mu, [5, 1, 1, 5, 5, 1], [1, 2]),
        (c_mu, [5, 0, 1, 1, 5, 0], [2, 0]),
        (last_buffer_first, [5, 1, 0, 0, 0, 0], [1, 0]),
        (longest_queue, [1, 2, 3, 4, 4, 0], [2, 0]),
        (longest_queue, [2, 9, 1], 0),
        (threshold_rule, [1, 3, 1], 0),
        (threshold_rule, [1, 4, 1], 1),
        (threshold_rule, [1, 4, 0], 0),
        (threshold_rule, [0, 0, 1], 1),
    ],
)
def test_rules(rule, obs, action):
    assert rule(np.array(obs, np.float32), None).tolist() == action


@pytest.mark.parametrize("rule", [c_mu, threshold_rule])
def test_a_rule_refuses_another_problem(rule):
    with pytest.raises(InputError, match="queues, not 4"):
        rule(np.zeros(4), None)


@pytest.mark.parametrize(("horizon", "tolerance"), [(5000, 0.1), slow(100_000, 0.02)])
def test_the_simpy_example_costs_what_the_reference_says(horizon, tolerance):
    env = example.criss_cross("BM").with_horizon(horizon).as_env()
    clocks, obs, masks, rewards, _ = play(env, partial(example.threshold_rule, threshold=1))
    exact = policy_cost(partial(threshold_rule, threshold=1), "BM")
    assert -rewards.sum() / clocks[-1] == pytest.approx(exact, rel=tolerance)
    assert list(map(example.threshold_rule, obs, masks)) == threshold_rule(obs).tolist()


def test_the_simpy_example_passes_the_check():
    findings = sojourn.check(example.criss_cross(), horizon=200)
    assert findings.ok
    assert findings.advice == []
