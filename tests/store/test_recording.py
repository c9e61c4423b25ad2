"""What goes into a run file comes out again, through Python and through plain SQL."""

import math
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sojourn import SojournError, Transitions, open_run
from sojourn.core.nested import leaves, take
from sojourn.core.objective import Objective
from sojourn.core.text import format_runtime
from sojourn.sources.collector import Collector
from sojourn.sources.gymnasium import EnvPool
from sojourn.spaces.actors import RandomActor
from sojourn.store.retention import parse_keep
from sojourn.store.writer import RunWriter
from tests.support.data import assert_same_bits, assert_same_transitions, chain, interleaved
from tests.support.envs import SPACES, AnySpaces
from tests.support.processes import sql
from tests.support.run_files import new_writer, record


def split_into_episodes(data):
    """Row numbers of the finished episodes in the order that they ended, and of the others."""
    finished, running = [], {}
    for row, stream in enumerate(data.stream.tolist()):
        running.setdefault(stream, []).append(row)
        if data.ended[row]:
            finished.append(running.pop(stream))
    return finished, [running[stream] for stream in sorted(running, reverse=True)]


@settings(max_examples=40)
@given(
    st.integers(0, 999),
    st.integers(1, 5),
    st.sampled_from([0.001, 0.1, 0.9]),
    st.integers(40, 1500),
)
def test_any_interleaving_and_batching_reads_back_as_episodes(seed, streams, end_chance, step):
    data = interleaved(1200, streams, seed, end_chance)
    data.next_obs[::97] += 1  # as in a log whose next row starts elsewhere
    finished, unfinished = split_into_episodes(data)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.db")
        run = record(*(data[i : i + step] for i in range(0, 1200, step)), path=path)
        found, episodes = run.transitions(), run.episodes()
        frames = sql(path, "SELECT * FROM frames WHERE game_id > 0 ORDER BY id")
        assert sql(path, "SELECT count(DISTINCT id) FROM frames") == [(1200,)]
        batches = list(run.iter_transitions(500))

    data.truncated[[rows[-1] for rows in unfinished]] = True
    assert_same_transitions(found, data[np.concatenate(finished + unfinished)], but=["score"])
    assert [len(batch) for batch in batches] == [500, 500, 200]
    assert_same_transitions(Transitions.concatenate(batches), found)

    assert episodes.index.tolist() == list(range(1, len(finished) + 1))
    for rows, episode in zip(finished, episodes.itertuples(), strict=True):
        starts = data.duration[rows].cumsum() - data.duration[rows]
        assert episode.discounted_return == pytest.approx(
            0.5**starts @ data.discounted_reward[rows]
        )
        assert episode.score == episode.reward == pytest.approx(data.reward[rows].sum())
        assert (episode.decisions, episode.terminated) == (len(rows), data.terminated[rows[-1]])

    places = [(game, i, row) for game, rows in enumerate(finished, 1) for i, row in enumerate(rows)]
    for number, (frame, (game, index, row)) in enumerate(zip(frames, places, strict=True), 1):
        state, action, next_state = (
            c[row].tobytes() for c in (data.obs, data.action, data.next_obs)
        )
        assert frame[:5] == (number, game, index, state, action)
        assert frame[6:8] == (next_state, data.ended[row])
        assert frame[9:] == (data.terminated[row], data.truncated[row], data.stream[row])
        assert math.isclose(frame[5], data.reward[row], rel_tol=1e-15)
        assert math.isclose(frame[8], data.duration[row], rel_tol=1e-15)


@pytest.mark.parametrize("kind", SPACES)
def test_every_space_comes_back_bit_for_bit(kind):
    env = AnySpaces(*SPACES[kind])
    source = EnvPool([env])
    collector, actor = Collector(source, Objective(0.5), 0), RandomActor(source.action_space, 0)
    run = record(
        Transitions.concatenate([collector.step(actor) for _ in range(60)]), spaces=SPACES[kind]
    )
    assert (run.observation_space, run.action_space) == SPACES[kind]
    found = run.transitions()
    columns = found.obs, found.action, found.reward, found.next_obs, found.duration
    for row, logged in enumerate(env.log):
        assert_same_bits(take(columns, row), logged)
    raw = b"".join(np.asarray(leaf).tobytes() for leaf in leaves(env.log[0][0]))
    assert sql("run.db", "SELECT state FROM frames WHERE id = 1") == [(raw,)]


def test_masks_and_odd_floats_come_back():
    masks = np.array([[1, 0], [0, 1], [0, 0]], bool)
    batch = chain(
        [-0.0, 5e-324], [0.1, 1e300], end="terminated", mask=masks[:2], next_mask=masks[1:]
    )
    found = record(chain([1], end="truncated"), batch).transitions()
    assert_same_transitions(found[1:], batch, but=["score"])
    assert found.mask[0].all()


def test_observations_are_stored_once():
    record(chain(np.zeros(5000), end="terminated"))
    ((size, chunks),) = sql("run.db", "SELECT sum(length(observations)), count(*) FROM chunk_data")
    assert (size, chunks) == (4 * (5000 + 10), 10)


