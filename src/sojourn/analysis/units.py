"""Figures in a reader's words and units."""

from collections.abc import Mapping

from sojourn.core.errors import InputError, unknown_name
from sojourn.core.estimate import Estimate
from sojourn.core.statistics import Statistic
from sojourn.scenarios.figures import Figures
from sojourn.scenarios.limits import Limit
from sojourn.scenarios.outcomes import MEASURES

PERCENT = "%"


class Units:
    """A KPI's unit is also that of its percentiles, sums and groups. "%" is for a share of 1."""

    def __init__(self, figures: Figures, given: object = None) -> None:
        self._figures, self._given = figures, read_units(given)
        for name in self._given:
            if not figures.has(name):
                raise unknown_name("KPI in units", name, figures.columns)

    def of(self, column: str) -> str:
        kind, kpi, _ = self._statistic(column)
        group = self._figures.sketched.get(kpi)
        inherited = self._given.get(kpi, self._given.get(group.kpi if group else kpi, ""))
        is_total = kind == "count" or (kind == "sum" and inherited == PERCENT)
        return self._given.get(column, "" if is_total else inherited)

    def scaled(self, estimate: Estimate, column: str) -> Estimate:
        return Estimate(*(each * (100 if self.of(column) == PERCENT else 1) for each in estimate))

    def show(self, figure: Estimate | float, column: str, *, is_gap: bool = False) -> str:
        estimate = figure if isinstance(figure, Estimate) else Estimate(figure, figure, figure)
        text, unit = str(self.scaled(estimate, column)), self.of(column)
        if not unit or text == "-":
            return text
        return f"{text} {unit}" if unit != PERCENT else text + (" points" if is_gap else unit)

    def label(self, column: str) -> str:
        kind, kpi, share = self._statistic(column)
        if group := self._figures.sketched.get(kpi):
            kpi = f"{group.kpi} ({group.key} {group.value})"
        if kind == "percentile":
            return f"{ordinal(100 * share)} percentile of {kpi}"
        return MEASURES.get(kpi, kpi) if kind == "mean" else f"{kind} of {kpi}"

    def limit(self, limit: Limit) -> str:
        return f"{self.label(limit.column)} {limit.kind} {self.show(limit.bound, limit.column)}"

    def _statistic(self, column: str) -> Statistic:
        return (
            Statistic("mean", column) if column in self._figures.columns else Statistic.of(column)
        )


def read_units(given: object) -> dict[str, str]:
    units = {} if given is None else given
    if not isinstance(units, Mapping) or not all(isinstance(u, str) for u in units.values()):
        raise InputError(f'units must be a dict such as {{"wait": "min"}}, not {given!r}')
    return dict(units)


def ordinal(number: float) -> str:
    text = f"{number:g}"
    is_plain = "." in text or text[-2:-1] == "1"
    return text + ("th" if is_plain else {"1": "st", "2": "nd", "3": "rd"}.get(text[-1], "th"))
