"""Scaling of the values that come out of a network. It is saved with the network."""

import math

import numpy as np

from sojourn.core.nested import Array
from sojourn.policy.arrays import Stored
from sojourn.policy.mlp import MLP


class ValueScale(Stored):
    """value = offset + spread * output, so that a network's outputs stay near unit size.

    The offset matters more than usual here. A TD error charges an action for its time through
    (1 - gamma**d) * V, so while the general level of V is wrong, time has the wrong price. With
    gamma near 1 bootstrapping would take ages to find that level; `level_error` solves for it.
    """

    def __init__(self) -> None:
        self.state = np.zeros(3)  # the offset, the spread and the usual leak

    def parts(self) -> dict[str, Array]:
        return {"state": self.state}

    @property
    def offset(self) -> float:
        return float(self.state[0])

    @property
    def spread(self) -> float:
        return float(self.state[1])

    def values(self, outputs: Array) -> Array:
        return self.offset + self.spread * outputs.astype(np.float64)

    def outputs(self, values: Array) -> Array:
        return ((values - self.offset) / (self.spread or 1)).astype(np.float32)

    def level_error(self, td_errors: Array, leaks: Array) -> float:
        """The constant which, added to every value, makes the mean TD error 0.

        `leaks` are 1 minus the factor that each TD error bootstraps with.
        """
        # A batch that happens to hold no termination leaks far less than usual, and would
        # overshoot by as much. So the usual leak is the least that is assumed.
        leak = float(leaks.mean())
        usual = float(self.state[2]) or leak
        self.state[2] = usual + 0.2 * (leak - usual)
        return float(td_errors.mean()) / max(leak, usual) if leak > 0 else 0.0

    def shift(self, amount: float) -> None:
        self.state[0] += amount

    def centre(self) -> float:
        """Lower all values by the result. Relative ones would drift with errors in the rate."""
        offset, self.state[0] = self.offset, 0
        return offset

    def refit(self, targets: Array, *heads: MLP, rate: float) -> None:
        """Move toward the mean and spread of `targets`, and change `heads` to keep their values.

        This is PopArt (van Hasselt et al., 2016).
        """
        rate = rate if self.spread else 1.0
        offset = self.offset + rate * (float(targets.mean()) - self.offset)
        spread = math.sqrt((1 - rate) * self.spread**2 + rate * float(targets.var()))
        spread = max(spread, 1e-12 * abs(offset))
        for head in heads if self.spread else ():
            weight, bias = head.layers[-1]
            weight *= self.spread / spread
            bias[:] = bias * (self.spread / spread) + (self.offset - offset) / spread
        self.state[0], self.state[1] = offset, spread
