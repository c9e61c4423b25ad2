"""Collecting on a Dask cluster: each worker runs its own collector, a rollout at a time."""

import itertools
import pickle
import queue
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sojourn.core.actor import Actor
from sojourn.core.errors import SojournError, needs_extra, warn
from sojourn.core.nested import Array
from sojourn.core.objective import Objective
from sojourn.core.transitions import Transitions
from sojourn.sources.cluster import dask
from sojourn.sources.factory import EnvFactory
from sojourn.sources.packing import pack, portable
from sojourn.sources.rollouts import Rollouts

with needs_extra("cluster"):
    import distributed

# A worker reports at least this often, so that its episodes reach the run file in good time.
_ROLLOUT_SECONDS = 1.0
_WORKER_CHECK_SECONDS = 0.5
_PATIENCE_SECONDS = 5
_STARTS_PER_WORKER = 3  # that may fail in a row before the env is blamed


@dataclass
class _WorkerSlot:
    """The learner's view of one worker."""

    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    future: Any = None
    streams: dict[int, int] = field(default_factory=dict)  # the worker's numbers to the run's


class ClusterCollector:
    """Keeps one rollout under way on every worker, and hands over whichever is ready first.

    So no worker waits for another, and a slow or frozen one holds up only itself. The streams of
    a lost worker go to `on_lost`, and their numbers are never used again.
    """

    def __init__(
        self,
        client: Any,
        factory: EnvFactory,
        copies: int,
        stagger: float,
        objective: Objective,
        seed: int,
        build_actor: Callable[[], Actor],
        on_lost: Callable[[list[int]], None],
    ) -> None:
        self._client, self._on_lost = client, on_lost
        self._setup = pack((portable(factory), copies, stagger, objective, build_actor))
        self._seeds = np.random.default_rng(seed)
        self._slots: dict[str, _WorkerSlot] = {}
        self._unfit: set[str] = set()
        self._ready: queue.SimpleQueue[tuple[str, _WorkerSlot]] = queue.SimpleQueue()
        self._stream_numbers = itertools.count()
        self._has_collected = self._said_waiting = False
        self._next_worker_check, self._had_workers_at = 0.0, time.monotonic()
        self._failed_starts = self._most_workers = 0
        self._demand = dask.ask_for_a_worker(client)

    def step(self, actor: Actor, decisions: int) -> Transitions | None:
        """One worker's rollout, or None if none is ready. The workers share `decisions`."""
        if time.monotonic() >= self._next_worker_check:
            self._check_workers(actor, decisions)
        try:
            address, slot = self._ready.get(timeout=0.1)
        except queue.Empty:
            return None
        if self._slots.get(address) is not slot:
            return None
        if (batch := self._receive(address, slot)) is None:
            self._lose(address)
            return None
        self._has_collected, self._failed_starts = True, 0
        self._send(address, slot, actor, decisions, setup=None)
        local, rows = np.unique(batch.stream, return_inverse=True)
        for stream in set(local.tolist()) - slot.streams.keys():
            slot.streams[stream] = next(self._stream_numbers)
        batch.stream = np.array([slot.streams[stream] for stream in local.tolist()], np.int64)[rows]
        return batch

    def close(self) -> None:
        """Let the workers close their environments. One that does not answer is not waited for."""
        slots, self._slots = self._slots, {}
        with suppress(Exception):
            self._demand.release()
            closing = [
                dask.submit(self._client, _close_worker_state, slot.key, workers=[address])
                for address, slot in slots.items()
            ]
            distributed.wait(closing, timeout=2 * _ROLLOUT_SECONDS)

    def _check_workers(self, actor: Actor, decisions: int) -> None:
        present = self._present_workers()
        for address in self._slots.keys() - present:
            self._lose(address)
        joined = {
            address: _WorkerSlot() for address in sorted(present - self._slots.keys() - self._unfit)
        }
        self._slots |= joined
        self._most_workers = max(self._most_workers, len(self._slots))
        for address, slot in joined.items():
            self._send(address, slot, actor, decisions, self._setup)
        now = time.monotonic()
        self._next_worker_check = now + _WORKER_CHECK_SECONDS
        if self._slots:
            self._had_workers_at, self._said_waiting = now, False
        elif now > self._had_workers_at + _PATIENCE_SECONDS and not self._said_waiting:
            self._said_waiting = True
            warn("the cluster has no workers; training waits until one joins")

    def _present_workers(self) -> set[str]:
        with suppress(OSError):
            if self._client.status == "running":
                return set(self._client.nthreads())
        raise SojournError(dask.SCHEDULER_LOST)

    def _send(
        self, address: str, slot: _WorkerSlot, actor: Actor, decisions: int, setup: bytes | None
    ) -> None:
        share, seed = -(-decisions // len(self._slots)), int(self._seeds.integers(2**30))
        arguments = slot.key, setup, actor.weights(), share, seed
        slot.future = dask.submit(self._client, _roll_out, *arguments, workers=[address])
        slot.future.add_done_callback(lambda _: self._ready.put((address, slot)))

    def _receive(self, address: str, slot: _WorkerSlot) -> Transitions | None:
        try:
            # A result can be lost with its worker, and Dask would then wait for that to return.
            batch: Transitions | None = dask.result_of(slot.future, f"the worker at {address}", 10)
        except dask.UnfitWorker as error:
            if not self._has_collected:
                raise
            self._unfit.add(address)
            warn(f"{error}. Training goes on without it")
            return None
        except dask.LOST:
            return None
        return batch

    def _lose(self, address: str) -> None:
        slot = self._slots.pop(address)
        slot.future.release()
        if slot.streams:
            self._on_lost(list(slot.streams.values()))
            warn(f"the worker at {address} is lost; its unfinished episodes count as truncated")
        elif address not in self._unfit:
            self._note_failed_start(address)

    def _note_failed_start(self, address: str) -> None:
        """Dask replaces a worker that dies, so an env that kills each one would do so for ever."""
        self._failed_starts += 1
        advice = (
            "the environment may be crashing its process or running out of memory. "
            "To see why, train without --cluster, or read the workers' logs"
        )
        if self._failed_starts >= _STARTS_PER_WORKER * self._most_workers:
            raise SojournError(
                f"{self._failed_starts} workers in a row died before their first rollout: {advice}"
            )
        if self._failed_starts == 1:
            warn(f"the worker at {address} died before its first rollout: {advice}")


# The rest runs on the workers, whose environments outlive each task.


_worker_states: dict[str, Rollouts] = {}


# A worker may have several threads, and a Model can be resumed only in the one that started it.
_ONE_THREAD = ThreadPoolExecutor(1, "sojourn")


def _roll_out(*arguments: Any) -> Transitions | None:
    return _ONE_THREAD.submit(_roll_out_here, *arguments).result()


def _roll_out_here(
    key: str, setup: bytes | None, weights: dict[str, Array], decisions: int, seed: int
) -> Transitions | None:
    if setup is not None:
        factory, copies, stagger, objective, build_actor = pickle.loads(setup)
        source = factory.open_to_train(copies, seed=seed)
        source.stagger(stagger)
        _worker_states[key] = Rollouts(source, objective, build_actor, seed)
    if (rollouts := _worker_states.get(key)) is None:
        return None  # the worker was restarted under its old address
    return rollouts.collect(weights, _ROLLOUT_SECONDS, decisions=decisions)[0]


def _close_worker_state(key: str) -> None:
    if rollouts := _worker_states.pop(key, None):
        _ONE_THREAD.submit(rollouts.close).result()
