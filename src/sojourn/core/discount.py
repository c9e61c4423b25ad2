"""The one discount rule: gamma applies per unit of time, never per decision."""

import math
from typing import Literal, TypeAlias

import numpy as np

from sojourn.core.errors import InputError, fraction, positive_number
from sojourn.core.nested import Array

RewardTiming: TypeAlias = Literal["start", "end", "spread"]

DEFAULT_GAMMA = 0.99

# Stands in for log(0), so that a duration of 0 gives the factor 1 and not NaN.
_LOG_OF_ZERO = -1e30


def choose_gamma(gamma: object, half_life: object = None, declared: object = None) -> float:
    """The discount per unit of time: the caller's, else the environment's, else 0.99."""
    if gamma is not None and half_life is not None:
        raise InputError("give gamma or half_life, not both: each fixes the other")
    if half_life is not None:
        return math.exp(-math.log(2) / positive_number("half_life", half_life))
    if gamma is not None:
        return fraction("gamma", gamma)
    return DEFAULT_GAMMA if declared is None else fraction('metadata["gamma"]', declared)


def given_gamma(gamma: object, half_life: object) -> float | None:
    return None if gamma is half_life is None else choose_gamma(gamma, half_life)


def half_life_of(gamma: float) -> float:
    """The time after which a reward counts half."""
    return math.inf if gamma == 1 else -math.log(2) / log_of(gamma)


def log_of(factor: float) -> float:
    return math.log(factor) if factor > 0 else _LOG_OF_ZERO


def discounts(gamma: float, durations: Array) -> Array:
    """gamma ** durations in float64, with 0 ** 0 = 1."""
    factors: Array = np.exp(np.multiply(durations, log_of(gamma), dtype=np.float64))
    return factors


def discounted_rewards(
    gamma: float,
    reward: Array,
    duration: Array,
    timing: RewardTiming,
    events: Array | None = None,
) -> Array:
    """What each action earned, discounted to its own start.

    `events` has a line (row, start, end, amount) for each exactly timed payment. Rows that it
    mentions are valued from it alone, and the others by `timing`.
    """
    if timing == "start":
        result = reward
    elif timing == "end":
        result = reward * discounts(gamma, duration)
    else:
        result = reward * _mean_discount(gamma, duration)
    if events is None:
        return result
    rows, (start, end, amount) = events[:, 0].astype(np.intp), events[:, 1:].T
    worth = amount * discounts(gamma, start) * _mean_discount(gamma, end - start)
    result = result.copy()
    result[rows] = np.bincount(rows, worth)[rows]
    return result


def _mean_discount(gamma: float, spans: Array) -> Array:
    """The average of gamma ** t over t from 0 to each span."""
    exponent = np.minimum(spans * log_of(gamma), -1e-300)  # the limit at 0 is 1
    mean: Array = np.expm1(exponent) / exponent
    return mean


def look_ahead_warning(gamma: float, durations: Array) -> str | None:
    """Advice, if after a typical action the future is worth too little to affect a choice."""
    lasting = durations[durations > 0]
    if not len(lasting):
        return None
    typical = float(np.median(lasting))
    kept = math.exp(typical * log_of(gamma))
    if kept >= 0.3:
        return None
    return (
        f"gamma {gamma:g} leaves almost no look-ahead: it applies per unit of time, and after a "
        f"typical action ({typical:.4g} units) the future keeps {kept:.2g} of its worth. State the "
        f"horizon in the environment's own unit instead, such as --half-life {50 * typical:.3g}"
    )


def describe_gamma(gamma: float) -> str:
    half_life = half_life_of(gamma)
    meaning = "no discounting" if math.isinf(half_life) else f"a half-life of {half_life:,.4g}"
    return f"{gamma:.{12 if 0.9999 < gamma < 1 else 6}g} per unit of time, {meaning}"
