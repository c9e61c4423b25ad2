import tracemalloc

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from numpy.testing import assert_allclose, assert_array_equal

from sojourn import Replay, SojournError, Transitions
from tests.support.data import chain, interleaved


class AgainstAList(RuleBasedStateMachine):
    """The model keeps every row ever added, and finds windows by scanning."""

    @initialize(
        capacity=st.integers(1, 20),
        n=st.integers(1, 5),
        alpha=st.sampled_from([0, 0.5]),
        streams=st.integers(1, 4),
        seed=st.integers(0, 999),
    )
    def begin(self, capacity, n, alpha, streams, seed):
        self.replay = Replay(capacity, gamma=0.5, n=n, alpha=alpha, seed=seed)
        self.data = interleaved(600, streams, seed, end_chance=0.25)
        self.data.next_mask = np.random.default_rng(seed).random((600, 2)) < 0.5
        self.capacity, self.n, self.alpha = capacity, n, alpha
        self.priorities, self.top = [], 1.0

    @property
    def held(self):
        return range(max(len(self.priorities) - self.capacity, 0), len(self.priorities))

    def onward(self, first):
        rows = []
        for row in range(first, self.held.stop):
            if self.data.stream[row] == self.data.stream[first]:
                rows.append(row)
                if self.data.ended[row]:
                    break
        return rows

    def check(self, sample):
        data = self.data
        for i, first in enumerate(sample.ids.tolist()):
            assert first in self.held
            rows = self.onward(first)[: self.n]
            factors = 0.5 ** np.append(0, data.duration[rows].cumsum())
            assert sample.returns[i] == pytest.approx(factors[:-1] @ data.discounted_reward[rows])
            assert sample.discounts[i] == pytest.approx(factors[-1] * ~data.terminated[rows[-1]])
            assert (sample.obs[i], sample.action[i]) == (data.obs[first], first)
            assert sample.next_obs[i] == data.next_obs[rows[-1]]
            assert_array_equal(sample.next_mask[i], data.next_mask[rows[-1]])

    @rule(count=st.integers(0, 24))
    def add(self, count):
        self.replay.add(self.data[self.held.stop : self.held.stop + count])
        self.priorities += [self.top] * count
        assert len(self.replay) == len(self.held)

    @precondition(lambda self: self.priorities)
    @rule(place=st.floats(0, 0.999), priority=st.floats(0.1, 9))
    def update(self, place, priority):
        row = int(place * self.held.stop)
        self.replay.update_priorities([row], [priority])
        if row in self.held:
            self.priorities[row], self.top = priority, max(self.top, priority)

    @precondition(lambda self: self.priorities)
    @rule()
    def sample(self):
        sample = self.replay.sample(12, beta=0.7)
        self.check(sample)
        weights = np.array(self.priorities)[sample.ids] ** (-self.alpha * 0.7)
        assert_allclose(sample.weights, weights / weights.max())

    @rule()
    def sample_episode(self):
        def opens(row):
            earlier = np.flatnonzero(self.data.stream[:row] == self.data.stream[row])
            return not len(earlier) or self.data.ended[earlier[-1]]

        episodes = [self.onward(row) for row in self.held if opens(row)]
        if whole := [rows for rows in episodes if self.data.ended[rows[-1]]]:
            self.check(sample := self.replay.sample_episode())
            assert sample.ids.tolist() in whole
        else:
            with pytest.raises(SojournError, match=r"no whole episode|empty"):
                self.replay.sample_episode()


TestAgainstAList = AgainstAList.TestCase
TestAgainstAList.settings = settings(max_examples=120, stateful_step_count=24)


def filled(*batches, capacity=100, **options):
    replay = Replay(capacity, gamma=0.5, seed=0, **options)
    for batch in batches:
        replay.add(batch)
    return replay


def targets(replay, value=0):
    """Each row's target by its id, when every next state is worth `value`."""
    sample = replay.sample(200)
    return dict(zip(sample.ids.tolist(), sample.returns + sample.discounts * value, strict=True))


def test_a_short_window_gets_its_own_discount():
    assert targets(filled(chain([1], [2]), n=3), value=8) == {0: 3}


def test_a_window_stops_at_a_truncation():
    replay = filled(chain([1], end="truncated"), chain([100], start=1), n=2)
    assert targets(replay, value=4)[0] == 3


