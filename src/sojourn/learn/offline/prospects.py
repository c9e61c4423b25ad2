"""What a fitted policy expects in each of its situations, and how much of the log says so."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from sojourn.core.nested import Array
from sojourn.learn.offline.similarity import Features, Metric
from sojourn.learn.offline.situations import Situations, neighbours_among

_ALIKE = 0.25  # the distance, for each amount observed, within which situations count as alike
_SLACK = 1.5  # how much farther than the log's own a new state may lie from its situation


class Prospects(NamedTuple):
    """An entry for each situation."""

    value: Array  # of the policy from there on
    gain: Array  # over the logged behaviour from there on
    support: Array  # how many logged decisions took the policy's action in situations like it
    points: Array  # where a typical state lies
    reach: Array  # a state that is farther from that is like none in the log
    metric: Metric

    @classmethod
    def of(
        cls,
        situations: Situations,
        advised: Array,
        values: tuple[Array, Array],
        states: Array,
        taken: Array,
    ) -> Self:
        """`values` are the policy's and the log's. `states` and `taken` are the whole log's."""
        metric, points = situations.metric, situations.metric(states)
        support, radius = np.zeros(len(advised), np.int64), np.zeros(len(advised))
        for number in np.intersect1d(advised, taken):
            alike, here = points[taken == number], advised == number
            near = neighbours_among(alike, situations.points[here], metric.dimensions)
            surrounding = np.where(near.outlying(metric.dimensions) < 1, near.reach * 1.001, 0)
            radius[here] = np.maximum(surrounding, _ALIKE * np.sqrt(metric.dimensions) + 1e-9)
            support[here] = KDTree(alike).query_ball_point(
                situations.points[here], radius[here], return_length=True
            )
        own = situations.of(states)
        np.maximum.at(radius, own, np.linalg.norm(points - situations.points[own], axis=1))
        new, logged = values
        return cls(new, new - logged, support, situations.points, _SLACK * radius, metric)

    def support_for(self, states: Array, situation: Array) -> Array:
        """A situation's box may reach into a gap of the log, where there is none."""
        distance = np.linalg.norm(self.metric(states) - self.points[situation], axis=1)
        support: Array = self.support[situation] * (distance <= self.reach[situation])
        return support

    def to_arrays(self) -> dict[str, Array]:
        fields = self._asdict() | self.metric._asdict() | self.metric.features._asdict()
        return {name: field for name, field in fields.items() if isinstance(field, np.ndarray)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        features = Features._make(arrays[name] for name in Features._fields)
        metric = Metric(features, *(arrays[name] for name in Metric._fields[1:]))
        return cls._make([*(arrays[name] for name in cls._fields[:-1]), metric])
