"""Action values as a Gaussian process, fitted by value iteration.

    Q(s, a) = f(s) + sum over p of psi_p(a) * f_p(s)

Each function is a sum of smooth basis functions of the state. How much each level of detail may
vary is learned from the evidence (MacKay, 1992), so a rare action gets a simple model of how it
differs from the others, and a common one a detailed model.
"""

from collections.abc import Callable
from itertools import combinations_with_replacement, pairwise

import numpy as np
from scipy import linalg, sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import kmeans_plusplus

from sojourn.core.nested import Array
from sojourn.learn.offline.action_groups import ActionGroups
from sojourn.learn.offline.rows import Rows, distinct

_MAX_FUNCTIONS, _MAX_OWN_WEIGHTS = 200, 600
_BANDS = [1, 4, 12, 40]  # of basis functions, from smooth to detailed, each with its own prior
_PRIOR_SHARE, _PRIOR_COUNT = 0.05, 0.5  # the hyperprior: a share of the variance, and its weight
_MAX_SWEEPS = 250
_REFITS = (0, 1, 3, 7, 15, 31, 63)  # the sweeps at which the priors and the noise are learned


class States:
    """The different states of some rows, and a smooth basis over them.

    Attributes:
        points: where each different state lies.
        now: which of them each row is in.
        following: which it leads to.
        basis: the basis functions at each. The first is constant.
    """

    def __init__(self, now: Array, following: Array) -> None:
        both = np.concatenate([now, following])
        examples, kinds = distinct(both)
        self.points = both[examples]
        self.now, self.following = np.split(kinds, 2)
        most = int(np.clip(2 * np.sqrt(len(now)), 48, _MAX_FUNCTIONS))
        self.basis_at = smooth_basis(self.points, most if len(examples) <= most else most * 2 // 3)
        self.basis = self.basis_at(self.points)


def smooth_basis(points: Array, most: int) -> Callable[[Array], Array]:
    """A constant, and the main eigenfunctions of a Matérn kernel, smoothest first."""
    some = points[:: len(points) // 4000 + 1]
    centres = some if len(some) <= most else kmeans_plusplus(some, most, random_state=0)[0]
    length = max(1.5 * np.sqrt(centres.var(axis=0).sum()), 1e-9)

    def kernel(at: Array) -> Array:
        scaled = cdist(at, centres) * (np.sqrt(3) / length)
        similarity: Array = (1 + scaled) * np.exp(-scaled)
        return similarity

    gram = kernel(centres)
    mean = gram.mean(axis=0)
    variances, axes = np.linalg.eigh(gram - mean - mean[:, None] + mean.mean())
    kept = np.flatnonzero(variances > 1e-9)[::-1]
    projection = axes[:, kept] / np.sqrt(variances[kept])
    return lambda at: np.column_stack([np.ones(len(at)), (kernel(at) - mean) @ projection])


class ValueModel:
    """Q over `states`, from the complete ones among `rows`, whose actions are in `group`."""

    def __init__(self, rows: Rows, states: States, group: Array, groups: ActionGroups | None):
        """Without `groups`, all actions are taken as one."""
        self._states, used = states, rows.complete
        self._reward, self._factor = rows.reward[used], rows.factor[used]
        self._now, self._following, self._group = (
            states.now[used],
            states.following[used],
            group[used],
        )
        self._sizes = np.bincount(self._group, minlength=groups.count + 1 if groups else 1)
        self._psi, self._widths, families = _action_basis(
            groups, self._sizes, states.basis.shape[1]
        )
        self._blocks = [slice(a, b) for a, b in pairwise([0, *np.cumsum(self._widths)])]
        self._part = np.arange(len(self._widths)).repeat(self._widths)
        self._function = np.concatenate([np.arange(width) for width in self._widths])
        bands = np.digitize(self._function, _BANDS) + (len(_BANDS) + 1) * families[self._part]
        self._band = np.unique(bands, return_inverse=True)[1]

        cell_of, self._cell = distinct(np.column_stack([self._group, self._now]))
        shape = len(self._sizes), len(states.points)
        where = self._group[cell_of], self._now[cell_of]
        self._sums = sparse.csr_array((np.bincount(self._cell) * 1.0, where), shape)
        self._grams = np.array([self._gram_of(g) for g in range(len(self._sizes))])
        self._noise, self._prior = np.ones(len(self._sizes)), np.ones(self._band.max() + 1)
        self._coefficients = np.zeros((states.basis.shape[1], len(self._widths)))
        self._covariance = np.eye(len(self._part))

        longest = 50 / max(1 - self._factor.mean(), 1e-9) * abs(self._reward).max()
        self._bounds = np.clip(rows.take(used).value_bounds(), -longest, longest)

    def solve(self, ahead: Callable[[bool], Array]) -> None:
        """Iterate to the fixed point.

        `ahead` gives the value of each complete row's next state under the model as it is. Its
        argument says whether the model's uncertainty has changed since it was last called.
        """
        values = np.zeros(len(self._reward))
        for sweep in range(_MAX_SWEEPS):
            targets = self._reward + self._factor * values
            self._fit(targets, refit=sweep in _REFITS)
            fresh = ahead(sweep in _REFITS)
            # The level of all values would settle only at the rate of the discount.
            lack = (self._factor * (fresh - values)).mean() / max(1 - self._factor.mean(), 1e-9)
            fresh = np.clip(fresh + 0.5 * lack, *self._bounds)
            change, values = abs(fresh - values).mean(), fresh
            if sweep > _REFITS[3] and change <= 1e-4 * (targets.std() + 1e-6 * abs(targets).max()):
                break

    def values(self, states: Array, group: Array) -> Array:
        """Q for pairs of one of the different states and a group."""
        parts = (self._states.basis @ self._coefficients)[states]
        values: Array = np.einsum("np,np->n", parts, self._psi[group])
        return values

    def table(self, basis: Array) -> Array:
        """Q for every group, in each of the states that have this basis."""
        table: Array = basis @ self._coefficients @ self._psi.T
        return table

    def doubts(self, basis: Array, mix: Array) -> Array:
        """The standard error of each group's advantage over the `mix` of groups, in each state."""
        count = len(self._widths)
        covariance = np.zeros((len(basis), count, count))
        for p, q in combinations_with_replacement(range(1, count), 2):
            block = self._covariance[self._blocks[p], self._blocks[q]]
            left, right = basis[:, : self._widths[p]], basis[:, : self._widths[q]]
            covariance[:, p, q] = covariance[:, q, p] = np.einsum("lm,lm->l", left @ block, right)
        contrast = self._psi - (mix @ self._psi)[:, None]
        doubts: Array = np.sqrt(abs((contrast @ covariance * contrast).sum(axis=2)))
        return doubts

    def _gram_of(self, group: int) -> Array:
        cells = slice(*self._sums.indptr[group : group + 2])
        basis = self._states.basis[self._sums.indices[cells]]
        gram: Array = basis.T * self._sums.data[cells] @ basis
        return gram

    def _fit(self, targets: Array, *, refit: bool) -> None:
        level, spread = targets.mean(), targets.std() or 1.0
        scaled = (targets - level) / spread  # priors and noise are in these units
        self._sums.data = np.bincount(self._cell, scaled)
        sums = self._sums @ self._states.basis
        for _ in range(2 if refit else 0):
            precision = self._data_precision() + np.diag(1 / self._prior[self._band])
            precision[0, 0] -= 0.99 / self._prior[0]  # the level is all but free
            self._inverse = linalg.cho_solve(linalg.cho_factor(precision), np.eye(len(precision)))
            self._used_noise = self._noise
            self._learn_variances(scaled, self._weights(sums))
        self._weights(sums)
        self._covariance = self._inverse * spread**2 if refit else self._covariance
        self._coefficients *= spread
        self._coefficients[0, 0] += level

    def _weights(self, sums: Array) -> Array:
        by_part = (self._psi / self._used_noise[:, None]).T @ sums
        weights: Array = self._inverse @ by_part[self._part, self._function]
        self._coefficients[self._function, self._part] = weights
        return weights

    def _data_precision(self) -> Array:
        precision = np.zeros((len(self._part),) * 2)
        for p, q in combinations_with_replacement(range(len(self._widths)), 2):
            shares = self._psi[:, p] * self._psi[:, q] / self._noise
            grams = self._grams[np.flatnonzero(shares), : self._widths[p], : self._widths[q]]
            block = np.tensordot(shares[shares != 0], grams, 1)
            precision[self._blocks[p], self._blocks[q]] = block
            precision[self._blocks[q], self._blocks[p]] = block.T
        return precision

    def _learn_variances(self, scaled: Array, weights: Array) -> None:
        determined = np.bincount(self._band, 1 - np.diag(self._inverse) / self._prior[self._band])
        squares = np.bincount(self._band, weights**2) + _PRIOR_COUNT * _PRIOR_SHARE
        self._prior = np.minimum(squares / (np.maximum(determined, 0) + _PRIOR_COUNT), 1e5)
        errors = (scaled - self.values(self._now, self._group)) ** 2
        errors *= len(errors) / max(len(errors) - determined.sum(), 1)
        # A rare action is taken to be about as noisy as the others, until it shows otherwise.
        noise = np.bincount(self._group, errors, len(self._sizes)) + 4 * errors.mean()
        self._noise = np.maximum(noise / (self._sizes + 4), 1e-4)


def _action_basis(
    groups: ActionGroups | None, sizes: Array, functions: int
) -> tuple[Array, Array, Array]:
    """psi for each group; and for each of its parts, its number of functions and its priors."""
    if groups is None:
        return np.ones((1, 1)), np.array([functions]), np.zeros(1, np.int64)
    if groups.has_controls:
        points = groups.points()
        own = smooth_basis(points, groups.count)(points)[:, 1 : 5 + 2 * points.shape[1]][:, :24]
        own = np.vstack([own, np.zeros(own.shape[1])])
        wanted = functions / (1 + np.arange(own.shape[1]) // 2)
        families = 1 + np.digitize(np.arange(own.shape[1]), [1, 2, 4, 8])
    else:
        own, wanted = np.eye(len(sizes))[:, :-1], np.minimum(sizes[:-1] / 2, functions)
        families = 1 + np.arange(groups.count)
    widths = np.ceil(wanted * min(_MAX_OWN_WEIGHTS / (wanted.sum() or 1), 1)).clip(1, functions)
    psi = np.column_stack([np.ones(len(sizes)), own])
    return psi, np.array([functions, *widths], np.int64), np.array([0, *families])
