"""Textbook rules, for one observation or a batch. The defaults are the best for the default env."""

from typing import Any

import numpy as np

from sojourn.core.nested import Array

MAX_ORDER = 20  # four periods' mean demand


def base_stock(obs: Array, mask: Array | None = None, level: float = 25) -> Any:
    """Order what brings the stock and the orders under way up to `level`."""
    return capped_base_stock(obs, mask, level, cap=MAX_ORDER)


def capped_base_stock(
    obs: Array, mask: Array | None = None, level: float = 26, cap: float = 5
) -> Any:
    """As `base_stock`, but order no more than `cap` at a time. Orders are rounded."""
    shortfall = np.minimum(round(level) - obs.sum(axis=-1), min(round(cap), MAX_ORDER))
    return np.maximum(shortfall, 0).astype(np.int64)
