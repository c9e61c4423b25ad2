"""A figure with its 95% confidence interval."""

import math
from typing import NamedTuple


class Estimate(NamedTuple):
    """A mean and its 95% confidence interval. The bounds are NaN with fewer than two samples."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        margin = self.high - self.mean
        if not margin > 1e-9 * abs(self.mean):
            return f"{self.mean:,.6g}" if math.isfinite(self.mean) else "-"
        decimals = max(1 - math.floor(math.log10(margin)), 0)  # two digits of the margin
        return f"{self.mean:,.{decimals}f} ± {margin:,.{decimals}f}"
