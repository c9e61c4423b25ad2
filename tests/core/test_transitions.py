import numpy as np
import pytest

from sojourn import SojournError, Transitions
from tests.support.data import chain

GOOD = {"obs": [0, 1], "action": [0, 0], "reward": [1, 2], "next_obs": [1, 2], "terminated": [0, 1]}


def test_defaults():
    batch = Transitions(**GOOD)
    columns = batch.truncated, batch.duration, batch.discounted_reward, batch.stream
    assert [column.tolist() for column in columns] == [[False, False], [1, 1], [1, 2], [0, 0]]


def test_concatenating_fills_in_missing_masks():
    joined = Transitions.concatenate([chain([1]), chain([2], next_mask=[[False, True]])])
    assert joined.next_mask.tolist() == [[True, True], [False, True]]
    assert joined[1].reward.tolist() == [2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"duration": [1, -2]}, r"duration\[1\] is -2"),
        ({"reward": [np.nan, 1]}, r"reward\[0\] is nan"),
        ({"stream": [0, -1]}, r"stream\[1\] is -1"),
        ({"terminated": [True]}, "terminated has shape"),
        ({"obs": {"a": [1, 2, 3]}}, r"obs has shape \(3,\), but reward has 2 rows"),
        ({"next_obs": [[1], [2]]}, "each next_obs must have shape"),
        ({"action": ["left", "right"]}, "action must hold numbers"),
        ({"mask": [True, False]}, "mask must have shape"),
    ],
)
def test_bad_columns_are_named(change, message):
    with pytest.raises(SojournError, match=message):
        Transitions(**GOOD | change)
