"""Envs that start processes of their own, and workers that die."""

import errno
import io
import multiprocessing
import subprocess
import sys
from pathlib import Path

import pytest

import sojourn
from sojourn import SojournError
from sojourn.sources.workers import Worker
from tests.support.envs import Scripted

VECTOR = """
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Mine(CartPoleEnv):
    pass

def make(context):
    return gymnasium.vector.AsyncVectorEnv([Mine] * 2, context=context)
"""


@pytest.mark.parametrize(
    ("name", "context"),
    [("my_model", "spawn"), ("my-model", "spawn"), ("queue", "forkserver")],
)
@pytest.mark.guard
def test_a_files_vector_env_may_start_fresh_interpreters(name, context):
    if context not in multiprocessing.get_all_start_methods():
        pytest.skip(f"no {context} here")
    Path(f"{name}.py").write_text(VECTOR)
    run = sojourn.train(f"{name}.py:make", env_args={"context": context}, decisions=100)
    assert run.reader.totals().decisions >= 100


class RunsAProgram(Scripted):
    def reset(self, *, seed=None, options=None):
        code = "import sys; sys.exit(len(sys.stdin.read()))"
        subprocess.run([sys.executable, "-S", "-c", code], check=True, timeout=20)
        return super().reset(seed=seed)


def test_in_a_worker_a_program_that_reads_standard_input_gets_none():
    run = sojourn.train(lambda: RunsAProgram({}), workers=1, envs=1, decisions=20)
    assert run.reader.totals().decisions == 20


def test_a_pipe_that_fails_as_on_windows_means_that_the_worker_died():
    class Invalid(io.RawIOBase):
        def write(self, _):
            raise OSError(errno.EINVAL, "Invalid argument")

    worker = Worker()
    worker._process.kill()
    pipe, worker._requests = worker._requests, Invalid()
    worker.send(("reset", 0))
    with pytest.raises(SojournError, match="a worker process died"):
        worker.receive()
    worker.hang_up()
    pipe.close()
