"""The short way for a single observation or mask gives what the long way gives, errors included."""

import warnings

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete
from hypothesis import given, settings
from hypothesis import strategies as st

from sojourn.core.errors import ContractError
from sojourn.core.nested import Leaf
from sojourn.spaces.masks import mask_reader
from sojourn.spaces.packed import _PackedMasks, _PackedObs
from sojourn.spaces.values import read_obs

entries = st.one_of(
    st.booleans(),
    st.integers(-2, 3),
    st.sampled_from([255, 300, 2**40, 0.7, 1.0, np.nan, np.inf, 1e300, None, "a", [1]]),
    st.sampled_from([np.True_, np.int64(1), np.float32(2.5), np.uint8(200)]),
)
rows = st.lists(entries, min_size=1, max_size=3)


def outcome(read, value):
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        try:
            array = read(value)
        except ContractError as error:
            return str(error)
    return array.dtype, array.shape, array.tobytes()


@settings(max_examples=1000)
@given(
    rows, st.sampled_from([list, tuple]), st.sampled_from(["f4", "f8", "f2", "i1", "u1", "i8", "?"])
)
def test_observations(row, kind, dtype):
    leaf = Leaf(np.dtype(dtype), (2,))
    column = _PackedObs(leaf)
    short = outcome(lambda obs: column.stack([column.read(obs)])[0], kind(row))
    assert short == outcome(lambda obs: read_obs(leaf, obs), kind(row))


@settings(max_examples=1000)
@given(rows, st.sampled_from([Discrete(2), Discrete(3), MultiDiscrete([1, 2])]))
def test_masks(row, space):
    reader = mask_reader(space)
    column = _PackedMasks(reader)
    short = outcome(lambda mask: column.stack([column.read(mask)])[0], row)
    assert short == outcome(reader.read, row)


def test_an_array_is_copied_in_the_order_of_its_rows():
    column, obs = _PackedObs(Leaf(np.dtype("f4"), (2, 3))), np.arange(6, dtype="f4").reshape(3, 2).T
    taken = column.read(obs)
    obs[:] = 0
    assert column.stack([taken]).tolist() == [[[0, 2, 4], [1, 3, 5]]]


def test_a_row_without_a_mask_allows_everything():
    column = _PackedMasks(mask_reader(Discrete(2)))
    assert column.stack([None, column.read([0, 1])]).tolist() == [[True, True], [False, True]]
    assert column.stack([None, None]) is None
