"""Learning does not depend on declared bounds, on offsets, or on any one wild value."""

import itertools
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import sojourn
from examples.courier import Courier
from sojourn import SojournError, SojournWarning
from sojourn.core.jit import without_compiling
from sojourn.policy.network import Network
from sojourn.policy.scaling import Standardize
from tests.support.envs import Bandit, Scripted
from tests.support.learning import first_quick
from tests.support.networks import spec_of
from tests.support.processes import sql

BOTH = pytest.mark.parametrize("algo", ["ppo", "dqn"])
ONE = Box(0, 1, (1,))


@pytest.mark.parametrize(
    ("low", "high", "best"),
    first_quick([(10, np.inf, 14)])
    + [
        pytest.param(*x, marks=pytest.mark.slow)
        for x in [(-np.inf, -10, -14), (0, np.inf, 4), (10, 1e9, 14), (1000, np.inf, 1400)]
    ],
)
def test_a_control_with_one_bound_finds_its_best(low, high, best):
    make = partial(Bandit, ONE, Box(low, high, (1,)), lambda _: [0], lambda _, a: -abs(a[0] - best))
    run = sojourn.train(make, algo="ppo", decisions=15_000)
    assert sojourn.open_run(run.path).policy()([0]) == pytest.approx(best, rel=0.03)


@BOTH
@pytest.mark.parametrize("dtype", first_quick([np.float64, np.int64]))
def test_a_large_observation_keeps_its_small_changes(algo, dtype):
    start = 1_700_000_000
    make = partial(
        Bandit,
        Box(0, 2 * start, (1,), dtype),
        Discrete(2),
        lambda rng: [start + rng.integers(-30, 31)],
        lambda obs, action: action == (obs[0] > start),
    )
    policy = sojourn.train(make, algo=algo, decisions=5000).policy()
    assert [policy([start + gap]) for gap in (-25, -6, 6, 25)] == [0, 0, 1, 1]
    assert policy.batch([[start - 9], [start + 9]] * 50).tolist() == [0, 1] * 50


@BOTH
@pytest.mark.parametrize("endless", [False, True])
def test_a_large_reward_keeps_its_small_changes(algo, endless):
    class Pays(Bandit):
        def step(self, action):
            reward = super().step(action)[1]
            return self.reset()[0], reward, not endless, False, {}

    make = partial(
        Pays, ONE, Discrete(2), lambda r: [r.integers(2)], lambda o, a: 1e6 + (a == o[0])
    )
    policy = sojourn.train(make, algo=algo, decisions=6000).policy()
    assert [policy([0]), policy([1])] == [0, 1]


def faulty_courier(fault):
    """One step among all those of all its copies is wild, and a decision follows it."""
    steps = itertools.count()

    class Faulty(Courier):
        def step(self, action):
            obs, reward, terminated, truncated, info = super().step(action)
            if not (terminated or truncated) and next(steps) == 4800:
                obs = np.float32([999_999, obs[1]]) if fault == "reading" else obs
                info = {"duration": 1.7e9} if fault == "duration" else info
                reward = 1e9 if fault == "reward" else reward
            return obs, reward, terminated, truncated, info

    return Faulty


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sojourn.SojournWarning")
@BOTH
@pytest.mark.parametrize("fault", ["reading", "duration", "reward"])
def test_one_wild_value_costs_nothing(algo, fault):
    policy = sojourn.train(faulty_courier(fault), algo=algo).policy()
    assert sojourn.evaluate(Courier, policy, episodes=400).discounted_return.mean > 57.5


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("reading", r"observation\[0\] was 999999, outside the bounds of its Box, 0 to 100"),
        ("reward", r"one reward of 1e\+09 is over 1,000 times any other"),
    ],
)
def test_a_wild_value_is_named_and_recorded_as_it_was(fault, message):
    with pytest.warns(SojournWarning, match=message) as caught:
        data = sojourn.train(faulty_courier(fault), decisions=5500).transitions()
    assert (len(caught), max(data.next_obs.max(), data.reward.max())) in [(1, 999_999), (1, 1e9)]


