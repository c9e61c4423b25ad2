"""The published networks, as data. Classes and stations count from 0 here, and from 1 in names."""

from dataclasses import dataclass

import numpy as np

from sojourn.core.errors import unknown_name, whole_number
from sojourn.core.nested import Array

LEAVES = -1

# The rate at which each of classes 1 and 3 arrives, and the rate of station 2.
REGIMES = {
    "IL": (0.3, 1.5),
    "BL": (0.3, 1.0),
    "IM": (0.6, 1.5),
    "BM": (0.6, 1.0),
    "IH": (0.9, 1.5),
    "BH": (0.9, 1.0),
}


@dataclass(frozen=True)
class Network:
    """Poisson arrivals, and exponential, preemptive service. Each array has an entry a class."""

    arrival_rates: Array
    service_rates: Array
    stations: Array
    next_classes: Array  # what a job becomes once it is served, or LEAVES

    def classes_by_station(self) -> list[Array]:
        return [np.flatnonzero(self.stations == each) for each in range(self.stations.max() + 1)]

    def choices(self) -> Array:
        """A row of classes for each station that has several. They all have equally many."""
        return np.array([classes for classes in self.classes_by_station() if len(classes) > 1])

    def event_rate(self) -> float:
        """Arrivals and completions per unit of time, in the long run."""
        total = 0.0
        for job_class, rate in enumerate(self.arrival_rates.tolist()):
            total += rate
            while job_class != LEAVES:
                total += rate
                job_class = self.next_classes[job_class]
        return total


def criss_cross(regime: str = "BH") -> Network:
    if not isinstance(regime, str) or regime not in REGIMES:
        raise unknown_name("regime", regime, REGIMES)
    arrival_rate, second_rate = REGIMES[regime]
    return Network(
        arrival_rates=np.array([arrival_rate, 0, arrival_rate]),
        service_rates=np.array([2, second_rate, 2]),
        stations=np.array([0, 1, 0]),
        next_classes=np.array([1, LEAVES, LEAVES]),
    )


def reentrant_line(stations: int) -> Network:
    classes = np.arange(3 * whole_number("stations", stations, minimum=2))
    return Network(
        arrival_rates=np.isin(classes, (0, 2)) * 9 / 140,
        service_rates=1 / np.resize([8, 2, 4, 6, 7, 1], len(classes)),
        stations=classes // 3,
        next_classes=np.array([*classes[3:], 1, LEAVES, LEAVES]),
    )
