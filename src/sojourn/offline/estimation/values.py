"""Values of states, from the Markov chain that logged decisions form between cells of states."""

from typing import NamedTuple, Self

import numpy as np

from sojourn.core.nested import Array
from sojourn.offline.estimation.models import Partition, regression_tree
from sojourn.offline.estimation.rows import Rows

_REFINEMENTS = 3
_LEAK = 1e-10  # keeps a loop without a discount solvable


class AtStates(NamedTuple):
    """Something for each row's state, and for the state that it led to."""

    now: Array
    next: Array

    def plus(self, other: Self) -> Self:
        return type(self)(self.now + other.now, self.next + other.next)


def td_errors(rows: Rows, values: AtStates) -> Array:
    errors: Array = rows.reward + rows.onward * values.next - values.now
    return errors


class Chain:
    """From each cell, the next step is one of its logged decisions, drawn by `weight`.

    Attributes:
        share: the chance of each row, within its cell.
        is_empty: the cells that have no row of any weight. The chain ends there.
    """

    def __init__(self, cells: AtStates, weight: Array, onward: Array) -> None:
        self._cells, count = cells, max(cells.now.max(), cells.next.max()) + 1
        totals = np.bincount(cells.now, weight, count)
        self.is_empty = totals == 0
        self.share = weight / np.where(self.is_empty, 1, totals)[cells.now]
        moves = np.bincount(cells.now * count + cells.next, self.share * onward, count * count)
        self._system = np.eye(count) - (1 - _LEAK) * moves.reshape(count, count)

    def values(self, reward: Array) -> AtStates:
        mean_reward = np.bincount(self._cells.now, self.share * reward, len(self._system))
        values = np.linalg.solve(self._system, mean_reward)
        return AtStates(values[self._cells.now], values[self._cells.next])

    def visits(self, starts: Array) -> Array:
        """The discounted visits to each cell, in an episode that begins at one of these rows."""
        opening = np.bincount(self._cells.now[starts], minlength=len(self._system)) / starts.sum()
        return np.linalg.solve(self._system.T, opening)


def value_tree(rows: Rows, weight: Array) -> tuple[Partition, AtStates]:
    """Cells of like value under the log's own behaviour, and those values.

    Each round divides the states by the last round's targets, and solves that chain exactly.
    """
    used, target = weight > 0, rows.returns()
    for _ in range(_REFINEMENTS):
        partition = regression_tree(rows.inputs[used], np.column_stack([target, rows.reward])[used])
        cells = AtStates(partition(rows.inputs), partition(rows.next_inputs))
        values = Chain(cells, weight, rows.onward).values(rows.reward)
        target = rows.reward + rows.onward * values.next
    return partition, values
