"""Means with 95% confidence intervals."""

import math
from typing import NamedTuple

import numpy as np

from sojourn.core.nested import Array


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


def estimate_mean(samples: Array) -> Estimate:
    """Student's t interval for independent samples."""
    count, mean = len(samples), float(samples.mean())
    if count < 2:
        return Estimate(mean, math.nan, math.nan)
    margin = _t_quantile(count - 1) * float(samples.std(ddof=1)) / math.sqrt(count)
    return Estimate(mean, mean - margin, mean + margin)


def estimate_known(samples: Array) -> Estimate:
    """The same for those of `samples` that are not NaN."""
    known = samples[~np.isnan(samples)]
    return estimate_mean(known) if len(known) else Estimate(math.nan, math.nan, math.nan)


def estimate_ratio(numerators: Array, denominators: Array) -> Estimate:
    """The ratio of two sums over the same independent samples, by the delta method."""
    if not denominators.any():
        return Estimate(math.nan, math.nan, math.nan)
    ratio = numerators.sum() / denominators.sum()
    return estimate_mean(ratio + (numerators - ratio * denominators) / denominators.mean())


def _t_quantile(freedom: int) -> float:
    """The 97.5% point. With t = sqrt(freedom) * tan(a), the density of a is cos(a)^(freedom-1)."""
    edges = np.linspace(0, min(math.pi / 2, 10 / math.sqrt(freedom)), 4001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
