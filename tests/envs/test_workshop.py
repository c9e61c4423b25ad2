import itertools
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import sojourn
from tests.support.problems import WORKSHOP, maintenance


def test_passes_gymnasiums_checker():
    check_env(gymnasium.make("sojourn/Workshop-v0").unwrapped)


def test_the_reference_solutions_match_the_published_answers():
    assert WORKSHOP.optimum() == (0, 0, 0, 2, 2)
    assert WORKSHOP.value((0, 0, 0, 2, 2)) == pytest.approx(45.023, abs=5e-4)
    assert WORKSHOP.value((1, 1, 1, 2, 2)) == pytest.approx(19.077, abs=5e-4)
    assert maintenance(0.9999).optimum() == (0, 0, 0, 1, 1)
    assert maintenance(0.9999).reward_rate((0, 0, 0, 1, 1)) == pytest.approx(-0.4338, abs=5e-5)


@pytest.mark.parametrize("gamma", [0.8, 0.99, 0.999])
def test_discounting_once_a_decision_prefers_long_jobs(gamma):
    pay = WORKSHOP.pay - WORKSHOP.cost_rate * WORKSHOP.mean_time
    blind = replace(
        WORKSHOP, pay=pay, mean_time=np.ones((5, 3)), cost_rate=0, gamma=gamma, exponential=False
    )
    assert blind.optimum() == (1, 1, 1, 2, 2)


@pytest.mark.parametrize("actions", [(0, 0, 0, 2, 2), (1, 1, 1, 1, 2)])
def test_simulated_returns_agree_with_the_exact_value(actions):
    def rule(obs, mask):
        return actions[obs.argmax()]

    returns = sojourn.evaluate(
        "sojourn/Workshop-v0", rule, episodes=1500, baseline=False
    ).discounted_return
    assert returns.mean == pytest.approx(WORKSHOP.value(actions), abs=1)  # over 3 standard errors


def test_a_broken_machine_can_only_be_repaired_and_episodes_end_at_200_hours():
    env = gymnasium.make("sojourn/Workshop-v0")
    obs, info = env.reset(seed=0)
    clock, repairs = [0], 0
    for _ in itertools.count():
        broken = obs[4] == 1
        assert info["action_mask"].tolist() == [not broken, not broken, True]
        obs, reward, terminated, truncated, info = env.step(1)
        assert reward == pytest.approx((-10 if broken else 12) - info["duration"] / 2)
        clock.append(clock[-1] + info["duration"])
        repairs += broken
        if terminated or truncated:
            break
    assert repairs
    assert not terminated
    assert clock[-2] < 200 <= clock[-1]
