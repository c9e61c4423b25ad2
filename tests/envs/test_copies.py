"""What the queueing and inventory problems share: two forms that play alike, and their contract."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode

import sojourn
from sojourn.core.errors import InputError
from sojourn.envs.horizon import HORIZON_KEY

PROBLEMS = [
    ("sojourn/CrissCross-v0", {}),
    ("sojourn/ReentrantLine-v0", {"stations": 3}),
    ("sojourn/LostSales-v0", {"lead_time": 1}),
    ("sojourn/LostSales-v0", {}),
]
each_problem = pytest.mark.parametrize(("name", "args"), PROBLEMS)


def assert_same_info(ours, theirs):
    """Values count only in the rows that their flag names."""
    for key in theirs:
        if not key.startswith("_"):
            flags = theirs[f"_{key}"]
            assert np.array_equal(ours[f"_{key}"], flags), key
            if isinstance(theirs[key], dict):
                assert_same_info(ours[key], theirs[key])
            else:
                assert np.array_equal(ours[key][flags], np.stack(theirs[key][flags])), key
    assert not any(ours[f"_{key}"].any() for key in ours.keys() - theirs if key[0] != "_")


@each_problem
def test_the_vector_form_plays_as_gymnasiums_vector_of_single_ones(name, args):
    same_step = {"autoreset_mode": AutoresetMode.SAME_STEP}
    native = gymnasium.make_vec(name, 4, length=30, **args)
    singles = gymnasium.make_vec(name, 4, "sync", same_step, length=30, **args)
    assert native.metadata == singles.metadata
    ours, theirs = (env.reset(seed=[5, 5, 0, 2**70]) for env in (native, singles))
    native.action_space.seed(0)
    ends = 0
    for _ in range(400):
        assert data_equivalence(ours[:-1], theirs[:-1], exact=True)
        assert_same_info(ours[-1], theirs[-1])
        actions = native.action_space.sample()
        ours, theirs = native.step(actions), singles.step(actions)
        ends += ours[3].sum()
    assert ends > 8


@each_problem
def test_an_episode_starts_empty_and_is_cut_at_the_first_decision_past_its_length(name, args):
    env = gymnasium.make(name, length=50, **args)
    obs, _ = env.reset(seed=0)
    assert not obs.any()
    clock, truncated = 0, False
    while not truncated:
        _, _, terminated, truncated, info = env.step(env.action_space.sample())
        clock += info.get("duration", 1)
        assert not terminated
        assert truncated == (clock >= 50) == ("kpis" in info)


@each_problem
def test_later_episodes_differ_and_do_not_depend_on_earlier_play(name, args):
    def episodes(first_steps):
        env = gymnasium.make(name, **args)
        env.reset(seed=3)
        for steps in (first_steps, 30):
            rewards = [env.step(env.action_space.start)[1] for _ in range(steps)]
            env.reset()
            yield rewards

    (first, second), (_, other_second) = episodes(30), episodes(7)
    assert first != second == other_second


@each_problem
@pytest.mark.filterwarnings("ignore:.*maximum value is infinity")
def test_passes_both_checkers(name, args):
    check_env(gymnasium.make(name, **args).unwrapped)
    findings = sojourn.check(name, env_args=args | {"length": 200})
    assert findings.ok
    assert findings.advice == []


@each_problem
def test_metadata_names_everything_and_belongs_to_one_env(name, args):
    env, other = (gymnasium.make(name, length=length, **args) for length in (7, 8))
    assert (env.metadata[HORIZON_KEY], other.metadata[HORIZON_KEY]) == (7, 8)
    assert env.metadata["objective"] == "average"
    flags = gymnasium.spaces.flatdim(env.action_space)
    assert len(set(env.metadata["action_names"])) == flags
    assert len(set(env.metadata["feature_names"])) == env.observation_space.shape[0]
    env.metadata["feature_names"].clear()
    assert other.metadata["feature_names"]


@each_problem
def test_a_bad_action_is_refused_before_any_copy_moves(name, args):
    env, untouched = (gymnasium.make_vec(name, 2, **args) for _ in range(2))
    good = np.zeros(env.action_space.shape, int)
    with pytest.raises(InputError, match="call reset"):
        env.step(good)
    env.reset(seed=0)
    untouched.reset(seed=0)
    for bad in (good - 1, (good.T + np.array([0, 21])).T, good + 0.5, good[:1]):
        with pytest.raises(InputError, match="needs one action from"):
            env.step(bad)
    assert data_equivalence(env.step(good), untouched.step(good), exact=True)
    with pytest.raises(InputError, match="3 entries, for 2 copies"):
        env.reset(seed=[1, 2, 3])


@pytest.mark.parametrize(
    ("name", "argument", "value"),
    [
        ("CrissCross", "regime", "XY"),
        ("CrissCross", "length", 0),
        ("ReentrantLine", "stations", 1),
        ("LostSales", "lead_time", 0),
        ("LostSales", "penalty", "high"),
    ],
)
def test_a_bad_argument_is_named(name, argument, value):
    with pytest.raises(InputError, match=argument):
        gymnasium.make(f"sojourn/{name}-v0", **{argument: value})
