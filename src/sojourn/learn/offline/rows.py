"""Logged decisions as plain numbers."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from sojourn.core.nested import Array, Nested, leaves
from sojourn.spaces.structure import Space, choices_of, parts_of


class Rows(NamedTuple):
    """Whole episodes, one after another. A state has a column for each number observed."""

    state: Array
    choices: Array
    controls: Array
    reward: Array  # discounted to the decision's start
    factor: Array  # the weight of what follows; 0 after a termination
    next_state: Array
    mask: Array | None
    next_mask: Array | None
    episode: Array  # counting from 0
    kept: Array  # the discount from the episode's start to the decision
    complete: Array  # false on a last row whose outcome the log lacks

    @property
    def size(self) -> int:
        return len(self.reward)

    def take(self, rows: Array) -> Self:
        columns: list[Any] = [None if column is None else column[rows] for column in self]
        taken = type(self)(*columns)
        return taken._replace(episode=np.unique(taken.episode, return_inverse=True)[1])

    def followed_by(self, other: Self) -> Self:
        pairs: Any = zip(
            self, other._replace(episode=other.episode + self.episode[-1] + 1), strict=True
        )
        columns: list[Any] = [None if pair[0] is None else np.concatenate(pair) for pair in pairs]
        return type(self)(*columns)

    def value_bounds(self) -> tuple[float, float]:
        """No policy that keeps to these decisions is worth less or more than to repeat one."""
        with np.errstate(divide="ignore", invalid="ignore"):
            repeated = np.nan_to_num(self.reward / (1 - self.factor), posinf=np.inf, neginf=-np.inf)
        return float(repeated.min()), float(repeated.max())


def side_by_side(obs: Nested) -> Array:
    parts = [leaf.reshape(len(leaf), math.prod(leaf.shape[1:])) for leaf in leaves(obs)]
    return np.concatenate(parts, axis=1, dtype=np.float64)


def label_columns(space: Space) -> Array:
    """For each number of an observation, whether it only names one of several things."""
    parts = leaves(parts_of(space))
    flags = [np.full(math.prod(part.shape), len(choices_of(part)[0]) > 0) for part in parts]
    return np.concatenate(flags)


def distinct(points: Array) -> tuple[Array, Array]:
    """The position of one row of each kind, and each row's kind. Quicker than `np.unique`."""
    kinds = np.zeros(len(points), np.int64)
    for column in points.T:
        values, codes = np.unique(column, return_inverse=True)
        kinds = np.unique(kinds * len(values) + codes, return_inverse=True)[1]
    return np.unique(kinds, return_index=True)[1], kinds
