"""Every way of running Gymnasium envs gives the same transitions."""

import math
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation

from sojourn import SojournError, SojournWarning, Transitions
from sojourn.core.objective import Objective
from sojourn.sources.collector import Collector
from sojourn.sources.factory import EnvFactory
from sojourn.sources.gymnasium import EnvPool
from sojourn.sources.vector import VectorSource
from sojourn.sources.workers import WorkerTraceback
from sojourn.spaces.actors import RandomActor
from tests.support.collecting import Acting
from tests.support.data import assert_same_transitions
from tests.support.envs import SPACES, AnySpaces, Scripted


def vector(kind, mode, makers):
    if (kind, mode) == (AsyncVectorEnv, AutoresetMode.SAME_STEP):  # see the test of its warning
        makers = [lambda make=make: TransformObservation(make(), np.copy, None) for make in makers]
    return VectorSource(kind(makers, autoreset_mode=mode, copy=False))


ROUTES = {"pool": lambda makers: EnvPool([make() for make in makers])} | {
    f"{kind.__name__} {mode.value}": partial(vector, kind, mode)
    for kind in (SyncVectorEnv, AsyncVectorEnv)
    for mode in AutoresetMode
}


@Acting
def always_zero(obs, mask):
    return np.zeros(len(obs), np.int64), None


def collect(source, steps, actor=always_zero):
    with closing(source):
        collector = Collector(source, Objective(0.5), seed=0)
        return Transitions.concatenate([collector.step(actor) for _ in range(steps)])


def of_stream(batch, stream, count):
    return batch[np.flatnonzero(batch.stream == stream)[:count]]


@pytest.fixture(params=ROUTES)
def route(request):
    return ROUTES[request.param]


def test_ends_keep_their_own_observation_duration_and_score(route):
    short = (
        {"duration": 0, "reward": 1},
        {"duration": 3, "reward": 2, "truncated": True, "score": 7},
    )
    long = *[{"duration": 2.75}] * 3, {"duration": 0.5, "terminated": True, "score": 0.25}
    batch = collect(route([partial(Scripted, *short), partial(Scripted, *long)]), 6)
    first, second = of_stream(batch, 0, 4), of_stream(batch, 1, 5)
    assert first.obs[:, 0].tolist() == [0, 1, 100, 101]
    assert first.next_obs[:, 0].tolist() == [1, 2, 101, 102]
    assert first.reward.tolist() == [1, 2, 1, 2]
    assert first.duration.tolist() == [0, 3, 0, 3]
    assert (first.truncated.tolist(), first.terminated.any()) == ([False, True] * 2, False)
    assert second.duration.tolist() == [2.75, 2.75, 2.75, 0.5, 2.75]
    assert second.terminated.tolist() == [False, False, False, True, False]
    assert (first.score[3], second.score[3]) == (7, 0.25)


def test_a_final_observation_that_a_subprocess_overwrote_is_warned_of():
    env = AsyncVectorEnv([partial(Scripted, {"truncated": True})], autoreset_mode="SameStep")
    with pytest.warns(SojournWarning, match="reuses its observation array"):
        collect(VectorSource(env), 20)


def test_next_step_autoreset_yields_no_false_transition():
    env = SyncVectorEnv([partial(Scripted, {}, {"terminated": True})])
    assert len(collect(VectorSource(env), 6)) == 4


def test_events_override_the_timing_of_their_own_step_only(route):
    ticks = [(t, t, amount) for t, amount in enumerate([0, 4, 0, 0])]
    steps = [
        {"reward": 4, "duration": 4, "reward_events": ticks},
        {"reward": 2, "duration": 2},
        {"reward": 0, "duration": 1, "reward_events": []},
        {"reward": 1, "duration": 1, "reward_events": np.array([[1, 1, 1]]), "terminated": True},
    ]
    makers = [partial(Scripted, *script, reward_timing="spread") for script in (steps, steps[1:])]
    batch = collect(route(makers), 5)
    expected = [2, 0.75 / math.log(2), 0, 0.5]
    assert of_stream(batch, 0, 4).discounted_reward == pytest.approx(expected)
    assert of_stream(batch, 1, 3).discounted_reward == pytest.approx(expected[1:])


def test_a_step_without_a_mask_allows_everything(route):
    steps = [
        {"action_mask": np.array([1, 0], np.int8)},
        {},
        {"action_mask": np.array([0, 1], np.int8), "truncated": True},
    ]
    batch = of_stream(collect(route([partial(Scripted, *steps), partial(Scripted, {})]), 5), 0, 4)
    assert batch.mask.astype(int).tolist() == [[1, 1], [1, 0], [1, 1], [1, 1]]
    assert batch.next_mask.astype(int).tolist() == [[1, 0], [1, 1], [0, 1], [1, 0]]


class MaskedByMethod(Scripted):
    def action_masks(self):
        return [self.index % 2 == 0, self.index % 2 == 1]


