"""Exact rates in the example of cranes and trucks."""

import itertools

from examples import port


def rate_of(crane, truck):
    """Exact, for a crane's rule of (fragile) and a truck's of (fragile, boxed)."""
    pay = hours = 0
    for is_fragile, share in enumerate([1 - port.FRAGILE_SHARE, port.FRAGILE_SHARE]):
        is_boxed = crane(is_fragile)
        road = list(port.ROADS)[truck((is_fragile, is_boxed))]
        pay += share * port.pay(is_fragile, is_boxed, road)
        hours += share * (list(port.LOADING_HOURS.values())[is_boxed] + port.ROADS[road][0])
    return pay / hours


def best_rate(cranes=None):
    loads = list(itertools.product(range(2), repeat=2))
    trucks = [dict(zip(loads, each, strict=True)) for each in itertools.product(range(3), repeat=4)]
    return max(rate_of(c.__getitem__, t.get) for c in cranes or loads for t in trucks)
