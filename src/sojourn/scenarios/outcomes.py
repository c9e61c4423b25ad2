"""What came of one scenario, summed as it is played."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sojourn.core.discount import log_of
from sojourn.core.errors import InputError, unknown_name
from sojourn.core.jit import kernel
from sojourn.core.kpis import KpiMeans, Kpis, column_name
from sojourn.core.nested import Array, grown
from sojourn.core.transitions import Transitions, count_streams
from sojourn.sources.base import Window

MEASURES = {
    "discounted_return": "discounted return",
    "plain_return": "plain return",
    "reward_rate": "reward per unit of time",
    "score": "score",
}

_SUMS = "decisions episodes truncations time reward discounted score longest clock".split()  # noqa: SIM905
_SCENARIO = np.dtype([(name, np.float64) for name in _SUMS])
_STREAM = np.dtype([(name, np.float64) for name in ("clock", "time", "reward")])


class Criterion(NamedTuple):
    """The figure that policies are judged by."""

    column: str
    sign: int  # 1 where higher is better, and -1 where lower is

    @classmethod
    def of(cls, measure: object) -> "Criterion":
        """From a name. A measure is to be high and a KPI low, unless "max:" or "min:" leads."""
        if not isinstance(measure, str) or not measure:
            raise InputError(f"measure must be the name of a measure or a KPI, not {measure!r}")
        if measure.startswith(("max:", "min:")):
            return cls(measure[4:], 1 if measure.startswith("max:") else -1)
        return cls(measure, 1 if measure in MEASURES else -1)

    @classmethod
    def for_learning(cls, measure: object, objective: str, is_gamma_stated: bool) -> "Criterion":
        """By default the objective itself; but a gamma that nobody stated is only a means."""
        own = "discounted_return" if is_gamma_stated else "score"
        own = "reward_rate" if objective == "average" else own
        return cls.of(own if measure is None else measure)

    @property
    def label(self) -> str:
        return MEASURES.get(self.column, self.column)

    def merits(self, outcomes: Sequence["Outcome"]) -> Array:
        """Higher is better. NaN where a scenario lacks the figure; an error if all do."""
        figures = [outcome.figures() for outcome in outcomes]
        if not any(self.column in each for each in figures):
            raise unknown_name(
                "measure", self.column, {name: 0 for each in figures for name in each}
            )
        return np.array([self.sign * each.get(self.column, np.nan) for each in figures])


@dataclass(slots=True)
class Outcome:
    """Totals over all agents, after the warm-up.

    `by_agents` has the sums over each agent's own episodes: `episodes`, `time`, `reward`,
    `discounted` and `score`. A team's pay is in each agent's episode, but once in the totals.
    """

    decisions: int
    duration: float
    plain_return: float
    discounted_return: float
    score: float
    kpis: Kpis
    by_agents: dict[str, float]

    @property
    def reward_rate(self) -> float:
        return self.plain_return / self.duration if self.duration else math.nan

    @property
    def has_terminated(self) -> bool:
        """Whether it came to an end of its own, and not to a limit."""
        return bool(self.by_agents["episodes"] and not self.by_agents["truncations"])

    def figures(self) -> dict[str, float]:
        """Each measure and each KPI, by the name of its column."""
        measures = {name: getattr(self, name) for name in MEASURES}
        return measures | {column_name(name): value for name, value in self.kpis.items()}


class OutcomeTotals:
    """An action counts if it starts within the window. With `seats`, only those streams count."""

    def __init__(self, copies: int, window: Window, seats: Sequence[int]) -> None:
        self._window, self._log_gamma = window, log_of(window.gamma)
        self._scenarios, self._streams = np.zeros(copies, _SCENARIO), np.zeros(copies, _STREAM)
        self._seats = np.full(copies, -1)
        self._seats[: len(seats)] = seats
        self._kpis = [KpiMeans() for _ in range(copies)]

    def add(self, batch: Transitions) -> None:
        if not len(batch):
            return
        self._streams = grown(self._streams, count_streams(batch.stream))
        counts = _accumulate(
            self._scenarios,
            self._streams,
            self._seats,
            batch.stream,
            batch.reward,
            batch.discounted_reward,
            batch.duration,
            batch.terminated,
            batch.truncated,
            batch.reward[:0] if batch.score is None else batch.score,
            float(self._window.start),
            float(self._window.end),
            self._log_gamma,
        )
        if batch.kpis is not None:
            for row in np.flatnonzero(counts & batch.kpis.astype(bool)).tolist():
                self._kpis[batch.stream[row] % len(self._kpis)].add_all(batch.kpis[row])

    def least_clock(self, count: int) -> float:
        """Among those of the first `count` scenarios that have not ended."""
        scenarios = self._scenarios[:count]
        return float(scenarios["clock"].min(initial=math.inf, where=scenarios["episodes"] == 0))

    def outcomes(self, count: int) -> list[Outcome]:
        rows = (dict(zip(_SUMS, row, strict=True)) for row in self._scenarios[:count].tolist())
        return [
            Outcome(
                int(sums["decisions"]),
                sums["longest"],
                sums["reward"],
                sums["discounted"],
                sums["score"],
                kpis.means(),
                sums,
            )
            for sums, kpis in zip(rows, self._kpis, strict=False)
        ]


@kernel
def _accumulate(
    scenarios: Array,
    streams: Array,
    seats: Array,
    stream: Array,
    reward: Array,
    discounted_reward: Array,
    duration: Array,
    terminated: Array,
    truncated: Array,
    score: Array,
    start: float,
    end: float,
    log_gamma: float,
) -> Array:
    """Returns which rows counted."""
    counts = np.zeros(len(stream), np.bool_)
    for row in range(len(stream)):
        seat, copy = divmod(stream[row], len(scenarios))
        scenario, own = scenarios[copy], streams[stream[row]]
        scenario.decisions += 1
        if seats[copy] >= 0 and seats[copy] != seat:
            continue
        counts[row] = start <= own.clock < end
        if counts[row]:
            scenario.discounted += np.exp(log_gamma * (own.clock - start)) * discounted_reward[row]
            scenario.reward += reward[row]
            scenario.score += reward[row]
            scenario.time += duration[row]
            own.reward += reward[row]
            own.time += duration[row]
            scenario.longest = max(scenario.longest, own.time)
        own.clock += duration[row]
        scenario.clock = max(scenario.clock, own.clock)
        if terminated[row] or truncated[row]:
            scenario.episodes += 1
            scenario.truncations += truncated[row]
            if counts[row] and len(score) and not np.isnan(score[row]):
                scenario.score = scenario.score - own.reward + score[row]
            own.clock = own.time = own.reward = 0.0
    return counts
