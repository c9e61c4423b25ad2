"""Adam over one flat vector of parameters.

For networks this small, `torch.optim` spends more time on bookkeeping than on arithmetic, and its
first use imports the compiler stack, which takes about as long as learning CartPole.
"""

import math

import torch
from torch import Tensor, nn

_BETA1, _BETA2 = 0.9, 0.999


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

    def descend(self, loss: Tensor, learning_rate: float) -> None:
        parts = torch.autograd.grad(loss, self._trained, materialize_grads=True)
        gradient = torch.cat([part.flatten() for part in parts])
        gradient /= torch.linalg.vector_norm(gradient).div_(self._max_norm).clamp_(min=1)
        steps = int(self.steps.add_(1))
        momentum = self.momentum.lerp_(gradient, 1 - _BETA1)
        # The 1e-30 keeps idle weights' squares from decaying to denormals, which are very slow.
        square = self.square.lerp_(gradient.square_().add_(1e-30), 1 - _BETA2)
        correction = math.sqrt(1 - _BETA2**steps)
        size = learning_rate * correction / (1 - _BETA1**steps)
        self._flat.addcdiv_(momentum, square.sqrt().add_(self._epsilon * correction), value=-size)
