import pytest

from sojourn import Horizon, SojournError
from tests.support.envs import Scripted


@pytest.mark.parametrize(
    ("step", "horizon", "length"),
    [({"duration": 4}, 10, 3), ({"duration": 5}, 10, 2), ({"duration": 0.1}, 1, 10), ({}, 3, 3)],
)
def test_truncates_at_the_first_decision_at_or_after_the_horizon(step, horizon, length):
    env = Horizon(Scripted(step), horizon)
    for _ in range(2):
        env.reset()
        assert [env.step(0)[3] for _ in range(length)] == [False] * (length - 1) + [True]


def test_a_termination_stays_one():
    env = Horizon(Scripted({"duration": 9, "terminated": True}), 1)
    env.reset()
    assert env.step(0)[2:4] == (True, False)


def test_the_horizon_must_be_positive():
    with pytest.raises(SojournError, match="horizon must be a number above 0"):
        Horizon(Scripted({}), 0)
