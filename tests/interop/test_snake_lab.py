import pickle
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import sojourn
from tests.support.processes import sql
from tests.support.run_files import Trap


def state(number):
    return pickle.dumps([number / 10] * 19, protocol=4)


@pytest.fixture(autouse=True)
def _database(_in_empty_folder):
    """Games of two frames, none and one, in Snake Lab's five tables."""
    left, straight = (pickle.dumps(a, protocol=4) for a in ([0, 0, 1], [1, 0, 0]))
    frames = [
        (1, 1, state(2), straight, -10, state(3), 1),
        (1, 0, state(0), left, 2, state(1), 0),
        (3, 0, state(5), left, -10, state(6), 1),
    ]
    with closing(sqlite3.connect("lab.db")) as connection, connection:
        connection.executescript("""
            CREATE TABLE games (id INTEGER PRIMARY KEY, score, total_frames);
            CREATE TABLE frames (id INTEGER PRIMARY KEY, game_id, frame_index, state, action,
                                 reward, next_state, done);
            CREATE TABLE highscore_events (id INTEGER PRIMARY KEY, epoch, score, runtime);
            CREATE TABLE avg_loss (id INTEGER PRIMARY KEY, epoch, avg_loss);
            CREATE TABLE game_score (id INTEGER PRIMARY KEY, epoch, score);
            INSERT INTO games VALUES (1, 1, 2), (2, 4, 30), (3, 0, 1);
            INSERT INTO game_score VALUES (1, 1, 1), (2, 2, 4), (3, 3, 0);
            INSERT INTO highscore_events VALUES (1, 2, 4, '7h 2m');
            INSERT INTO avg_loss VALUES (1, 1, 9.5);""")
        connection.executemany("INSERT INTO frames VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", frames)


def test_everything_is_carried_over(cli):
    before = Path("lab.db").read_bytes()
    result = cli("import", "lab.db", "--out", "run.db")
    assert (result.code, result.err) == (0, "")
    data = sojourn.open_run("run.db").transitions()
    rows = np.c_[data.obs[:, 18], data.action, data.reward, data.next_obs[:, 0], data.terminated]
    assert rows.tolist() == [[0, 2, 2, 0.1, 0], [0.2, 0, -10, 0.3, 1], [0.5, 2, -10, 0.6, 1]]
    for table in (
        "id, score, total_frames FROM games",
        "* FROM game_score",
        "* FROM highscore_events",
        "* FROM avg_loss",
    ):
        assert sql("run.db", f"SELECT {table}") == sql("lab.db", f"SELECT {table}")
    assert Path("lab.db").read_bytes() == before
    assert "needs no import" in cli("import", "run.db", "--out", "again.db").error
    assert "holds no policy" in cli("evaluate", "run.db", "--env", "CartPole-v1").error


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("state", pickle.dumps(Trap()), "names the global io.open"),
        ("state", state(1)[:-9], "frame 0's state is not a pickle"),
        ("state", b"]r\x00\x00\x10\x00.", "asks for a large memo"),
        ("state", "text", "is not a pickle"),
        ("next_state", pickle.dumps([0.0] * 18), "not a list of 19 numbers"),
        ("action", pickle.dumps([1, 1, 0]), "not one-hot"),
        ("reward", "much", "reward is not an array of numbers"),
    ],
    ids=range(7),
)
def test_a_bad_frame_is_named_and_nothing_is_left_behind(cli, column, value, message):
    sql("lab.db", f"UPDATE frames SET {column} = ? WHERE game_id = 3", value)
    error = cli("import", "lab.db", "--out", "run.db").error
    assert ("game 3" in error, message in error) == (True, True)
    assert [path.name for path in Path().iterdir()] == ["lab.db"]


def test_it_is_recognised_by_its_tables(cli):
    sql("lab.db", "DROP TABLE avg_loss")
    assert "lacks the tables avg_loss" in cli("import", "lab.db", "--out", "run.db").error


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("DELETE FROM games WHERE id = 3", "warning: 1 frames of lab.db belong to no game"),
        ("DELETE FROM frames WHERE frame_index = 1", "warning: in 1 games of lab.db"),
        ("INSERT INTO game_score VALUES (4, 4, 9)", "warning: 1 rows of game_score"),
        ("UPDATE frames SET done = 1", "error: lab.db, game 1: frame 0 is done, but more"),
        ("UPDATE frames SET done = 'no'", "error: lab.db, game 1: done must be 0 or 1"),
        ("UPDATE games SET total_frames = 2.5", "error: lab.db, game 2: total_frames must be"),
    ],
)
def test_what_is_not_carried_over_is_named(cli, edit, message):
    sql("lab.db", edit)
    assert message in cli("import", "lab.db", "--out", "run.db").err