def test_records_and_losses():
    with new_writer() as writer:
        for score, seconds, losses in [
            (-1.5, 4, []),
            (-2, 5, [1, 2]),
            (0.25, 5000, []),
            (0.25, 5001, [7]),
        ]:
            for loss in losses:
                writer.add_losses([loss])
                writer.commit()
                writer.add(chain([0], stream=[1]))
            writer.add(chain([0], end="terminated", score=[score]), seconds)
        writer.add_losses([99])
    assert sql("run.db", "SELECT * FROM highscore_events") == [
        (1, 1, -1.5, "4s"),
        (2, 3, 0.25, "1h 23m"),
    ]
    assert sql("run.db", "SELECT * FROM avg_loss") == [(1, 2, 1.5), (2, 4, 7)]
    assert sql("run.db", "SELECT epoch, score FROM game_score") == [
        (1, -1.5),
        (2, -2),
        (3, 0.25),
        (4, 0.25),
    ]
    assert [format_runtime(s) for s in (0, 125, 273_600)] == ["0s", "2m 5s", "3d 4h"]


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="needs the sqlite3 shell")
def test_the_stock_shell_selects_every_relation():
    with new_writer() as writer:
        writer.add_losses([0.125])
        writer.add(chain([0.5], end="terminated"))
    queries = [
        "SELECT id, score, total_frames FROM games",
        "SELECT id, game_id, frame_index, hex(state), hex(action), reward, hex(next_state), done"
        " FROM frames",
        "SELECT id, epoch, score, runtime FROM highscore_events",
        "SELECT id, epoch, avg_loss FROM avg_loss",
        "SELECT id, epoch, score FROM game_score",
    ]
    shown = subprocess.run(
        ["sqlite3", "run.db", *queries], capture_output=True, text=True, check=True
    )
    frame = "1|1|0|00000000|0000000000000000|0.5|0000803F|1"
    assert shown.stdout.split() == ["1|0.5|1", frame, "1|1|0.5|0s", "1|1|0.125", "1|1|0.5"]


def episodes_scoring(*scores):
    return [chain(np.full(100, score / 100), end="terminated") for score in scores]


def kept_games():
    return dict(sql("run.db", "SELECT game_id, count(*) FROM frames GROUP BY game_id"))


def test_the_oldest_go_first_and_records_last():
    size = 2600  # an episode takes a little less
    run = record(*episodes_scoring(1, 0, 2, 0, 0, 0, 0), keep=4 * size)
    assert kept_games() == {1: 100, 3: 100, 6: 100, 7: 100}
    assert len(run.episodes()) == 7
    with RunWriter(run.path, None, keep=2 * size) as writer:
        writer.add(*episodes_scoring(3))
    assert kept_games() == {3: 100, 8: 100}


@pytest.mark.parametrize("record_every", [1, 2])
def test_dropping_costs_in_proportion_to_the_episodes(record_every):
    def work(episodes):
        numbers, ticks = np.arange(episodes), []
        data = chain(numbers * (numbers % record_every == 0))
        data.terminated[:] = True
        with new_writer(f"{episodes}.db", keep=20_000) as writer:
            writer._connection.set_progress_handler(lambda: ticks.append(1), 100)  # SQLite's steps
            for start in range(0, episodes, 100):
                writer.add(data[start : start + 100])
                writer.commit()
        assert 19_000 < sql(writer.path, "SELECT sum(bytes) FROM chunks")[0][0] <= 20_000
        return len(ticks)

    assert work(10_000) < 12 * work(1000)


def test_an_endless_episode_is_bounded_too_and_so_is_the_file():
    run = record(*(chain(np.zeros(2000), start=2000 * i) for i in range(100)), keep=200_000)
    kept = run.transitions().obs[:, 0]
    assert 5000 < len(kept) < 10_000
    assert kept.tolist() == list(range(200_000 - len(kept), 200_000))
    assert run.path.stat().st_size < 700_000


def test_keeping_none_keeps_summaries_and_deletes_nothing():
    record(*episodes_scoring(1))
    with RunWriter(Path("run.db"), None, keep=0) as writer:
        writer.add(*episodes_scoring(2))
    assert kept_games() == {1: 100}
    assert open_run("run.db").episodes()["score"].tolist() == pytest.approx([1, 2])


def test_an_empty_run_reads_as_empty():
    run = record()
    assert (len(run.episodes()), len(run.metrics()), list(run.iter_transitions())) == (0, 0, [])
    assert run.transitions().obs.shape == (0, 1)


def test_sizes():
    sizes = ["512MB", "1.5 gb", "2KiB", 1000, 1e6, "All", "none"]
    assert [parse_keep(size) for size in sizes] == [512e6, 1.5e9, 2048, 1000, 1e6, math.inf, 0]
    for bad in ("lots", "-1MB", "5 parsecs", True):
        with pytest.raises(SojournError, match="keep must be a size"):
            parse_keep(bad)
