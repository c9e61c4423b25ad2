"""Holding observations against the Box that they are said to come from."""

from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from sojourn.core.nested import Array, Nested, leaves
from sojourn.spaces.names import named_parts
from sojourn.spaces.structure import Space, parts_of


def doubts_about(space: Space, obs: Nested) -> Iterator[tuple[str, str]]:
    """A topic and a sentence for each way in which a batch of observations misfits its space."""
    parts = named_parts(parts_of(space), "the observation")
    for (name, part), values in zip(parts, leaves(obs), strict=True):
        if not isinstance(part, spaces.Box) or not len(values):
            continue
        if values[0].size < 16:  # NumPy is slow along the columns of short rows
            values = np.asfortranarray(values)
        least, most = values.min(axis=0).astype(float), values.max(axis=0).astype(float)
        slack = 1e-5 * np.maximum(abs(least), abs(most))
        for found, outside in [(least, least < part.low - slack), (most, most > part.high + slack)]:
            if (at := _first(outside)) is not None:
                yield (
                    "bounds",
                    (
                        f"{name}{list(at) or ''} was {found[at]:g}, outside the bounds of its "
                        f"Box, {part.low[at]:g} to {part.high[at]:g}; mend it, or widen the space"
                    ),
                )
        if part.dtype.kind == "f" and part.dtype.itemsize < 8 and len(values) >= 100:
            step = np.spacing(abs(values[0])).astype(float)
            is_coarse = (step >= 1) & (most - least <= 4 * step) & (abs(most) < 1e15)
            if (at := _first(is_coarse)) is not None:
                yield (
                    "precision",
                    (
                        f"{name}{list(at) or ''} stays near {most[at]:g}, where {part.dtype} "
                        f"hides a change under {step[at]:g}; declare it as float64"
                    ),
                )


def _first(flags: Array) -> tuple[int, ...] | None:
    return tuple(np.argwhere(flags)[0].tolist()) if flags.any() else None
