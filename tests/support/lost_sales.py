"""Exact average costs of Zipkin's lost-sales problem, written without any of Sojourn's code.

A state is the stock after this period's delivery, and then the orders under way, oldest first.
"""

import numpy as np
from scipy import sparse, stats

# By penalty, for lead times 1 to 4. Zipkin (2008) gives them to two decimals.
_TABLE = {
    4: (4.041, 4.395, 4.599, 4.729),
    9: (5.438, 6.094, 6.531, 6.836),
    19: (6.676, 7.664, 8.363, 8.887),
}
OPTIMA = {(p, lead): cost for p, row in _TABLE.items() for lead, cost in enumerate(row, start=1)}
DEMAND = stats.poisson(5)
MAX_ORDER = 20


def one_period(penalty, cut):
    """For each stock up to `cut`, the chance of each amount left over, and the expected cost."""
    stock = np.arange(cut + 1)
    chances = DEMAND.pmf(stock[:, None] - stock)
    chances[:, 0] = DEMAND.sf(stock - 1)
    left = chances @ stock
    return chances, left + penalty * (DEMAND.mean() - stock + left)


def optimal_cost(penalty, lead_time, max_order=MAX_ORDER, cut=40, tolerance=1e-5):
    """By relative value iteration. Stock above `cut` is thrown away."""
    chances, costs = one_period(penalty, cut)
    delivered = np.minimum(np.arange(cut + 1)[:, None] + np.arange(max_order + 1), cut)
    values = np.zeros((cut + 1, *[max_order + 1] * (lead_time - 1)))
    while True:
        ahead = np.tensordot(chances, values[delivered], 1)  # the last axis is the new order
        updated = (ahead.min(axis=-1).T + costs).T
        low, high = (updated - values).min(), (updated - values).max()
        if high - low < tolerance:
            return float(low + high) / 2
        values = updated - updated.flat[0]


def policy_cost(policy, penalty, lead_time, cut=120):
    """The cost a period, from an empty start, of `policy(obs, mask)`, which is asked for batches.

    It is infinite if the policy lets the stock pile up to `cut`.
    """
    chances, costs = one_period(penalty, cut)
    shape = (cut + 1, *[MAX_ORDER + 1] * (lead_time - 1))
    is_reached, edges = np.zeros(np.prod(shape), bool), []
    frontier = np.array([0])
    while len(frontier):
        is_reached[frontier] = True
        states = np.stack(np.unravel_index(frontier, shape), axis=1)
        orders = policy(states.astype(np.float32), np.ones((len(states), MAX_ORDER + 1), bool))
        rows, left = np.nonzero(chances[states[:, 0]] > 1e-14)
        after = np.column_stack([states[:, 1:], orders])[rows]
        after[:, 0] = np.minimum(after[:, 0] + left, cut)
        targets = np.ravel_multi_index(after.T, shape)
        edges.append((chances[states[rows, 0], left], targets, frontier[rows]))
        frontier = np.unique(targets[~is_reached[targets]])

    weights, targets, origins = map(np.concatenate, zip(*edges, strict=True))
    number, stock = is_reached.cumsum() - 1, np.unravel_index(np.flatnonzero(is_reached), shape)[0]
    step = sparse.csr_array((weights, (number[targets], number[origins])), (len(stock),) * 2)
    shares = np.eye(1, len(stock))[0]
    for _ in range(100_000):
        change = step @ shares - shares
        shares += 0.9 * change  # a whole step would never settle if the chain had a period
        if shares[stock == cut].sum() > 1e-4:
            return np.inf
        if np.abs(change).sum() < 1e-10:
            return float(shares @ costs[stock])
    raise AssertionError("the chain did not settle")
