"""Against the real Stable-Baselines3."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)

from sojourn import SojournError
from sojourn.core.errors import SojournWarning
from sojourn.interop.sb3 import DurationCallback, DurationReplayBuffer
from tests.support import references
from tests.support.envs import AnySpaces, Scripted
from tests.support.problems import WORKSHOP


class Timed(Scripted):
    """Observes 0, 1, 2; pays 8 at the end of actions that last 1 and 3."""

    def __init__(self, end="truncated", action_space=None):
        steps = [
            {"reward": 8, "duration": d, "obs": np.float32([i + 1])} for i, d in enumerate([1, 3])
        ]
        super().__init__(steps[0], steps[1] | {end: True}, reward_timing="end")
        self.action_space = action_space or self.action_space

    def reset(self, **options):
        return super().reset(**options)[0] * 0, {}

    def action_masks(self):
        return np.ones(2, bool)


@pytest.mark.parametrize("algorithm", [PPO, MaskablePPO])
@pytest.mark.parametrize("end", ["terminated", "truncated"])
def test_on_policy_advantages_follow_the_clock(algorithm, end):
    env = DummyVecEnv([partial(Timed, end)] * 2)
    options = {"n_steps": 5, "batch_size": 10, "n_epochs": 1, "learning_rate": 0}
    model = algorithm("MlpPolicy", env, gamma=0.5, gae_lambda=0.8, seed=0, **options)
    model.learn(10, callback=DurationCallback())

    value = model.policy.predict_values(torch.arange(3.0)[:, None]).detach().numpy()[:, 0]
    step = np.arange(5) % 2
    durations, ends = (
        1.0 + 2 * step,
        [(step == 1) & (end == kind) for kind in ("terminated", "truncated")],
    )
    lam = 0.8 ** (1 / durations.mean())
    expected = references.advantages(
        8 * 0.5**durations, value[step], value[step + 1], *ends, durations, 0.5, lam, "time"
    )
    assert_allclose(model.rollout_buffer.advantages.reshape(2, 5), [expected] * 2, rtol=1e-5)


def outcomes(samples):
    columns = samples.observations, samples.rewards, samples.discounts, samples.next_observations
    return set(map(tuple, torch.cat(columns, dim=1).tolist()))


@pytest.mark.parametrize(("algorithm", "actions"), [(DQN, None), (SAC, spaces.Box(-1, 1))])
@pytest.mark.parametrize(
    ("end", "n_steps", "expected"),
    [
        ("truncated", 1, {(0, 4, 0.5, 1), (1, 1, 0.125, 2)}),
        ("terminated", 1, {(0, 4, 0.5, 1), (1, 1, 0, 2)}),
        ("truncated", 3, {(0, 4.5, 0.0625, 2), (1, 1, 0.125, 2)}),
    ],
)
def test_off_policy_samples_follow_the_clock(algorithm, actions, end, n_steps, expected):
    options = {"learning_starts": 16, "batch_size": 4, "buffer_size": 100, "n_steps": n_steps}
    model = algorithm("MlpPolicy", Timed(end, actions), gamma=0.5, seed=0, **options)
    model.learn(20, callback=DurationCallback())
    assert outcomes(model.replay_buffer.sample(200)) == expected


def test_the_buffer_class_alone_saves_and_loads():
    clock = {"gamma": 0.5, "reward_timing": "end"}
    options = {"replay_buffer_class": DurationReplayBuffer, "replay_buffer_kwargs": clock}
    model = DQN("MlpPolicy", Timed(), buffer_size=50, **options).learn(8)
    model.save("model")
    model.save_replay_buffer("buffer")
    loaded = DQN.load("model", Timed())
    loaded.load_replay_buffer("buffer")
    assert outcomes(loaded.replay_buffer.sample(99)) == {(0, 4, 0.5, 1), (1, 1, 0.125, 2)}


@pytest.mark.parametrize(
    "algorithm", [partial(PPO, n_steps=64), partial(DQN, buffer_size=99, learning_starts=9)]
)
def test_dict_observations_under_vec_normalize(algorithm):
    observations = spaces.Dict({"a": spaces.Box(0, 1, (2,)), "b": spaces.Discrete(3)})
    env = DummyVecEnv([partial(AnySpaces, observations, spaces.Discrete(2))])
    model = algorithm("MultiInputPolicy", VecNormalize(env, norm_obs_keys=["a"]), seed=0)
    before = model.policy.parameters_to_vector()
    after = model.learn(64, callback=DurationCallback()).policy.parameters_to_vector()
    assert np.isfinite(after).all()
    assert (after != before).any()


class Steady(gymnasium.Env):
    """Every action lasts `duration` and pays at its start. Episodes end in both ways."""

    observation_space = spaces.Box(-9, 9, (2,))

    def __init__(self, duration=2, action_space=None, with_events=False):
        self.duration, self.with_events = duration, with_events
        self.action_space = action_space or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        reward, end = self.np_random.random(2)
        info = {"duration": self.duration}
        info |= {"reward_events": [(0, 0, reward)]} if self.with_events else {}
        return self.np_random.random(2, np.float32), reward, end < 0.15, end > 0.75, info

    def action_masks(self):
        return np.ones(2, bool)


class Bonus(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        obs, rewards, dones, infos = self.venv.step_wait()
        return obs, 3 * rewards + 50, dones, infos


def wrapped(wrappers, **options):
    env = DummyVecEnv([partial(Steady, **options)] * 2)
    for wrapper in wrappers:
        env = wrapper(env)
    return env


Stack = partial(VecFrameStack, n_stack=2)
Unscaled = partial(VecNormalize, norm_reward=False)


def assert_returns_are_sb3s(algorithm, wrappers, policy="MlpPolicy", **options):
    """Where every action lasts 2, SB3 is right by itself with the square of gamma."""
    returns = []
    for gamma, callback in [(0.9, DurationCallback()), (0.81, None)]:
        model = algorithm(policy, wrapped(wrappers, **options), gamma=gamma, n_steps=16, seed=0)
        model.train = lambda: None
        returns.append(model.learn(64, callback=callback).rollout_buffer.returns)
    assert_allclose(*returns, rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
@pytest.mark.parametrize(
    "wrappers",
    [
        [VecNormalize, Bonus],
        [Bonus, VecNormalize],
        [Unscaled, Bonus],
        [VecNormalize, Bonus, VecNormalize],
        [VecMonitor, VecNormalize, Stack, Bonus],
        [Stack, VecNormalize, VecMonitor],
    ],
)
def test_returns_are_sb3s_own_in_any_order_of_wrappers(wrappers):
    assert_returns_are_sb3s(PPO, wrappers)


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
@pytest.mark.parametrize(
    ("algorithm", "policy"),
    [
        (A2C, "MlpPolicy"),
        (TRPO, "MlpPolicy"),
        (MaskablePPO, "MlpPolicy"),
        (partial(RecurrentPPO, policy_kwargs={"lstm_hidden_size": 8}), "MlpLstmPolicy"),
    ],
)
def test_returns_are_sb3s_own_for_each_on_policy_algorithm(algorithm, policy):
    assert_returns_are_sb3s(algorithm, [VecNormalize, Bonus], policy)


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
def test_reward_events_pass_through_scaling_but_not_through_a_wrapper_beyond_it():
    assert_returns_are_sb3s(PPO, [VecNormalize, VecMonitor], with_events=True)
    with pytest.raises(SojournError, match="make VecNormalize the outermost"):
        assert_returns_are_sb3s(PPO, [VecNormalize, Bonus], with_events=True)


@pytest.mark.parametrize("algorithm", [DQN, QRDQN, SAC, TD3, DDPG, TQC, CrossQ])
def test_each_off_policy_algorithm_learns_what_it_does_alone_from_the_same_rows(algorithm):
    actions = None if algorithm in (DQN, QRDQN) else spaces.Box(-1, 1)
    options = {"buffer_size": 99, "learning_starts": 99, "policy_kwargs": {"net_arch": [8]}}
    models = [
        algorithm(
            "MlpPolicy",
            wrapped([Stack, Bonus, VecNormalize], action_space=actions),
            gamma=gamma,
            seed=0,
            **options,
        ).learn(40, callback=callback)
        for gamma, callback in [(0.9, DurationCallback()), (0.81, None)]
    ]
    weights = []
    for model in models:
        buffer = model.replay_buffer
        batch = distinct_rows(buffer.sample(2000, model.get_vec_normalize_env()))
        assert len(batch.rewards) == 40
        buffer.sample = lambda *_, batch=batch, **__: batch
        torch.manual_seed(0)
        model.train(gradient_steps=3, batch_size=40)
        weights.append(model.policy.parameters_to_vector())
    assert_allclose(*weights, atol=1e-5)


def distinct_rows(samples):
    rows = np.unique(samples.observations.numpy(), axis=0, return_index=True)[1]
    return type(samples)(*(column if column is None else column[rows] for column in samples))


def test_a_second_learn_does_not_join_its_first_step_to_the_last_one():
    model = DQN("MlpPolicy", Timed(), gamma=0.5, buffer_size=99, train_freq=1, n_steps=2)
    for _ in range(2):
        model.learn(3, callback=DurationCallback())
    whole, cut = {(0, 4.5, 0.0625, 2), (1, 1, 0.125, 2)}, {(0, 4, 0.5, 1)}
    assert outcomes(model.replay_buffer.sample(200)) == whole | cut


def test_what_sb3_would_not_store_is_named():
    with pytest.warns(SojournWarning, match="no effect on learning") as caught:
        DQN("MlpPolicy", wrapped([VecNormalize, Bonus]), buffer_size=99).learn(
            9, DurationCallback()
        )
    assert len(caught) == 1
    with pytest.raises(SojournError, match="changes their shape; make VecNormalize the outermost"):
        DQN("MlpPolicy", wrapped([VecNormalize, Stack]), buffer_size=99).learn(
            9, DurationCallback()
        )


def test_algorithms_that_cannot_follow_the_clock_are_named():
    with pytest.raises(SojournError, match="ARS has no discount"):
        ARS("LinearPolicy", Steady()).learn(9, callback=DurationCallback())
    goals = spaces.Dict(
        dict.fromkeys(["observation", "achieved_goal", "desired_goal"], spaces.Box(0, 1))
    )
    env = AnySpaces(goals, spaces.Discrete(2))
    model = DQN("MultiInputPolicy", env, buffer_size=99, replay_buffer_class=HerReplayBuffer)
    with pytest.raises(SojournError, match="HerReplayBuffer, which keeps no durations"):
        model.learn(9, callback=DurationCallback())


def test_misuse_is_named():
    with pytest.raises(SojournError, match="negative"):
        PPO("MlpPolicy", Scripted({"duration": -1})).learn(9, callback=DurationCallback())
    with pytest.raises(SojournError, match="already holds transitions"):
        DQN("MlpPolicy", Timed(), buffer_size=99).learn(4).learn(4, callback=DurationCallback())


@pytest.mark.slow
@pytest.mark.parametrize("adapted", [True, False])
@pytest.mark.parametrize(
    ("algorithm", "decisions"),
    [
        (partial(PPO, n_steps=256, batch_size=256), 100_000),
        (
            partial(
                DQN,
                learning_rate=lambda left: 1e-3 * left,
                batch_size=256,
                target_update_interval=500,
                exploration_fraction=0.5,
            ),
            100_000,
        ),
    ],
    ids=["PPO", "DQN"],
)
def test_the_workshops_optimum_needs_the_adapter(algorithm, decisions, adapted):
    env = DummyVecEnv([partial(gymnasium.make, "sojourn/Workshop-v0")] * 8)
    model = algorithm("MlpPolicy", env, gamma=WORKSHOP.gamma, seed=0)
    model.learn(decisions, callback=DurationCallback() if adapted else None)
    actions, _ = model.predict(np.eye(5, dtype=np.float32), deterministic=True)
    value = WORKSHOP.value(actions)
    assert value == pytest.approx(45.023, abs=1e-3) if adapted else value < 20
