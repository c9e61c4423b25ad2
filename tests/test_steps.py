import math
from collections import namedtuple
from itertools import islice

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sojourn import Replay, SojournError, n_step_returns
from sojourn.steps import (
    FirstLastMerger,
    GymStepper,
    NStepFlattener,
    NStepper,
    SimpleStep,
    TimedStep,
    n_steps_expected,
)
from tests.support.data import interleaved
from tests.support.envs import Scripted


def cartpoles(count=1, **options):
    return GymStepper(["CartPole-v1"] * count, seed=0, **options)


def numbers(windows):
    return [[step.step_n for step in window] for window in windows]


def test_the_fields_of_a_step():
    assert " ".join(SimpleStep._fields) == (
        "state action next_state terminated truncated reward total_reward "
        "env_id proc_id step_n episode_n image"
    )
    assert TimedStep._fields[:13] == (*SimpleStep._fields, "duration")


def test_a_seed_starts_every_episode_alike():
    steps = list(islice(cartpoles(), 36))
    assert {type(step) for step in steps} == {SimpleStep}
    assert steps[0].state == pytest.approx([0.0137, -0.0230, -0.0459, -0.0483], abs=5e-5)
    assert [(s.episode_n, s.step_n, s.total_reward) for s in steps if s.terminated] == [
        (1, 18, 18),
        (2, 18, 18),
    ]
    assert_allclose([s.state for s in steps[:18]], [s.state for s in steps[18:]])


def test_seeding_once_gives_different_episodes_repeatably():
    def starts():
        return [s.state[0] for s in islice(cartpoles(2, reseed=False), 200) if s.step_n == 1]

    assert len(set(starts())) == len(starts()) > 4
    assert starts() == starts()


@pytest.mark.parametrize(
    ("envs", "n", "rows"), [(1, 1, 18), (1, 2, 35), (1, 4, 66), (3, 2, 105), (1, 30, 171)]
)
def test_known_row_counts(envs, n, rows):
    flat = list(islice(NStepFlattener(NStepper(cartpoles(envs), n)), rows + 1))
    assert [step.episode_n for step in flat] == [1] * rows + [2]
    assert envs * n_steps_expected(18, n) == rows


def test_envs_take_turns():
    flat = islice(NStepFlattener(NStepper(cartpoles(3), 2)), 12)
    expected = [(env, first + k) for first in (1, 2) for env in range(3) for k in (0, 1)]
    assert [(step.env_id, step.step_n) for step in flat] == expected


def test_n_of_one_and_single_steps_pass_through():
    steps = list(islice(cartpoles(2), 50))
    assert list(NStepFlattener(NStepper(steps))) == list(NStepFlattener(steps)) == steps


@pytest.mark.parametrize("end", [{"terminated": True}, {"truncated": True}, {}])
def test_windows_unravel_at_any_end(end):
    steps = [SimpleStep(step_n=5), SimpleStep(step_n=6), SimpleStep(step_n=7, **end)]
    steps += [SimpleStep(step_n=i, episode_n=1 if end else 2) for i in (1, 2)]
    assert numbers(NStepper(steps, 3)) == [[5, 6, 7], [6, 7], [7], [1, 2], [2]]


def test_any_step_with_an_env_id_and_an_end_flag_will_do():
    Step = namedtuple("Step", "env_id terminated step_n")
    steps = [Step(torch.tensor(i % 2), torch.tensor(False), i) for i in range(4)]
    assert numbers(NStepper(steps, 2)) == [[0, 2], [1, 3], [2], [3]]
    with pytest.raises(SojournError, match="needs the field 'env_id'"):
        list(NStepper([object()]))
    with pytest.raises(SojournError, match="n must be"):
        NStepper(steps, 0)


def test_merging_discounts_forwards_and_leaves_its_input_alone():
    rewards = [np.array(float(reward)) for reward in (1, 2, 3)]
    window = [SimpleStep(i, i, i + 1, truncated=i == 2, reward=rewards[i]) for i in range(3)]
    (merged,) = FirstLastMerger([window], gamma=0.5)
    assert (merged.reward, merged.duration) == (2.75, 3)
    assert merged[:5] == (0, 0, 3, False, True)
    assert rewards == [1, 2, 3]


def test_durations_and_reward_timing_reach_the_merger():
    events = {"reward": 4, "duration": 4, "reward_events": [(1, 1, 4)], "terminated": True}
    env = Scripted({"reward": 2, "duration": 2}, events, reward_timing="spread")
    merged = next(iter(FirstLastMerger(NStepper(GymStepper([env]), 2), gamma=0.5)))
    assert merged.reward == pytest.approx(0.75 / math.log(2) + 0.25 * 2)
    assert (merged.duration, merged.state, merged.next_state) == (6, [0], [2])


def test_agents_see_masks_and_random_actions_obey_them():
    env = Scripted({"action_mask": [False, True]})
    assert {step.action for step in islice(GymStepper([env], seed=0), 1, 30)} == {1}
    seen = []
    list(islice(GymStepper([env], lambda obs, mask: seen.append(mask) or 0), 2))
    assert seen == [None, [False, True]]


def test_a_breach_of_the_contract_is_named():
    with pytest.raises(SojournError, match="negative"):
        next(GymStepper([Scripted({"duration": -1})]))


def test_pictures_come_from_envs_that_render_them():
    env = Scripted({})
    env.render_mode, env.render = "rgb_array", lambda: env.obs
    assert [step.image[0] for step in list(islice(GymStepper([gymnasium.Wrapper(env)]), 2))] == [
        1,
        2,
    ]


@given(st.integers(0, 9999), st.integers(1, 6), st.floats(0, 1))
def test_iterators_kernel_and_replay_agree(seed, n, gamma):
    data = interleaved(30, 3, seed, end_chance=0.2)
    by_kernel = np.zeros((30, 3))
    for stream in range(3):
        own = data[data.stream == stream]
        arrays = own.discounted_reward, own.terminated, own.truncated
        returns, discounts, last = n_step_returns(*arrays, durations=own.duration, gamma=gamma, n=n)
        by_kernel[own.action] = np.c_[returns, discounts, own.next_obs[last]]

    columns = data.obs, data.action, data.next_obs, data.terminated, data.truncated
    steps = [
        TimedStep(
            *(c[i] for c in (*columns, data.discounted_reward)),
            env_id=data.stream[i],
            duration=data.duration[i],
        )
        for i in range(30)
    ]
    merged = sorted(FirstLastMerger(NStepper(steps, n), gamma), key=lambda step: step.action)
    by_iterators = [
        (s.reward, gamma**s.duration * (not s.terminated), *s.next_state) for s in merged
    ]
    assert_allclose(by_iterators, by_kernel, atol=1e-12)

    replay = Replay(30, gamma=gamma, n=n, seed=0)
    replay.add(data)
    sample = replay.sample(300)
    by_replay = np.c_[sample.returns, sample.discounts, sample.next_obs]
    assert_allclose(by_replay, by_kernel[sample.ids], atol=1e-12)
