"""Sharing out a KPI that comes only with an episode's last step, among that episode's decisions.

As one lump it is mere noise to a learner. So it is regressed on the mean over time of simple
features of what was seen and done (Efroni et al., 2021), and each decision bears its own part.
"""

import numpy as np

from sojourn.core.nested import Array, grown
from sojourn.core.transitions import Transitions, by_stream, count_streams
from sojourn.learn.learner import FEW_FEATURES, Problem
from sojourn.policy.scaling import ObservationScaling
from sojourn.spaces.actions import ActionCodec
from sojourn.spaces.candidates import RowIndex
from sojourn.spaces.roles import roles_in

_HINGES = np.array([-np.inf, -0.5, 0.5, 1.25])  # in spreads from the mean
_RIDGE, _KEPT = 1e-3, 0.995  # beside the features' variances; of the past, with each episode


class Redistribution:
    def __init__(self, problem: Problem, tallies: int) -> None:
        self._scaling = ObservationScaling(problem.observation_space)
        self._codec = ActionCodec(problem.action_space)
        self._width = len(_HINGES) * self._scaling.width + self._codec.width
        self._is_dense, self._is_scaled = np.zeros(tallies, bool), False
        self._moments = np.zeros((tallies, self._width + 2, self._width + 2))  # of 1, features, KPI
        self._weights = np.zeros((tallies, self._width + 1))
        self.start_again()

    @staticmethod
    def suits(problem: Problem) -> bool:
        is_plain = not roles_in(problem.observation_space, problem.action_space)
        is_plain &= not isinstance(problem.action_space, RowIndex)
        return is_plain and problem.plain_features <= FEW_FEATURES

    def start_again(self) -> None:
        """The episodes that were under way are gone."""
        self._areas = np.zeros((0, self._width + 1))  # by stream: its time, and each feature's area

    def shared_out(self, batch: Transitions, tallies: Array, length: float) -> Array:
        """`tallies` are as `tallies_in` gives them, and `length` is a scenario's time."""
        self._is_dense |= tallies[~batch.ended, :, 1].any(axis=0)
        if self._is_dense.all() or not length:
            return tallies
        features = self._features(batch)
        self._fit(batch, features * batch.duration[:, None], tallies)
        shares = np.where(self._moments[:, 0, 0] > 0, batch.duration[:, None] / length, 0)
        own = np.stack([features @ self._weights.T * shares, shares], axis=2)
        return np.where(self._is_dense[:, None], tallies, own)

    def _features(self, batch: Transitions) -> Array:
        if not self._is_scaled:
            self._scaling.observe(batch.obs)
            self._is_scaled = True
        seen = np.maximum(self._scaling(batch.obs)[:, :, None], _HINGES).reshape(len(batch), -1)
        (choices, controls), branches = self._codec.encode(batch.action), self._codec.branches
        done = np.zeros((len(batch), branches.sum()))
        np.put_along_axis(done, choices + (branches.cumsum() - branches), 1, axis=1)
        return np.column_stack([np.ones(len(batch)), seen, done, controls])

    def _fit(self, batch: Transitions, areas: Array, tallies: Array) -> None:
        self._areas = grown(self._areas, count_streams(batch.stream))
        order = by_stream(batch.stream)
        is_last = batch.ended[order] | (np.diff(batch.stream[order], append=-1) != 0)
        for rows in np.split(order, np.flatnonzero(is_last)[:-1] + 1):
            own, (totals, weights) = self._areas[batch.stream[rows[-1]]], tallies[rows[-1]].T
            own += areas[rows].sum(axis=0)
            if not batch.ended[rows[-1]]:
                continue
            for index in np.flatnonzero((weights > 0) & ~self._is_dense & (own[0] > 0)):
                case = np.append(own / own[0], totals[index] / weights[index])
                self._moments[index] = _KEPT * self._moments[index] + np.outer(case, case)
            own[:] = 0
        for index in np.flatnonzero(self._moments[:, 0, 0] * batch.ended.any()):
            self._weights[index] = _ridge_weights(self._moments[index])


def _ridge_weights(moments: Array) -> Array:
    """The constant, which is not shrunk, and then the features' weights."""
    means = moments[0, 1:] / moments[0, 0]
    covariance = moments[1:, 1:] / moments[0, 0] - np.outer(means, means)
    own = covariance[:-1, :-1]
    ridge = _RIDGE * (own.diagonal() + own.diagonal().mean()) + 1e-12
    weights = np.linalg.solve(own + np.diag(ridge), covariance[:-1, -1])
    return np.append(means[-1] - means[:-1] @ weights, weights)
