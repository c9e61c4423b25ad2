"""The result of `compare`: the figures of every scenario, and what they say."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from sojourn.analysis.setup import Setup
from sojourn.analysis.timelines import Action
from sojourn.analysis.units import Units
from sojourn.analysis.verdicts import notes_on, sentence_on, sentence_on_prices, sentences_on_limits
from sojourn.core.errors import InputError
from sojourn.core.text import format_table, printable
from sojourn.scenarios.criterion import Criterion
from sojourn.scenarios.limits import Status
from sojourn.scenarios.outcomes import MEASURES, Outcome
from sojourn.scenarios.results import PairedResults

if TYPE_CHECKING:
    import pandas as pd

USUAL, _TODAY = "usual", "today's rule"


class Comparison(PairedResults):
    """Several policies on the same scenarios. Print it for the means, differences and verdict.

    The measures are totals over all the agents of a scenario, from the warm-up up to the horizon.

    Attributes:
        what_ifs: the comparison at each level of `vary`, under a label such as "demand=1.2".
        prices: after `tune`, what one more unit of each limit would gain, by the limit's name.
    """

    def __init__(
        self, outcomes: Mapping[str, Sequence[Outcome]], criterion: Criterion, setup: Setup
    ) -> None:
        super().__init__(outcomes, criterion)
        self.setup = setup
        self.timelines: dict[str, list[Action]] = {}  # the start of scenario 0
        self.what_ifs: dict[str, Comparison] = {}
        self.prices: dict[str, float] = {}
        self.baseline = USUAL if USUAL in outcomes else self.policies[0]
        self.units = Units(self.figures)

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
        best, *others = self.ranking
        rivals = (name for name in others if self.status(name) != "broken")
        return [best, *(name for name in rivals if not self.is_ahead(best, name))]

    @property
    def verdict(self) -> str:
        """Who is ahead; or that it is too close to call, or why nobody can tell."""
        if not self.what_ifs:
            return " ".join([*self.sentences, *self.sentences_on_limits])
        return " ".join(
            " ".join([f"With {label}:", *each.sentences, *each.sentences_on_limits])
            for label, each in self.what_ifs.items()
        )

    @property
    def limits(self) -> dict[str, dict[str, Status]]:
        """By policy and limit: "kept", "broken" or "cannot tell". Of two bounds, the worse."""
        by_column = {
            column: self.criterion._replace(limits=tuple(own)).statuses(self.figures)
            for column, own in itertools.groupby(sorted(self.criterion.limits), itemgetter(0))
        }
        return {
            name: {column: statuses[index] for column, statuses in by_column.items()}
            for index, name in enumerate(self.policies)
        }

    @property
    def sentences(self) -> list[str]:
        """The verdict: the best policy against each of the others."""
        (leader, *others), column = self.ranking, self.criterion.column
        if not others:
            figure = self.units.show(self.mean(leader), column)
            return [f"{leader} has a mean {self.units.label(column)} of {figure}."]
        return [sentence_on(self, leader, other, self.units) for other in others]

    @property
    def sentences_on_limits(self) -> list[str]:
        prices = [sentence_on_prices(self, self.prices, self.units)] if self.prices else []
        return [*sentences_on_limits(self, self.units), *prices]

    @property
    def notes(self) -> list[str]:
        """What to bear in mind when reading the figures."""
        notes = list(notes_on(self, is_game=self.setup.opponent is not None))
        if self.setup.warmup and self.setup.returned:
            notes.append(
                f"the warm-up is not taken out of {', '.join(self.setup.returned)}, which the "
                "model works out itself. Leave it out there, or note each case with agents.record"
            )
        return notes

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        title: str | None = None,
        units: Mapping[str, str] | None = None,
        explanation: Any = None,
    ) -> None:
        """Write a report for people who do not know RL: one HTML file that needs no network.

        Args:
            path: it must end in .html. An older file is replaced.
            title: what the report is about, in your own words.
            units: by KPI, as in `{"wait": "min", "served": "%"}`. "%" shows a share of 1 as 100%.
            explanation: what `explain` gave for one of the policies, to show its short rule.
        """
        if not isinstance(title, str | None):
            raise InputError(f"title must be a text, not {title!r}")
        shown = self.for_readers(units)
        own = {"notes": shown.notes, "title": title, "explanation": explanation}
        shown.save_page(path, "comparison.html", **own)

    def for_readers(self, units: object) -> Comparison:
        """A copy with these units, in which a model's usual answers are today's rule."""
        names = {name: name for name in self.policies}
        if USUAL in names and _TODAY not in names:
            names[USUAL] = _TODAY
        outcomes = {names[name]: own for name, own in self.outcomes.items()}
        shown = Comparison(outcomes, self.criterion, self.setup)
        shown.baseline, shown.prices = names[self.baseline], self.prices
        shown.units = self.units if units is None else Units(self.figures, units)
        shown.timelines = {names[name]: own for name, own in self.timelines.items()}
        shown.what_ifs = {label: each.for_readers(None) for label, each in self.what_ifs.items()}
        for each in shown.what_ifs.values():
            each.units = shown.units
        return shown

    def save_page(self, path: str | os.PathLike[str], template: str, **values: Any) -> None:
        from sojourn.analysis.reports.page import save_page

        save_page(path, template, self, values)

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
            "limits": self.limits,
            "prices": self.prices,
            "what_ifs": {label: each.to_data() for label, each in self.what_ifs.items()},
            "notes": self.notes,
        }

    @property
    def shown_columns(self) -> dict[str, str]:
        """With their labels, and without measures that only repeat another, or are all 0."""
        shown = {name: MEASURES.get(name, name) for name in self.columns}
        plain = self.figures.values("plain_return")
        for name in ("score", "discounted_return"):
            if np.allclose(self.figures.values(name), plain, 1e-9, 0):
                shown.pop("plain_return" if name in self.criterion.columns else name, None)
        if self.criterion.column not in MEASURES and not self.figures.values("score").any():
            return {name: label for name, label in shown.items() if name not in MEASURES}
        return shown

    def means_as_text(self) -> str:
        rows = [["", *self.policies]]
        for column, label in self.shown_columns.items():
            rows.append([label, *(str(self.mean(name, column)) for name in self.policies)])
            if column in self.recorded_columns and column not in self.setup.returned:
                rows.append(["  records", *(f"{self.records(n, column):,}" for n in self.policies)])
        return format_table(rows)

    def __repr__(self) -> str:
        first, others = self.baseline, [name for name in self.policies if name != self.baseline]
        gaps = [["", *(f"{name} less {first}" for name in others)]]
        for column, label in self.shown_columns.items():
            gaps.append([label, *(str(self.joint_difference(n, first, column)) for n in others)])
        setup, together = (
            self.setup,
            ". Those of the differences are widened, so that all hold at once" * (len(others) > 1),
        )
        after = f", after a warm-up of {setup.warmup:g}" * bool(setup.warmup)
        method = (
            f"Means over the same {self.scenarios:,} scenarios of {setup}{after}, "
            f"with 95% intervals{together}."
        )
        notes = "\n".join(f"note: {printable(note)}" for note in self.notes)
        parts = self.means_as_text(), format_table(gaps) * bool(others), printable(method), notes
        verdicts = [f"With {label}: {each.verdict}" for label, each in self.what_ifs.items()]
        return "\n\n".join([*filter(None, parts), *map(printable, verdicts or [self.verdict])])
