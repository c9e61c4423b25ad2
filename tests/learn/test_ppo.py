"""What PPO learns with its default settings, judged by exact values where there are any."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import sojourn
from sojourn.learn import ppo
from sojourn.policy.checkpoint import read_checkpoint
from tests.support.envs import Scripted
from tests.support.learning import DurationsHidden, first_quick, slow, workshop_value
from tests.support.problems import WORKSHOP, maintenance, random_problem


@pytest.mark.parametrize("seed", first_quick(range(5)))
def test_finds_the_workshops_optimum(seed):
    assert workshop_value("sojourn/Workshop-v0", seed=seed) == pytest.approx(45.023, abs=1e-3)


@slow
@pytest.mark.parametrize("seed", range(5))
def test_finds_it_with_the_clock_in_seconds(seed):
    assert workshop_value(WORKSHOP.in_unit(3600).env, seed=seed) == pytest.approx(45.023, abs=1e-3)


@pytest.mark.parametrize(
    ("seed", "decisions"), [(0, 20_000), *(pytest.param(s, None, marks=slow) for s in range(5))]
)
def test_misses_it_with_durations_hidden(seed, decisions):
    def blind():
        return DurationsHidden(gymnasium.make("sojourn/Workshop-v0"))

    assert workshop_value(blind, seed=seed, decisions=decisions) < 20


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_the_unit_of_time_changes_nothing_that_is_learned(algo):
    def values(ticks):
        run = sojourn.train(WORKSHOP.in_unit(ticks).env, algo=algo, decisions=2100)
        return [run.policy().value(obs) for obs in np.eye(5)]

    assert values(3600) == pytest.approx(values(1), rel=1e-3)
    assert values(0.001) == pytest.approx(values(1), rel=1e-3)


@pytest.mark.parametrize("gamma", first_quick([0.9999, 0.99, 0.999, 1]))
def test_finds_the_published_maintenance_optimum(gamma):
    problem = maintenance(gamma)
    actions = problem.actions_of(sojourn.train(problem.env, algo="ppo", decisions=60_000).policy())
    assert problem.reward_rate(actions) == pytest.approx(-0.4338, abs=5e-5)


@pytest.mark.parametrize("seed", first_quick(range(100, 112)))
def test_reaches_97_percent_on_random_problems(seed):
    problem = random_problem(seed)
    assert (
        problem.share_of_optimum(sojourn.train(problem.env, algo="ppo", decisions=60_000).policy())
        >= 0.97
    )


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
@pytest.mark.parametrize(("end", "expected"), [("truncated", 1 / (1 - 0.9**2)), ("terminated", 1)])
def test_a_time_limit_is_bootstrapped_and_a_termination_is_not(algo, end, expected):
    env = lambda: Scripted({"duration": 2, "obs": np.zeros(1), end: True})  # noqa: E731
    run = sojourn.train(env, algo=algo, gamma=0.9, decisions=5000)
    assert run.policy().value([0]) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_the_bootstrap_uses_the_final_observation_and_not_the_next_reset(algo):
    class Settles(Scripted):
        """Pays 100 once, then 1 for ever in state 1; so V(1) = 2 and V(0) = 101."""

        def __init__(self):
            later = {"reward": 1, "obs": np.ones(1)}
            super().__init__(later | {"reward": 100}, later, later | {"truncated": True}, gamma=0.5)

        def reset(self, **options):
            return super().reset(**options)[0] * 0, {}

    policy = sojourn.train(Settles, algo=algo, decisions=12_000).policy()
    assert [policy.value([0]), policy.value([1])] == pytest.approx([101, 2], abs=0.5)


class Matching(gymnasium.Env):
    """Pays for echoing a number that is hidden in an image, in a masked choice and in a control."""

    observation_space = spaces.Dict(
        {"image": spaces.Box(0, 255, (8, 8, 1), np.uint8), "noise": spaces.Discrete(2)}
    )
    action_space = spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(100, 200, (1,))])
    mask = (np.array([1, 1]), np.array([0, 1, 1]))

    def observe(self, bit):
        image = np.zeros((8, 8, 1), np.uint8)
        image[4 * bit : 4 * bit + 4] = 255
        return {"image": image, "noise": 0}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = self.np_random.integers(2)
        return self.observe(self.bit), {"action_mask": self.mask}

    def step(self, action):
        (echo, low_is_good), (control,) = action
        assert low_is_good > 0
        reward = (echo == self.bit) - low_is_good - abs(control - 125 - 50 * self.bit) / 25
        return self.observe(0), reward, True, False, {}


@pytest.mark.guard
def test_learns_from_images_with_masked_choices_and_controls():
    policy, env = (
        sojourn.train(Matching, decisions=12_000, rollout=256, epochs=2).policy(),
        Matching(),
    )
    for bit in (0, 1):
        choices, control = policy(env.observe(bit), env.mask)
        assert (choices.tolist(), control[0]) == ([bit, 1], pytest.approx(125 + 50 * bit, abs=8))


@slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("env", "mark"),
    [("CartPole-v1", 475), ("Acrobot-v1", -100), ("Pendulum-v1", -250), ("MountainCar-v0", -150)],
)
def test_is_a_sound_ordinary_ppo(env, mark, seed):
    assert (
        sojourn.evaluate(env, sojourn.train(env, algo="ppo", seed=seed).policy()).score.mean >= mark
    )


def test_kl_clip_fraction_and_explained_variance_tell_what_an_update_did():
    def last(**settings):
        return (
            sojourn.train("CartPole-v1", decisions=6144, anneal=False, **settings)
            .metrics()
            .iloc[-1]
        )

    still, bold = last(learning_rate=1e-9), last(learning_rate=0.01)
    assert (still["kl"], still["clip_fraction"]) == (pytest.approx(0, abs=1e-7), 0)
    assert bold["kl"] > 0.003
    assert 0.03 < bold["clip_fraction"] < 1
    assert still["explained_variance"] < 0.1 < bold["explained_variance"] <= 1


def test_novelty_steers_only_if_its_setting_is_on_and_rewards_tell_nothing():
    def chances(env, obs, on):
        return (
            sojourn.train(env, decisions=1024, seek_novelty=on).policy().probabilities(obs).tolist()
        )

    assert chances("MountainCar-v0", [-0.5, 0], True) != chances("MountainCar-v0", [-0.5, 0], False)
    assert chances("CartPole-v1", np.zeros(4), True) == chances("CartPole-v1", np.zeros(4), False)


@slow
def test_lam_falls_once_the_critic_is_right_so_that_short_actions_are_not_lost_in_noise(
    monkeypatch,
):
    def mean_share():
        return np.mean(
            [
                problem.share_of_optimum(
                    sojourn.train(problem.env, algo="ppo", decisions=60_000, seed=seed).policy()
                )
                for problem in map(random_problem, (2006, 2028))
                for seed in range(5)
            ]
        )

    falling = mean_share()
    monkeypatch.setattr(ppo, "_LEAST_LAM", ppo.LAM_PER_AVERAGE_ACTION)
    assert falling > 0.99 > mean_share()


@pytest.mark.parametrize(("epochs", "expected"), [(None, 6 + 6 + 4 + 3 + 3 + 2), (5, 5 * 6)])
def test_the_default_epochs_fall_in_a_long_run(epochs, expected, monkeypatch):
    monkeypatch.setattr(ppo, "_SHORT_RUN", 128)
    options = {"decisions": 6 * 64, "rollout": 64, "minibatches": 1, "epochs": epochs}
    run = sojourn.train("sojourn/Workshop-v0", **options)
    assert read_checkpoint(run.reader.checkpoint("latest").tensors)["optimizer.steps"] == expected
