"""Logged decisions as plain numbers."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.stats import rankdata

from sojourn.core.nested import Array
from sojourn.core.returns import returns_to_go


class Rows(NamedTuple):
    """Episodes, one after another. A state has a column for each number observed."""

    state: Array
    inputs: Array  # the state's features
    next_inputs: Array
    choices: Array
    controls: Array
    group: Array  # of the action
    allowed: Array  # the groups that the mask allows
    mask: Array | None
    reward: Array  # discounted to the decision's start
    duration: Array
    factor: Array  # the weight of what follows; 0 after a termination
    episode: Array  # rising, with gaps; few episodes are cut into pieces that count as episodes
    is_start: Array  # the rows whose value is wanted
    date: Array
    follow_up: Array  # the time from the decision to the export
    is_open: Array  # the decision was still running at the export
    weight: Array  # how many decisions it stands for; 0 if the log does not show its outcome
    position: Array  # in the log

    @property
    def size(self) -> int:
        return len(self.reward)

    @property
    def is_first(self) -> Array:
        first: Array = np.diff(self.episode, prepend=-1) != 0
        return first

    @property
    def onward(self) -> Array:
        """The weight of the next state's value. An open decision has no next state."""
        onward: Array = self.factor * ~self.is_open
        return onward

    def take(self, rows: Array) -> Self:
        columns: list[Any] = [None if column is None else column[rows] for column in self]
        return type(self)(*columns)

    def with_features(self, kept: Array) -> Self:
        """Without any, there is one constant."""
        inputs = (
            x[:, kept] if len(kept) else 0 * x[:, :1] for x in (self.inputs, self.next_inputs)
        )
        return self._replace(inputs=next(inputs), next_inputs=next(inputs))

    def actions(self) -> Array:
        """A flag for each choice, and the rank of each control as a share."""
        flags = [column[:, None] == np.unique(column) for column in self.choices.T]
        return np.column_stack([*flags, rankdata(self.controls, axis=0) / self.size])

    def returns(self) -> Array:
        """What the log shows of each decision's discounted return."""
        last, lost = np.roll(self.is_first, -1), -np.log2(np.maximum(self.factor, 1e-300))
        sums: Array = returns_to_go(self.reward, last, last & False, durations=lost, gamma=0.5)
        return sums

    def value_bounds(self) -> tuple[float, float]:
        """No policy that keeps to these decisions is worth less or more than to repeat one."""
        with np.errstate(divide="ignore", invalid="ignore"):
            repeated = np.nan_to_num(self.reward / (1 - self.factor), posinf=np.inf, neginf=-np.inf)
        repeated = np.append(repeated, self.reward[self.is_open])
        return float(repeated.min()), float(repeated.max())


def distinct(points: Array) -> tuple[Array, Array]:
    """The position of one row of each kind, and each row's kind. Quicker than `np.unique`."""
    kinds = np.zeros(len(points), np.int64)
    for column in points.T:
        values, codes = np.unique(column, return_inverse=True)
        kinds = np.unique(kinds * len(values) + codes, return_inverse=True)[1]
    return np.unique(kinds, return_index=True)[1], kinds


def members_of(kinds: Array) -> list[Array]:
    """The positions of each kind that occurs, in the order of the kinds."""
    order = np.argsort(kinds, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1) if len(kinds) else []


def group_means(kinds: Array, values: Array) -> Array:
    """For each row, the mean of each column of `values` over the rows of its kind."""
    sums = np.column_stack([np.bincount(kinds, column) for column in values.T])
    means: Array = sums[kinds] / np.bincount(kinds)[kinds, None]
    return means
