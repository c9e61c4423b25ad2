"""What one scenario earns within a window of its time, in constant memory."""

import math
from dataclasses import dataclass, field

from sojourn.core.discount import log_of
from sojourn.core.jit import helper
from sojourn.core.kpis import Kpis
from sojourn.core.sketches import Sketch


@dataclass(slots=True)
class Totals:
    """Of one scenario, over all its agents, from the warm-up up to the horizon.

    Attributes:
        records: how many stand behind each KPI. A level has no entry, since it has no records.
        sketches: the spread of those records, and of each group's, by column.
        agents: how many there were.
        ended_in_warmup: whether the last episode terminated before anything counted.
    """

    duration: float
    plain_return: float
    discounted_return: float
    score: float
    kpis: Kpis = field(default_factory=dict)
    records: dict[str, int] = field(default_factory=dict)
    sketches: dict[str, Sketch] = field(default_factory=dict)
    agents: int = 1
    ended_in_warmup: bool = False


@helper
def pay_within(
    start: float, end: float, amount: float, low: float, high: float, log_gamma: float
) -> tuple[float, float]:
    """The part of a payment that falls in [low, high), and its worth at `low`.

    The payment is a lump where `start` equals `end`, and else a constant rate.
    """
    if start < low or end >= high:
        whole, start, end = end - start, max(start, low), min(end, high)
        if start >= end:
            return 0.0, 0.0
        amount *= (end - start) / whole
    if not log_gamma:
        return amount, amount
    fading = log_gamma * (end - start)
    mean_discount = math.expm1(fading) / fading if fading else 1.0
    return amount, amount * math.exp(log_gamma * (start - low)) * mean_discount


class RewardAccount:
    """All pay, whoever got it, each amount once."""

    def __init__(self, start: float, end: float, gamma: float) -> None:
        self.start, self._end, self._log_gamma = start, end, log_of(gamma)
        self.total = self.discounted = 0.0

    def add(self, start: float, end: float, amount: float) -> float:
        """Returns the part that counts."""
        worth = amount
        if self._log_gamma or start < self.start or end >= self._end:
            amount, worth = pay_within(start, end, amount, self.start, self._end, self._log_gamma)
        self.total += amount
        self.discounted += worth
        return amount
