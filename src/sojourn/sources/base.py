"""What every source offers the collector."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from sojourn.core.generators import seed_globals
from sojourn.core.nested import Array, Nested, concatenate, take
from sojourn.sources.accounts import Totals
from sojourn.spaces.structure import Space


@dataclass(slots=True)
class Arrivals:
    """The streams that now need a decision or have just ended, one a row.

    A stream that ends and starts again has two rows, the ending first. Streams are small
    integers, which a source may use again once their episode has ended. A `first` row on a
    stream whose decision is still open drops that decision, unrecorded.
    """

    stream: Array
    obs: Nested
    first: Array  # the row opens an episode, so of the columns below only `duration` is read
    reward: Array  # the plain total since the stream's last decision
    duration: Array  # the time since the stream's last decision, or since the scenario began
    timed: Array  # the environment stated that duration
    terminated: Array
    truncated: Array
    mask: Array | None = None
    score: Array | None = None  # NaN where none was stated
    events: Array | None = None  # lines of (row, start, end, amount); see `discounted_rewards`
    kpis: Array | None = None  # for each row a dict of what it reported, or None
    tallies: Array | None = None  # for each row, a total and a weight for each `Tally`

    def __len__(self) -> int:
        return len(self.stream)

    def select(self, chosen: Array) -> "Arrivals":
        """The rows where `chosen` is true."""
        (rows,), (*columns, _, kpis, tallies) = chosen.nonzero(), _columns(self)
        selected = Arrivals(*[take(column, rows) for column in columns])
        selected.kpis, selected.tallies = take(kpis, rows), take(tallies, rows)
        if self.events is not None and len(
            events := self.events[chosen[self.events[:, 0].astype(int)]]
        ):
            events[:, 0] = (chosen.cumsum() - 1)[events[:, 0].astype(int)]
            selected.events = events
        return selected

    @classmethod
    def join(cls, parts: Sequence["Arrivals"]) -> "Arrivals":
        if len(parts) == 1:
            return parts[0]
        stream, *columns, mask, score, events, kpis, tallies = zip(
            *map(_columns, parts), strict=True
        )
        return cls(
            np.concatenate(stream),
            *map(concatenate, columns),
            mask=joined_column(mask, stream, True),  # type: ignore[misc]
            score=joined_column(score, stream, np.nan),
            events=_joined_events(events, stream),
            kpis=joined_column(kpis, stream, None),
            tallies=joined_column(tallies, stream, 0),
        )


_columns = attrgetter(*(field.name for field in fields(Arrivals)))


def joined_column(parts: Sequence[Any], streams: Sequence[Array], blank: Any) -> Array | None:
    """An optional column, end to end. A part that is None is `blank` for each of its streams."""
    given = [part for part in parts if part is not None]
    if given and len(given) < len(parts):
        shape, dtype = given[0].shape[1:], given[0].dtype
        given = [
            np.full((len(rows), *shape), blank, dtype) if part is None else part
            for part, rows in zip(parts, streams, strict=True)
        ]
    return np.concatenate(given) if given else None


def _joined_events(parts: Sequence[Array | None], streams: Sequence[Array]) -> Array | None:
    if not (given := [part for part in parts if part is not None]):
        return None
    events, rows = np.concatenate(given), np.array(list(map(len, streams)))
    lines = [0 if part is None else len(part) for part in parts]
    events[:, 0] += (rows.cumsum() - rows).repeat(lines)
    return events


class Source(Protocol):
    """Copies of a simulator, seen as streams of decisions. It never needs to know gamma."""

    observation_space: Space
    action_space: Space
    metadata: Mapping[str, Any]  # may hold "gamma", "reward_timing" and `HORIZON_KEY`
    copies: int

    def reset(self, seed: int) -> Arrivals:
        """Start every copy, the i-th from `seed + i`."""

    def step(self, streams: Array, actions: Nested) -> Arrivals:
        """Answer all the streams that last asked, which may be none, and run until one arrives."""

    def stagger(self, interval: float) -> None:
        """From the next reset on, start copies as `StaggeredStarts` says, if they can be apart."""

    def close(self) -> None: ...


class Window(NamedTuple):
    """The stretch of a scenario's time that counts, and the discount from its start.

    Attributes:
        finishes_actions: whether to play on past the end until every action is over.
        seats: for each scenario of a game, the place in `possible_agents` that alone counts.
        times_rewards: whether arrivals must say when their pay came, if the source has the totals.
    """

    start: float = 0.0
    end: float = math.inf
    gamma: float = 1.0
    finishes_actions: bool = True
    seats: Sequence[int] = ()
    times_rewards: bool = True


@runtime_checkable
class ScenarioSource(Source, Protocol):
    """A source that can also play one seeded scenario in each copy, and no more.

    Attributes:
        running: how many of those scenarios are not over yet.
        has_time_limit: whether they are sure to end, however long they may take.
        stops_at_window_end: whether it ends them by itself there.
    """

    running: int
    has_time_limit: bool
    stops_at_window_end: bool

    def start(self, seeds: Sequence[int], window: Window) -> Arrivals:
        """Start a copy for each seed. Until the next `reset`, `stream % copies` is its place."""

    def totals(self) -> list[Totals] | None:
        """Of each scenario; or None if its arrivals tell all, as they do of a single agent."""


class StaggeredStarts:
    """When each copy of a source starts, after a reset: all at once, or one after another.

    Copies that start together show a learner only mornings, and then only evenings.

    Attributes:
        interval: the decisions that each running copy makes between two starts. 0 for none.
    """

    def __init__(self, copies: int) -> None:
        self.interval, self._copies = 0.0, copies
        self._started, self._decisions = copies, 0

    def at_reset(self) -> range:
        self._started, self._decisions = 1 if self.interval else self._copies, 0
        return range(self._started)

    def after(self, decisions: int) -> int | None:
        """The copy that is due now, if any."""
        if self._started == self._copies:
            return None
        self._decisions += decisions
        if self._decisions < self.interval * self._started:
            return None
        self._started, self._decisions = self._started + 1, 0
        return self._started - 1


class SeededSource:
    """For a worker process: each reset also seeds the global generators, which are its own."""

    def __init__(self, source: Source) -> None:
        self._source, self.step, self.close = source, source.step, source.close
        self.stagger = source.stagger
        self.observation_space, self.action_space = source.observation_space, source.action_space
        self.metadata, self.copies = source.metadata, source.copies

    def reset(self, seed: int) -> Arrivals:
        seed_globals(seed)
        return self._source.reset(seed)
