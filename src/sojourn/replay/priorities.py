"""A sum tree, for drawing rows in proportion to their priority (Schaul et al., 2016)."""

import numpy as np

from sojourn.core.jit import kernel
from sojourn.core.nested import Array

_FAN = 8  # children of a node: one cache line of float64


class SumTree:
    """Parents are summed afresh from their children, so rounding errors never build up."""

    def __init__(self, capacity: int) -> None:
        sizes = [-(-capacity // _FAN) * _FAN]
        while sizes[0] > _FAN:
            sizes.insert(0, -(-sizes[0] // _FAN**2) * _FAN)
        self._level_starts = np.cumsum([0, *sizes[:-1]])
        self._nodes = np.zeros(sum(sizes))

    @property
    def total(self) -> float:
        return float(self._nodes[:_FAN].sum())

    def set(self, rows: Array, weights: Array) -> None:
        _set(self._nodes, self._level_starts, rows, weights)

    def find(self, targets: Array) -> tuple[Array, Array]:
        """The rows at which the running sum of weights passes each target, and their weights."""
        rows = _find(self._nodes, self._level_starts, targets)
        return rows, self._nodes[rows + self._level_starts[-1]]


@kernel
def _set(nodes: Array, level_starts: Array, rows: Array, weights: Array) -> None:
    places = rows.copy()
    for i in range(len(rows)):
        nodes[level_starts[-1] + rows[i]] = weights[i]
    for level in range(len(level_starts) - 1, 0, -1):
        for i in range(len(places)):
            places[i] //= _FAN
            siblings, total = level_starts[level] + places[i] * _FAN, 0.0
            for child in range(_FAN):
                total += nodes[np.uintp(siblings + child)]
            nodes[level_starts[level - 1] + places[i]] = total


@kernel
def _find(nodes: Array, level_starts: Array, targets: Array) -> Array:
    places, remaining = np.zeros(len(targets), np.int64), targets.copy()
    for start in level_starts:
        for i in range(len(targets)):
            siblings = places[i] * _FAN
            chosen, before, running = 0, 0.0, 0.0
            for child in range(_FAN):
                weight = nodes[np.uintp(start + siblings + child)]
                # The last child that starts in time and has weight: rounding cannot pick a zero.
                takes = (running <= remaining[i]) & (weight > 0)
                chosen, before = (child, running) if takes else (chosen, before)
                running += weight
            places[i] = siblings + chosen
            remaining[i] -= before
    return places
