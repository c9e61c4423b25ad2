"""The one call that plays policies on scenarios: here, in subprocesses or on a cluster."""

import asyncio
import itertools
import math
import pickle
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext, suppress
from functools import partial
from typing import Any, Self

from sojourn.core.errors import InputError, SojournError, whole_number
from sojourn.core.generators import seeded_globals
from sojourn.scenarios.jobs import ScenarioJob, Watch
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.player import ScenarioPlayer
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
        self.factory, self._gamma, self._copies = factory, gamma, copies
        self._workers, self._cluster = workers, cluster
        self._processes: Processes | None = None
        self._client: Any = None

    def __enter__(self) -> Self:
        try:
            self.enter_context(seeded_globals(None))  # each scenario seeds them
            if self._workers or self._cluster is not None:
                self._recipe = portable(self.factory), self._gamma, self._copies
                self._setup = pack(self._recipe)
            self.local = ScenarioPlayer(self.factory, self._gamma, self._copies)
            self.callback(self.local.close)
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
    def is_remote(self) -> bool:
        return bool(self._processes or self._client)

    def play(
        self,
        jobs: Sequence[ScenarioJob],
        *,
        watch: Watch | None = None,
        on_outcomes: Callable[[ScenarioJob, list[Outcome]], None] | None = None,
    ) -> list[list[Outcome]]:
        """For each job, the outcome of each of its scenarios. They are the same wherever played.

        Args:
            jobs: they take turns, so that a fault in the last shows early.
            watch: gets every decision. All is then played in this process.
            on_outcomes: is told of each part of a job as it is done.
        """
        is_remote = self.is_remote and watch is None
        by_job = [self._parts_of(job, is_remote) for job in jobs]
        turns = itertools.zip_longest(*by_job)
        parts = [(index, part) for turn in turns for index, part in enumerate(turn) if part]
        if not is_remote:
            self.local.expect(jobs)
            played: Iterator[list[Outcome]] = (self.local.play(part, watch) for _, part in parts)
        elif self._processes:
            played = self._map_over_processes((part for _, part in parts), self._processes)
        else:
            played = self._map_over_cluster(part for _, part in parts)
        results: list[list[Outcome]] = [[] for _ in jobs]
        for (index, part), outcomes in zip(parts, played, strict=True):
            results[index] += outcomes
            if on_outcomes:
                on_outcomes(part, outcomes)
        return results

    def _parts_of(self, job: ScenarioJob, is_remote: bool) -> list[ScenarioJob]:
        """One policy's are the same for any number of workers, so that even rounding is."""
        size = self.local.chunk if self.local.copies == 1 else self.local.copies
        if is_remote and job.members > 1:
            workers = len(self._client.nthreads()) or 1 if self._client else self._workers
            size = math.ceil(len(job.seeds) / workers)
        return [job.part(start, size) for start in range(0, len(job.seeds), size)]

    def _pack(self, job: ScenarioJob) -> bytes:
        return pack((job, self._recipe if self.local.shares_state_with(job) else None))

    def _map_over_processes(
        self, jobs: Iterable[ScenarioJob], processes: Processes
    ) -> Iterator[list[Outcome]]:
        busy: list[Any] = []
        for worker, job in zip(itertools.cycle(processes.workers), jobs):
            if worker in busy:
                yield busy.pop(0).receive()
            worker.send(("play", self._pack(job)))
            busy.append(worker)
        yield from (worker.receive() for worker in busy)

    def _map_over_cluster(self, jobs: Iterable[ScenarioJob]) -> Iterator[list[Outcome]]:
        from sojourn.sources.cluster import dask

        task = partial(dask.submit, self._client, _play_on_cluster, self._key, self._setup)
        for future in [task(self._pack(job)) for job in jobs]:
            try:
                yield dask.result_of(future)
            except dask.LOST as error:
                raise SojournError(f"the cluster could not finish a scenario: {error}") from None

    def _close_on_cluster(self) -> None:
        with suppress(Exception):  # a worker that does not answer is not waited for
            self._client.run(_close_on_cluster, self._key, wait=False)


def _start_players(setup: bytes, count: int) -> Processes:
    return Processes(partial(_RemotePlayer, setup), [1] * count)


# The rest runs on the workers, whose environments outlive each job.


class _RemotePlayer:
    def __init__(self, setup: bytes, _share: int) -> None:
        self._player = player = ScenarioPlayer(*pickle.loads(setup))
        self.observation_space, self.action_space = player.observation_space, player.action_space
        self.metadata, self.copies, self.close = player.metadata, player.copies, player.close

    def play(self, packed: bytes) -> list[Outcome]:
        job, recipe = pickle.loads(packed)
        with closing(ScenarioPlayer(*recipe)) if recipe else nullcontext(self._player) as player:
            player.expect([job], forget_earlier=True)
            return player.play(job)


# Dask's own threads draw from the global `random`, so each worker plays in a subprocess.
_players: dict[str, Processes] = {}
_PLAYING = threading.Lock()  # a worker may have several threads


def _play_on_cluster(key: str, setup: bytes, packed: bytes) -> list[Outcome]:
    with _PLAYING:
        if key not in _players:
            _players[key] = _start_players(setup, 1)
        (worker,) = _players[key].workers
        worker.send(("play", packed))
        outcomes: list[Outcome] = worker.receive()
    return outcomes


async def _close_on_cluster(key: str) -> None:
    if player := _players.pop(key, None):
        await asyncio.to_thread(player.close)
