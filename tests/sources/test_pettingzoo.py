from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo.test import api_test, parallel_api_test
from pettingzoo.test.example_envs import generated_agents_env_v0
from pettingzoo.utils import parallel_to_aec

import sojourn
from examples.nim import Nim
from sojourn import SojournError
from tests.support.collecting import collect
from tests.support.games import Rounds, Turns


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_envs_here_keep_pettingzoos_rules():
    api_test(Nim(), 50)
    api_test(Turns([]), 50)
    parallel_api_test(Rounds(a=range(4), b=range(1, 3)), 50)


@settings(max_examples=30)
@given(
    seed=st.integers(0, 999),
    copies=st.integers(1, 3),
    timed=st.booleans(),
    timing=st.sampled_from(["start", "end"]),
)
def test_a_turn_collects_all_until_the_agents_next(seed, copies, timed, timing):
    log = []
    seen = collect(lambda: Turns(log, timed, timing), 10, gamma=0.8, copies=copies, seed=seed)
    for row, number in enumerate(seen.obs[:, 0].astype(int)):
        entry = log[number]
        start, end, amount = np.transpose(entry["paid"])
        delay = (start if timing == "start" else end) - entry["start"]
        assert seen.action[row] == entry["action"]
        assert seen.duration[row] == pytest.approx(end[-1] - entry["start"])
        assert seen.reward[row] == pytest.approx(amount.sum(), abs=1e-5)
        assert seen.discounted_reward[row] == pytest.approx(0.8**delay @ amount, abs=1e-5)
        assert (seen.terminated[row], seen.truncated[row]) == (
            entry["terminated"],
            entry["truncated"],
        )


def test_rewards_are_those_that_pettingzoo_itself_accumulates():
    seen, expected = collect(Turns([]), 1, seed=5), []
    env, moved = Turns([]), set()
    env.reset(seed=5)
    for agent in env.agent_iter():
        _, reward, terminated, truncated, _ = env.last()
        expected += [reward] * (agent in moved)
        moved.add(agent)
        env.step(None if terminated or truncated else 0)
    assert len(seen) > 2
    assert seen.reward == pytest.approx(expected[: len(seen)], abs=1e-5)


def test_an_idle_agent_is_not_closed_when_another_ends():
    seen = collect(Rounds(a=[0, 3], b=[0, 5, 6]), 2)
    assert seen.obs[:, 0].tolist() == [0, 100, 105]
    assert seen.duration.tolist() == [3, 5, 1]
    assert seen.reward.tolist() == [6, 15, 6]
    assert seen.discounted_reward[0] == 2.75
    assert seen.terminated.tolist() == [True, False, True]


def test_agents_join_late_and_rounds_take_time():
    info = {"duration": 2.5, "action_mask": [False, True, False]}
    seen = collect(Rounds(info, a=[0, 1, 2], b=[1, 2, 3]), 2)
    seen = seen[np.argsort(seen.stream, kind="stable")]
    assert seen.obs[:, 0].tolist() == [0, 1, 101, 102]
    assert seen.duration.tolist() == [2.5] * 4
    assert seen.action[1:].tolist() == [1] * 3


def test_a_simultaneous_game_has_one_clock_in_either_form():
    scripts = {"a": range(4), "b": range(4)}
    parallel, in_turns = (
        collect(e, 4) for e in (Rounds(**scripts), parallel_to_aec(Rounds(**scripts)))
    )
    assert in_turns.duration.tolist() == parallel.duration.tolist() == [1] * 12
    assert in_turns.reward.tolist() == parallel.reward.tolist()


def test_the_mask_in_the_observation_is_obeyed():
    seen = collect(Nim, 60, copies=4)
    assert (seen.mask == seen.obs["action_mask"]).all()
    assert not seen.mask.all()
    assert seen.mask[np.arange(len(seen)), seen.action].all()
    assert set(seen.reward[seen.terminated]) == {-1, 1}


@pytest.mark.slow
def test_self_play_solves_nim():
    policy = sojourn.train(Nim, algo="ppo", decisions=60_000, keep="none").policy()
    for stones in (n for n in range(1, 13) if n % 4):
        obs = {"stones": stones, "action_mask": np.arange(1, 4) <= stones}
        assert policy(obs, obs["action_mask"]) + 1 == stones % 4


@pytest.mark.guard
def test_the_command_with_workers(cli):
    nim = f"{Path(__file__).parents[2]}/examples/nim.py:Nim"
    arguments = "--decisions", 300, "--envs", 2, "--workers", 2, "--out", "run.db", "--no-serve"
    assert cli("train", nim, *arguments).code == 0
    assert cli("evaluate", "run.db", "--env", nim, "--episodes", 10).code == 0
    assert set(sojourn.open_run("run.db").episodes()["score"]) >= {-1, 1}


def test_a_late_agent_whose_spaces_fit_no_role_is_refused():
    with pytest.raises(SojournError, match="share one policy, so they need the same"):
        collect(generated_agents_env_v0.env, 500)


def test_an_agent_that_vanishes_is_an_error():
    class Vanishing(Rounds):
        def step(self, actions):
            super().step(actions)
            return {}, {}, {}, {}, {}

    with pytest.raises(SojournError, match=r"agent 'a' left env\.agents without being terminated"):
        collect(Vanishing(a=[0, 1]), 1)


def test_an_ended_agent_that_stays_is_an_error():
    class Lingering(Nim):
        def _was_dead_step(self, action):
            pass

    with pytest.raises(SojournError, match=r"step\(None\) left it in play"):
        collect(Lingering, 2)
