import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import sojourn
from sojourn import ActionHold, SojournError
from sojourn.envs.workshop import Workshop
from tests.support.ticks import Script, discounted_return, first_episode


@given(
    rewards=st.lists(st.floats(-10, 10), min_size=1, max_size=30),
    ticks=st.lists(st.integers(1, 6), min_size=1, max_size=4),
    seed=st.integers(0, 99),
)
def test_actions_and_return_match_the_ticks(rewards, ticks, seed):
    rng = np.random.default_rng(seed)
    actions, holds = rng.integers(3, size=30), rng.integers(len(ticks), size=30)
    inner = Script(rewards, action_space=spaces.Discrete(3, start=5))

    decisions = first_episode(ActionHold(inner, ticks), actions * len(ticks) + holds, gamma=0.9)

    assert (
        inner.episodes[0] == np.repeat(5 + actions, np.take(ticks, holds))[: len(rewards)].tolist()
    )
    expected = sum(0.9**tick * reward for tick, reward in enumerate(rewards))
    assert discounted_return(decisions, 0.9) == pytest.approx(expected, abs=1e-5)


def test_other_spaces_gain_a_second_part():
    inner = Script([1] * 9, action_space=spaces.Box(-1, 1))
    env = ActionHold(inner, (1, 3))
    assert env.action_space == spaces.Tuple([spaces.Box(-1, 1), spaces.Discrete(2)])
    env.reset()
    assert env.step((np.array([0.5]), 1))[4]["duration"] == 3
    assert np.ravel(inner.received).tolist() == [0.5] * 3


@pytest.mark.parametrize(
    ("space", "action", "mask", "expected"),
    [
        (spaces.Discrete(2), 3, [1, 0], [1, 1, 0, 0]),
        (spaces.MultiDiscrete([2, 2]), ([0, 1], 1), ([1, 1], [1, 0]), [1, 1, 1, 0, 1, 1]),
    ],
)
def test_a_hold_stops_when_its_action_is_forbidden(space, action, mask, expected):
    inner = Script([0] * 9, [{}] + [{"action_mask": mask}] * 8, action_space=space)
    env = ActionHold(inner, (1, 8))
    env.reset()
    info = env.step(action)[4]
    assert info["duration"] == 2
    assert info["action_mask"].tolist() == env.action_masks().tolist() == expected


@pytest.mark.parametrize("ticks", [(), 4, (1, 0), (1.5,)])
def test_bad_ticks(ticks):
    with pytest.raises(SojournError, match="ticks must"):
        ActionHold(Workshop(), ticks)


def test_dqn_trains_on_it_and_keeps_to_the_masks():
    run = sojourn.train(lambda: ActionHold(Workshop(), (1, 9)), algo="dqn", decisions=600)
    seen = run.transitions()
    broken = seen.obs[:, 4] == 1
    assert broken.any()
    assert set(seen.action[broken] // 2) == {2}
