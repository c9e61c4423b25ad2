"""Scaling of the values that come out of a network. It is saved with the network."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sojourn.core.nested import Array
from sojourn.policy.scaling import ArrayViews


class ValueScale(nn.Module):
    """value = offset + spread * output, so that a network's outputs stay near unit size.

    The offset matters more than usual here. A TD error charges an action for its time through
    (1 - gamma**d) * V, so while the general level of V is wrong, time has the wrong price. With
    gamma near 1 bootstrapping would take ages to find that level; `level_error` solves for it.
    """

    state: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("state", torch.zeros(3, dtype=torch.float64))
        self._views = ArrayViews()

    @property
    def _numbers(self) -> Array | Tensor:
        """The offset, the spread and the usual leak. Reading a tensor is far slower."""
        state: Any = self._buffers["state"]
        return self._views.of(state, lambda: [state])[0] if state.is_cpu else self.state

    @property
    def offset(self) -> float:
        return float(self._numbers[0])

    @property
    def spread(self) -> float:
        return float(self._numbers[1])

    def values(self, outputs: Tensor | Array) -> Array:
        array = outputs.numpy(force=True) if isinstance(outputs, Tensor) else outputs
        return self.offset + self.spread * array.astype(np.float64)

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

    @torch.no_grad()
    def refit(self, targets: Array, *layers: nn.Linear, rate: float) -> None:
        """Move toward the mean and spread of `targets`, and change `layers` to keep their values.

        This is PopArt (van Hasselt et al., 2016).
        """
        rate = rate if self.spread else 1.0
        offset = self.offset + rate * (float(targets.mean()) - self.offset)
        spread = math.sqrt((1 - rate) * self.spread**2 + rate * float(targets.var()))
        spread = max(spread, 1e-12 * abs(offset))
        for layer in layers if self.spread else ():
            layer.weight *= self.spread / spread
            layer.bias.mul_(self.spread / spread).add_((self.offset - offset) / spread)
        self.state[0], self.state[1] = offset, spread
