"""Exact average costs of the criss-cross network, written without any of Sojourn's code.

A state is the jobs of classes 1, 2 and 3. Action 0 serves class 1, and action 1 class 3. Arrivals
are turned away while the network holds `cut` jobs, which the default makes too rare to matter.
"""

from functools import cache

import numba
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, bicgstab

# Dai and Gluzman's, but for BH, where they give 15.228 and value iteration finds less.
OPTIMA = {"IL": 0.671, "BL": 0.843, "IM": 2.084, "BM": 2.829, "IH": 9.970, "BH": 15.10}
CUTS = {"L": 25, "M": 45, "H": 140}
# Arrivals of classes 1 and 3, station 2's service, and station 1's of class 1 and of class 3.
MOVES = [(1, 0, 0), (0, 0, 1), (0, -1, 0), (-1, 1, 0), (0, 0, -1)]


def rates_of(regime):
    arrivals = {"L": 0.3, "M": 0.6, "H": 0.9}[regime[1]]
    return np.array([arrivals, arrivals, {"I": 1.5, "B": 1.0}[regime[0]], 2.0])


@cache
def lattice(cut):
    """Every state, and the one that each move leads to. A move that cannot be made stays put."""
    states = np.argwhere(sum(np.ogrid[: cut + 1, : cut + 1, : cut + 1]) <= cut)
    own = np.arange(len(states), dtype=np.int32)
    index = np.full((cut + 2,) * 3, -1, np.int32)  # the spare layer is also the one at -1
    index[*states.T] = own
    targets = np.stack([index[*(states + move).T] for move in MOVES], axis=1)
    return states, np.where(targets < 0, own[:, None], targets)


def optimal_cost(regime, cut=None, tolerance=2e-4):
    """By relative value iteration, until Odoni's bounds on the cost are within `tolerance`."""
    # The best policy learns to have arrivals turned away: in BH, a cut of 140 saves it 0.006.
    states, targets = lattice(cut or (180 if regime == "BH" else CUTS[regime[1]]))
    rates = rates_of(regime)
    return _iterate(
        states.sum(axis=1) * 1.0, targets.view(np.uint32), rates / rates.sum(), tolerance
    )


@numba.njit
def _iterate(jobs, targets, chances, tolerance):
    values, updated = np.zeros(len(jobs)), np.zeros(len(jobs))
    while True:
        low, high = np.inf, -np.inf
        for i in range(len(jobs)):
            value = jobs[i] + chances[3] * min(values[targets[i, 3]], values[targets[i, 4]])
            for move in range(3):
                value += chances[move] * values[targets[i, move]]
            low, high = min(low, value - values[i]), max(high, value - values[i])
            updated[i] = value - values[0]
        if high - low < tolerance:
            return (low + high) / 2
        values, updated = updated, values


def policy_cost(policy, regime, cut=None):
    """The mean number of jobs under `policy(obs, mask)`, which is asked once, for a batch.

    It returns an action for each row, or for each row the chance of action 1.
    """
    states, targets = lattice(cut or CUTS[regime[1]])
    has_choice = (states[:, 0] > 0) & (states[:, 2] > 0)
    asked = states[has_choice].astype(np.float32)
    third = (states[:, 2] > 0) * 1.0
    third[has_choice] = policy(asked, np.ones((len(asked), 2), bool))

    rates = np.tile(rates_of(regime)[[0, 1, 2, 3, 3]], (len(states), 1))
    rates[:, 3:] *= np.stack([1 - third, third], axis=1)
    origins = np.arange(len(states), dtype=np.int32).repeat(len(MOVES))
    inflow = sparse.csr_array((rates.ravel(), (targets.ravel(), origins)))
    balance = (sparse.diags_array(rates.sum(axis=1)) - inflow).tocsr()
    jobs = states.sum(axis=1)
    return float(_stationary(balance, guess=0.8**jobs) @ jobs)


def _stationary(balance, guess):
    """Solves `balance @ chances = 0` by correcting `guess`, with Gauss-Seidel to precondition."""
    parts = [sparse.tril(balance, -1, "csr"), sparse.triu(balance, 1, "csr")]
    below, above = ((p.indptr.astype("u4"), p.indices.astype("u4"), p.data) for p in parts)
    inverse = 1 / balance.diagonal()
    smoother = LinearOperator(
        balance.shape, lambda x: _sweep(below, above, inverse, x), dtype=float
    )
    guess = guess / guess.sum()
    change, _ = bicgstab(balance, -(balance @ guess), M=smoother, rtol=1e-9, maxiter=3000)
    chances = (guess + change) / (guess + change).sum()
    assert np.abs(balance @ chances).sum() < 1e-8, "the balance equations were not solved"
    return chances


@numba.njit
def _sweep(below, above, inverse, residual):
    """One pass of Gauss-Seidel forwards, and one backwards."""
    x = np.empty_like(residual)
    starts, columns, entries = below
    for i in range(len(x)):
        total = residual[i]
        for k in range(starts[i], starts[i + 1]):
            total -= entries[k] * x[columns[k]]
        x[i] = total * inverse[i]
    starts, columns, entries = above
    for i in range(len(x) - 1, -1, -1):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += entries[k] * x[columns[k]]
        x[i] -= total * inverse[i]
    return x
