"""Confidence intervals over independent samples."""

import math

import numpy as np

from sojourn.core.estimate import Estimate
from sojourn.core.nested import Array

ALPHA = 0.05
UNKNOWN = Estimate(math.nan, math.nan, math.nan)


def estimate_mean(samples: Array, alpha: float = ALPHA) -> Estimate:
    """Student's t interval, of those samples that are not NaN."""
    samples = samples[~np.isnan(samples)]
    if len(samples) < 2:
        return UNKNOWN._replace(mean=float(samples[0])) if len(samples) else UNKNOWN
    mean, error = float(samples.mean()), float(samples.std(ddof=1)) / math.sqrt(len(samples))
    margin = _t_quantile(len(samples), alpha) * error
    return Estimate(mean, mean - margin, mean + margin)


def linearised(numerators: Array, denominators: Array) -> Array:
    """Samples whose mean is the ratio of the two sums, and whose variance is that ratio's.

    This is the delta method. A sample whose numerator is NaN is left out, and stays NaN.
    """
    known = ~np.isnan(numerators)
    if not denominators[known].any():
        return np.full(len(numerators), np.nan)
    if not np.ptp(denominators):  # the same as below, but for rounding
        return np.asarray(numerators / denominators)
    ratio = numerators[known].sum() / denominators[known].sum()
    return np.asarray(ratio + (numerators - ratio * denominators) / denominators[known].mean())


def survives_its_tail(samples: Array, alpha: float) -> bool:
    """Whether a mean that Student's t puts above 0 stays there, allowing for a long lower tail.

    A sample that has missed the rare bad cases shows too high a mean and too small a variance, but
    it is still skewed. So the bound is corrected for skewness (Hall, 1992). Where the sample is
    too small for its skewness by Cochran's rule, the mean must also survive one more case, twice
    as far out as the worst so far.
    """
    count, mean, spread = len(samples), samples.mean(), samples.std(ddof=1)
    if count < 3 or not spread:
        return True
    skewness = float(np.mean(((samples - mean) / spread) ** 3)) * count**2
    skewness /= (count - 1) * (count - 2)
    if skewness > -1e-6:
        return True
    quantile = _t_quantile(count, alpha) / math.sqrt(count)
    corrected = 3 / skewness * (np.cbrt(1 + skewness * (quantile - skewness / (6 * count))) - 1)
    if mean <= corrected * spread:
        return False
    worse = 2 * samples.min() - np.median(samples)
    return count >= 25 * skewness**2 or estimate_mean(np.append(samples, worse), alpha).low > 0


def _t_quantile(count: int, alpha: float) -> float:
    from scipy.special import stdtrit  # which loads in a third of the time of scipy.stats

    return float(stdtrit(count - 1, 1 - alpha / 2))
