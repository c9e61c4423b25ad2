"""What the report of a comparison shows. That of an explanation has the same parts, and more."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from sojourn.analysis.reports.spreads import breakdowns_of, spreads_of
from sojourn.analysis.reports.timelines import lay_out
from sojourn.analysis.units import Units
from sojourn.core.discount import half_life_of
from sojourn.core.estimate import Estimate
from sojourn.reports.page import save_report
from sojourn.scenarios.outcomes import MEASURES
from sojourn.scenarios.results import PairedResults, Standing

_MOST_SIDE_EFFECTS, _NOTABLE = 3, 0.1
_MEANINGS = {
    "score": "the result of a whole scenario",
    "plain_return": "all that was earned, less all costs",
    "reward_rate": "what was earned, divided by the time it took",
    "discounted_return": "what was earned, with later rewards counting less",
}


def save_page(
    path: str | os.PathLike[str], template: str, comparison: Any, own_values: Mapping[str, Any]
) -> None:
    """With the values for the macros of parts.html. The criterion's figures lead, and then KPIs."""
    criterion, units, baseline = comparison.criterion, comparison.units, comparison.baseline
    gaps = {
        name: units.scaled(gap, criterion.column)
        for name, gap in _differences(comparison, baseline).items()
    }
    columns = _telling_columns(comparison, units)
    values = {
        "comparison": comparison,
        "setup": comparison.setup,
        "subject": comparison.setup.env.strip("<>"),
        "units": units,
        "policies": sorted(comparison.policies, key=lambda name: name != baseline),
        "columns": columns,
        # A plot of nothing but zeros would say no more than the table.
        "gaps": gaps if any(map(any, gaps.values())) else {},
        "change": _change,
        "side_effects": _side_effects(comparison, columns),
        "meanings": _MEANINGS,
        "half_life": half_life_of(comparison.setup.gamma),
        "spreads": spreads_of(comparison, baseline, units),
        "breakdowns": breakdowns_of(comparison, baseline, units),
        "timelines": lay_out(comparison.timelines),
        **own_values,
        "notes": [f"{note}." for note in own_values["notes"]],
    }
    save_report(path, __package__, template, **values)


def _telling_columns(results: PairedResults, units: Units) -> list[str]:
    """The criterion's, and then each KPI that does not just repeat one before it."""
    columns, values = results.criterion.columns, results.figures.values
    kpis = [name for name in results.columns if name not in MEASURES]
    for kpi in sorted(kpis, key=lambda name: not units.of(name)):
        if not any(np.allclose(values(kpi), values(each), 1e-9, 0, True) for each in columns):
            columns.append(kpi)
    return columns


def _side_effects(comparison: Any, columns: list[str]) -> dict[str, str]:
    """The leader's largest clear changes in other figures than the measure."""
    leader, baseline = comparison.ranking[0], comparison.baseline
    others = (each for each in columns if each != comparison.criterion.column)
    changes = {column: _change(comparison, leader, baseline, column) for column in others}
    shares = {
        c: abs(comparison.mean(leader, c).mean / comparison.mean(baseline, c).mean - 1)
        for c, words in changes.items()
        if "%" in words
    }
    largest = sorted(shares, key=shares.__getitem__, reverse=True)[:_MOST_SIDE_EFFECTS]
    return {column: changes[column] for column in largest if shares[column] >= _NOTABLE}


def _differences(results: PairedResults, baseline: str) -> dict[str, Estimate]:
    """In the measure. A bar must not claim what the verdict does not."""
    gaps = {n: results.joint_difference(n, baseline) for n in results.policies if n != baseline}
    for name, gap in gaps.items():
        if gap.low * gap.high > 0 and not _is_told(results, name, baseline):
            gaps[name] = Estimate(gap.mean, math.nan, math.nan)
    return gaps


def _is_told(results: PairedResults, a: str, b: str) -> bool:
    return Standing.AHEAD in (results.standing(a, b), results.standing(b, a))


def _change(results: PairedResults, policy: str, baseline: str, column: str) -> str:
    """As a percentage of the baseline's figure, where that means something."""
    gap, base = results.joint_difference(policy, baseline, column), results.mean(baseline, column)
    is_clear = gap.low * gap.high > 0
    if column == results.criterion.column:
        is_clear = _is_told(results, policy, baseline)
    if policy == baseline or not math.isfinite(gap.mean):
        return ""
    if not is_clear:
        return "no clear change" if gap.mean else "no change"
    if not base.low * base.high > 0 or base.mean * (base.mean + gap.mean) < 0:
        return "higher" if gap.mean > 0 else "lower"
    share = abs(gap.mean / base.mean)
    return f"{share:,.{0 if share >= 1 else 1}%} {'higher' if gap.mean > 0 else 'lower'}"
