"""Run files that were copied, edited, shared over a network or made at the same moment."""

import errno
import fcntl
import os
import shutil
import sqlite3
import warnings
from contextlib import closing
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import filelock
import msgspec
import numpy as np
import pytest

import sojourn
from sojourn import SojournError, SojournWarning, open_run
from sojourn.store import database, wal
from sojourn.store.header import Header
from sojourn.store.writer import RunWriter, whole_or_nothing
from sojourn.training.config import TrainingConfig
from sojourn.training.loop import TrainingLoop
from tests.support.data import chain
from tests.support.processes import names_in, sql
from tests.support.run_files import FROZEN, PLAIN, new_writer, record

pytestmark = pytest.mark.filterwarnings("error::sojourn.SojournWarning", "ignore:.* made no update")


def add_episode(writer, length=1):
    writer.add(chain(np.ones(length), end="terminated"))
    writer.commit()


def test_a_copy_without_its_log_is_named(monkeypatch):
    monkeypatch.setattr(wal, "MAX_LOG_BYTES", 600_000)
    with new_writer() as writer:
        add_episode(writer)
        shutil.copy("run.db", "early.db")
        add_episode(writer, 50_000)  # enough to be folded in
        add_episode(writer)
        shutil.copy("run.db", "late.db")
        for suffix in ("", "-wal"):
            shutil.copy(f"run.db{suffix}", f"whole.db{suffix}")
        with closing(sqlite3.connect("run.db")) as live, closing(sqlite3.connect("b.db")) as backup:
            live.backup(backup)

    for _ in range(2):  # the first reader leaves an empty log behind
        with pytest.raises(SojournError, match=r"holds nothing\. Copy early\.db-wal"):
            open_run("early.db")
        with pytest.warns(SojournWarning, match=r"may lack its newest.*late\.db-wal"):
            assert len(open_run("late.db").episodes()) == 2
    for name in ("early.db", "late.db"):
        with pytest.raises((SojournError, SojournWarning), match="its log is missing"):
            sojourn.train("CartPole-v1", out=name, resume=True)

    assert [len(open_run(name).episodes()) for name in ("run.db", "whole.db", "b.db")] == [3] * 3
    sql("whole.db", "SELECT * FROM games")  # as any SQLite program does, this folds the log in
    assert not Path("whole.db-wal").exists()
    assert len(open_run("whole.db").episodes()) == 3


def test_a_resumed_run_that_is_copied_without_its_log_is_named():
    record(chain([1], end="terminated"))
    with RunWriter(Path("run.db"), None, 0) as writer:
        add_episode(writer)
        shutil.copy("run.db", "copy.db")
    with pytest.warns(SojournWarning, match="its log is missing"):
        assert len(open_run("copy.db").episodes()) == 1


def test_a_training_of_format_1_that_never_ended_is_named():
    shutil.copy(FROZEN / "1-ppo.db", "run.db")
    sql("run.db", "DELETE FROM events WHERE kind = 'finish'")
    with pytest.warns(SojournWarning, match="its log is missing"):
        open_run("run.db")


def test_the_log_stays_short(monkeypatch):
    monkeypatch.setattr(wal, "MAX_LOG_BYTES", 600_000)
    with new_writer() as writer:
        for _ in range(60):
            add_episode(writer, 5000)
            assert Path("run.db-wal").stat().st_size <= 600_000
    assert Path("run.db").stat().st_size > 6_000_000


def test_a_windows_share_opens(tmp_path):
    """Here, //a/b is the path /a/b, so SQLite itself judges the address."""
    record(chain([1], end="terminated"), path="a run.db")
    share = PureWindowsPath(f"/{tmp_path}/a run.db")
    with pytest.raises(sqlite3.Error, match="invalid uri authority"):
        sqlite3.connect(share.as_uri(), uri=True)
    with closing(sqlite3.connect(f"{database.uri_of(share)}?mode=ro", uri=True)) as connection:
        assert connection.execute("SELECT score FROM games").fetchall() == [(1,)]
    assert database.uri_of(PureWindowsPath("C:/runs/a.db")) == "file:///C:/runs/a.db"


def test_a_network_folder_is_named_and_other_machines_keep_out(tmp_path, monkeypatch):
    mounts = [
        SimpleNamespace(mountpoint=str(folder), fstype=kind, opts="rw")
        for folder, kind in [("/", "ext4"), (tmp_path / "nfs", "nfs4")]
    ]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    sojourn.train("CartPole-v1", decisions=50, out="nfs-not/run.db")
    with pytest.warns(SojournWarning, match="is in a network folder"):
        sojourn.train("CartPole-v1", decisions=50, out="nfs/trained.db")

    with new_writer("nfs/run.db") as writer:
        add_episode(writer)
        assert len(open_run("nfs/run.db").episodes()) == 1
        monkeypatch.setattr("platform.node", lambda: "login")
        with pytest.raises(SojournError, match="is being written on the machine"):
            open_run("nfs/run.db")
        os.utime("nfs/run.db-wal", (0, 0))  # as after a kill
        assert len(open_run("nfs/run.db").episodes()) == 1
    assert len(open_run("nfs/run.db").episodes()) == 1


def test_a_soft_lock_that_a_crash_left_is_named(monkeypatch):
    record(chain([1], end="terminated"))
    monkeypatch.setattr(filelock, "FileLock", filelock.SoftFileLock)
    Path("run.db-lock").write_text("4242\nanother-machine\n")
    with pytest.raises(SojournError, match=r"has ended.*delete .*run\.db-lock"):
        RunWriter(Path("run.db"), None, 0)
    Path("run.db-lock").unlink()
    RunWriter(Path("run.db"), None, 0).close()