def test_a_window_stops_at_the_write_head():
    assert targets(filled(chain([1, 2, 4, 8]), capacity=3, n=2)) == {1: 4, 2: 8, 3: 8}


def test_a_window_stops_at_a_reset_that_had_no_end_flag():
    assert targets(filled(chain([1]), chain([15], start=50), n=2)) == {0: 1, 1: 15}


@pytest.mark.parametrize("padding", [0, 700])
def test_draws_follow_the_priorities(padding):
    replay = filled(chain([0] * (padding + 3)), capacity=padding + 3, alpha=1)
    replay.update_priorities(np.arange(padding + 3), [1, *[0] * padding, 1, 8])
    counts = np.bincount(replay.sample(50_000).ids) / 50_000
    assert counts[[0, -2, -1]] == pytest.approx([0.1, 0.1, 0.8], abs=0.01)
    assert not counts[1:-2].any()


def test_the_priority_total_does_not_drift():
    replay = filled(chain([0, 0]), alpha=1)
    replay.update_priorities([0, 1], [1e18, 1])
    replay.update_priorities([0], [0])
    assert set(replay.sample(1000).ids) == {1}


def test_uniform_draws_cover_rows_and_episodes_evenly():
    replay = filled(chain([0], end="terminated"), chain([0] * 9, end="truncated"))
    assert np.bincount(replay.sample(50_000).ids) == pytest.approx([5000] * 10, rel=0.06)
    lengths = [len(replay.sample_episode().ids) for _ in range(400)]
    assert np.mean(lengths) == pytest.approx(5, abs=0.6)


def test_dict_and_image_observations_are_stored_once():
    rng = np.random.default_rng(0)
    states = {
        "image": rng.integers(256, size=(2001, 33, 33, 3), dtype=np.uint8),
        "n": np.arange(2001),
    }
    batch = Transitions(
        obs={key: values[:-1] for key, values in states.items()},
        next_obs={key: values[1:] for key, values in reversed(states.items())},
        action=rng.random((2000, 2)),
        reward=np.zeros(2000),
        terminated=np.arange(2000) % 100 == 99,
    )
    filled(batch[:5]).sample(1)  # compiling allocates too
    tracemalloc.start()
    replay = filled(*(batch[i : i + 20] for i in range(0, 2000, 20)), capacity=2000, n=2)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1.1 * states["image"].nbytes
    sample = replay.sample(50)
    assert_array_equal(sample.obs["image"], states["image"][sample.ids])
    assert_array_equal(sample.next_obs["image"], states["image"][sample.next_obs["n"]])
    assert_array_equal(
        sample.next_obs["n"], np.minimum(sample.ids + 2, (sample.ids // 100 + 1) * 100)
    )
    assert_array_equal(sample.action, batch.action[sample.ids])


def with_obs(obs):
    return Transitions(obs=obs, next_obs=obs, action=[0], reward=[0], terminated=[False])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda _: filled().sample(1), "the replay is empty"),
        (lambda r: r.sample(0), "size must be"),
        (
            lambda r: r.add(with_obs(np.zeros((1, 2), "f4"))),
            r"obs must have shape \(1,\), not \(2,\)",
        ),
        (lambda r: r.add(with_obs(np.zeros((1, 1)))), "obs must have dtype float32, not float64"),
        (lambda r: r.add(with_obs({"a": [0]})), "obs must be an array, not a dict"),
        (lambda r: r.update_priorities([0, 1], [1, np.nan]), r"priorities\[1\] is NaN"),
        (lambda r: r.update_priorities([0], [-1]), r"priorities\[0\] is -1"),
        (lambda r: r.update_priorities([0], [1, 2]), "ids has shape"),
        (lambda r: r.update_priorities([9], [1]), "ids must come from a sample"),
        (lambda _: Replay(10**13, gamma=0.5), "capacity 10,000,000,000,000 needs .* of memory"),
        (
            lambda _: filled(with_obs(np.zeros((1, 10**6))), capacity=10**6),
            "needs 8.0 TB of memory",
        ),
        (lambda _: Replay(9, gamma=2), "gamma must be"),
        (lambda _: Replay(9, gamma=0.5, n=0), "n must be"),
    ],
)
def test_misuse_is_named_and_changes_nothing(misuse, message):
    replay = filled(chain([1, 2]), alpha=1)
    with pytest.raises(SojournError, match=message):
        misuse(replay)
    assert targets(replay) == {0: 1, 1: 2}
    assert set(replay.sample(50).weights) == {1}
