"""The one call that plays policies on scenarios: here, in subprocesses or on a cluster."""

import itertools
import math
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

from sojourn.core.errors import InputError, SojournError, whole_number
from sojourn.core.generators import seeded_globals
from sojourn.scenarios.jobs import ScenarioJob, Watch
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.player import ScenarioPlayer
from sojourn.scenarios.remote import RemotePlayer, RemotePlayers, close_on_cluster, play_on_cluster
from sojourn.scenarios.spare_cores import SpareCores
from sojourn.sources.factory import EnvFactory
from sojourn.sources.packing import pack, portable

_PIECE_SECONDS = 0.25
_WAITING_SECONDS = 0.05


class _Job:
    """Packed once, however many pieces of it travel."""

    def __init__(self, job: ScenarioJob, packer: Callable[[ScenarioJob], bytes]) -> None:
        self.job, self._packer = job, packer

    @cached_property
    def packed(self) -> bytes:
        return self._packer(self.job)


class _Piece(NamedTuple):
    """Scenarios that one process plays at a stretch. `left` is how many come after them."""

    of: _Job
    start: int
    size: int
    left: int

    @property
    def job(self) -> ScenarioJob:
        return self.of.job.part(self.start, self.size)

    def request(self) -> tuple[Any, ...]:
        return "play", self.of.packed, self.start, self.size


