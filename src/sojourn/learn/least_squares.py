"""The regressions of the natural actor-critic. `weighed` is `units`, each row times its weight."""

from functools import reduce

import numpy as np

from sojourn.core.jit import kernel
from sojourn.core.nested import Array

_FEW_CHOICES = 4  # with more, neighbours are taken to be alike, as amounts are
_MOST_ITERATIONS = 30


def ridge_fit(inputs: Array, targets: Array, ridge: float = 1.0) -> Array:
    inputs = inputs.astype(float)
    return np.linalg.solve(inputs.T @ inputs + ridge * np.eye(inputs.shape[1]), inputs.T @ targets)


def lstd_system(weighed: Array, drops: Array, sums: Array, decay: Array) -> Array:
    """A and then b, of LSTD(lambda)'s equations A w = b (Boyan, 2002).

    `drops` are each row's units less the discounted ones that follow, and `decay` is what its
    trace keeps for the next row.
    """
    traces = _traces(weighed, decay.astype(np.float32))
    return np.column_stack([traces.T @ drops, sums @ traces])


@kernel
def _traces(units: Array, decay: Array) -> Array:
    traces = units.copy()
    for row in range(1, len(units)):
        for i in range(units.shape[1]):
            traces[row, i] += decay[row - 1] * traces[row - 1, i]
    return traces


def similarity_of_actions(branches: Array) -> Array:
    """A prior covariance between joint actions: those that share a part are alike."""

    def of_part(count: int) -> Array:
        if count <= _FEW_CHOICES:
            return 0.4 * np.eye(count) + 0.6
        gaps = np.subtract.outer(np.arange(count), np.arange(count)) / (count / 4)
        return 0.1 * np.eye(count) + 0.9 * np.exp(-(gaps**2) / 2)

    return reduce(np.kron, map(of_part, branches.tolist()))


def fit_by_action(
    units: Array, weighed: Array, actions: Array, targets: Array, prior: Array
) -> Array:
    """Weights for each action, whose rows predict their targets. `prior` is the ridge between them.

    Conjugate gradients solve it, helped by the exact solution if all actions met the same states.
    """
    from scipy.sparse.linalg import LinearOperator, cg

    shape = count, size = len(prior), units.shape[1]
    grams, moments = np.zeros((count, size, size), np.float32), np.zeros(shape)
    for action in np.unique(actions):
        own = weighed[rows := np.flatnonzero(actions == action)]
        grams[action], moments[action] = own.T @ units[rows], np.float32(targets[rows]) @ own
    variances, axes = np.linalg.eigh(grams.sum(axis=0))
    roots = (np.bincount(actions, minlength=count) / len(actions) + 1e-4)[:, None] ** -0.5
    stiffness, modes = np.linalg.eigh(roots * prior * roots.T)
    modes, scale = roots * modes, 1 / (variances.clip(0) + stiffness[:, None])

    def times(flat: Array) -> Array:
        weights = flat.reshape(shape)
        return np.ravel(np.matvec(grams, weights.astype(np.float32)) + prior @ weights)

    def nearly_solve(flat: Array) -> Array:
        return np.ravel(modes @ (modes.T @ flat.reshape(shape) @ axes * scale) @ axes.T)

    system, helper = (LinearOperator((moments.size,) * 2, f) for f in (times, nearly_solve))
    solution: Array = cg(system, moments.ravel(), M=helper, rtol=1e-3, maxiter=_MOST_ITERATIONS)[0]
    return solution.reshape(shape)
