"""Action masks: one flag for each discrete choice, end to end."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sojourn.core.errors import ContractError
from sojourn.core.nested import Array, leaves


def read_mask(mask: Any, width: int) -> Array:
    """One flat array of flags. A MultiDiscrete mask may also come as one array for each choice."""
    is_flat = type(mask) is np.ndarray or (type(mask) is list and mask and isinstance(mask[0], int))
    if not is_flat and isinstance(mask, Sequence | Mapping):
        parts = leaves(dict(mask) if isinstance(mask, Mapping) else tuple(mask))
        mask = np.concatenate([np.zeros(0), *map(np.ravel, parts)])
    flags = np.array(mask, bool).ravel()
    if len(flags) != width:
        raise ContractError(
            f"the action mask has {len(flags)} entries, but the action space has {width} choices"
        )
    return flags


def stack_masks(masks: Sequence[Array | None], width: int) -> Array | None:
    if all(mask is None for mask in masks):
        return None
    return np.array([np.ones(width, bool) if mask is None else mask for mask in masks])
