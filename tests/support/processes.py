"""Training in a real process, to be killed, signalled or starved of disk."""

import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

# The env logs each episode's score, a random number, with the time at which it ended.
ENV = """
import ctypes, sys, time, warnings, gymnasium, numpy as np

HAS_WORKERS = "--workers" in sys.argv and "--workers 0" not in " ".join(sys.argv)  # they train

class Logged(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (32,))
    action_space = gymnasium.spaces.Discrete(2)
    unstarted = set()  # while training's copies wait, only the checks play, on copies of their own

    def __init__(self, hang_after=None, hang_in_c=False, chatter=False):
        self.hang_after, self.hang_in_c, self.chatter = hang_after, hang_in_c, chatter
        self.steps = 0
        self.unstarted.add(id(self))

    def close(self):
        self.unstarted.discard(id(self))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.unstarted.discard(id(self))
        return np.zeros(32), {}

    def step(self, action):
        self.steps += 1
        if self.steps == self.hang_after:
            open("hanging", "w").close()
            sleep = ctypes.PyDLL(None).sleep if self.hang_in_c else time.sleep  # holds the GIL
            sleep(600)
        if self.chatter:
            print("step", flush=True)
            warnings.warn(f"step {self.steps}")
        score, ends = self.np_random.random(2).tolist()
        if ends < 0.05 and not self.unstarted and not HAS_WORKERS:
            with open("episodes.log", "a") as log:
                print(time.time(), score, file=log)
        return self.np_random.random(32), 1.0, ends < 0.05, False, {"score": score}
"""


@contextmanager
def training(*options, **popen):
    Path("logged.py").write_text(ENV)
    command = [sys.executable, "-m", "sojourn", "train", "logged.py:Logged", "--out", "run.db"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--algo", "ppo", *options], **pipes | popen) as process:
        try:
            yield process
        finally:
            process.kill()


def logged_episodes():
    log = Path("episodes.log")
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return [tuple(map(float, line.split())) for line in lines]


def wait_until(condition, process=None):
    deadline = time.monotonic() + 300
    while not condition():
        assert process is None or process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def sql(path, query, *values):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(query, values).fetchall()


def names_in(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


@contextmanager
def read_only(folder):
    folder.chmod(0o555)
    is_root = os.geteuid() == 0  # whom permissions do not bind, though a mount does
    if is_root and subprocess.run(["mount", "--bind", "-o", "ro", folder, folder]).returncode:
        pytest.skip("cannot make a folder read-only here")
    try:
        assert not os.access(folder, os.W_OK)
        yield
    finally:
        if is_root:
            subprocess.run(["umount", folder], check=True)
