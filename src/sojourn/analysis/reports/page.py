"""What the report of a comparison shows. That of an explanation has the same parts, and more."""

import math
import os
from collections.abc import Mapping
from typing import Any

from sojourn.analysis.reports.timelines import lay_out
from sojourn.analysis.setup import Setup
from sojourn.analysis.timelines import Action
from sojourn.core.discount import half_life_of
from sojourn.core.estimate import Estimate
from sojourn.reports.page import save_report
from sojourn.scenarios.outcomes import MEASURES
from sojourn.scenarios.results import PairedResults

_MEANINGS = {
    "score": "the result of a whole scenario",
    "plain_return": "all that was earned, less all costs",
    "reward_rate": "what was earned, divided by the time it took",
    "discounted_return": "what was earned, with later rewards counting less",
}


def save_page(
    path: str | os.PathLike[str],
    template: str,
    results: PairedResults,
    setup: Setup,
    labels: Mapping[str, str],
    timelines: Mapping[str, list[Action]],
    own_values: Mapping[str, Any],
) -> None:
    """With the values for the macros of parts.html. The verdict's measure leads, and then KPIs."""
    criterion = results.criterion
    columns = sorted(labels, key=lambda column: (column != criterion.column, column in MEASURES))
    gaps = {column: _differences(results, column) for column in columns}
    values = {
        "comparison": results,
        "setup": setup,
        "subject": setup.env.strip("<>"),
        "columns": {column: labels[column] for column in columns},
        # A plot of nothing but zeros would say no more than the table.
        "gaps": {column: each for column, each in gaps.items() if any(map(any, each.values()))},
        "meanings": _MEANINGS,
        "signs": dict.fromkeys(MEASURES, 1) | {criterion.column: criterion.sign},
        "half_life": half_life_of(setup.gamma),
        "timelines": lay_out(timelines),
        **own_values,
        "notes": [f"{note}." for note in own_values["notes"]],
    }
    save_report(path, __package__, template, **values)


def _differences(results: PairedResults, column: str) -> dict[str, Estimate]:
    """From the first policy. A bar must not claim what the verdict does not."""
    first, *others = results.policies
    gaps = {name: results.joint_difference(name, first, column) for name in others}
    for name, gap in gaps.items() if column == results.criterion.column else ():
        is_told = results.is_ahead(name, first) or results.is_ahead(first, name)
        if gap.low * gap.high > 0 and not is_told:
            gaps[name] = Estimate(gap.mean, math.nan, math.nan)
    return gaps
