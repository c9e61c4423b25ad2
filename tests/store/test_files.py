"""The run file as a file: who may write it, which files are refused, and old formats."""

import json
import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sojourn
from sojourn import SojournError, open_run
from sojourn.store import database
from sojourn.store.writer import RunWriter
from tests.support.data import chain
from tests.support.processes import read_only, sql
from tests.support.run_files import FROZEN, Trap, new_writer, record


def folder_contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def test_readers_follow_the_one_writer_and_a_finished_run_is_one_file():
    with new_writer() as writer:
        run = open_run("run.db")
        writer.add(chain([1], end="terminated"))
        writer.commit()
        assert len(run.episodes()) == 1
        assert sql("run.db", "PRAGMA journal_mode") == [("wal",)]
        Path("alias.db").symlink_to("run.db")
        for name in ("run.db", "alias.db"):
            with pytest.raises(SojournError, match="being written by another process"):
                RunWriter(Path(name), None, 0)
        Path("alias.db").unlink()
        writer.add(chain([2], end="terminated"))
    before = folder_contents()
    assert list(before) == ["run.db"]
    assert run.transitions().reward.tolist() == [1, 2]
    assert folder_contents() == before


def test_a_reader_that_stays_open_loses_nothing():
    writer = new_writer()
    with closing(sqlite3.connect("run.db")) as shell:
        shell.execute("SELECT * FROM games").fetchall()
        writer.add(chain([1], end="terminated"))
        writer.close()
        shutil.copy("run.db", "copy.db")
    assert len(open_run("copy.db").episodes()) == 1


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_finished_run_opens_from_a_read_only_folder(tmp_path, journal):
    folder = tmp_path / "archive"
    record(chain([1], end="terminated"), path=folder / "a run?#%.db")
    sql(folder / "a run?#%.db", f"PRAGMA journal_mode = {journal}")
    with read_only(folder):
        assert open_run(folder / "a run?#%.db").transitions().reward.tolist() == [1]


def cut_to(size):
    return lambda path: path.write_bytes(path.read_bytes()[:size])


def another_programs(path):
    path.unlink()
    sql(path, "PRAGMA journal_mode = WAL")
    sql(path, "CREATE TABLE games (id)")


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda path: path.write_text("episode,score\n1,2\n" * 99), "not an SQLite database"),
        (another_programs, "another program's SQLite database"),
        (cut_to(0), "it is empty"),
        (cut_to(50), "cut off|not an SQLite database"),
        (cut_to(3 * database.PAGE_SIZE), "cut off"),
        (cut_to(-100), "cut off"),
        (lambda path: sql(path, "PRAGMA user_version = 99"), "format version 99, from a newer"),
        (lambda path: sql(path, "DELETE FROM run WHERE key = 'gamma'"), "damaged.*gamma"),
    ],
)
def test_other_files_are_refused_with_the_reason_and_left_alone(spoil, reason):
    spoil(record(chain(np.zeros(9000))).path)
    before = folder_contents()
    with pytest.raises(SojournError, match=reason):
        open_run("run.db")
    with pytest.raises(SojournError, match=reason):
        sojourn.train("CartPole-v1", out="run.db", resume=True)
    assert folder_contents() == before


@pytest.mark.parametrize("name", ["trap.py:make", "trap:make", "trap:Trap-v0"])
def test_nothing_in_a_run_is_ever_run(cli, name):
    Path("trap.py").write_text("open('sprung', 'w')")
    shutil.copy(FROZEN / "1-ppo.db", "run.db")
    sql("run.db", "UPDATE run SET value = ? WHERE key = 'env'", f'"{name}"')
    assert "--env" in cli("evaluate", "run.db").error
    sql("run.db", "UPDATE checkpoints SET tensors = ?", pickle.dumps(Trap()))
    assert "weights are damaged" in cli("evaluate", "run.db", "--env", "sojourn/Workshop-v0").error
    assert cli("show", "run.db").code == cli("export", "run.db", "--to", "minari").code == 0
    assert not Path("sprung").exists()


def test_every_format_has_its_frozen_files():
    versions = {database.identify(path) for path in FROZEN.glob("*.db")}
    assert versions == set(range(1, database.format_version() + 1))


@pytest.mark.parametrize("path", sorted(FROZEN.glob("*.db")), ids=lambda path: path.name)
def test_frozen_files_open_whole_and_resume(path):
    """Each is a trained Workshop run, of which the newest decisions were kept."""
    run = open_run(shutil.copy(path, "run.db"))
    episodes, data = run.episodes(), run.transitions()
    assert [run.policy()(obs) for obs in np.eye(5)[:4]] == [0, 0, 0, 2]
    assert run.policy().value(np.eye(5)[0]) == pytest.approx(45, abs=3)
    assert data.obs.sum(axis=1).tolist() == [1] * len(data)
    assert set((data.reward + data.duration / 2).round(9)) <= {3, 12, -2, -10}
    assert sql("run.db", "SELECT count(*), total(reward) FROM frames") == [
        (len(data), pytest.approx(data.reward.sum()))
    ]
    assert folder_contents() == {"run.db": path.read_bytes()}
    sojourn.train(run.env, algo=run.algo, out=run.path, resume=True, decisions=32_000)
    assert run.episodes().head(len(episodes)).equals(episodes)


