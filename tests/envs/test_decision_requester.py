import itertools
import json
import math

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from hypothesis import assume, given
from hypothesis import strategies as st

import sojourn
from sojourn import DecisionRequester, SojournError
from sojourn.envs.workshop import Workshop
from sojourn.sources.factory import EnvFactory
from tests.support.ticks import Script, discounted_return, first_episode

TICK = st.tuples(st.floats(-10, 10), st.sampled_from([True, True, False]), st.floats(0, 3))


@given(
    ticks=st.lists(TICK, min_size=1, max_size=40),
    period=st.integers(1, 6),
    offset=st.integers(0, 5),
    repeats=st.booleans(),
    idle=st.sampled_from([None, 9]),
    timing=st.sampled_from([None, "start", "end", "spread", "events"]),
    gamma=st.floats(0.3, 0.999),
)
def test_actions_and_return_match_the_ticks(ticks, period, offset, repeats, idle, timing, gamma):
    rewards, holds, durations = zip(*ticks, strict=True)
    offset %= period
    due = [t for t, able in enumerate(holds) if able and t % period == offset]
    assume(due)
    durations = durations if timing else [1] * len(ticks)
    infos = [{"duration": d} if timing else {} for d in durations]
    if timing == "events":
        for info, reward, d in zip(infos, rewards, durations, strict=True):
            info["reward_events"] = [(d / 2, d / 2, reward)]
    metadata = {"reward_timing": timing} if timing in ("end", "spread") else {}
    inner = Script(rewards, infos, **metadata)
    env = DecisionRequester(inner, period, offset, repeats, idle, lambda obs, _: holds[int(obs[0])])

    decisions = first_episode(env, itertools.cycle(range(1, 9)), gamma)

    expected, chosen = [], idle or 0
    for tick, able in enumerate(holds):
        chosen = 1 + due.index(tick) % 8 if tick in due else chosen
        expected.append(chosen if tick in due or (able and repeats) else idle or 0)
    assert inner.episodes[0] == expected
    assert decisions.obs[:, 0].tolist() == due

    worth, clock = 0.0, 0.0
    for reward, d in zip(rewards[due[0] :], durations[due[0] :], strict=True):
        mean = math.expm1(d * math.log(gamma)) / (d * math.log(gamma)) if d > 1e-12 else 1
        factor = {"end": gamma**d, "spread": mean, "events": gamma ** (d / 2)}.get(timing, 1)
        worth, clock = worth + gamma**clock * factor * reward, clock + d
    assert discounted_return(decisions, gamma) == pytest.approx(worth, abs=1e-5)
    assert decisions.duration.sum() == pytest.approx(clock)


def test_skipped_ticks_keep_their_reward():
    decision = first_episode(DecisionRequester(Script([0, 4, 0, 0]), period=4), [1])
    assert (*decision.reward, *decision.discounted_reward, *decision.duration) == (4, 2, 4)


def test_merged_rewards_are_discounted_forwards():
    assert first_episode(DecisionRequester(Script([1, 2, 3])), [1]).discounted_reward == [2.75]


@pytest.mark.parametrize("truncate", [False, True])
def test_a_repeat_does_not_outlive_the_episode(truncate):
    decision = first_episode(DecisionRequester(Script([1, 1], truncate=truncate), period=4), [1])
    assert (*decision.duration, *decision.next_obs[0]) == (2, 2)
    assert (*decision.terminated, *decision.truncated) == (not truncate, truncate)


def test_reward_before_the_first_decision_is_in_the_score_alone():
    env = DecisionRequester(Script([100, 10, 1, 2]), period=3, offset=2)
    for _ in range(2):
        assert env.reset()[0] == [2]
        _, reward, terminated, _, info = env.step(1)
        assert (reward, terminated, info["score"]) == (3, True, 113)


def test_the_envs_own_score_stands():
    env = DecisionRequester(Script([100, 1], [{}, {"score": 7}]), offset=1)
    env.reset()
    assert env.step(1)[4]["score"] == 7


def test_reset_reports_no_outcome_of_its_idle_ticks():
    env = DecisionRequester(Workshop(), offset=2)
    assert env.reset(seed=0)[1].keys() == {"action_mask"}


def test_an_episode_without_a_decision_is_passed_over():
    inner = Script([1, 1, 1])
    env = DecisionRequester(inner, 1, condition=lambda obs, info: len(inner.episodes) > 2)
    env.reset(seed=0)
    assert inner.episodes == [[0, 0, 0], [0, 0, 0], []]


