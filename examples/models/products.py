"""Thirty products in a plain loop. An order takes four days, and demand without stock is lost."""

import numpy as np

import sojourn  # Sojourn

PRODUCTS = [(demand, penalty) for demand in (1, 2, 3) for penalty in (4, 9)] * 5


@sojourn.Model(objective="average")  # Sojourn
def products(agents, seed, days=200):  # Sojourn
    sales = np.random.default_rng(seed).poisson([demand for demand, _ in PRODUCTS], (days, 30))
    stocks = [[demand] * 4 for demand, _ in PRODUCTS]  # on the shelf, and due in 1 to 3 days
    total = day = 0
    agents.clock = lambda: day  # Sojourn
    while day < days:
        for number, wanted in enumerate(sales[day].tolist()):
            (demand, penalty), stock = PRODUCTS[number], stocks[number]
            order = min(max(6 * demand - sum(stock), 0), 6)
            names = "demand", "penalty", "stock", "due in 1", "due in 2", "due in 3"  # Sojourn
            seen = dict(zip(names, [demand, penalty, *stock], strict=True))  # Sojourn
            order = agents[number].ask(seen, between=(0, 6), usual=order)  # Sojourn
            left = max(stock[0] - wanted, 0)
            cost = left + penalty * max(wanted - stock[0], 0)
            agents[number].reward(-cost)  # Sojourn
            stocks[number], total = [left + stock[1], *stock[2:], order], total + cost
        day += 1
    return {"daily cost": total / days}
