"""What a fitted policy expects in each of its situations, and how much of the log says so."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from sojourn.core.nested import Array
from sojourn.learn.offline.similarity import Features, Metric


class Prospects(NamedTuple):
    """An entry for each situation."""

    value: Array  # of the policy from there on
    gain: Array  # over the logged behaviour from there on
    support: Array  # how many logged decisions took the policy's action in situations like it
    points: Array  # where a typical state lies
    reach: Array  # a state that is farther from that is like none in the log
    metric: Metric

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