def test_two_requesters_compose():
    nested = first_episode(DecisionRequester(DecisionRequester(Script(range(13)), 2), 3), [1] * 3)
    flat = first_episode(DecisionRequester(Script(range(13)), 6), [1] * 3)
    assert nested.duration.tolist() == flat.duration.tolist() == [6, 6, 1]
    assert nested.discounted_reward == pytest.approx(flat.discounted_reward)


@pytest.mark.parametrize("episode_length", [3, 1000])
def test_a_condition_that_never_holds_is_an_error(episode_length):
    inner = Script([0] * episode_length)
    env = DecisionRequester(inner, condition=lambda obs, info: False, max_ticks=30)
    with pytest.raises(SojournError, match="no decision came in 30 ticks: the condition never"):
        env.reset()
    assert sum(map(len, inner.episodes)) == 30


def test_a_condition_that_stops_holding_is_an_error():
    env = DecisionRequester(Script([0] * 99), condition=lambda obs, _: obs[0] < 1, max_ticks=20)
    env.reset()
    with pytest.raises(SojournError, match="no decision came in 20 ticks"):
        env.step(1)


def test_an_offset_beyond_every_episode_is_an_error():
    with pytest.raises(SojournError, match="every episode ended before tick 4"):
        DecisionRequester(Script([0, 0]), offset=4, max_ticks=10).reset()


def test_the_default_idle_action_is_zero_in_any_space():
    space = spaces.Dict(push=spaces.Box(-1, 1, (2,)), gears=spaces.MultiDiscrete([2, 3]))
    inner = Script([0, 0], action_space=space)
    DecisionRequester(inner, offset=1).reset()
    assert space.contains(idle := inner.received[0])
    assert not any(part.any() for part in idle.values())


def test_an_env_that_changes_its_action_in_place_gets_it_afresh():
    seen = []

    def halve(action):
        seen.append(float(action[0]))
        action /= 2
        return action

    inner = Script([0] * 3, action_space=spaces.Box(-1, 1))
    env = DecisionRequester(gymnasium.wrappers.TransformAction(inner, halve, None))
    env.reset()
    env.step(np.ones(1, np.float32))
    assert seen == [1, 1, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"period": 0}, "period must be a whole number"),
        ({"period": 2.5}, "period must be a whole number"),
        ({"period": 3, "offset": 3}, "offset must be less than the period"),
        ({"condition": True}, "condition must be a function"),
        ({"offset": 1}, "holds no zero, so idle_action must be given"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(SojournError, match=message):
        DecisionRequester(Script([0], action_space=spaces.Discrete(2, start=1)), **arguments)


@pytest.mark.parametrize(
    ("infos", "message"),
    [
        ([{"duration": 3}, {"duration": -1}], "must be finite and 0 or more"),
        ([{"duration": 3}, {}], "present on some steps and missing on others"),
        ([{"duration": "long"}, {}], "must be one number each"),
        ([{"reward_events": [1]}, {}], r"must be a list of \(start, end, amount\)"),
    ],
)
def test_a_breach_is_not_hidden_in_the_sum(infos, message):
    with pytest.raises(SojournError, match=message):
        first_episode(DecisionRequester(Script([0, 0], infos)), [1])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_gymnasium_accepts_it_and_can_rebuild_it():
    env = DecisionRequester(gymnasium.make("CartPole-v1"), 3, 1)
    check_env(env, skip_render_check=True)
    again = gymnasium.make(env.spec)
    assert (again.reset(seed=0)[0] == env.reset(seed=0)[0]).all()


def test_the_horizon_counts_ticks():
    env = EnvFactory(lambda: Script([1] * 99), horizon=10, decision_period=4).make()
    assert first_episode(env, [1] * 3).duration.tolist() == [4, 4, 4]


def test_the_command_applies_the_period_and_evaluate_repeats_it(cli):
    arguments = "--decision-period", 3, "--decisions", 300, "--out", "run.db", "--no-serve"
    assert cli("train", "MountainCar-v0", *arguments).code == 0
    assert set(sojourn.open_run("run.db").transitions().duration) == {3}

    assert cli("train", "CartPole-v1", *arguments[:5], "cart.db", "--no-serve").code == 0
    stored, given, other = (
        json.loads(cli("evaluate", "cart.db", "--episodes", 8, "--json", *extra).out)
        for extra in [(), ("--decision-period", 3), ("--decision-period", 1)]
    )
    assert stored == given != other
    assert "decision_period must be" in cli("check", "CartPole-v1", "--decision-period", 0).error