@pytest.mark.parametrize("row", [0, 700, 1500])
def test_one_wild_reading_leaves_the_scaling_as_it_was(row):
    data = np.random.default_rng(0).normal(30, 10, (2000, 2))
    data[row, 0], scaling = 999_999, Standardize((2,))
    for part in np.split(data, 2):
        scaling.observe(part)
    assert (1 / scaling.gain).tolist() == pytest.approx([10, 10], rel=0.05)


def test_unusual_values_stay_apart_and_small():
    scaling, queues = Standardize((1,)), np.float32([[60], [100], [1000], [3e38]])
    scaling.observe(np.random.default_rng(0).poisson(3, (1000, 1)))
    scaled = scaling(queues)[:, 0]
    assert (np.diff(scaled) > 0.5).all()
    assert scaled[2] < 12 < scaled[3] < 80
    np.testing.assert_allclose(without_compiling(scaling.__call__)(queues)[:, 0], scaled, rtol=1e-5)


@pytest.mark.parametrize("axis", [1, 3])
def test_each_channel_of_an_image_is_scaled_by_what_it_holds(axis):
    images = np.random.default_rng(0).random((50, 8, 8, 3), np.float32) * np.float32([1, 10, 1e4])
    images = np.moveaxis(images, 3, axis)
    network = Network(spec_of(Box(0, 1e6, images.shape[1:]), Discrete(2), []))
    network.observe(images)
    channels = network.encoder.scaled(images).movedim(axis, 0).flatten(1)
    assert channels.std(dim=1).tolist() == pytest.approx([1] * 3, abs=0.01)
    by_torch = network.encoder.scaled(images).flatten(1)
    np.testing.assert_allclose(network.scaling(images), by_torch, atol=1e-5)


@BOTH
def test_at_gamma_1_time_still_has_its_price(algo):
    class Endless(Scripted):
        def step(self, action):
            return self.obs, 1.0 + action, False, False, {"duration": 1.0 + 9 * action}

    assert sojourn.train(Endless, algo=algo, gamma=1, decisions=6000).policy()([0]) == 0


@pytest.mark.filterwarnings("ignore:.*look-ahead")
@BOTH
def test_a_very_long_closing_action_does_not_shorten_the_look_ahead(algo):
    class Patience(gymnasium.Env):
        observation_space, action_space = Discrete(2), Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.waited = 0
            return 0, {}

        def step(self, action):
            if action and not self.waited:
                self.waited = 1
                return 1, 0.0, False, False, {"duration": 1}
            return 0, 1.0 if self.waited else 0.1, True, False, {"duration": 20_000}

    policy = sojourn.train(Patience, algo=algo, gamma=0.9, decisions=8000).policy()
    assert (policy(0), policy.value(0)) == (1, pytest.approx(0.9, abs=0.05))


@BOTH
def test_an_absurd_reward_is_refused_and_the_good_checkpoint_stays(algo):
    steps = [{}] * 1500 + [{"reward": -1e300}]
    with pytest.raises(SojournError, match=r"the reward is -1e\+300"):
        sojourn.train(Scripted(*steps), algo=algo, gamma=0.5, out="run.db")
    assert sojourn.open_run("run.db").policy().value([700]) == pytest.approx(2, abs=0.5)


def test_weights_that_are_not_finite_never_replace_a_checkpoint():
    class Spoils(sojourn.Callback):
        def on_report(self, training, metrics):
            training.learner.actor.value_scale.state[0] = np.inf
            training.stop()

    sojourn.train("CartPole-v1", decisions=1024, out="run.db")
    sound = sql("run.db", "SELECT * FROM checkpoints WHERE name = 'latest'")
    with pytest.raises(SojournError, match=r"diverged .* keeps its last sound checkpoint"):
        sojourn.train("CartPole-v1", decisions=9999, out="run.db", resume=True, callbacks=Spoils())
    assert sql("run.db", "SELECT * FROM checkpoints WHERE name = 'latest'") == sound
    assert np.isfinite(sojourn.open_run("run.db").policy().value(np.zeros(4)))
