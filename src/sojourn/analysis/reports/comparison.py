"""What the report of a comparison shows."""

import os
from typing import Any

from sojourn.analysis.comparison import Comparison
from sojourn.analysis.reports.timelines import lay_out
from sojourn.core.discount import half_life_of
from sojourn.reports.page import save_report
from sojourn.scenarios.outcomes import MEASURES

_MEANINGS = {
    "score": "the result of a whole scenario",
    "plain_return": "all that was earned, less all costs",
    "reward_rate": "what was earned, divided by the time it took",
    "discounted_return": "what was earned, with later rewards counting less",
}


def save_comparison(comparison: Comparison, path: str | os.PathLike[str]) -> None:
    save_report(path, __package__, "comparison.html", **values_of(comparison))


def values_of(comparison: Comparison) -> dict[str, Any]:
    """For the macros of parts.html. The verdict's measure leads, and then the user's own."""
    criterion, shown = comparison.criterion, comparison.shown_columns
    columns = sorted(shown, key=lambda column: (column != criterion.column, column in MEASURES))
    gaps = {
        column: comparison.differences_from(comparison.policies[0], column) for column in columns
    }
    return {
        "comparison": comparison,
        "subject": comparison.env.strip("<>"),
        "notes": [f"{note}." for note in comparison.notes],
        "columns": {column: shown[column] for column in columns},
        # A plot of nothing but zeros would say no more than the table.
        "gaps": {column: each for column, each in gaps.items() if any(map(any, each.values()))},
        "meanings": _MEANINGS,
        "signs": dict.fromkeys(MEASURES, 1) | {criterion.column: criterion.sign},
        "half_life": half_life_of(comparison.gamma),
        "timelines": lay_out(comparison.timelines),
    }
