"""One figure of a sweep against another, with the rules marked."""

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from sojourn.core.errors import unknown_name
from sojourn.core.text import printable
from sojourn.pictures import Picture
from sojourn.reports.palette import COLOURS
from sojourn.scenarios.outcomes import MEASURES
from sojourn.training.sweep_results import Row, SweepResults


def default_axes(results: SweepResults) -> tuple[str | None, str]:
    """The first figure that has a limit, or else a KPI, against the measure."""
    y = results.criteria[0].column
    limited = [limit.column for each in results.criteria for limit in each.limits]
    kpis = [name for row in results.rows.values() for name in row.figures if name not in MEASURES]
    return next((name for name in [*limited, *kpis] if name != y), None), y


def draw_trade_off(results: SweepResults, x: str, y: str, title: str) -> Figure:
    known = [name for row in results.rows.values() for name in row.figures]
    for flag, name in {"--x": x, "--y": y}.items():
        if name not in known:
            raise unknown_name(flag, name, known)
    rows = {label: row for label, row in results.rows.items() if {x, y} <= row.figures.keys()}
    curves = list(dict.fromkeys(row.curve for row in rows.values() if row.curve is not None))
    with rc_context({"text.parse_math": False}):  # a $ in a name is not a formula
        figure = Picture(8, 5)
        axes = figure.subplots()

        def mark(own: dict[str, Row], **style: object) -> None:
            points = np.array(sorted((row.figures[x], row.figures[y]) for row in own.values()))
            (across, _, right), (up, _, top) = points.transpose(1, 2, 0)
            axes.errorbar(across, up, top - up, right - across, elinewidth=0.8, **style)  # type: ignore[arg-type]

        for number, curve in enumerate(curves):
            own = {label: row for label, row in rows.items() if row.curve == curve}
            mark(own, color=COLOURS[number % len(COLOURS)], marker="o")
        if rules := {label: row for label, row in rows.items() if row.curve is None}:
            mark(rules, color="black", marker="*", markersize=13, linestyle="")
        for place, labels in _labels_by_place(rows, x, y).items():
            axes.annotate("\n".join(labels), place, (7, 7), textcoords="offset points", fontsize=8)
        axes.set(xlabel=printable(MEASURES.get(x, x)), ylabel=printable(MEASURES.get(y, y)))
        axes.set_title(printable(title), loc="left")
        axes.margins(0.15)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure


def _labels_by_place(rows: dict[str, Row], x: str, y: str) -> dict[tuple[float, float], list[str]]:
    """Several limits may lead to the same policy."""
    labels: dict[tuple[float, float], list[str]] = {}
    for label, row in rows.items():
        label = "today's rule" if label == "usual" else label
        labels.setdefault((row.figures[x].mean, row.figures[y].mean), []).append(printable(label))
    return labels
