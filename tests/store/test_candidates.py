"""Candidate sets in the run file and in the replay."""

import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from sojourn import Replay, SojournError, Transitions, open_run
from sojourn.core.ragged import ragged
from sojourn.store.header import Header
from sojourn.store.writer import RunWriter
from tests.support.choices import Nearest
from tests.support.collecting import collect


def recorded(batch, path="run.db"):
    env = Nearest()
    header = Header.new(env.observation_space, env.action_space, env="nearest", gamma=0.5)
    with closing(RunWriter(Path(path), header, np.inf)) as writer:
        writer.add(batch, 1.0)
        writer.commit()
    return open_run(path)


def described(obs, mask, row):
    rows = obs["candidates"][row]
    flags = np.broadcast_to(True if mask is None else mask[row], len(rows)).astype(bool)
    return rows.tobytes() + obs["context"][row].tobytes(), flags.tolist()


def lines(batch):
    return sorted(
        (
            described(batch.obs, batch.mask, row),
            described(batch.next_obs, batch.next_mask, row),
            (batch.action[row], batch.reward[row], batch.terminated[row]),
        )
        for row in range(len(batch))
    )


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("most", "length"), [(12, 20), (2, 600), (9000, 20)])
def test_a_run_gives_back_its_sets_in_python_and_in_sql(masked, most, length):
    batch = collect(partial(Nearest, most, masked, length), 2, copies=2)
    assert lines(recorded(batch).transitions()) == lines(batch)
    with closing(sqlite3.connect("run.db")) as connection:
        frames = connection.execute("SELECT state, next_state FROM frames").fetchall()
        (size,) = connection.execute("SELECT sum(length(observations)) FROM chunk_data").fetchone()
    assert sorted(frames) == sorted((before[0], after[0]) for before, after, _ in lines(batch))
    assert size < 1.3 * sum(len(state) for state, _ in frames)


def test_sets_that_do_not_follow_each_other_are_both_kept():
    batch = collect(Nearest, 2)[::3]
    assert lines(recorded(batch).transitions()) == lines(batch)


def test_edited_offsets_are_named_as_damage():
    run = recorded(collect(Nearest, 1))
    with closing(sqlite3.connect("run.db")) as connection, connection:
        connection.execute("UPDATE chunk_data SET offsets_json = '[0, 4]'")
    with pytest.raises(SojournError, match="is damaged"):
        run.transitions()


@pytest.mark.parametrize("capacity", [7, 50, 1000])
def test_the_replay_follows_each_stream_for_n_decisions(capacity):
    batch = collect(partial(Nearest, masked=True), 9, copies=3)
    replay = Replay(capacity, gamma=0.5, n=3, seed=0)
    for start in range(0, len(batch), 11):
        replay.add(batch[start : start + 11])
    sample = replay.sample(300)
    for i, first in enumerate(sample.ids):
        window = [
            row for row in range(first, len(batch)) if batch.stream[row] == batch.stream[first]
        ]
        window = window[: next((k + 1 for k in (0, 1) if batch.ended[window[: k + 1]].any()), 3)]
        assert described(sample.obs, None, i) == described(batch.obs, None, first)
        last = described(batch.next_obs, batch.next_mask, window[-1])
        assert described(sample.next_obs, sample.next_mask, i) == last
        assert sample.returns[i] == sum(0.5**k * batch.reward[row] for k, row in enumerate(window))


def test_a_replay_loads_a_run_and_keeps_copies_of_a_users_rows():
    assert len(Replay.from_run(recorded(collect(Nearest, 2))).sample_episode().action) == 20

    def one(rows):
        obs = {"candidates": ragged([rows])}
        return Transitions(obs=obs, action=[0], reward=[1], next_obs=obs, terminated=[False])

    replay, rows = Replay(4, gamma=1), np.ones((3, 2))
    replay.add(one(rows))
    rows[:] = 0
    assert replay.sample(1).next_obs["candidates"][0].sum() == 6
    with pytest.raises(SojournError, match="with 2 features"):
        replay.add(one(np.ones((3, 5))))
