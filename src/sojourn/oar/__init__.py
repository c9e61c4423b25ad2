"""Logged decisions in pandas: observations, actions and rewards, by episode and date."""

from sojourn.oar.insight import bin_with_quantiles, plot_insight
from sojourn.oar.rtg import discount_from_horizon, enrich_rtg
from sojourn.oar.schemas import SIGNALS, OARSchema, RTGSchema

__all__ = [
    "SIGNALS",
    "OARSchema",
    "RTGSchema",
    "bin_with_quantiles",
    "discount_from_horizon",
    "enrich_rtg",
    "plot_insight",
]
