"""Rules of thumb to compare with, for the models in this folder."""


def most_urgent_first(patients, allowed=None):
    return min(range(len(patients)), key=lambda index: patients[index]["target"])


def shorter_queue(queues, allowed=None):
    return 2 if queues["at 2"] <= queues["at 3"] else 3


def base_stock(product, allowed=(0, 6), cover=5.0, safety=1.0):
    """Order up to `cover` days of demand, and `safety` standard deviations more."""
    demand = cover * product["demand"]
    position = product["stock"] + sum(product[f"due in {day}"] for day in (1, 2, 3))
    return min(max(round(demand + safety * demand**0.5 - position), allowed[0]), allowed[1])
