"""Cutting jobs into the pieces that processes take, one at a time."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from sojourn.scenarios.jobs import ScenarioJob, Watched
from sojourn.scenarios.player import ScenarioPlayer


class PackedJob:
    """Packed once, however many pieces of it travel."""

    def __init__(self, job: ScenarioJob, packer: Callable[[ScenarioJob], bytes]) -> None:
        self.job, self._packer = job, packer

    @cached_property
    def packed(self) -> bytes:
        return self._packer(self.job)


class Piece(NamedTuple):
    """Scenarios that one process plays at a stretch.

    Attributes:
        left: how many scenarios come after them.
        first_copy: the copy that would play the first of them, if its group were played whole.
    """

    of: PackedJob
    start: int
    size: int
    left: int = 0
    first_copy: int = 0

    @property
    def job(self) -> ScenarioJob:
        return self.of.job.part(self.start, self.size)

    def request(self, method: str = "play") -> tuple[Any, ...]:
        """For a `RemotePlayer`."""
        return method, self.of.packed, self.start, self.size

    def as_in_its_group(self, watched: Watched) -> Watched:
        """So that a watcher cannot tell how the work was shared."""
        watched.batch.stream = watched.batch.stream + self.first_copy
        return watched._replace(opens=range(0)) if self.first_copy else watched


def groups_of(jobs: Sequence[PackedJob], player: ScenarioPlayer) -> list[Piece]:
    """As many as `player` takes at once. Jobs take turns, so a fault in the last shows early."""
    size = player.chunk if player.copies == 1 else player.copies
    starts = range(0, max((len(each.job.seeds) for each in jobs), default=0), size)
    return [
        Piece(each, start, min(size, len(each.job.seeds) - start))
        for start, each in itertools.product(starts, jobs)
        if start < len(each.job.seeds)
    ]


def guided_pieces(
    groups: Sequence[Piece],
    player: ScenarioPlayer,
    processes: Callable[[], int],
    largest: Callable[[], float] = lambda: math.inf,
    *,
    splits_populations: bool = False,
) -> Iterator[Piece]:
    """Ever smaller towards the end, so that all finish together (guided self-scheduling).

    Scenarios that go side by side stay together, so that even their rounding is the same.
    """
    left = sum(group.size for group in groups)
    for group in groups:
        of, size, done = group.of, group.size, 0
        is_single = player.plays_singly(of.job)
        while done < group.size:
            if is_single:
                shares = 2 * processes() if processes() > 1 else 1
                size = math.ceil(min(left / shares, max(largest(), 1)))
            elif splits_populations and of.job.members > 1:
                size = math.ceil(len(of.job.seeds) / processes())
            size = min(size, group.size - done)
            left -= size
            yield Piece(of, group.start + done, size, left, done % player.copies)
            done += size
