"""The result of `compare`: the figures of every scenario, and what they say."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from sojourn.analysis.setup import Setup
from sojourn.analysis.timelines import Action
from sojourn.analysis.verdicts import notes_on, sentence_on
from sojourn.core.text import format_table, printable
from sojourn.scenarios.criterion import Criterion
from sojourn.scenarios.outcomes import MEASURES, Outcome
from sojourn.scenarios.results import PairedResults

if TYPE_CHECKING:
    import pandas as pd


class Comparison(PairedResults):
    """Several policies on the same scenarios. Print it for the means, differences and verdict.

    The measures are totals over all the agents of a scenario, from the warm-up up to the horizon.
    """

    def __init__(
        self, outcomes: Mapping[str, Sequence[Outcome]], criterion: Criterion, setup: Setup
    ) -> None:
        super().__init__(outcomes, criterion)
        self.setup = setup
        self.timelines: dict[str, list[Action]] = {}  # the start of scenario 0

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each policy and scenario, and a column for each measure and each KPI."""
        import pandas as pd

        levels = [self.policies, range(self.scenarios)]
        index = pd.MultiIndex.from_product(levels, names=["policy", "scenario"])
        return pd.DataFrame({c: self.figures.values(c).ravel() for c in self.columns}, index)

    @property
    def leaders(self) -> list[str]:
        """The best policy, and those that it is not clearly ahead of."""
        return [name for name in self.ranking if not self.is_ahead(self.ranking[0], name)]

    @property
    def verdict(self) -> str:
        """Who is ahead; or that it is too close to call, or why nobody can tell."""
        return " ".join(self.sentences)

    @property
    def sentences(self) -> list[str]:
        """The verdict: the best policy against each of the others."""
        leader, *others = self.ranking
        if not others:
            return [f"{leader} has a mean {self.criterion.label} of {self.mean(leader)}."]
        return [sentence_on(self, leader, other) for other in others]

    @property
    def notes(self) -> list[str]:
        """What to bear in mind when reading the figures."""
        return list(notes_on(self, is_game=self.setup.opponent is not None))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a report for people who do not know RL: one HTML file that needs no network."""
        self.save_page(path, "comparison.html", notes=self.notes)

    def save_page(self, path: str | os.PathLike[str], template: str, **values: Any) -> None:
        from sojourn.analysis.reports.page import save_page

        save_page(path, template, self, self.setup, self.shown_columns, self.timelines, values)

    def to_data(self) -> dict[str, Any]:
        def by_column(figure: Any, *names: str) -> dict[str, Any]:
            return {column: figure(*names, column)._asdict() for column in self.columns}

        setup = self.setup
        return {
            "env": setup.env,
            "settings": setup.settings,
            "scenarios": self.scenarios,
            "seed": setup.seed,
            "warmup": setup.warmup,
            "gamma": setup.gamma,
            "measure": self.criterion.column,
            "lower_is_better": self.criterion.sign < 0,
            "verdict": self.verdict,
            "ranking": self.ranking,
            "means": {name: by_column(self.mean, name) for name in self.policies},
            "records": {
                name: {column: self.records(name, column) for column in self.recorded_columns}
                for name in self.policies
            },
            "differences": [
                {"a": a, "b": b, "a_less_b": by_column(self.difference, a, b)}
                for a, b in itertools.combinations(self.policies, 2)
            ],
            "notes": self.notes,
        }

    @property
    def shown_columns(self) -> dict[str, str]:
        """With their labels, and without measures that only repeat another, or are all 0."""
        shown = {name: MEASURES.get(name, name) for name in self.columns}
        plain = self.figures.values("plain_return")
        for name in ("score", "discounted_return"):
            if np.allclose(self.figures.values(name), plain, 1e-9, 0):
                del shown["plain_return" if name == self.criterion.column else name]
        if self.criterion.column not in MEASURES and not self.figures.values("score").any():
            return {name: label for name, label in shown.items() if name not in MEASURES}
        return shown

    def means_as_text(self) -> str:
        rows = [["", *self.policies]]
        for column, label in self.shown_columns.items():
            rows.append([label, *(str(self.mean(name, column)) for name in self.policies)])
            if column in self.recorded_columns:
                rows.append(["  records", *(f"{self.records(n, column):,}" for n in self.policies)])
        return format_table(rows)

    def __repr__(self) -> str:
        first, *others = self.policies
        gaps = [["", *(f"{name} less {first}" for name in others)]]
        for column, label in self.shown_columns.items():
            gaps.append([label, *(str(self.joint_difference(n, first, column)) for n in others)])
        setup, together = (
            self.setup,
            ", which for the differences hold together" * (len(others) > 1),
        )
        after = f", after a warm-up of {setup.warmup:g}" * bool(setup.warmup)
        method = (
            f"Means over the same {self.scenarios:,} scenarios of {setup}{after}, "
            f"with 95% intervals{together}."
        )
        notes = "\n".join(f"note: {printable(note)}" for note in self.notes)
        parts = self.means_as_text(), format_table(gaps) * bool(others), printable(method), notes
        return "\n\n".join([*filter(None, parts), printable(self.verdict)])
