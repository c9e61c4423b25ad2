"""The one call that plays policies on scenarios: here, in subprocesses or on a cluster."""

import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

from sojourn.core.errors import InputError, SojournError, whole_number
from sojourn.core.generators import seeded_globals
from sojourn.scenarios.jobs import ScenarioJob, Watch
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.pieces import PackedJob, Piece, groups_of, guided_pieces
from sojourn.scenarios.player import ScenarioPlayer
from sojourn.scenarios.remote import RemotePlayer, RemotePlayers, wait_for
from sojourn.scenarios.spare_cores import SpareCores
from sojourn.sources.factory import EnvFactory
from sojourn.sources.packing import pack, portable

if TYPE_CHECKING:
    from sojourn.scenarios.cluster import ClusterPlayers

_PIECE_SECONDS = 0.25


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
        self._players: RemotePlayers | ClusterPlayers | None = None
        self.spare_cores = SpareCores(self._setup_for_helpers)
        self.decisions_to_come: Callable[[], float] = lambda: 0
        self._seconds_each = math.inf  # of the last scenarios that were played here

    def __enter__(self) -> Self:
        try:
            self.enter_context(seeded_globals(None))  # each scenario seeds them
            setup = pack(self._recipe) if self._workers or self._cluster is not None else b""
            started = []
            if self._workers:
                self._players = RemotePlayers(RemotePlayer, setup, self._workers)
                self.callback(self._players.close)
                started = self._players.started
            self.local = ScenarioPlayer(self.factory, self._gamma, self._copies)
            self.callback(self.local.close)
            self.callback(self.spare_cores.close)
            for each in started:
                each.result()
            if self._cluster is not None:
                from sojourn.scenarios.cluster import ClusterPlayers

                self._players = self.enter_context(ClusterPlayers(self._cluster, setup))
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
            jobs: what to play.
            watch: gets every decision. All is then played here, unless it may be watched late.
            on_outcomes: is told of each part of a job as it is done.
            attend: is called many times a second, and may raise to end the play.
        """
        local, own = self.local, [PackedJob(job, self._pack) for job in jobs]
        local.expect(jobs)
        local.heartbeat.listener = attend
        groups = groups_of(own, local)
        if self._players and (not watch or all(job.is_watched_late for job in jobs)):
            played = self._play_remotely(groups, watch)
        elif watch:
            played = (local.play(group.job, watch) for group in groups)
        else:
            played = self._play_with_spare_cores(groups)
        outcomes = itertools.chain.from_iterable(played)
        results: dict[PackedJob, list[Outcome]] = {each: [] for each in own}
        for group in groups:
            results[group.of] += (done := list(itertools.islice(outcomes, group.size)))
            if on_outcomes:
                on_outcomes(group.job, done)
        return list(results.values())

    def _play_with_spare_cores(self, groups: list[Piece]) -> Iterator[list[Outcome]]:
        spare, attend = self.spare_cores, self.local.heartbeat.listener
        pieces, futures, ours = deque[Piece](), dict[Piece, Any](), dict[Piece, list[Outcome]]()

        def next_in_order() -> list[Outcome]:
            if (piece := pieces.popleft()) in ours:
                return ours.pop(piece)
            wait_for(future := futures.pop(piece), attend)
            outcomes: list[Outcome] = spare.result_or(future, partial(self._play_here, piece))
            return outcomes

        for piece in guided_pieces(
            groups,
            self.local,
            lambda: 1 + spare.count * spare.is_ready,
            lambda: _PIECE_SECONDS / self._seconds_each,
        ):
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

    def _play_here(self, piece: Piece) -> list[Outcome]:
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

    def _request_for_helpers(self, piece: Piece) -> tuple[Any, ...] | None:
        """A rule may be one that cannot travel, or one whose notes the user will look at."""
        with suppress(Exception):
            return None if self.local.reason_to_stay else piece.request()
        return None

    def _play_remotely(self, groups: list[Piece], watch: Watch | None) -> Iterator[list[Outcome]]:
        players = self._players
        assert players
        count = players.count
        pieces = list(guided_pieces(groups, self.local, lambda: count, splits_populations=True))
        futures = players.submit_all(
            [each.request("watch" if watch else "play") for each in pieces]
        )
        for piece, future in zip(pieces, futures, strict=True):
            wait_for(future, self.local.heartbeat.listener)
            outcomes = players.result_of(future)
            if watch:
                outcomes, seen = outcomes
                for watched in seen:
                    watch(piece.as_in_its_group(watched))
            yield outcomes

    @cached_property
    def _recipe(self) -> tuple[Any, ...]:
        return portable(self.factory), self._gamma, self._copies

    def _pack(self, job: ScenarioJob) -> bytes:
        return pack((job, self._recipe if self.local.shares_state_with(job) else None))

    def _setup_for_helpers(self) -> bytes:
        if reason := self.local.reason_to_stay:
            raise SojournError(reason)
        return pack(self._recipe)
