"""The spread of a KPI's cases, and its breakdown by class or hour, laid out for a report."""

import math
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from sojourn.analysis.units import Units
from sojourn.core.sketches import Pooled
from sojourn.core.statistics import Group, Statistic
from sojourn.reports.intervals import Axis
from sojourn.reports.palette import COLOURS
from sojourn.scenarios.results import PairedResults

_SHARES = 0.1, 0.5, 0.9, 0.99
_MOST_KPIS, _MOST_ROWS = 3, 30
_FEWEST_POINTS = 7  # of a breakdown by numbers, for a line to serve better than a table
_BASELINE_COLOUR = "#586474"


class Spread(NamedTuple):
    """By policy, the place and the text of each of its percentiles."""

    kpi: str
    axis: Axis
    rows: dict[str, list[tuple[float, str]]]


class Lines(NamedTuple):
    """By policy, its colour and its points, in percent from the left and from the bottom."""

    x: Axis
    y: Axis
    series: dict[str, tuple[str, list[tuple[float, float]]]]


class Breakdown(NamedTuple):
    kpi: str
    key: str
    groups: list[Group]
    left_out: int
    lines: Lines | None


def spreads_of(results: PairedResults, baseline: str, units: Units) -> list[Spread]:
    spreads = []
    for kpi in _main_kpis(results):
        sketches = {
            name: [o.sketches[kpi] for o in results.outcomes[name] if kpi in o.sketches]
            for name in sorted(results.policies, key=lambda name: name != baseline)
        }
        usable = {n: [s for s in own if math.isfinite(s.total)] for n, own in sketches.items()}
        quantiles = {n: Pooled(own).quantiles(_SHARES) for n, own in usable.items() if own}
        every = [value for own in quantiles.values() for value in own]
        # The percentiles of a yes or no say nothing that its mean does not.
        if len(set(every)) > 1 and units.of(kpi) != "%" and not {*every} <= {0, 1}:
            axis = Axis(min(0, *every), max(0, *every))
            rows = {
                name: [(axis.place(x), units.show(float(f"{x:.3g}"), kpi)) for x in own]
                for name, own in quantiles.items()
            }
            spreads.append(Spread(kpi, axis, rows))
    return spreads[:_MOST_KPIS]


def breakdowns_of(results: PairedResults, baseline: str, units: Units) -> list[Breakdown]:
    by_key = defaultdict(list)
    for group in filter(None, results.figures.sketched.values()):
        by_key[group.kpi, group.key].append(group)
    breakdowns = []
    for (kpi, key), groups in by_key.items():
        numbers = {group: _as_number(group.value) for group in groups}
        groups.sort(key=lambda group: (math.isnan(x := numbers[group]), x if x == x else 0, group))
        is_a_line = len(groups) >= _FEWEST_POINTS and all(map(math.isfinite, numbers.values()))
        lines = (
            _lines(results, baseline, units, {g: numbers[g] for g in groups}) if is_a_line else None
        )
        left_out = max(len(groups) - _MOST_ROWS, 0)
        breakdowns.append(Breakdown(kpi, key, groups[:_MOST_ROWS], left_out, lines))
    return sorted(breakdowns, key=lambda each: (bool(each.lines), each.kpi, each.key))


def _main_kpis(results: PairedResults) -> list[str]:
    """Those of the criterion, and then any others, that have several cases in a scenario."""
    sketched, every = results.figures.sketched, results.outcomes[results.policies[0]]
    named = [Statistic.of(column).kpi for column in results.criterion.columns]
    wanted = [kpi for kpi in dict.fromkeys(named) if kpi in sketched]
    others = [kpi for kpi, group in sketched.items() if not group]

    def has_several(kpi: str) -> bool:
        return any(each.sketches[kpi].records > 1 for each in every if kpi in each.sketches)

    return list(filter(has_several, wanted)) or list(filter(has_several, others))


def _lines(
    results: PairedResults, baseline: str, units: Units, places: dict[Group, float]
) -> Lines | None:
    means = {
        name: [
            (x, y)
            for group, x in places.items()
            if math.isfinite(y := units.scaled(results.mean(name, group.column), group.column).mean)
        ]
        for name in sorted(results.policies, key=lambda name: name != baseline)
    }
    heights = [y for own in means.values() for _, y in own]
    if not any(heights) or len(means) > len(COLOURS):
        return None
    across, up = (
        Axis(min(places.values()), max(places.values())),
        Axis(min(0, *heights), max(0, *heights)),
    )
    series = {
        name: (colour, [(across.place(x), up.place(y)) for x, y in own])
        for (name, own), colour in zip(means.items(), (_BASELINE_COLOUR, *COLOURS), strict=False)
    }
    return Lines(across, up, series)


def _as_number(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    return math.nan
