"""The result of `compare`: the figures of every scenario, and what they say."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sojourn.core.errors import unknown_name
from sojourn.core.estimate import Estimate, estimate_known
from sojourn.core.nested import Array
from sojourn.core.text import format_table, printable
from sojourn.scenarios.outcomes import MEASURES, Criterion

if TYPE_CHECKING:
    import pandas as pd

_LITTLE_GAIN = 0.5  # of the variance that the difference would have without pairing


class Action(NamedTuple):
    """One decision on a timeline."""

    agent: int
    start: float  # on that agent's clock
    duration: float
    label: str
    reward: float
    option: int | None  # its place among the actions, where those are one list


@dataclass(frozen=True, repr=False)
class Comparison:
    """Several policies on the same scenarios. Print it for the means, differences and verdict.

    The measures are totals over all the agents of a scenario, after the warm-up.
    """

    env: str
    figures: dict[str, list[dict[str, float]]]  # by policy, then scenario, then column
    criterion: Criterion
    gamma: float
    seed: int
    warmup: float = 0.0
    opponent: str | None = None
    timelines: dict[str, list[Action]] = field(default_factory=dict)  # the start of scenario 0

    @property
    def policies(self) -> list[str]:
        return list(self.figures)

    @property
    def scenarios(self) -> int:
        return len(next(iter(self.figures.values())))

    @cached_property
    def columns(self) -> list[str]:
        """The measures, and then the KPIs."""
        rows = itertools.chain.from_iterable(self.figures.values())
        return [*MEASURES, *sorted({name for row in rows for name in row} - MEASURES.keys())]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each policy and scenario, and a column for each measure and each KPI."""
        import pandas as pd

        rows = list(itertools.chain.from_iterable(self.figures.values()))
        levels = [self.policies, range(self.scenarios)]
        index = pd.MultiIndex.from_product(levels, names=["policy", "scenario"])
        return pd.DataFrame(rows, index, self.columns, dtype=float)

    def mean(self, policy: str, measure: str | None = None) -> Estimate:
        """Over the scenarios in which it is a number. The default is the verdict's measure."""
        return estimate_known(self._values(policy, measure))

    def difference(self, a: str, b: str, measure: str | None = None) -> Estimate:
        """The mean of `a` less `b`, scenario by scenario, with its 95% interval."""
        return estimate_known(self._values(a, measure) - self._values(b, measure))

    @cached_property
    def ranking(self) -> list[str]:
        """The policies, best first."""
        merits = {name: self.criterion.sign * self.mean(name).mean for name in self.policies}
        return sorted(merits, key=lambda name: np.inf if np.isnan(merits[name]) else -merits[name])

    def is_ahead(self, a: str, b: str) -> bool:
        """Whether the whole interval of their difference is on the side of `a`."""
        _, low, high = self.difference(a, b)
        return low > 0 if self.criterion.sign > 0 else high < 0

    def differences_from(self, base: str, measure: str | None = None) -> dict[str, Estimate]:
        others = (name for name in self.policies if name != base)
        return {name: self.difference(name, base, measure) for name in others}

    def wins(self, a: str, b: str) -> int:
        """In how many scenarios `a` did better than `b`."""
        return int(
            (self.criterion.sign * (self._values(a, None) - self._values(b, None)) > 0).sum()
        )

    @property
    def leaders(self) -> list[str]:
        """The best policy, and those that it is not clearly ahead of."""
        return [name for name in self.ranking if not self.is_ahead(self.ranking[0], name)]

    @property
    def verdict(self) -> str:
        """Who is ahead, or that it is too close to call."""
        return " ".join(self.sentences)

    @property
    def sentences(self) -> list[str]:
        """The verdict: the best policy against each of the others."""
        leader, *others = self.ranking
        measure = MEASURES.get(self.criterion.column, self.criterion.column)
        measure += " (lower is better)" * (self.criterion.sign < 0)
        if not others:
            return [f"{leader} has a mean {measure} of {self.mean(leader)}."]
        return [self._sentence(leader, other, measure) for other in others]

    @property
    def notes(self) -> list[str]:
        """What to bear in mind when reading the figures."""
        return [*self._notes_on_gaps(), *self._notes_on_pairing()]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a report for people who do not know RL: one HTML file that needs no network."""
        from sojourn.analysis.reports.comparison import save_comparison

        save_comparison(self, path)

    def to_data(self) -> dict[str, Any]:
        def by_column(figure: Any, *names: str) -> dict[str, Any]:
            return {column: figure(*names, column)._asdict() for column in self.columns}

        return {
            "env": self.env,
            "scenarios": self.scenarios,
            "seed": self.seed,
            "warmup": self.warmup,
            "gamma": self.gamma,
            "measure": self.criterion.column,
            "lower_is_better": self.criterion.sign < 0,
            "verdict": self.verdict,
            "ranking": self.ranking,
            "means": {name: by_column(self.mean, name) for name in self.policies},
            "differences": [
                {"a": a, "b": b, "a_less_b": by_column(self.difference, a, b)}
                for a, b in itertools.combinations(self.policies, 2)
            ],
            "notes": self.notes,
        }

    @property
    def shown_columns(self) -> dict[str, str]:
        """With their labels, and without a measure that only repeats the plain return."""
        shown = {name: MEASURES.get(name, name) for name in self.columns}
        for name in ("score", "discounted_return"):
            pairs = (
                (self._values(p, name), self._values(p, "plain_return")) for p in self.policies
            )
            if all(np.allclose(ours, plain, 1e-9, 0) for ours, plain in pairs):
                del shown["plain_return" if name == self.criterion.column else name]
        return shown

    def means_as_text(self) -> str:
        rows = [
            [label, *(str(self.mean(name, column)) for name in self.policies)]
            for column, label in self.shown_columns.items()
        ]
        return format_table([["", *self.policies], *rows])

    def __repr__(self) -> str:
        first, *others = self.policies
        gaps = [["", *(f"{name} less {first}" for name in others)]]
        for column, label in self.shown_columns.items():
            gaps.append([label, *(str(self.difference(name, first, column)) for name in others)])
        after = f", after a warm-up of {self.warmup:g}" * bool(self.warmup)
        method = f"Means over the same {self.scenarios:,} scenarios{after}, with 95% intervals."
        notes = "\n".join(f"note: {printable(note)}" for note in self.notes)
        parts = self.means_as_text(), format_table(gaps) * bool(others), method, notes
        return "\n\n".join([*filter(None, parts), printable(self.verdict)])

    def _values(self, policy: str, measure: str | None) -> Array:
        measure = self.criterion.column if measure is None else measure
        if policy not in self.figures:
            raise unknown_name("policy", policy, self.figures)
        if measure not in self.columns:
            raise unknown_name("measure", measure, self.columns)
        return np.array([row.get(measure, np.nan) for row in self.figures[policy]])

    def _sentence(self, leader: str, other: str, measure: str) -> str:
        gaps = self.criterion.sign * (self._values(leader, None) - self._values(other, None))
        gap, base = estimate_known(gaps), abs(self.mean(other).mean)
        if np.isnan(gap.low):
            return f"{leader} and {other} cannot be told apart: too few scenarios have a {measure}."
        if not np.nan_to_num(gaps).any():
            return f"{leader} and {other} have the same {measure} in every scenario."
        if not self.is_ahead(leader, other):
            return (
                f"{leader} against {other} is too close to call: the lead in {measure} is {gap}, "
                "which could be chance; more scenarios would narrow that."
            )
        share = f", or {gap.mean / base:.1%}" if 0.0005 * base < gap.mean < base else ""
        return f"{leader} is ahead of {other} in {measure}, by {gap}{share}."

    def _notes_on_gaps(self) -> Iterator[str]:
        for column, (policy, rows) in itertools.product(self.columns, self.figures.items()):
            absent = sum(column not in row for row in rows)
            undefined = int(np.isnan(self._values(policy, column)).sum()) - absent
            for count, what in [(absent, "was never recorded"), (undefined, "is NaN")]:
                if count:
                    yield (
                        f"{MEASURES.get(column, column)} {what} in {count:,} of {len(rows):,} "
                        f"scenarios under {policy}; those are left out of its mean and differences"
                    )

    def _notes_on_pairing(self) -> Iterator[str]:
        for a, b in itertools.pairwise(self.ranking[:2]):
            both = np.array([self._values(a, None), self._values(b, None)])
            both = both[:, ~np.isnan(both).any(axis=0)]
            if both.shape[1] < 20 or self.opponent or not both.var(axis=1).min():
                return
            if (both[0] - both[1]).var() > _LITTLE_GAIN * both.var(axis=1).sum():
                yield (
                    f"playing the same scenarios gained little for {a} and {b}. If the model draws "
                    "everything from one generator, give arrivals, service times and so on "
                    "separate random streams, as with rng.spawn(3), and the intervals may narrow"
                )
