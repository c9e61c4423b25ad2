"""Any source, spread over subprocesses that step at the same time.

Workers are fresh interpreters that talk over their standard streams. So they work alike on every
platform, need no `__main__` guard in the user's script, and end with their parent.
"""

import errno
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BufferedReader
from typing import Any

import cloudpickle
import numpy as np

from sojourn.core.errors import SojournError
from sojourn.core.nested import Array, Nested, take
from sojourn.core.process import tolerating_closed_output
from sojourn.sources.base import Arrivals, Source
from sojourn.sources.pickling import dumps

# The requests get a descriptor of their own, where no program that the env starts can read them.
_BOOT = """
import os, pickle, sys
requests = os.fdopen(os.dup(0), "rb")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
sys.path[:] = pickle.load(requests)
from sojourn.sources.workers import serve
serve(requests)
"""

# An env that hangs never sees its parent go, and in C code it can block every thread of its worker.
# So a small process waits for the parent's end of a pipe to close, and ends the workers' groups.
_GUARD = """
import contextlib, os, signal, sys, time
workers = sys.stdin.read().split()
time.sleep(3)  # for those that can still close their envs
for pid in map(int, workers):
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL) if os.name == "posix" else os.kill(pid, signal.SIGTERM)
"""


class WorkerTraceback(Exception):
    """The user's environment raised in a worker. The message is the traceback from there."""


class Processes:
    """Subprocesses that each open something like a source, and then run its methods on request."""

    def __init__(
        self, open_source: Callable[[int], Any], shares: Sequence[int], *, waits: bool = True
    ) -> None:
        """Unless it `waits`, the first reply of each is still to be received."""
        self.workers: list[Worker] = []
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _GUARD],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        try:
            for _ in shares:
                self.workers.append(Worker())
                print(self.workers[-1].pid, file=self._guard.stdin, flush=True)
            for worker, share in zip(self.workers, shares, strict=True):
                worker.send((open_source, share))
            self.descriptions = [worker.receive() for worker in self.workers if waits]
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        for worker in self.workers:
            worker.hang_up()
        for worker in self.workers:
            worker.wait()
        with self._guard:
            self._guard.kill()


class WorkerPool:
    """`copies` of a source, shared out among `workers` processes."""

    def __init__(self, open_source: Callable[[int], Source], copies: int, workers: int) -> None:
        shares = np.array_split(np.arange(copies), min(workers, copies))
        self._processes = Processes(open_source, list(map(len, shares)))
        self.workers, descriptions = self._processes.workers, self._processes.descriptions
        self.metadata: Mapping[str, Any]
        self.observation_space, self.action_space, self.metadata, _ = descriptions[0]
        self._shares = [description[-1] for description in descriptions]
        self.copies: int = sum(self._shares)

    def seeds_from(self, seed: int) -> list[int]:
        """For each worker, that of its first copy."""
        return [seed + sum(self._shares[:index]) for index in range(len(self.workers))]

    def stagger(self, interval: float) -> None:
        for worker in self.workers:
            worker.send(("stagger", interval * len(self.workers)))
        for worker in self.workers:
            worker.receive()

    def reset(self, seed: int) -> Arrivals:
        for worker, own_seed in zip(self.workers, self.seeds_from(seed), strict=True):
            worker.send(("reset", own_seed))
        return self._gather()

    def step(self, streams: Array, actions: Nested) -> Arrivals:
        local, owner = np.divmod(streams, len(self.workers))
        for index, worker in enumerate(self.workers):
            worker.send(("step", local[owner == index], take(actions, owner == index)))
        return self._gather()

    def close(self) -> None:
        self._processes.close()

    def _gather(self) -> Arrivals:
        parts = [worker.receive() for worker in self.workers]
        for index, part in enumerate(parts):
            part.stream = part.stream * len(parts) + index
        return Arrivals.join(parts)


class Worker:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the parent, which finishes the step first
        )
        assert self._process.stdin
        assert self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self.pid = self._process.pid
        self.send(sys.path)

    def send(self, request: object) -> None:
        message = dumps(request)
        with _ignoring_a_closed_pipe():  # `receive` says why the worker is gone
            self._requests.write(message)
            self._requests.flush()

    def receive(self) -> Any:
        try:
            reply = pickle.load(self._replies)
        except (EOFError, pickle.UnpicklingError):
            code = self._process.wait()
            raise SojournError(f"a worker process died, with exit code {code}") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def hang_up(self) -> None:
        with _ignoring_a_closed_pipe():
            self._requests.close()
        self._replies.close()

    def kill(self) -> None:
        self._process.kill()

    def wait(self) -> None:
        try:
            self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


@contextmanager
def _ignoring_a_closed_pipe() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows gives the second
            raise


@tolerating_closed_output()
def serve(requests: BufferedReader) -> None:
    """A worker's whole life: open the source, then run its methods until the parent hangs up.

    A function in place of a method's name wraps the source, and its result is served from then on.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # keep the env's prints out of the replies
    source = None
    with _ignoring_a_closed_pipe(), replies:
        while requests.peek(1):
            reply: object
            try:
                call, *arguments = pickle.load(requests)
                if source is None:
                    source = call(*arguments)
                    spaces = source.observation_space, source.action_space
                    reply = (*spaces, dict(source.metadata), source.copies)
                elif callable(call):
                    source, reply = call(source, *arguments), None
                else:
                    reply = getattr(source, call)(*arguments)
            except SojournError as error:
                reply = error
            except Exception:
                reply = WorkerTraceback(f"in a worker process:\n{traceback.format_exc()}")
            cloudpickle.dump(reply, replies)
            replies.flush()
    if source is not None:
        source.close()
