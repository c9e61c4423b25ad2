"""What came of one scenario, summed as it is played."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self
from zlib import crc32

import numpy as np

from sojourn.core.discount import RewardTiming, log_of
from sojourn.core.jit import lean_kernel
from sojourn.core.kpis import column_name
from sojourn.core.nested import Array, grown, leaves
from sojourn.core.ragged import is_ragged
from sojourn.core.sketches import SketchedMeans
from sojourn.core.transitions import count_streams
from sojourn.envs.horizon import ROUNDING
from sojourn.sources.accounts import Totals, pay_within
from sojourn.sources.base import Arrivals, Window

MEASURES = {
    "discounted_return": "discounted return",
    "plain_return": "plain return",
    "reward_rate": "reward per unit of time",
    "score": "score",
}

ROWS_IN_A_FINGERPRINT = 64


class EpisodeSums(NamedTuple):
    """Over the agents' own episodes. A team's pay is in each of them."""

    episodes: float = 0
    time: float = 0.0
    reward: float = 0.0
    discounted: float = 0.0
    score: float = 0.0


@dataclass(slots=True)
class Outcome(Totals):
    """A scenario's totals, and how it went.

    Attributes:
        decisions: all that were made, whether or not they counted.
        clock: the time at which the last of them was over.
        is_whole: whether it ran to its own end, and was not cut short.
        has_terminated: whether that end was a termination, and no time limit.
        fingerprint: a checksum of its first observations, which tells scenarios apart.
    """

    decisions: int = 0
    clock: float = 0.0
    is_whole: bool = True
    has_terminated: bool = False
    fingerprint: int = 0
    by_episodes: EpisodeSums = field(default_factory=EpisodeSums)

    @classmethod
    def of(cls, totals: Totals, **own: Any) -> Self:
        return cls(**{each.name: getattr(totals, each.name) for each in fields(Totals)}, **own)

    @property
    def reward_rate(self) -> float:
        return self.plain_return / self.duration if self.duration else math.nan

    def has_reached(self, cut: float) -> bool:
        """Whether it ran to its end or to this time, and was not stopped for its many decisions."""
        return self.is_whole or max(self.clock, self.duration) >= cut

    def figures(self) -> dict[str, float]:
        """Each measure and each KPI, by the name of its column."""
        measures = {name: float(getattr(self, name)) for name in MEASURES}
        return measures | {column_name(name): value for name, value in self.kpis.items()}

    def is_like(self, other: "Outcome") -> bool:
        """Whether every figure is the same, NaN too."""
        return repr(sorted(self.figures().items())) == repr(sorted(other.figures().items()))


_SUMS = (*EpisodeSums._fields, "decisions", "truncations", "clock")
_SCENARIO = np.dtype([(name, np.float64) for name in _SUMS])
_STREAM = np.dtype([(name, np.float64) for name in ("began", "clock", "reward", "is_open")])
_NO_EVENTS = np.zeros((0, 4))
_TIMINGS = {"start": (0.0, 0.0), "end": (1.0, 1.0), "spread": (0.0, 1.0)}  # in shares of an action


class OutcomeTotals:
    """Sums the arrivals of scenarios that are played side by side."""

    def __init__(self, copies: int, window: Window, timing: RewardTiming) -> None:
        self._window, self._timing = window, _TIMINGS[timing]
        self._scenarios, self._streams = np.zeros(copies, _SCENARIO), np.zeros(copies, _STREAM)
        self._seats = np.full(copies, -1)
        self._seats[: len(window.seats)] = window.seats
        self._kpis = [SketchedMeans() for _ in range(copies)]
        self._fingerprints, self._rows_seen = np.zeros((2, copies), np.int64)

    def add(self, arrivals: Arrivals) -> Array:
        """Returns when the action that each row completes began."""
        if not len(arrivals):
            return np.zeros(0)
        self._streams = grown(self._streams, count_streams(arrivals.stream))
        events = _NO_EVENTS if arrivals.events is None else arrivals.events
        starts, counts = np.zeros(len(arrivals)), np.zeros(len(arrivals), bool)
        _accumulate(
            starts,
            counts,
            self._scenarios,
            self._streams,
            self._seats,
            arrivals.stream,
            arrivals.first,
            arrivals.reward,
            arrivals.duration,
            arrivals.terminated,
            arrivals.truncated,
            arrivals.reward[:0] if arrivals.score is None else arrivals.score,
            events[events[:, 0].argsort(kind="stable")],
            self._timing,
            (float(self._window.start), float(self._window.end), log_of(self._window.gamma)),
        )
        if arrivals.kpis is not None:
            for row in np.flatnonzero(counts & arrivals.kpis.astype(bool)).tolist():
                self._kpis[arrivals.stream[row] % len(self._kpis)].add_all(arrivals.kpis[row])
        return starts

    def add_fingerprints(self, arrivals: Arrivals) -> None:
        """In whole numbers, so that they do not depend on how the rows come in batches."""
        copies = arrivals.stream % len(self._kpis)
        for copy in np.unique(copies[self._rows_seen[copies] < ROWS_IN_A_FINGERPRINT]).tolist():
            rows = np.flatnonzero(copies == copy)[: ROWS_IN_A_FINGERPRINT - self._rows_seen[copy]]
            self._rows_seen[copy] += len(rows)
            self._fingerprints[copy] += sum(
                crc32(part.tobytes())
                for leaf in leaves(arrivals.obs)
                for part in (leaf[rows] if is_ragged(leaf) else leaf[rows, None])
            )

    def least_clock(self, count: int) -> float:
        """Among those of the first `count` scenarios that have not ended."""
        scenarios = self._scenarios[:count]
        return float(scenarios["clock"].min(initial=math.inf, where=scenarios["episodes"] == 0))

    def outcome(self, copy: int, totals: Totals | None, *, is_cut: bool) -> Outcome:
        """`totals` are those of a source that keeps its own accounts."""
        *by_episodes, decisions, truncations, clock = self._scenarios[copy].tolist()
        sums, kpis, window = EpisodeSums(*by_episodes), self._kpis[copy], self._window
        has_terminated = bool(sums.episodes and not truncations) and self.has_ended(copy)
        if totals is None:
            totals = Totals(sums.time, sums.reward, sums.discounted, sums.score)
            totals.kpis, totals.records = kpis.means(), kpis.counts()
            totals.sketches = kpis.sketcher.sketches()
            totals.ended_in_warmup = bool(sums.episodes) and 0 < window.start >= clock
        return Outcome.of(
            totals,
            decisions=int(decisions),
            clock=clock,
            is_whole=not is_cut or (has_terminated and clock <= window.end),
            has_terminated=has_terminated,
            fingerprint=int(self._fingerprints[copy]),
            by_episodes=sums,
        )

    def has_ended(self, copy: int) -> bool:
        """Whether every episode that it has begun is over."""
        own = self._streams[copy :: len(self._kpis)]
        return bool(self._scenarios[copy]["episodes"]) and not own["is_open"].any()


@lean_kernel
def _accumulate(
    starts: Array,
    counts: Array,
    scenarios: Array,
    streams: Array,
    seats: Array,
    stream: Array,
    first: Array,
    reward: Array,
    duration: Array,
    terminated: Array,
    truncated: Array,
    score: Array,
    events: Array,
    timing: tuple[float, float],
    window: tuple[float, float, float],
) -> None:
    """Fill in when each row's action began, and whether what it reports counts."""
    warmup, horizon, log_gamma = window
    line = 0
    for row in range(len(stream)):
        seat, copy = stream[row] // len(scenarios), stream[row] % len(scenarios)
        scenario, own = scenarios[copy], streams[stream[row]]
        first_line = line
        while line < len(events) and events[line, 0] == row:
            line += 1
        ended = terminated[row] or truncated[row]
        own.is_open = not ended
        if first[row]:
            own.began = own.clock = duration[row]
            own.reward = 0.0
            continue
        start = starts[row] = own.clock
        end = own.clock = start + duration[row]
        scenario.decisions += 1
        scenario.clock = max(scenario.clock, end)
        if seats[copy] >= 0 and seats[copy] != seat:
            continue
        low = max(warmup, own.began)
        scenario.time += max(min(end, horizon) - max(start, low), 0.0)
        for each in range(first_line, max(line, first_line + 1)):
            if line > first_line:
                since, until, amount = events[each, 1], events[each, 2], events[each, 3]
            else:
                since, until = timing[0] * duration[row], timing[1] * duration[row]
                amount = reward[row]
            since, until = start + since, start + until
            if since == until:  # a lump that is a rounding error short of an edge is on it
                for edge in (low, horizon):
                    if edge * ROUNDING <= since < edge:
                        since = until = edge
            amount, worth = pay_within(since, until, amount, low, horizon, log_gamma)
            own.reward += amount
            scenario.reward += amount
            scenario.score += amount
            scenario.discounted += worth
        is_past_warmup = start >= warmup * ROUNDING or (ended and end > warmup)
        counts[row] = is_past_warmup and start < horizon * ROUNDING
        if ended:
            scenario.episodes += 1
            scenario.truncations += not terminated[row]
            if counts[row] and len(score) and not math.isnan(score[row]):
                scenario.score = scenario.score - own.reward + score[row]