def test_masks_may_come_from_a_method_under_wrappers(route):
    batch = collect(route([lambda: gymnasium.Wrapper(MaskedByMethod({}))]), 3)
    assert batch.mask.argmax(axis=1).tolist() == [0, 1, 0]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_nested_observations_survive_autoreset(mode):
    env = AnySpaces(*SPACES["nested"])
    source = VectorSource(SyncVectorEnv([lambda: env], autoreset_mode=mode))
    batch = collect(source, 60, RandomActor(source.action_space, 0))
    assert batch.ended.any()
    assert np.array_equal(batch.next_obs["a b"], [row[3]["a b"] for row in env.log])
    assert np.array_equal(batch.obs["z"][1], [row[0]["z"][1] for row in env.log])


def test_a_native_vector_env_obeys_the_single_envs_physics():
    factory = EnvFactory("CartPole-v1")
    assert factory.is_native_vector
    batch, single = collect(factory.open(4), 40), gymnasium.make("CartPole-v1").unwrapped
    assert batch.terminated.sum() > 4
    for obs, next_obs, terminated in zip(batch.obs, batch.next_obs, batch.terminated, strict=True):
        single.reset()
        single.state = obs
        expected, _, ends, *_ = single.step(0)
        assert (next_obs, terminated) == (pytest.approx(expected, abs=1e-5), ends)


def test_workers_give_what_one_process_gives():
    @Acting
    def by_wear(obs, mask):
        return np.where(obs.argmax(axis=1) < 4, 1, 2), None

    alone, spread = (
        collect(EnvFactory("sojourn/Workshop-v0").open(5, n), 50, by_wear) for n in (0, 2)
    )
    assert_same_transitions(alone, spread, but=["stream"])
    assert len(set(zip(alone.stream, spread.stream, strict=True))) == len(set(spread.stream)) == 5


def test_faults_in_workers_reach_the_parent(tmp_path):
    (tmp_path / "faulty.py").write_text("""
import os
from sojourn.envs.workshop import Workshop
class Raises(Workshop):
    def step(self, action):
        print("chatter on standard output")
        return 1 / 0
class Dies(Workshop):
    def step(self, action):
        os._exit(7)
""")
    with pytest.raises(WorkerTraceback, match=r"(?s)faulty.py.*1 / 0.*ZeroDivisionError"):
        collect(EnvFactory("faulty.py:Raises").open(1, workers=1), 1)
    with pytest.raises(SojournError, match="a worker process died, with exit code 7"):
        collect(EnvFactory("faulty.py:Dies").open(1, workers=1), 1)


BREACHES = [
    ([{"duration": -1}], "duration.* is negative: -1"),
    ([{"duration": np.nan}], "duration.* is NaN"),
    ([{"duration": np.inf}], "duration.* is inf"),
    ([{"duration": 2}, {}], "present on some steps and missing on others"),
    ([{}, {"duration": 2}], "present on some steps and missing on others"),
    ([{"duration": 2}, {"terminated": True}], "present on some steps and missing on others"),
    ([{"reward": np.nan}], "the reward is nan"),
    ([{"obs": np.array([np.nan], np.float32)}], "the observation holds NaN"),
    ([{"action_mask": np.zeros(2, bool)}], "mask is all false"),
    ([{"action_mask": np.ones(3, bool)}], "mask has 3 entries, but the action space has 2"),
    ([{"reward_events": [(0, 0, 5)]}], "add up to 5, but the reward is 1"),
    ([{"duration": 2, "reward_events": [(1, 3, 1)]}], "within the action's duration, 0 to 2"),
    ([{"reward_events": [(0, 1)]}], r"list of \(start, end, amount\)"),
]


@pytest.mark.parametrize("name", [name for name in ROUTES if "Async" not in name])
@pytest.mark.parametrize(("steps", "message"), BREACHES)
def test_breaches_name_their_cause(name, steps, message):
    with pytest.raises(SojournError, match=message):
        collect(ROUTES[name]([partial(Scripted, *steps)]), 3)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (
            Scripted({"obs": np.zeros(2)}),
            r"observation has shape \(2,\), but its space says \(1,\)",
        ),
        (Scripted({"reward": None}), "the reward must be one number, not None"),
        (Scripted({"duration": "long"}), "duration.* must be one number, not 'long'"),
        (Scripted({}, reward_timing="ending"), "did you mean 'end'"),
    ],
)
def test_unreadable_steps_name_their_cause(env, message):
    with pytest.raises(SojournError, match=message):
        collect(EnvPool([env]), 1)


def test_a_final_mask_may_be_all_false_and_a_step_may_carry_both_ends():
    last = {"action_mask": [False, False], "terminated": True, "truncated": True}
    batch = collect(EnvPool([Scripted(last)]), 1)
    assert (batch.terminated[0], batch.truncated[0]) == (True, False)


def test_only_an_unbroken_run_of_instant_actions_is_a_stall(monkeypatch):
    monkeypatch.setattr("sojourn.sources.contract.MAX_INSTANT_DECISIONS", 3)
    instant = {"duration": 0}
    assert len(collect(EnvPool([Scripted(instant, instant, {"duration": 1})]), 9)) == 9
    assert len(collect(EnvPool([Scripted(instant, instant | {"terminated": True})]), 9)) == 9
    with pytest.raises(SojournError, match="3 actions in a row had zero duration"):
        collect(EnvPool([Scripted(instant)]), 3)
