"""Scenarios played here, in subprocesses or on a cluster, with the same results."""

import asyncio
import itertools
import pickle
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self

from sojourn.core.errors import InputError, SojournError, whole_number
from sojourn.core.generators import seeded_globals
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.player import ScenarioJob, ScenarioPlayer
from sojourn.sources.factory import EnvFactory
from sojourn.sources.packing import pack, portable
from sojourn.sources.workers import Processes


class ScenarioPool(ExitStack):
    """Use it in a `with` block. `local` tells the spaces, and plays if there are no others."""

    def __init__(
        self,
        factory: EnvFactory,
        gamma: float | None = None,
        *,
        workers: int = 0,
        cluster: Any = None,
        copies: int | None = None,
    ) -> None:
        super().__init__()
        if whole_number("workers", workers, minimum=0) and cluster is not None:
            raise InputError("give workers or cluster, not both")
        self._factory, self._gamma, self._copies = factory, gamma, copies
        self._workers, self._cluster = workers, cluster
        self._processes: Processes | None = None
        self._client: Any = None

    def __enter__(self) -> Self:
        try:
            self.enter_context(seeded_globals(0))
            self.local = ScenarioPlayer(self._factory, self._gamma, self._copies)
            self.callback(self.local.close)
            if self._workers or self._cluster is not None:
                self._setup = pack((portable(self._factory), self._gamma, self._copies))
            if self._workers:
                self._processes = _start_players(self._setup, self._workers)
                self.callback(self._processes.close)
            elif self._cluster is not None:
                from sojourn.sources.cluster.dask import connect

                self._client, self._key = (
                    self.enter_context(connect(self._cluster)),
                    uuid.uuid4().hex,
                )
                self.callback(self._close_on_cluster)
        except BaseException:
            self.close()
            raise
        return self

    @property
    def count(self) -> int:
        """How many plays can run at once."""
        return len(self._client.nthreads()) or 1 if self._client else self._workers or 1

    @property
    def are_remote(self) -> bool:
        return bool(self._processes or self._client)

    def play(self, play: ScenarioJob) -> list[Outcome]:
        return list(itertools.chain.from_iterable(self.map(self.chunks_of(play))))

    def chunks_of(self, play: ScenarioJob) -> list[ScenarioJob]:
        """The same cuts for any number of workers, so that even rounding is the same."""
        size = self.local.chunk if self.local.copies == 1 else self.local.copies
        return [
            replace(
                play,
                seeds=play.seeds[start : start + size],
                seats=play.seats[start : start + size],
                first=play.first + start,
            )
            for start in range(0, len(play.seeds), size)
        ]

    def map(self, plays: Iterable[ScenarioJob]) -> Iterator[list[Outcome]]:
        """The outcomes of each play, in order."""
        if self._processes:
            return self._map_over_processes(plays, self._processes)
        return self._map_over_cluster(plays) if self._client else map(self.local.play, plays)

    def _map_over_processes(
        self, plays: Iterable[ScenarioJob], processes: Processes
    ) -> Iterator[list[Outcome]]:
        busy: list[Any] = []
        for worker, play in zip(itertools.cycle(processes.workers), plays):
            if worker in busy:
                yield busy.pop(0).receive()
            worker.send(("play", pack(play)))
            busy.append(worker)
        yield from (worker.receive() for worker in busy)

    def _map_over_cluster(self, plays: Iterable[ScenarioJob]) -> Iterator[list[Outcome]]:
        from sojourn.sources.cluster import dask

        task = partial(dask.submit, self._client, _play_on_cluster, self._key, self._setup)
        for future in [task(pack(play)) for play in plays]:
            try:
                yield dask.result_of(future)
            except dask.LOST as error:
                raise SojournError(f"the cluster could not finish a scenario: {error}") from None

    def _close_on_cluster(self) -> None:
        with suppress(Exception):  # a worker that does not answer is not waited for
            self._client.run(_close_on_cluster, self._key, wait=False)


def _start_players(setup: bytes, count: int) -> Processes:
    return Processes(partial(_RemotePlayer, setup), [1] * count)


# The rest runs on the workers, whose environments outlive each play.


class _RemotePlayer:
    def __init__(self, setup: bytes, _share: int) -> None:
        self._player = player = ScenarioPlayer(*pickle.loads(setup))
        self.observation_space, self.action_space = player.observation_space, player.action_space
        self.metadata, self.copies, self.close = player.metadata, player.copies, player.close

    def play(self, packed: bytes) -> list[Outcome]:
        return self._player.play(pickle.loads(packed))


# Dask's own threads draw from the global `random`, so each worker plays in a subprocess.
_pool: dict[str, Processes] = {}
_PLAYING = threading.Lock()  # a worker may have several threads


def _play_on_cluster(key: str, setup: bytes, packed: bytes) -> list[Outcome]:
    with _PLAYING:
        if key not in _pool:
            _pool[key] = _start_players(setup, 1)
        (worker,) = _pool[key].workers
        worker.send(("play", packed))
        outcomes: list[Outcome] = worker.receive()
    return outcomes


async def _close_on_cluster(key: str) -> None:
    if player := _pool.pop(key, None):
        await asyncio.to_thread(player.close)