def test_a_folder_without_locks_is_named(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(SojournError, match=r"No locks available|run\.db-lock"):
        new_writer()


@pytest.mark.parametrize("name", ["1-ppo.db", "2-ppo.db"])
def test_a_damaged_header_is_named_where_a_decode_error_is_no_value_error(cli, monkeypatch, name):
    class DecodeError(Exception):
        pass

    def decode(_):
        raise DecodeError("JSON is malformed")

    shutil.copy(FROZEN / name, "run.db")
    sql("run.db", "UPDATE run SET value = '{' WHERE key = 'gamma'")
    assert "run.db is damaged" in cli("show", "run.db").error
    monkeypatch.setattr(msgspec, "DecodeError", DecodeError)
    monkeypatch.setattr(msgspec.json, "decode", decode)
    assert "run.db is damaged: JSON is malformed" in cli("show", "run.db").error


def test_trainings_that_chose_the_same_name_get_a_file_each():
    configs = [TrainingConfig("CartPole-v1", decisions=50) for _ in range(3)]
    assert len({config.path for config in configs}) == 1
    runs = [TrainingLoop(config).run() for config in configs]
    assert [run.path.name for run in runs] == [f"CartPole-v1-{n}.db" for n in (1, 2, 3)]


def test_a_given_name_gives_way_only_if_the_plan_allows_it():
    config = TrainingConfig("CartPole-v1", decisions=50, out="run.db")
    record(chain([1]))
    with pytest.raises(SojournError, match="already exists"):
        TrainingLoop(config).run()
    config.renumber = True
    assert TrainingLoop(config).run().path.name == "run-2.db"


def test_a_name_is_taken_before_its_file_appears():
    header = Header.new(*PLAIN, env="test", gamma=0.5)
    with whole_or_nothing(Path("fit-1.db"), header, renumber=True) as first:
        with whole_or_nothing(Path("fit-1.db"), header, renumber=True) as second:
            add_episode(second)
        with pytest.raises(SojournError, match="being written"):
            new_writer("fit-1.db")
    assert [first.path.name, second.path.name] == names_in() == ["fit-1.db", "fit-2.db"]


def test_a_log_left_by_a_deleted_run_is_not_applied_to_a_new_one():
    with new_writer("old.db") as writer:
        add_episode(writer)
        shutil.copy("old.db-wal", "run.db-wal")
    with whole_or_nothing(Path("run.db"), Header.new(*PLAIN, env="new", gamma=0.5)):
        pass
    assert (open_run("run.db").env, len(open_run("run.db").episodes())) == ("new", 0)


def test_an_emptied_table_of_records_loses_neither_the_record_nor_its_place(cli):
    record(chain([5], end="terminated"), chain([2], end="terminated"))
    sql("run.db", "DELETE FROM highscore_events")
    assert "the record is 5" in cli("show", "run.db").out
    with RunWriter(Path("run.db"), None, 0) as writer:
        add_episode(writer)
    assert sql("run.db", "SELECT * FROM highscore_events") == []


def test_the_numbers_of_deleted_episodes_are_not_used_again():
    record(*(chain([reward], end="terminated") for reward in (5, 6, 7)))
    sql("run.db", "DELETE FROM episodes WHERE id != 2")
    with RunWriter(Path("run.db"), None, np.inf) as writer:
        add_episode(writer)
    assert sql("run.db", "SELECT game_id, reward FROM frames") == [(2, 6), (4, 1)]


def test_an_episode_whose_end_was_deleted_does_not_run_into_the_next():
    run = record(*[chain(np.ones(600), end="terminated")] * 2)
    sql("run.db", "DELETE FROM chunks WHERE episode = 1 AND first_index > 0")
    with pytest.raises(SojournError, match="episode 1 does not match"):
        run.transitions()


def edits():
    """Empty or drop each table, and put text or a negative number in each column."""
    with closing(database.connect_without_log(FROZEN / "2-dqn.db")) as frozen:
        columns = frozen.execute("""
            SELECT t.name, c.name FROM sqlite_master AS t, pragma_table_info(t.name) AS c
            WHERE t.type = 'table' AND NOT c.pk""").fetchall()
        keys = frozen.execute("SELECT key FROM run").fetchall()
    for table in dict(columns):
        yield f"DELETE FROM {table}"
        yield pytest.param(f"DROP TABLE {table}", marks=pytest.mark.slow)
    changes = [f"{table} SET {name} = {v}" for table, name in columns for v in ("'x'", -7)]
    for value in ("-7", '{"env_args": 1}'):
        changes += [f"run SET value = '{value}' WHERE key = '{key}'" for (key,) in keys]
    yield from (pytest.param(f"UPDATE {change}", marks=pytest.mark.slow) for change in changes)


@pytest.mark.parametrize("edit", list(edits()))
def test_after_an_edit_each_command_works_or_says_why_in_one_line(cli, edit):
    shutil.copy(FROZEN / "2-dqn.db", "run.db")
    sql("run.db", edit)
    warnings.simplefilter("ignore")
    for command in (
        "show run.db",
        "plot run.db --out curve.svg",
        "export run.db --to csv",
        "evaluate run.db --episodes 2",
        "train sojourn/Workshop-v0 --out run.db --resume --seconds 0.001 --no-serve",
    ):
        result = cli(*command.split())
        assert result.code == 0 or result.error
