"""Zipkin's (2008) lost-sales problem, as a Gymnasium env and as a native vector env."""

import math

import numpy as np
from gymnasium.spaces import Box, Discrete

from sojourn.core.errors import positive_number, whole_number
from sojourn.core.jit import helper, kernel
from sojourn.core.nested import Array
from sojourn.envs.copies import Copies, SingleForm, VectorForm
from sojourn.envs.inventory.rules import MAX_ORDER
from sojourn.envs.splitmix import uniform

MEAN_DEMAND = 5.0


class LostSales(SingleForm):
    """Each period, order 0 to 20 units. A unit left over costs 1, and a sale lost `penalty`."""

    def __init__(self, penalty: float = 4, lead_time: int = 4, length: float = 1000) -> None:
        super().__init__(Inventories(1, penalty, lead_time, length))


class VectorLostSales(VectorForm):
    def __init__(
        self, num_envs: int = 1, penalty: float = 4, lead_time: int = 4, length: float = 1000
    ) -> None:
        super().__init__(Inventories(num_envs, penalty, lead_time, length))


class Inventories(Copies):
    """The state is the stock, after this period's delivery, and then the orders, oldest first."""

    def __init__(self, count: int, penalty: float, lead_time: int, length: float) -> None:
        self._penalty = positive_number("penalty", penalty)
        waits = range(1, whole_number("lead_time", lead_time))
        super().__init__(
            count,
            length,
            feature_names=["stock", *(f"due_in_{periods}" for periods in waits)],
            action_names=[f"order_{units}" for units in range(MAX_ORDER + 1)],
            kpi_names=["stock_left", "sales_lost"],
        )
        self.observation_space = Box(0, np.array([np.inf] + [MAX_ORDER] * len(waits), np.float32))
        self.action_space = Discrete(MAX_ORDER + 1)

    def advance(self, actions: Array) -> tuple[Array, dict[str, Array]] | None:
        copies, rewards = (self.state, self.clocks, self.totals, self.streams), np.empty(self.count)
        return (rewards, {}) if _advance(*copies, self._penalty, actions, rewards) else None


@kernel
def _advance(
    state: Array,
    clocks: Array,
    totals: Array,
    streams: Array,
    penalty: float,
    orders: Array,
    rewards: Array,
) -> bool:
    if orders.min() < 0 or orders.max() > MAX_ORDER:
        return False
    for row in range(len(state)):
        surplus = state[row, 0] - _demand(uniform(streams, row))
        left, lost = max(surplus, 0), max(-surplus, 0)
        for wait in range(1, state.shape[1]):
            state[row, wait - 1] = state[row, wait]
        state[row, -1] = orders[row]
        state[row, 0] += left
        rewards[row] = -(left + penalty * lost)
        clocks[row] += 1
        totals[row, 0] += left
        totals[row, 1] += lost
    return True


@helper
def _demand(quantile: float) -> int:
    """Poisson, by inversion."""
    units, chance = 0, math.exp(-MEAN_DEMAND)
    while quantile >= chance > 0:  # rounding may leave the chances' sum a hair under 1
        quantile -= chance
        units += 1
        chance *= MEAN_DEMAND / units
    return units
