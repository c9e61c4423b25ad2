"""Against the real Stable-Baselines3."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sojourn import SojournError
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
