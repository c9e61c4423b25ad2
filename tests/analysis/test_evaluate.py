from functools import partial, wraps

import numpy as np
import pytest

import sojourn
from sojourn import SojournError
from sojourn.scenarios.jobs import scenario_seeds
from tests.support.envs import Scripted


def test_the_three_measures():
    steps = (
        {"reward": 4, "duration": 2},
        {"reward": 8, "duration": 1, "truncated": True, "score": 5},
    )
    make = partial(Scripted, *steps, gamma=0.5)
    result = sojourn.evaluate(make, lambda obs, mask: 0, episodes=11)
    measures = result.discounted_return, result.plain_return, result.reward_rate, result.score
    assert measures == ((6, 6, 6), (12, 12, 12), (4, 4, 4), (5, 5, 5))
    assert sojourn.evaluate(make, lambda obs, mask: 0, gamma=1).discounted_return.mean == 12


def test_the_random_baseline_obeys_masks_and_seeds_repeat():
    class Pays(Scripted):
        def step(self, action):
            assert self.index % 2 == 0 or action == 1
            obs, _, *rest = super().step(action)
            return obs, float(action), *rest

    make = partial(Pays, {"action_mask": [False, True]}, {"terminated": True})
    result, again = (sojourn.evaluate(make, lambda obs, mask: 1, episodes=400) for _ in range(2))
    assert (result.plain_return.mean, result) == (2, again)
    assert result.random.plain_return.mean == pytest.approx(1.5, abs=0.1)


def test_short_episodes_are_not_favoured():
    class Varies(Scripted):
        def reset(self, *, seed=None, options=None):
            self.left = 50 if seed == first else 1
            return super().reset(seed=seed)

        def step(self, action):
            self.left -= 1
            return self.obs * 0, 1.0, not self.left, False, {}

    (first,) = scenario_seeds(0, range(1))
    assert sojourn.evaluate(Varies, lambda obs, mask: 0, episodes=4).plain_return.mean == 53 / 4


def test_an_endless_run_of_instant_actions_cannot_hang_it():
    env = sojourn.Horizon(Scripted({"duration": 0}), 10)
    with pytest.raises(SojournError, match="10,000 actions in a row had zero duration"):
        sojourn.evaluate(env, lambda obs, mask: 0)


def test_an_episode_without_end_cannot_hang_it(monkeypatch):
    monkeypatch.setattr("sojourn.scenarios.stepping.MAX_EPISODE_DECISIONS", 50)
    with pytest.raises(SojournError, match="--horizon"):
        sojourn.evaluate(Scripted({}), lambda obs, mask: 0)


def test_policies_that_do_not_fit_are_named():
    run = sojourn.train("CartPole-v1", decisions=9)
    with pytest.raises(SojournError, match="the policy's observation_space is"):
        sojourn.evaluate("Acrobot-v1", run.policy())
    with pytest.raises(SojournError, match="policy must be callable"):
        sojourn.evaluate("CartPole-v1", 3)
    with pytest.raises(SojournError, match=r"the policy's action has shape \(2,\)"):
        sojourn.evaluate("CartPole-v1", lambda obs, mask: [0, 1])
    for obs, mask, message in [
        (np.zeros(3), None, r"shape \(3,\), but its space says \(4,\)"),
        (np.full(4, np.nan), None, "NaN"),
        (np.zeros(4), [0, 0], "all false"),
    ]:
        with pytest.raises(SojournError, match=message):
            run.policy()(obs, mask)
    assert [run.policy()(np.zeros(4), mask) for mask in ([1, 0], [0, 1])] == [0, 1]


def test_a_run_brings_its_gamma_horizon_and_env_arguments():
    make = partial(Scripted, {"duration": 1})
    run = sojourn.train(make, decisions=9, gamma=0.5, horizon=3, env_args={"reward_timing": "end"})
    for arguments in [(run,), (make, run), (make, str(run.path)), (make, run.path)]:
        result = sojourn.evaluate(*arguments, episodes=2)
        assert (result.gamma, result.discounted_return.mean) == (0.5, 0.75)
    assert sojourn.evaluate(run, horizon=4, gamma=1).discounted_return.mean == 3
    assert sojourn.evaluate(run, lambda obs, mask: 0).discounted_return.mean == 0.75
    assert sojourn.evaluate(make, run.policy(), horizon=4, half_life=1).plain_return.mean == 4
    with pytest.raises(SojournError, match="not a registered id"):
        sojourn.evaluate(run.path)
    with pytest.raises(SojournError, match="did you mean 'horizon'"):
        sojourn.evaluate(run, horizn=3)


def test_it_can_sample_and_leave_out_the_baseline(cli):
    class Pays(Scripted):
        def step(self, action):
            return self.obs * 0, float(action), True, False, {}

    run = sojourn.train(Pays, decisions=9)
    greedy, sampled = (
        sojourn.evaluate(run, episodes=400, sample=s, baseline=False) for s in (0, 1)
    )
    assert (greedy.score.mean in (0, 1), greedy.random) == (True, None)
    assert sampled.score.mean == pytest.approx(0.5, abs=0.1)
    sojourn.train("CartPole-v1", decisions=9, out="a.db")
    assert "random" not in cli("evaluate", "a.db", "--sample", "--no-baseline").out


def test_a_function_that_wraps_a_policy_is_the_one_that_is_called():
    policy, calls = sojourn.train("CartPole-v1", decisions=9).policy(), []

    @wraps(policy)
    def counted(obs, mask):
        calls.append(obs)
        return policy(obs, mask)

    assert sojourn.evaluate("CartPole-v1", counted, episodes=1).score.mean == len(calls)
