"""Fitted-Q evaluation (Le et al., 2019) of a policy, beside the one that made the log.

A network learns the policy's action values on the training episodes. Its last layer is then
solved anew on the held-out episodes, where the fixed point is one linear system. So no luck that
the policy was fitted to flatters it, and each episode's influence on the result is known in
closed form, which gives an interval that covers the error of the fit as well as of the starts.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sojourn.core.estimate import Estimate, estimate_mean
from sojourn.core.nested import Array
from sojourn.learn.offline.networks import Critic, OfflineNetwork
from sojourn.learn.offline.sweeps import Regression, Rows, backed_up, rescaled, sweeps

_SWEEPS = 100
_ROWS_PER_FEATURE = 10
_RIDGE = 0.1


class HeldOut(NamedTuple):
    """Whole episodes, one after another."""

    rows: Rows
    episode: Array  # of each row, counting from 0
    kept: Array  # the discount from the episode's start to each row
    complete: Array  # false on a last row whose outcome the log lacks


class Comparison(NamedTuple):
    """Discounted returns from an episode's start."""

    new: Estimate
    logged: Estimate
    gain: Estimate
    effective_rows: float  # how many held-out decisions the new policy's estimate rests on


def fit_judge(network: OfflineNetwork, log: Rows, rng: np.random.Generator) -> None:
    judge, regression = network.judge, Regression(network.judge)
    for sweep in sweeps(log, _SWEEPS, rng):
        rows, pairs = sweep.rows, sweep.rows.pairs
        ahead = judge.values(_with_own_actions(network, rows.next_state, rows.next_mask))
        targets = rescaled(judge, backed_up(rows, ahead, judge.values(pairs), judge))
        regression.descend(sweep, lambda x, y: (judge.forward(x) - y).square(), pairs, targets)


def compare(network: OfflineNetwork, held_out: HeldOut) -> Comparison:
    rows, episode, kept, complete = held_out
    first = np.flatnonzero(np.diff(episode, prepend=-1))
    last = np.flatnonzero(np.diff(episode, append=-1))
    starts = rows.take(first)
    taken = rows.pairs

    following = _with_own_actions(network, rows.next_state, rows.next_mask)
    new = _FixedPoint(network.judge, rows.take(complete), taken[complete], following[complete])
    openings = _with_own_actions(network, starts.state, starts.mask)
    new_returns, weights = new.samples(openings, np.ones(len(first)), episode[complete])

    # What the logged policy earned is on record. Only the rest of a cut episode needs a model,
    # which takes over at the last row, because no action is known to follow that one.
    cut = np.zeros(rows.size, bool)
    cut[last] = rows.discount[last] > 0
    logged_returns: Array = np.bincount(episode, kept * rows.reward * ~cut)
    if cut.any() and not cut.all():
        known = np.flatnonzero(~cut)
        after = np.minimum(known + 1, rows.size - 1)
        logged = _FixedPoint(network.judge, rows.take(known), taken[known], taken[after])
        logged_returns += logged.samples(taken[last], (kept * cut)[last], episode[known])[0]
    elif cut.all():
        logged_returns += np.nan

    return Comparison(
        new=estimate_mean(new_returns),
        logged=estimate_mean(logged_returns),
        gain=estimate_mean(new_returns - logged_returns),
        effective_rows=float(abs(weights).sum() ** 2 / (np.square(weights).sum() or 1)),
    )


class _FixedPoint:
    """Q = the judge's values + features @ w, with w such that TD errors on `rows` balance."""

    def __init__(self, judge: Critic, rows: Rows, taken: Tensor, following: Tensor) -> None:
        self._judge = judge
        hidden = np.concatenate([judge.last_hidden(taken), judge.last_hidden(following)])
        self._centre = hidden.mean(axis=0)
        variances, axes = np.linalg.eigh(np.cov(hidden, rowvar=False))
        rank = min((variances > 1e-6 * variances[-1]).sum(), rows.size // _ROWS_PER_FEATURE)
        main = slice(len(variances) - rank, None)
        self._whitening = axes[:, main] / np.sqrt(variances[main])

        self._taken = self._features(taken)
        change = self._taken - rows.discount[:, None] * self._features(following)
        errors = rows.reward + rows.discount * judge.values(following) - judge.values(taken)
        system = self._taken.T @ change / rows.size
        # Directions that the held-out rows hardly determine keep the judge's values.
        ridge = _RIDGE * (1 - rows.discount.mean()) * np.sqrt((rank + 1) / rows.size) + 1e-12
        left, singular, right = np.linalg.svd(system)
        self._inverse = (right.T * (singular / (singular**2 + ridge**2))) @ left.T
        self._correction = self._inverse @ (self._taken.T @ errors) / rows.size
        self._errors = errors - change @ self._correction

    def samples(self, pairs: Tensor, factors: Array, episode: Array) -> tuple[Array, Array]:
        """For each episode, factor * Q(pair), plus its rows' influence on the mean of those.

        Also the weight that each row's reward has in that mean.
        """
        features = self._features(pairs)
        values = factors * (self._judge.values(pairs) + features @ self._correction)
        wanted = factors @ features / len(factors)
        weights = self._taken @ (self._inverse.T @ wanted) / len(self._taken)
        influence = np.bincount(episode, weights * self._errors, len(values))
        return values + len(values) * influence, weights

    def _features(self, pairs: Tensor) -> Array:
        whitened = (self._judge.last_hidden(pairs) - self._centre) @ self._whitening
        return np.column_stack([np.ones(len(pairs)), whitened])


def _with_own_actions(network: OfflineNetwork, state: Tensor, mask: Array | None) -> Tensor:
    return torch.cat([state, network.own_actions(state, mask)], dim=1)
