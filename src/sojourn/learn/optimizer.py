"""Adam (Kingma and Ba, 2015) with gradient clipping, over one flat vector of weights."""

import math

import numpy as np

from sojourn.core.intrinsics import LANES, load, multiply_add, repeated, total
from sojourn.core.jit import lean_kernel
from sojourn.core.nested import Array
from sojourn.policy.arrays import Stored

_BETA1, _BETA2 = 0.9, 0.999
_LEAST_SQUARE = 1e-30  # keeps idle weights' moments from decaying to denormals, which are very slow


class Adam(Stored):
    def __init__(self, size: int, max_gradient_norm: float, epsilon: float) -> None:
        self._max_norm, self._epsilon = float(max_gradient_norm), epsilon
        self.steps = np.zeros((), np.int64)
        self._momentum, self._square = np.zeros((2, size), np.float32)

    def parts(self) -> dict[str, Array]:
        return {"steps": self.steps, "momentum": self._momentum, "square": self._square}

    def step(self, weights: Array, gradient: Array, learning_rate: float) -> None:
        """Change `weights` in place."""
        self.steps[()] = steps = int(self.steps) + 1
        correction = math.sqrt(1 - _BETA2**steps)
        size, epsilon = learning_rate * correction / (1 - _BETA1**steps), self._epsilon * correction
        _step(self._max_norm, size, epsilon, weights, gradient, self._momentum, self._square)


@lean_kernel
def _step(
    max_norm: float,
    size: float,
    epsilon: float,
    weights: Array,
    gradient: Array,
    momentum: Array,
    square: Array,
) -> None:
    f32, whole, sums = np.float32, len(gradient) // LANES * LANES, repeated(0)
    for i in range(0, whole, LANES):
        sums = multiply_add(load(gradient, i), load(gradient, i), sums)
    squared_norm = total(sums)
    for i in range(whole, len(gradient)):
        squared_norm += gradient[i] * gradient[i]
    scale = f32(1 / max(math.sqrt(squared_norm) / max_norm, 1))
    for i in range(len(weights)):
        slope = gradient[i] * scale
        mean = momentum[i] + f32(1 - _BETA1) * (slope - momentum[i])
        momentum[i] = mean = mean if abs(mean) > f32(_LEAST_SQUARE) else f32(0)
        square[i] += f32(1 - _BETA2) * (slope * slope + f32(_LEAST_SQUARE) - square[i])
        weights[i] -= f32(size) * mean / (np.sqrt(square[i]) + f32(epsilon))