@pytest.mark.parametrize("command", ["fit", "import"])
def test_frozen_runs_of_a_table_give_what_they_gave(command):
    """From 24 machines of examples/machines.csv. The release that wrote them gave the answers."""
    run = open_run(shutil.copy(FROZEN / f"logs/1-{command}.db", "run.db"))
    assert run.reader.version == 1
    frame = pd.read_parquet(FROZEN / "logs/1-oar.parquet")
    pd.testing.assert_frame_equal(run.to_oar(), frame, check_exact=True)
    if command == "fit":
        then = json.loads((FROZEN / "logs/1-fit.json").read_text())
        assert json.loads(json.dumps(run.report().to_data())) == then["report"]
        assert (
            run.recommend(pd.DataFrame(then["table"]), latest=True)["job"].tolist()
            == then["recommended"]
        )
        with pytest.warns(sojourn.SojournWarning, match="outside the log's range"):
            run.recommend(pd.DataFrame({"wear": [900], "model": ["old"]}))


def test_an_older_format_is_read_through_a_copy_and_upgraded_by_its_writer(monkeypatch):
    record(chain([1], end="terminated"))
    before = folder_contents()

    released = database.MIGRATIONS

    def double_scores(connection):
        connection.execute("UPDATE episodes SET score = 2 * score")

    def fail(connection):
        connection.execute("SELECT nonsense")

    monkeypatch.setattr(database, "MIGRATIONS", [*released, double_scores])
    assert open_run("run.db").episodes()["score"].tolist() == [2]
    assert folder_contents() == before

    monkeypatch.setattr(database, "MIGRATIONS", [*released, double_scores, fail])
    with pytest.raises(SojournError):
        RunWriter(Path("run.db"), None, 0)
    assert sql("run.db", "SELECT score, user_version FROM games, pragma_user_version") == [
        (1, len(released) + 1)
    ]

    monkeypatch.setattr(database, "MIGRATIONS", [*released, double_scores, double_scores])
    RunWriter(Path("run.db"), None, 0).close()
    assert sql("run.db", "SELECT score, user_version FROM games, pragma_user_version") == [
        (4, len(released) + 3)
    ]


@pytest.mark.parametrize("name", ["2-search", "2-auto", "2-candidates"])
def test_frozen_runs_that_state_no_network_size_give_the_same_actions(name):
    """They go by the defaults, which therefore may change only with a migration."""
    then = json.loads((FROZEN / "defaults/actions.json").read_text())[name]
    policy = open_run(shutil.copy(FROZEN / f"defaults/{name}.db", "run.db")).policy()
    assert [int(policy(obs)) for obs in then["observations"]] == then["actions"]
    assert len(set(then["actions"])) > 1


@pytest.mark.parametrize(
    ("name", "role"), [("2-sac", None), ("2-memory", None), ("2-roles", "truck")]
)
def test_frozen_runs_give_the_same_series_of_actions(name, role):
    then = json.loads((FROZEN / "defaults/actions.json").read_text())[name]
    policy = open_run(shutil.copy(FROZEN / f"defaults/{name}.db", "run.db")).policy(role=role)
    memory, actions = None, []
    for obs in then["observations"]:
        action, memory = policy.step(obs, memory=memory, duration=0.7)
        actions.append(action.item())
    assert actions == pytest.approx(then["actions"], abs=1e-4)
    assert len(set(then["actions"])) > 1


def test_a_frozen_run_with_a_verdict_hands_out_the_checkpoint_that_it_is_about():
    then = json.loads((FROZEN / "defaults/2-against.json").read_text())
    run = open_run(shutil.copy(FROZEN / "defaults/2-against.db", "run.db"))
    actions = {
        name: run.policy(name).batch(then["observations"]).tolist()
        for name in ("chosen", "best", "latest")
    }
    assert actions == {"chosen": then["best"], "best": then["best"], "latest": then["latest"]}
    assert then["best"] != then["latest"]
    assert run.verdict == then["verdict"]


@pytest.mark.filterwarnings("ignore::sojourn.SojournWarning")
@pytest.mark.parametrize("name", ["2-against", "2-search", "2-auto", "2-candidates"])
def test_frozen_runs_resume(name):
    run = open_run(shutil.copy(FROZEN / f"defaults/{name}.db", "run.db"))
    episodes, before = run.episodes(), run.reader.totals().decisions
    sojourn.train(run.env, out=run.path, resume=True, decisions=before + 6000)
    spare = 3000 if run.algo in ("search", "auto") else 0  # too little for a generation or a race
    assert run.reader.checkpoint_ages()["latest"] >= before + 6000 - spare
    assert run.episodes().head(len(episodes))[episodes.columns].equals(episodes)
