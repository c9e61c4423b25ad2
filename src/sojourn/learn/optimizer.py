"""Adam over one flat vector of parameters.

For networks this small, `torch.optim` spends more time on bookkeeping than on arithmetic, and its
first use imports the compiler stack, which takes about as long as learning CartPole.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from sojourn.core.intrinsics import LANES, load, multiply_add, repeated, total
from sojourn.core.jit import kernel
from sojourn.core.nested import Array

_BETA1, _BETA2 = 0.9, 0.999
_LEAST_SQUARE = 1e-30  # keeps idle weights' moments from decaying to denormals, which are very slow


class FlatAdam(nn.Module):
    """Adam (Kingma and Ba, 2015) with gradient clipping. Its state is its `state_dict`."""

    steps: Tensor
    momentum: Tensor
    square: Tensor

    def __init__(self, network: nn.Module, max_gradient_norm: float, epsilon: float = 1e-5) -> None:
        super().__init__()
        self._trained = [p for p in network.parameters() if p.requires_grad]
        self._flat = nn.utils.parameters_to_vector(self._trained).detach()
        nn.utils.vector_to_parameters(self._flat, self._trained)  # now views of the flat vector
        self._max_norm, self._epsilon = max_gradient_norm, epsilon
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))
        self.register_buffer("momentum", torch.zeros_like(self._flat))
        self.register_buffer("square", torch.zeros_like(self._flat))
        self.gradient, self._steps = torch.zeros_like(self._flat), self.steps.numpy()
        state = self._flat, self.gradient, self.momentum, self.square
        self._arrays = [each.numpy() for each in state] if self._flat.is_cpu else None

    def place_of(self, part: nn.Module | nn.Parameter) -> slice:
        """Where the parameters of this part of the network lie in `gradient`."""
        own = list(part.parameters()) if isinstance(part, nn.Module) else [part]
        start = int(own[0].storage_offset())
        return slice(start, start + sum(each.numel() for each in own))

    def descend(self, loss: Tensor, learning_rate: float) -> None:
        self.differentiate([loss])
        self.step(learning_rate)

    def differentiate(self, outputs: list[Tensor], gradients: list[Tensor] | None = None) -> None:
        """Fill `gradient` by autograd, from a loss or from its `gradients` for some outputs."""
        parts = torch.autograd.grad(outputs, self._trained, gradients, materialize_grads=True)
        torch.cat([part.flatten() for part in parts], out=self.gradient)

    def step(self, learning_rate: float) -> None:
        """Follow `gradient`."""
        self._steps[()] = steps = int(self._steps) + 1
        correction = math.sqrt(1 - _BETA2**steps)
        size, epsilon = learning_rate * correction / (1 - _BETA1**steps), self._epsilon * correction
        if self._arrays:
            _step(float(self._max_norm), size, epsilon, *self._arrays)
            return
        gradient = self.gradient
        gradient /= torch.linalg.vector_norm(gradient).div_(self._max_norm).clamp_(min=1)
        momentum = self.momentum.lerp_(gradient, 1 - _BETA1)
        square = self.square.lerp_(gradient.square_().add_(_LEAST_SQUARE), 1 - _BETA2)
        self._flat.addcdiv_(momentum, square.sqrt().add_(epsilon), value=-size)


@kernel
def _step(
    max_norm: float,
    size: float,
    epsilon: float,
    weights: Array,
    gradient: Array,
    momentum: Array,
    square: Array,
) -> None:
    """The same for the CPU, in one pass."""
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
