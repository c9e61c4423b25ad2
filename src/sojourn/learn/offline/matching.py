"""A policy played on the log itself: each of its decisions is matched with logged ones like it.

This needs no model of values (Fonteneau et al., 2010). It gives each logged decision a weight:
how often, discounted, the policy's episodes would pass through it.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import gmres

from sojourn.core.nested import Array
from sojourn.learn.offline.neighbours import Neighbours
from sojourn.learn.offline.rows import distinct

_MATCHES = 8
_FAR_OUTSIDE = 10  # few matches often leave a situation a little outside them by chance


class Visits(NamedTuple):
    weights: Array  # of the logged decisions
    unmatched: float  # the policy's discounted decisions that have no match
    ends: bool  # false if the weights have no finite solution


def visits(
    points: Array,
    logged: Array,
    factor: Array,
    following: Array,
    starts: Array,
    start_weights: Array,
    dimensions: int,
) -> Visits:
    """`logged`, `following` and `starts` have a row (state, group) for each decision.

    The first are what the log did, and the others what the policy does next and at its starts.
    A state is a row of `points`.
    """
    examples, cell = distinct(logged)
    cells, counts = logged[examples], np.bincount(cell)
    pairs = np.concatenate([following, starts])
    examples, kinds = distinct(pairs)
    wanted, (arrival, opening) = pairs[examples], np.split(kinds, [len(following)])

    matches, is_unmatched = _matches(points, cells, counts, wanted, dimensions)
    onward = sparse.csr_array((factor / counts[cell], (cell, arrival)), matches.shape[::-1])
    system = sparse.eye_array(len(wanted)) - (matches @ onward).T
    source = np.bincount(opening, start_weights, len(wanted))
    flow, failure = gmres(system.tocsr(), source, rtol=1e-8, restart=80, maxiter=12)
    flow = np.maximum(np.nan_to_num(flow), 0)
    return Visits((flow @ matches / counts)[cell], float(flow[is_unmatched].sum()), not failure)


def _matches(
    points: Array, cells: Array, counts: Array, wanted: Array, dimensions: int
) -> tuple[sparse.csr_array, Array]:
    """The share of each cell in each wanted decision's matches, and which have no near one."""
    is_unmatched = np.ones(len(wanted), bool)
    entries = [np.zeros((3, 0))]
    for group in np.intersect1d(wanted[:, 1], cells[:, 1]):
        asking, own = (np.flatnonzero(pairs[:, 1] == group) for pairs in (wanted, cells))
        places, situations = points[cells[own, 0]], points[wanted[asking, 0]]
        near = Neighbours.find(places, counts[own], situations, _MATCHES)
        columns = near.shares, asking.repeat(near.place.shape[1]), own[near.place]
        entries.append(np.array(list(map(np.ravel, columns))))
        wider = Neighbours.find(places, counts[own], situations, 3 * dimensions + 8)
        is_unmatched[asking] = wider.outlying(dimensions) > _FAR_OUTSIDE
    shares, *where = np.concatenate(entries, axis=1)
    matches = sparse.csr_array((shares, np.array(where, np.int64)), (len(wanted), len(cells)))
    return matches, is_unmatched
