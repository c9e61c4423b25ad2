"""Small batches of transitions."""

import numpy as np

from sojourn import Transitions
from sojourn.core.nested import leaves


def chain(rewards, durations=None, *, start=0, end=None, **columns):
    """One stream whose observation counts up from `start`. `end` names its last row's flag."""
    obs = np.arange(start, start + len(rewards), dtype=np.float32)[:, None]
    last = np.arange(len(rewards)) == len(rewards) - 1
    return Transitions(
        obs=obs,
        action=np.zeros(len(rewards), np.int64),
        reward=rewards,
        next_obs=obs + 1,
        duration=durations,
        terminated=last & (end == "terminated"),
        truncated=last & (end == "truncated"),
        **columns,
    )


def interleaved(rows, streams, seed, end_chance=0.1):
    """Random decisions of several streams. Each action is its row's number."""
    rng = np.random.default_rng(seed)
    stream, ends = rng.integers(streams, size=rows), rng.random(rows)
    obs, next_obs = rng.random((2, rows, 1), np.float32)
    for one in range(streams):
        (own,) = np.nonzero(stream == one)
        goes_on = ends[own[:-1]] >= end_chance
        obs[own[1:][goes_on]] = next_obs[own[:-1][goes_on]]
    return Transitions(
        obs=obs,
        action=np.arange(rows),
        reward=rng.normal(size=rows),
        discounted_reward=rng.normal(size=rows),
        duration=rng.exponential(size=rows) * (rng.random(rows) > 0.1),
        next_obs=next_obs,
        terminated=ends < end_chance / 2,
        truncated=(end_chance / 2 <= ends) & (ends < end_chance),
        stream=stream,
    )


def assert_same_bits(left, right):
    for one, other in zip(leaves(left), leaves(right), strict=True):
        one, other = np.asarray(one), np.asarray(other)
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        assert one.tobytes() == other.tobytes()


def assert_same_transitions(left, right, but=()):
    for name in set(Transitions.__slots__) - {"memo", *but}:
        one, other = getattr(left, name), getattr(right, name)
        assert (one is None) == (other is None), name
        if one is not None:
            assert_same_bits(one, other)
