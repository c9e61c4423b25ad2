"""The Gymnasium spaces that Sojourn supports, and the arrays that hold their values."""

from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Layout, Leaf, Nested, leaves, map_leaves
from sojourn.core.ragged import Ragged
from sojourn.spaces.candidates import RowIndex, Rows

Space: TypeAlias = spaces.Space[Any]


def parts_of(space: Space) -> Nested:
    """The simple spaces within `space`, in plain dicts and tuples."""
    if isinstance(space, spaces.Dict):
        return {key: parts_of(part) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(parts_of(part) for part in space.spaces)
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return space
    if isinstance(space, Rows):
        return space
    raise InputError(
        f"the space {space} is not supported; "
        "use Box, Discrete, MultiDiscrete or MultiBinary, alone or in a Dict or Tuple, "
        "or sojourn.Candidates"
    )


def layout_of(space: Space) -> Layout:
    return Layout(map_leaves(_leaf_of, parts_of(space)))


def _leaf_of(part: Any) -> Leaf:
    if isinstance(part, Rows):
        return Ragged(np.dtype(object), (), part.width)
    return Leaf(np.dtype(part.dtype), part.shape)


def choices_of(part: Space) -> tuple[Array, Array]:
    """How many values each element of a simple space takes, and the first.

    Empty for a Box, and for the index of a candidate, whose number no space knows.
    """
    if isinstance(part, spaces.Discrete) and not isinstance(part, RowIndex):
        return np.array([part.n], np.int64), np.array([part.start], np.int64)
    if isinstance(part, spaces.MultiDiscrete):
        return part.nvec.astype(np.int64).ravel(), part.start.astype(np.int64).ravel()
    count = int(np.prod(part.shape)) if isinstance(part, spaces.MultiBinary) else 0
    return np.full(count, 2, np.int64), np.zeros(count, np.int64)


def branches_of(action_space: Space) -> Array:
    """The size of each discrete choice in an action. A mask holds their flags end to end."""
    return np.concatenate([choices_of(part)[0] for part in leaves(parts_of(action_space))])
