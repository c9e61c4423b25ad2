"""Any kind of action as one of a few groups, so that it can be counted and compared."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from sojourn.core.nested import Array
from sojourn.offline.estimation.rows import distinct

MAX_GROUPS = 64
_ROWS_FOR_A_GROUP = 400  # on average, so that its held-out half can carry a claim
_CLUSTERED_ROWS = 10_000


class ActionGroups:
    """A group has one set of choices, and controls that are close together.

    Attributes:
        choices: those of each group.
        centres: the mean of each group's controls.
        spread: the standard deviation of each control.
        count: how many groups there are. An action too rare to have one is given this number.
    """

    def __init__(self, choices: Array, controls: Array) -> None:
        examples, kinds = distinct(choices)
        sizes, width = np.bincount(kinds), controls.shape[1]
        self.spread = np.where(np.ptp(controls, axis=0) > 0, controls.std(axis=0), 1)
        commonest = np.argsort(-sizes, kind="stable")[: MAX_GROUPS // (4 if width else 1)]
        centres = []
        for kind in commonest:
            # The usual rate at which a kernel narrows, for a smooth function of the controls.
            rate = round(sizes[kind] ** (width / (width + 3)))
            most = min(rate, max(sizes[kind] // _ROWS_FOR_A_GROUP, 4), MAX_GROUPS // len(commonest))
            centres.append(_centres(controls[kinds == kind] / self.spread, most) * self.spread)
        self.choices = choices[examples[commonest]].repeat(list(map(len, centres)), axis=0)
        self.centres = np.concatenate(centres)
        self.count = len(self.centres)

    def __call__(self, choices: Array, controls: Array) -> Array:
        examples, kinds = distinct(np.column_stack([choices, controls]))
        distances = cdist(controls[examples] / self.spread, self.centres / self.spread)
        distances[(choices[examples, None] != self.choices).any(axis=2)] = np.inf
        groups = np.where(np.isinf(distances.min(axis=1)), self.count, distances.argmin(axis=1))
        return groups[kinds]

    def allowed(self, mask: Array, branches: Array) -> Array:
        """For each row of `mask`, the groups that it allows."""
        return np.asarray(mask[:, self.choices + branches.cumsum() - branches].all(axis=2))


def _centres(points: Array, most: int) -> Array:
    points = points[:: len(points) // _CLUSTERED_ROWS + 1]
    examples, kinds = distinct(points)
    if len(examples) <= most:
        return points[examples]
    means = KMeans(most, n_init=1, random_state=0)
    centres: Array = means.fit(points[examples], sample_weight=np.bincount(kinds)).cluster_centers_
    return centres
