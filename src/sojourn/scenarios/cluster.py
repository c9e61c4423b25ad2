"""The players on a Dask cluster, whose environments outlive each job."""

import asyncio
import threading
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from sojourn.core.errors import SojournError
from sojourn.scenarios.remote import RemotePlayer
from sojourn.sources.cluster import dask
from sojourn.sources.workers import Processes

# Dask's own threads draw from the global `random`, so each worker plays in a subprocess.
_players: dict[str, Processes] = {}
_PLAYING = threading.Lock()  # a worker may have several threads


class ClusterPlayers(ExitStack):
    """Like `RemotePlayers`, for a `with` block."""

    def __init__(self, cluster: Any, setup: bytes) -> None:
        super().__init__()
        self._client = self.enter_context(dask.connect(cluster))
        self._key, self._setup = uuid.uuid4().hex, setup
        self.callback(self._close_players)

    @property
    def count(self) -> int:
        return len(self._client.nthreads()) or 1

    def submit_all(self, requests: Sequence[tuple[Any, ...]]) -> list[Any]:
        calls = [(self._key, self._setup, request) for request in requests]
        return dask.submit_all(self._client, _play, calls)

    def result_of(self, future: Any) -> Any:
        try:
            return dask.result_of(future)
        except dask.LOST as error:
            raise SojournError(f"the cluster could not finish a scenario: {error}") from None

    def _close_players(self) -> None:
        with suppress(Exception):  # a worker that does not answer is not waited for
            self._client.run(_close, self._key, wait=False)


def _play(key: str, setup: bytes, request: tuple[Any, ...]) -> Any:
    with _PLAYING:
        if key not in _players:
            _players[key] = Processes(partial(RemotePlayer, setup), [1])
        (worker,) = _players[key].workers
        worker.send(request)
        return worker.receive()


async def _close(key: str) -> None:
    if player := _players.pop(key, None):
        await asyncio.to_thread(player.close)
