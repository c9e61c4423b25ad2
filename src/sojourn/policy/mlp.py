"""The multilayer perceptron that every default network is made of, in torch and compiled."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from sojourn.core.errors import InputError
from sojourn.core.intrinsics import LANES
from sojourn.core.nested import Array, aligned_zeros
from sojourn.policy import mlp_kernels

MAX_WEIGHTS = 200_000_000

_SAME_NETWORK = np.zeros(0, np.int64)
_UNWANTED = np.zeros((0, 0), np.float32)


class MLP(nn.Module):
    """Linear layers with ReLUs between them. `forward` is the definition."""

    def __init__(self, sizes: Sequence[int], last_gain: float) -> None:
        super().__init__()
        if (count := sum(before * after for before, after in pairwise(sizes))) > MAX_WEIGHTS:
            raise InputError(
                f"layers of {', '.join(map(str, sizes))} units need {count:,} weights, and a "
                f"network can have {MAX_WEIGHTS:,}; choose a smaller hidden"
            )
        self.sizes = tuple(sizes)
        self._layers = [nn.Linear(before, after) for before, after in pairwise(sizes)]
        self.layers = nn.ModuleList(self._layers)
        self._weights = [(layer.weight, layer.bias) for layer in self._layers]
        self._compiled: CompiledMLP | None = None
        for layer in self._layers:
            nn.init.orthogonal_(layer.weight, last_gain if layer is self.last else math.sqrt(2))
            # With no bias, an input of zeros, which is any constant one once scaled, would leave
            # every ReLU without a gradient.
            nn.init.constant_(layer.bias, 0 if layer is self.last else 0.05)

    @property
    def last(self) -> nn.Linear:
        return self._layers[-1]

    def forward(self, x: Tensor) -> Tensor:
        # At these sizes, calling each layer as a module would cost more than its arithmetic.
        for weight, bias in self._weights[:-1]:
            x = nn.functional.linear(x, weight, bias).relu_()
        return nn.functional.linear(x, *self._weights[-1])

    @torch.no_grad()
    def absorb(self, stretch: Tensor, shift: Tensor) -> None:
        """From now on give for inputs x what it has given for `stretch * x + shift`."""
        weight, bias = self._weights[0]
        bias.add_(weight @ shift)
        weight.mul_(stretch)

    def compiled(self) -> "CompiledMLP":
        """The same network on arrays, for the CPU. The two share their weights' memory."""
        address = self._weights[0][0].data_ptr()
        if self._compiled is None or self._compiled.address != address:
            self._compiled = CompiledMLP(self.sizes, self._flat_weights())
        return self._compiled

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_compiled": None}  # a copy would not share its weights

    def _flat_weights(self) -> Array:
        """They lie end to end already if an optimiser has them."""
        parts = list(self.parameters())
        count, first = sum(part.numel() for part in parts), parts[0]
        if first.untyped_storage().nbytes() < count * first.itemsize:
            nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(parts).detach(), parts)
        return first.detach().as_strided((count,), (1,)).numpy()


class CompiledMLP:
    """Inputs and gradients are C-ordered float32 arrays, with a row for each case."""

    def __init__(self, sizes: Sequence[int], weights: Array) -> None:
        self.weights, self.address = weights, weights.ctypes.data
        self._sizes = np.array(sizes, np.int64)
        self._stride = mlp_kernels.block_size(self._sizes)
        self._scratch = aligned_zeros(self._stride, np.float32)
        self._units = self._deltas = self._scratch[:0]

    def forward(self, inputs: Array) -> Array:
        sizes, scratch = self._sizes, self._scratch
        return mlp_kernels.forward(self.weights, _SAME_NETWORK, sizes, inputs, scratch, 0)

    def forward_each(self, population: Array, members: Array, inputs: Array) -> Array:
        """With other weights: those in the row of `population` that `members` names for each."""
        starts = members * population.shape[1]
        return mlp_kernels.forward(
            population.ravel(), starts, self._sizes, inputs, self._scratch, 0
        )

    def trace(self, inputs: Array) -> Array:
        """`forward`, keeping what `backward` needs."""
        if (needed := math.ceil(len(inputs) / LANES) * self._stride) > len(self._units):
            self._units, self._deltas = (aligned_zeros(needed, np.float32) for _ in range(2))
        sizes, units = self._sizes, self._units
        return mlp_kernels.forward(self.weights, _SAME_NETWORK, sizes, inputs, units, self._stride)

    def backward(
        self, output_gradient: Array, gradient: Array, input_gradient: Array = _UNWANTED
    ) -> None:
        """Fill `gradient`, flat as `weights` is, for the rows of the last `trace`."""
        traced = self.weights, self._sizes, self._units, self._stride
        mlp_kernels.backward(*traced, output_gradient, self._deltas, gradient, input_gradient)

    def input_gradient(self, output_gradient: Array) -> Array:
        """For the rows of the last `trace`."""
        gradient = np.empty((len(output_gradient), self._sizes[0]), np.float32)
        self.backward(output_gradient, self.weights[:0], gradient)
        return gradient
