"""Where the marks of a plot go, in percent of its width, so that text keeps its size."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from sojourn.core.estimate import Estimate

_MOST_TICKS = 5


class Axis(NamedTuple):
    low: float
    high: float

    def place(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The place and the label of a few round numbers."""
        least = (self.high - self.low) / _MOST_TICKS
        unit = 10.0 ** math.floor(math.log10(least))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)
        counts = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(self.place(count * step), f"{count * step:,.10g}") for count in counts]


class Interval(NamedTuple):
    label: str
    estimate: Estimate
    places: Estimate | None  # None if there is nothing to draw
    tone: str  # "better", "worse", "unclear" or "plain"


class IntervalPlot(NamedTuple):
    rows: list[Interval]
    axis: Axis
    zero: float | None


def interval_plot(
    estimates: Mapping[str, Estimate], *, differences: bool = False, sign: int = 0
) -> IntervalPlot:
    """A row for each estimate, on one axis.

    Args:
        estimates: by label.
        differences: mark 0, and grey the intervals that include it.
        sign: for differences, 1 if higher is better, -1 if lower is, and 0 if that is not known.
    """
    values = [value for each in estimates.values() for value in each if math.isfinite(value)]
    values += [0.0] * (differences or not values)
    low, high = min(values), max(values)
    margin = 0.08 * max(high - low, 1e-5 * abs(high)) or 1
    axis = Axis(low - margin, high + margin)
    rows = [
        Interval(label, each, _places(each, axis), _tone(each, sign) if differences else "plain")
        for label, each in estimates.items()
    ]
    return IntervalPlot(rows, axis, axis.place(0) if differences else None)


def _places(estimate: Estimate, axis: Axis) -> Estimate | None:
    if not math.isfinite(estimate.mean):
        return None
    return Estimate(*(axis.place(v if math.isfinite(v) else estimate.mean) for v in estimate))


def _tone(difference: Estimate, sign: int) -> str:
    if not (difference.low > 0 or difference.high < 0):
        return "unclear"
    return "plain" if not sign else "better" if sign * difference.mean > 0 else "worse"
