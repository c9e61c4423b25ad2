"""What each decision adds to a KPI, so that a learner can be paid for it or charged."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sojourn.core.kpis import column_name
from sojourn.core.nested import Array
from sojourn.core.transitions import Transitions


class Tally(NamedTuple):
    """It comes to a total and a weight: a level's area and time, or the sum and number of records.

    With a `threshold`, the total is the number of records above that.
    """

    kpi: str  # as a column's name has it
    threshold: float | None = None

    def amount(self, value: float) -> float:
        return value if self.threshold is None else float(value > self.threshold)


def tallies_in(batch: Transitions, tallies: Sequence[Tally]) -> Array:
    """By decision and tally, the total and the weight. What was not a number adds nothing.

    Simulations work them out as they go. Other envs have them in each step's reports.
    """
    if batch.tallies is not None:
        return np.nan_to_num(batch.tallies).reshape(len(batch), len(tallies), 2)
    found = np.zeros((len(batch), len(tallies), 2))
    for row, reported in enumerate(() if batch.kpis is None else batch.kpis):
        for name, value in (reported or {}).items():
            for index, tally in enumerate(tallies):
                if tally.kpi == column_name(name) and value == value:
                    found[row, index] = tally.amount(value), 1
    return found
