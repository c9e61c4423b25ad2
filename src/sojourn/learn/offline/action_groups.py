"""Any kind of action as one of a few groups, so that it can be counted and compared."""

import numpy as np
from scipy.spatial.distance import cdist

from sojourn.core.nested import Array
from sojourn.learn.offline.rows import distinct

MAX_GROUPS = 64


class ActionGroups:
    """A group has one set of choices, and controls that are close together.

    Attributes:
        choices: those of each group.
        centres: the mean of each group's controls, in standard deviations.
        count: how many groups there are. An action too rare to have one is given this number.
    """

    def __init__(self, choices: Array, controls: Array) -> None:
        examples, kinds = distinct(choices)
        sizes = np.bincount(kinds)
        self._spread = np.where(np.ptp(controls, axis=0) > 0, controls.std(axis=0), 1)
        width = controls.shape[1]
        commonest = np.argsort(-sizes, kind="stable")[: MAX_GROUPS // (4 if width else 1)]
        centres = []
        for kind in commonest:
            most = min(round(sizes[kind] ** (1 / 3)), 24) * min(width, 3)
            points = controls[kinds == kind] / self._spread
            centres.append(_centres(points, min(most, MAX_GROUPS // len(commonest))))
        self.choices = choices[examples[commonest]].repeat(list(map(len, centres)), axis=0)
        self.centres = np.concatenate(centres)
        self.count = len(self.centres)

    def __call__(self, choices: Array, controls: Array) -> Array:
        examples, kinds = distinct(np.column_stack([choices, controls]))
        distances = cdist(controls[examples] / self._spread, self.centres)
        distances[(choices[examples, None] != self.choices).any(axis=2)] = np.inf
        groups = np.where(np.isinf(distances.min(axis=1)), self.count, distances.argmin(axis=1))
        return groups[kinds]

    @property
    def has_controls(self) -> bool:
        return bool(self.centres.shape[1])

    def points(self) -> Array:
        """Coordinates in which groups that should be worth much the same lie close together."""
        hot = [column[:, None] == np.unique(column) for column in self.choices.T]
        return np.column_stack([*(2.0 * flags for flags in hot), self.centres])

    def allowed(self, mask: Array, branches: Array) -> Array:
        """For each row of `mask`, the groups that it allows."""
        return np.asarray(mask[:, self.choices + branches.cumsum() - branches].all(axis=2))


def _centres(points: Array, most: int) -> Array:
    from sklearn.cluster import KMeans  # slow to import, and only fitting needs it

    points = points[:: len(points) // 10_000 + 1]
    examples, kinds = distinct(points)
    if len(examples) <= max(most, 1):
        return points[examples]
    means = KMeans(most, n_init=1, max_iter=30, random_state=0)
    centres: Array = means.fit(points[examples], sample_weight=np.bincount(kinds)).cluster_centers_
    return centres
