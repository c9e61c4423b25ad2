"""What the HTML report of a fit shows."""

import os
from typing import Any

from sojourn.core.discount import half_life_of
from sojourn.core.text import format_number
from sojourn.offline.logs.log import codings_of
from sojourn.offline.report import FitReport
from sojourn.reports.page import save_report
from sojourn.store.header import Header

_MOST_COLUMNS, _MOST_LABELS = 24, 12
_UNIT_NAMES = {"1D": "days", "1h": "hours", "1min": "minutes", "1s": "seconds"}


def save_fit_page(report: FitReport, run: Header, path: str | os.PathLike[str]) -> None:
    assert run.fit
    columns = codings_of(run)[0].columns
    ranges = dict(zip(columns, run.fit.ranges, strict=False))
    used = report.checks.columns if report.checks else list(columns)[:_MOST_COLUMNS]
    save_report(
        path,
        __package__,
        "fit.html",
        report=report,
        subject=run.env.strip("<>"),
        notes=[_sentence(warning) for warning in report.warnings if warning != report.reason],
        ranges={name: _extent(columns[name], *ranges[name]) for name in used},
        ignored=[name for name in columns if name not in used] if report.checks else [],
        reward=run.origin.reward if run.origin else "its rewards",
        half_life=_half_life(run),
        number=format_number,
        sentence=_sentence,
    )


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def _extent(labels: list[Any] | None, low: float, high: float) -> str:
    if not labels:
        return f"{format_number(low)} to {format_number(high)}"
    shown = ", ".join(str(label) or "empty" for label in labels[:_MOST_LABELS])
    return shown + f" and {len(labels) - _MOST_LABELS:,} more" * (len(labels) > _MOST_LABELS)


def _half_life(run: Header) -> str | None:
    unit = (run.origin and run.origin.time_unit) or "time"
    name = _UNIT_NAMES.get(unit, f"units of {unit}")
    return f"{format_number(half_life_of(run.gamma))} {name}" if run.gamma < 1 else None
