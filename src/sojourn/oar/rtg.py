"""Returns-to-go for OAR frames."""

from typing import Literal

import numpy as np
import pandas as pd

from sojourn.core.discount import log_of
from sojourn.core.errors import InputError, fraction, positive_number, unknown_name
from sojourn.core.nested import Array
from sojourn.core.returns import returns_to_go
from sojourn.oar.dates import EpisodeDates, TimeUnit
from sojourn.oar.schemas import OARSchema
from sojourn.oar.signals import columns_of, floats, lazy_copy, terminations

_MODES = ("scale", "zero", "mean")


def discount_from_horizon(horizon: float, tolerance: float = 0.05) -> float:
    """The discount under which a reward that is `horizon` away counts `tolerance` of its worth."""
    return float(fraction("tolerance", tolerance) ** (1 / positive_number("horizon", horizon)))


def enrich_rtg(
    df: pd.DataFrame,
    discount: float,
    value_estimation_mode: Literal["scale", "zero", "mean"] = "scale",
    *,
    time_unit: TimeUnit | None = None,
) -> pd.DataFrame:
    """A copy of `df` with `("rtg0", "cumulative <key>")` for each reward column.

    Args:
        df: an OAR frame. Its rows may come in any order, and keep it.
        discount: per row, or with `time_unit`, per that much elapsed time.
        value_estimation_mode: what stands in for the unseen rest of a truncated episode. "scale"
            divides the sum by 1 - discount ** (rows or time left, this row included), "zero"
            leaves it, and "mean" goes on at the frame's mean reward.
        time_unit: such as "1min" or "1D", or a number where the dates are numbers.
    """
    mode, discount = value_estimation_mode, fraction("discount", discount)
    if mode not in _MODES:
        raise unknown_name("value_estimation_mode", mode, _MODES)
    enriched = lazy_copy(OARSchema.validate(df, inplace=True))
    rewards = columns_of(df, "rew1")
    if df.empty:
        for key in rewards:
            enriched["rtg0", f"cumulative {key}"] = np.zeros(0)
        return enriched

    dates = EpisodeDates.of(df)
    terminated = terminations(df)[dates.order]
    truncated = dates.last & ~terminated
    durations = None if time_unit is None else dates.durations(time_unit)
    estimating = mode != "zero" and truncated.any()
    if estimating and discount == 1:
        raise InputError(
            "without a discount, the rest of a truncated episode has no finite worth: "
            'give a discount below 1, or value_estimation_mode="zero"'
        )

    def summed(amounts: Array, gamma: float, ahead: Array | None = None) -> Array:
        sums: Array = returns_to_go(
            amounts, terminated, truncated, durations=durations, gamma=gamma, next_values=ahead
        )
        return sums

    spans = np.ones(len(df)) if durations is None else durations
    seen = np.ones(1)
    if estimating and mode == "scale":
        seen = lost_share(discount, summed(spans, 1))
        # Where no time is left there is no rate to scale by, and the sum stands.
        seen[(seen == 0) | (summed(terminated.astype(float), 1) > 0)] = 1
    for key, column in rewards.items():
        amounts, ahead = floats(column)[dates.order], None
        if estimating and mode == "mean":
            ahead = np.full(
                len(df), amounts.mean() / (lost_share(discount, spans).mean() or np.inf)
            )
        returns = summed(amounts, discount, ahead) / seen
        enriched["rtg0", f"cumulative {key}"] = dates.unsorted(returns)
    return enriched


def lost_share(discount: float, spans: Array) -> Array:
    """1 - discount ** spans, to full precision however near 1 the discount is."""
    lost: Array = -np.expm1(spans * log_of(discount))
    return lost
