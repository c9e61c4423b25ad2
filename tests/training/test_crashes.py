"""Real processes, really killed."""

import os
import pty
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import sojourn
from tests.support.processes import ENV, logged_episodes, names_in, sql, training, wait_until

pytestmark = pytest.mark.guard

KILLS = 6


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


@pytest.mark.parametrize("seed", range(8))
def test_sigkill_at_random_moments(seed):
    rng = random.Random(seed)
    for kill in range(KILLS):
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
        time.sleep(1)  # one that comes while the first is pending may go to another thread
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
    assert_holds_episodes_until(time.time())
    assert_saved_to_the_end()


def with_hangups(handler):
    return {"preexec_fn": lambda: signal.signal(signal.SIGHUP, handler)}


def assert_saved_to_the_end():
    assert [path.name for path in Path().glob("run.db*")] == ["run.db"]
    latest = sql("run.db", "SELECT decisions FROM checkpoints WHERE name = 'latest'")
    assert latest == sql("run.db", "SELECT sum(decisions) FROM episodes")


def test_a_terminal_that_closes_leaves_a_checkpoint():
    screen, terminal = pty.openpty()
    streams = {"stdout": terminal, "stderr": terminal}
    with training("--seconds", "600", **streams, **with_hangups(signal.SIG_DFL)) as process:
        os.close(terminal)
        wait_until(lambda: len(logged_episodes()) > 50, process)
        os.close(screen)
        for _ in range(2):  # from the system, and from the shell
            process.send_signal(signal.SIGHUP)
            time.sleep(0.002)
        assert process.wait() == 0
    assert_saved_to_the_end()
    assert sql("run.db", "SELECT kind FROM events") == [("start",), ("stop",)]


def test_nohup_is_obeyed():
    with training("--seconds", "2", **with_hangups(signal.SIG_IGN)) as process:
        wait_until(logged_episodes, process)
        process.send_signal(signal.SIGHUP)
        process.communicate()
    assert sql("run.db", "SELECT kind FROM events") == [("start",), ("verdict",), ("finish",)]


@pytest.mark.parametrize(
    "line",
    [
        "{train} --workers 1 2>&1 | head -1",
        "{train} 2>&1 | head -1",
        "{train} --cluster local:1 2>&1 | head -1",
        "{train} --workers 1 >&- 2>&-",
        "{train} 2>/dev/full",
        "{python} script.py 2>&1 | head -1",
    ],
)
def test_training_goes_on_when_nobody_reads_its_output(line):
    Path("logged.py").write_text(ENV)
    Path("script.py").write_text("""
import sojourn
options = {"decisions": 3000, "progress": True, "env_args": {"chatter": True}, "gamma": 0.01}
sojourn.train("logged.py:Logged", out="run.db", **options)""")
    train = f"{sys.executable} -m sojourn train logged.py:Logged --out run.db --decisions 3000"
    line = line.format(train=f"{train} --env-arg chatter=true --gamma 0.01", python=sys.executable)
    subprocess.run(["bash", "-o", "pipefail", "-c", line], check=True, stdout=subprocess.DEVNULL)
    assert_saved_to_the_end()
    assert sql("run.db", "SELECT kind FROM events") == [("start",), ("verdict",), ("finish",)]


def test_hung_workers_end_with_their_parent():
    hang = ("--env-arg", "hang_after=5", "--env-arg", "hang_in_c=true")
    with training("--workers", "2", *hang) as process:
        wait_until(Path("hanging").exists, process)
        children = psutil.Process(process.pid).children()
    assert len(children) >= 2

    def is_alive(child):
        try:
            return child.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    try:
        wait_until(lambda: not any(map(is_alive, children)))
    finally:
        for child in filter(is_alive, children):
            child.kill()


def test_trainings_started_together_get_a_file_each():
    command = [sys.executable, "-m", "sojourn", "train", "CartPole-v1", "--decisions", "2000"]
    processes = [subprocess.Popen(command) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert names_in("runs") == [f"CartPole-v1-{n}.db" for n in (1, 2, 3)]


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


def test_a_full_disk_stops_training_with_the_file_intact(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    # A commit may hold 16 MB, and a fast machine has that much for its first one.
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", disk]).returncode:
        pytest.skip("cannot mount a small disk here")
    try:
        with training("--seconds", "600", "--out", "disk/run.db") as process:
            assert_stops_for_space(process)
        assert len(sojourn.open_run("disk/run.db").episodes()) > 0
        subprocess.run(["mount", "-o", "remount,size=128m", disk], check=True)
        assert sql("disk/run.db", "PRAGMA integrity_check") == [("ok",)]
        resume_briefly("disk/run.db")
    finally:
        subprocess.run(["umount", disk], check=True)
