"""Real processes, really killed."""

import random
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest

import sojourn
from tests.support.processes import logged_episodes, sql, training, wait_until


def assert_sound():
    assert sql("run.db", "PRAGMA integrity_check") == [("ok",)]
    ((games, highest),) = sql("run.db", "SELECT count(*), coalesce(max(id), 0) FROM games")
    assert games == highest
    recorded = sql("run.db", "SELECT episode, sum(length) FROM chunks GROUP BY episode")
    assert recorded == sql("run.db", "SELECT id, decisions FROM episodes")


def assert_holds_episodes_until(moment):
    stored = {score for (score,) in sql("run.db", "SELECT score FROM games")}
    assert [
        score for ended, score in logged_episodes() if ended < moment and score not in stored
    ] == []


def resume_briefly(path="run.db"):
    ((before,),) = sql(path, "SELECT coalesce(sum(decisions), 0) FROM episodes")
    run = sojourn.train("logged.py:Logged", out=path, resume=True, decisions=before + 500)
    assert len(run.transitions()) >= before + 500


@pytest.mark.parametrize(
    ("seed", "kills"), [(0, 2), *(pytest.param(s, 6, marks=pytest.mark.slow) for s in range(1, 9))]
)
def test_sigkill_at_random_moments(seed, kills):
    rng = random.Random(seed)
    for kill in range(kills):
        Path("episodes.log").unlink(missing_ok=True)
        with training("--seconds", "600", *["--resume"] * (kill > 0)) as process:
            wait_until(Path("run.db-wal" if kill == 0 and seed else "episodes.log").exists, process)
            time.sleep(rng.uniform(0, 5))
            killed_at = time.time()
        assert_sound()
        assert_holds_episodes_until(killed_at - 2)
    resume_briefly()
    assert_sound()
    assert [path.name for path in Path().glob("run.db*")] == ["run.db"]


def test_episodes_are_saved_while_the_env_hangs_and_a_second_signal_ends_it():
    with training("--envs", "1", "--env-arg", "hang_after=300") as process:
        wait_until(Path("hanging").exists, process)
        wait_until(lambda: len(sojourn.open_run("run.db").episodes()) == len(logged_episodes()) > 0)
        with pytest.raises(sojourn.SojournError, match="being written by another process"):
            resume_briefly()
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.communicate()[1]
    assert sql("run.db", "SELECT decisions FROM checkpoints WHERE name = 'latest'") == [(299,)]


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, "2"), (signal.SIGTERM, "0")])
def test_a_signal_checkpoints_and_exits_cleanly(number, workers):
    with training("--seconds", "600", "--workers", workers) as process:
        wait_until(lambda: len(logged_episodes()) > 50, process)
        process.send_signal(number)
        out, err = process.communicate()
    assert (process.returncode, "Traceback" in err, "--resume" in out) == (0, False, True)
    assert [path.name for path in Path().glob("run.db*")] == ["run.db"]
    assert_holds_episodes_until(time.time())
    latest = sql("run.db", "SELECT decisions FROM checkpoints WHERE name = 'latest'")
    assert latest == sql("run.db", "SELECT sum(decisions) FROM episodes")


def assert_stops_for_space(process):
    _, err = process.communicate()
    assert (process.returncode, "Traceback" in err) == (1, False)
    assert "disk is full" in err.splitlines()[-1]


def test_a_file_size_limit_stops_training_with_the_file_intact():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))

    with training("--seconds", "600", preexec_fn=limit) as process:
        assert_stops_for_space(process)
    assert_sound()
    resume_briefly()


@pytest.mark.slow
def test_a_full_disk_stops_training_with_the_file_intact(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk]).returncode:
        pytest.skip("cannot mount a small disk here")
    try:
        with training("--seconds", "600", "--out", "disk/run.db") as process:
            assert_stops_for_space(process)
        assert len(sojourn.open_run("disk/run.db").episodes()) > 0
        subprocess.run(["mount", "-o", "remount,size=64m", disk], check=True)
        assert sql("disk/run.db", "PRAGMA integrity_check") == [("ok",)]
        resume_briefly("disk/run.db")
    finally:
        subprocess.run(["umount", disk], check=True)
