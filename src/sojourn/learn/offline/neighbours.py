"""The logged decisions that are nearest to a situation, and whether they surround it."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from sojourn.core.nested import Array


class Neighbours(NamedTuple):
    """For each situation, some places where the log has decisions, nearest first."""

    place: Array
    decisions: Array  # how many are there; 0 for a place that is not needed
    offset: Array  # from the situation
    distance: Array

    @classmethod
    def find(cls, places: Array, counts: Array, situations: Array, least: int) -> "Neighbours":
        """The nearest places that hold `least` decisions, and those that are no farther."""
        tried = list(range(1, min(least + 2, len(places)) + 1))
        distance, place = KDTree(places).query(situations, tried)
        count = counts[place]
        needed = count.cumsum(axis=1) - count < least
        reach = (distance * needed).max(axis=1, keepdims=True)
        count = count * (distance <= reach * 1.001)
        return cls(place, count, places[place] - situations[:, None], distance)

    @property
    def shares(self) -> Array:
        shares: Array = self.decisions / self.decisions.sum(axis=1, keepdims=True)
        return shares

    @property
    def reach(self) -> Array:
        reach: Array = (self.distance * (self.decisions > 0)).max(axis=1)
        return reach

    def outlying(self, dimensions: int) -> Array:
        """How far each situation lies outside its neighbours: under 1 if it is among them.

        This is its squared Mahalanobis distance from them, over that of a point at the edge of an
        even spread. It is large just beyond the threshold of a fixed rule, however near that is.
        """
        shares = self.shares[:, :, None]
        mean = (shares * self.offset).sum(axis=1, keepdims=True)
        spread = np.sqrt(shares) * (self.offset - mean)
        slack = ((0.1 * self.reach) ** 2 + 1e-12)[:, None, None]
        covariance = spread.mT @ spread + slack * np.eye(mean.shape[2])
        squared = (mean @ np.linalg.solve(covariance, mean.mT))[:, 0, 0]
        same = (self.decisions * (self.distance == 0)).sum(axis=1)
        return np.where(same >= 3, 0, squared / (2 + 0.5 * max(dimensions, 1)))

    def in_a_gap(self, dimensions: int) -> Array:
        """True where all the neighbours are about equally far, as on the shores of a gap."""
        gap: Array = self.distance[:, 0] > 0.6 ** (1 / max(dimensions, 1)) * self.reach
        return gap