class ScenarioPool(ExitStack):
    """Use it in a `with` block. `workers` of None means the spare cores, once they would pay.

    Attributes:
        local: tells the spaces, and plays unless there are workers or a cluster.
        decisions_to_come: tells how many more its owner means to have made.
    """

    def __init__(
        self,
        factory: EnvFactory,
        gamma: float | None = None,
        *,
        workers: int | None = 0,
        cluster: Any = None,
        copies: int | None = None,
    ) -> None:
        super().__init__()
        if (
            workers is not None
            and whole_number("workers", workers, minimum=0)
            and cluster is not None
        ):
            raise InputError("give workers or cluster, not both")
        self.factory, self._gamma, self._copies = factory, gamma, copies
        self._workers, self._cluster = workers, cluster
        self._players: RemotePlayers | None = None
        self._client: Any = None
        self.spare_cores = SpareCores(self._setup_for_helpers)
        self.decisions_to_come: Callable[[], float] = lambda: 0
        self._seconds_each = math.inf  # of the last scenarios that were played here

    def __enter__(self) -> Self:
        try:
            self.enter_context(seeded_globals(None))  # each scenario seeds them
            setup = pack(self._recipe) if self._workers or self._cluster is not None else b""
            if self._workers:
                self._players = RemotePlayers(RemotePlayer, setup, self._workers)
                self.callback(self._players.close)
            self.local = ScenarioPlayer(self.factory, self._gamma, self._copies)
            self.callback(self.local.close)
            self.callback(self.spare_cores.close)
            for started in self._players.started if self._players else ():
                started.result()
            if self._cluster is not None:
                self._connect(setup)
        except BaseException:
            self.close()
            raise
        return self

    def play(
        self,
        jobs: Sequence[ScenarioJob],
        *,
        watch: Watch | None = None,
        on_outcomes: Callable[[ScenarioJob, list[Outcome]], None] | None = None,
        attend: Callable[[], None] | None = None,
    ) -> list[list[Outcome]]:
        """For each job, the outcome of each of its scenarios. They are the same wherever played.

        Args:
            jobs: they take turns, so that a fault in the last shows early.
            watch: gets every decision. All is then played in this process.
            on_outcomes: is told of each part of a job as it is done.
            attend: is called many times a second, and may raise to end the play.
        """
        local, own = self.local, [_Job(job, self._pack) for job in jobs]
        local.expect(jobs)
        local.heartbeat.listener = attend
        size = local.chunk if local.copies == 1 else local.copies
        starts = range(0, max((len(job.seeds) for job in jobs), default=0), size)
        parts = [
            _Piece(each, start, min(size, len(each.job.seeds) - start), 0)
            for start, each in itertools.product(starts, own)
            if start < len(each.job.seeds)
        ]
        if watch:
            played: Iterator[list[Outcome]] = (local.play(part.job, watch) for part in parts)
        elif self._players or self._client:
            played = self._play_remotely(parts)
        else:
            played = self._play_with_spare_cores(parts)
        outcomes = itertools.chain.from_iterable(played)
        results: dict[_Job, list[Outcome]] = {each: [] for each in own}
        for part in parts:
            results[part.of] += (done := list(itertools.islice(outcomes, part.size)))
            if on_outcomes:
                on_outcomes(part.job, done)
        return list(results.values())

    def wait_for(self, future: Any, attend: Callable[[], None] | None) -> None:
        """`future` may be Dask's."""
        while not future.done():
            with suppress(Exception):  # if it is more than the wait that has ended, it comes again
                future.result(_WAITING_SECONDS)
            if attend:
                attend()

    def _pieces(self, parts: list[_Piece], processes: Callable[[], int]) -> Iterator[_Piece]:
        """Ever smaller towards the end, so that all finish together (guided self-scheduling).

        Scenarios that go side by side stay together, so that even their rounding is the same.
        """
        left, is_remote = sum(part.size for part in parts), self._players or self._client
        for of, start, size, _ in parts:
            end, is_single = start + size, self.local.plays_singly(of.job)
            while start < end:
                if is_single or (is_remote and of.job.members > 1):
                    shares = 2 * processes() if is_single and processes() > 1 else processes()
                    size = math.ceil(
                        min((left if is_single else len(of.job.seeds)) / shares, end - start)
                    )
                if is_single and not is_remote:
                    size = math.ceil(min(size, max(_PIECE_SECONDS / self._seconds_each, 1)))
                yield _Piece(of, start, size, left := left - size)
                start += size

    def _play_with_spare_cores(self, parts: list[_Piece]) -> Iterator[list[Outcome]]:
        spare, attend = self.spare_cores, self.local.heartbeat.listener
        pieces, futures, ours = deque[_Piece](), dict[_Piece, Any](), dict[_Piece, list[Outcome]]()

        def next_in_order() -> list[Outcome]:
            if (piece := pieces.popleft()) in ours:
                return ours.pop(piece)
            self.wait_for(future := futures.pop(piece), attend)
            outcomes: list[Outcome] = spare.result_or(future, partial(self._play_here, piece))
            return outcomes

        for piece in self._pieces(parts, lambda: 1 + spare.count * spare.is_ready):
            pieces.append(piece)
            under_way = sum(not future.done() for future in futures.values())
            # Each helper has one piece more, to go on with while this process is playing.
            has_room = spare.is_ready and under_way < spare.count * (
                2 if piece.left > 2 * spare.count else 1
            )
            if has_room and piece.left and (request := self._request_for_helpers(piece)):
                futures[piece] = spare.submit(*request)
            else:
                ours[piece] = self._play_here(piece)
            while pieces and (pieces[0] in ours or futures[pieces[0]].done()):
                yield next_in_order()
        for piece in reversed(list(futures)):
            if futures[piece].cancel():
                ours[piece] = self._play_here(piece)
        while pieces:
            yield next_in_order()

    def _play_here(self, piece: _Piece) -> list[Outcome]:
        began = time.monotonic()
        outcomes = self.local.play(piece.job)
        self._seconds_each = each = max(time.monotonic() - began, 1e-6) / piece.size
        decisions = max(sum(outcome.decisions for outcome in outcomes) / piece.size, 1)
        seconds_left = each * max(piece.left, self.decisions_to_come() / decisions)
        if self._workers is None and self.spare_cores.wants_helpers(
            each * piece.size, seconds_left
        ):
            self.spare_cores.call_in(piece.request, outcomes)
        return outcomes

    def _request_for_helpers(self, piece: _Piece) -> tuple[Any, ...] | None:
        """A rule may be one that cannot travel, or one whose notes the user will look at."""
        with suppress(Exception):
            return None if self.local.reason_to_stay else piece.request()
        return None

    def _play_remotely(self, parts: list[_Piece]) -> Iterator[list[Outcome]]:
        players, attend = self._players, self.local.heartbeat.listener
        count = players.count if players else len(self._client.nthreads()) or 1
        submit = players.submit if players else self._submit_to_cluster
        for future in [submit(*piece.request()) for piece in self._pieces(parts, lambda: count)]:
            self.wait_for(future, attend)
            yield future.result() if players else _result_on_cluster(future)

    @cached_property
    def _recipe(self) -> tuple[Any, ...]:
        return portable(self.factory), self._gamma, self._copies

    def _pack(self, job: ScenarioJob) -> bytes:
        return pack((job, self._recipe if self.local.shares_state_with(job) else None))

    def _setup_for_helpers(self) -> bytes:
        if reason := self.local.reason_to_stay:
            raise SojournError(reason)
        return pack(self._recipe)

    def _connect(self, setup: bytes) -> None:
        from sojourn.sources.cluster import dask

        self._client, key = self.enter_context(dask.connect(self._cluster)), uuid.uuid4().hex
        self._submit_to_cluster = partial(dask.submit, self._client, play_on_cluster, key, setup)

        @self.callback
        def close() -> None:
            with suppress(Exception):  # a worker that does not answer is not waited for
                self._client.run(close_on_cluster, key, wait=False)


def _result_on_cluster(future: Any) -> list[Outcome]:
    from sojourn.sources.cluster import dask

    try:
        outcomes: list[Outcome] = dask.result_of(future)
    except dask.LOST as error:
        raise SojournError(f"the cluster could not finish a scenario: {error}") from None
    return outcomes
