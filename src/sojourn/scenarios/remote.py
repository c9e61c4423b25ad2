"""The players in other processes, whose environments outlive each job."""

import pickle
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from queue import SimpleQueue
from typing import Any

from sojourn.core.errors import SojournWarning
from sojourn.scenarios.jobs import Watch, Watched
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.player import ScenarioPlayer
from sojourn.sources.confinement import confined
from sojourn.sources.workers import Processes, Worker

_WAITING_SECONDS = 0.05


class RemotePlayer:
    """`setup` is a pickle of the arguments of a `ScenarioPlayer`."""

    def __init__(self, setup: bytes, _share: int) -> None:
        self._player = player = ScenarioPlayer(*pickle.loads(setup))
        self.observation_space, self.action_space = player.observation_space, player.action_space
        self.metadata, self.copies, self.close = player.metadata, player.copies, player.close

    def play(self, packed: bytes, start: int, count: int) -> Any:
        """`packed` has a job; and a setup of its own, if its rules share state with the model."""
        return self._play(packed, start, count, None)

    def watch(self, packed: bytes, start: int, count: int) -> tuple[list[Outcome], list[Watched]]:
        seen = list[Watched]()

        def note(watched: Watched) -> None:
            if watched.opens:  # this process may have had to find a safer way, and play them anew
                seen[:] = [each for each in seen if each.scenario.max() < watched.opens.start]
            seen.append(watched)

        return self._play(packed, start, count, note), seen

    def call(self, packed: bytes) -> Any:
        return pickle.loads(packed)()

    def _play(self, packed: bytes, start: int, count: int, watch: Watch | None) -> list[Outcome]:
        job, recipe = pickle.loads(packed)
        with closing(ScenarioPlayer(*recipe)) if recipe else nullcontext(self._player) as player:
            player.expect([job], forget_earlier=True)
            return player.play(job.part(start, count), watch)


class Helper(RemotePlayer):
    """One that the user has not asked for. Each reply is a result and the warnings on the way."""

    def __init__(self, setup: bytes, share: int) -> None:
        with _unobtrusively():
            super().__init__(setup, share)

    def play(self, packed: bytes, start: int, count: int) -> tuple[list[Outcome], list[str]]:
        with _unobtrusively() as told:
            return super().play(packed, start, count), told

    def call_with_file(self, packed: bytes, path: str) -> tuple[Any, list[str]]:
        """Call the function in `packed` with a file to write to."""
        with open(path, "wb") as file, _unobtrusively() as told:  # noqa: PTH123
            return pickle.loads(packed)(file), told


@contextmanager
def _unobtrusively() -> Iterator[list[str]]:
    told: list[str] = []
    with confined(), warnings.catch_warnings(record=True, action="default") as caught:
        yield told
    told += [str(each.message) for each in caught if each.category is SojournWarning]


class RemotePlayers:
    """Subprocesses, of which the first that is free takes the next request.

    Attributes:
        started: for each, a future that is done once it can take requests.
    """

    def __init__(self, kind: Callable[[bytes, int], RemotePlayer], setup: bytes, count: int):
        self.count, self._idle, self._under_way = count, SimpleQueue[Worker](), set[Future[Any]]()
        self._processes = Processes(partial(kind, setup), [1] * count, waits=False)
        self._threads = ThreadPoolExecutor(count, "sojourn-player")
        self.started = [self._threads.submit(self._await, w) for w in self._processes.workers]
        # A thread here that has a reply must not wait long for the one that is playing.
        self._interval = sys.getswitchinterval()
        sys.setswitchinterval(min(self._interval, 2e-4))

    def submit(self, *request: Any) -> Future[Any]:
        self._under_way.add(future := self._threads.submit(self._ask, request))
        future.add_done_callback(self._under_way.discard)
        return future

    def submit_all(self, requests: Sequence[tuple[Any, ...]]) -> list[Future[Any]]:
        return [self.submit(*request) for request in requests]

    def result_of(self, future: Future[Any]) -> Any:
        return future.result()

    def close(self, patience: float = 5) -> None:
        """One that is still busy after so many seconds cannot close its env, and is killed."""
        sys.setswitchinterval(self._interval)
        self._threads.shutdown(wait=False, cancel_futures=True)
        busy = [each for each in (*self.started, *self._under_way.copy()) if each.running()]
        if wait(busy, patience).not_done:
            for worker in self._processes.workers:
                worker.kill()
        self._threads.shutdown()
        self._processes.close()

    def _ask(self, request: tuple[Any, ...]) -> Any:
        (worker := self._idle.get()).send(request)
        return self._await(worker)

    def _await(self, worker: Worker) -> Any:
        try:
            return worker.receive()
        finally:
            self._idle.put(worker)


def wait_for(future: Any, attend: Callable[[], None] | None) -> None:
    """`future` may be Dask's. `attend` is called many times a second, and may raise."""
    # Not `result(timeout)`: when that runs out in Dask, it can cancel another result's transfer.
    is_done = threading.Event()
    future.add_done_callback(lambda _: is_done.set())
    while not (future.done() or is_done.wait(_WAITING_SECONDS)):
        if attend:
            attend()
