"""Gradient steps, from a loss's gradient for the outputs of a network's heads.

Kernels work them out, or torch's autograd if the network has an encoder or memory. A learner works
on arrays, and does not know which of the two it has.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from sojourn.core.intrinsics import LANES
from sojourn.core.nested import Array, Nested, aligned_zeros
from sojourn.core.ragged import flatten, split
from sojourn.learn.optimizer import Adam
from sojourn.policy import mlp_kernels
from sojourn.policy.mlp import MLP, Parameters
from sojourn.policy.network import Network
from sojourn.policy.scoring import Sets, row_inputs

_UNWANTED = np.zeros((0, 0), np.float32)


class Backpropagation(ABC):
    """A head is an `MLP` on the features, or `Parameters` that are learned as they are."""

    gradient: Array  # of the last step, for all the network's weights in the order of its parts
    optimizer: Adam

    @abstractmethod
    def inputs(self, obs: Nested) -> Nested:
        """`obs` with the work done that no step changes. `forward` takes any of its rows."""

    @abstractmethod
    def forward(self, inputs: Nested, controls: Array | None = None) -> list[Any]:
        """The outputs of each head. A critic's take `controls` after the features."""

    @abstractmethod
    def descend(self, gradients: Sequence[Array], learning_rate: float) -> None:
        """Take a step, from a gradient for each output of the last `forward`."""

    def gradient_for_controls(self, gradients: Sequence[Array]) -> Array:
        """In place of `descend`: the gradient for the `controls` of the last `forward`."""
        raise NotImplementedError


class Compiled(Backpropagation):
    """It moves the network's weights into one vector, so that a step is one call."""

    def __init__(
        self, network: Network, heads: Sequence[Parameters], max_norm: float, epsilon: float = 1e-5
    ) -> None:
        self._arguments = network, heads, max_norm, epsilon
        parts = [part for part in network.parts().values() if isinstance(part, Parameters)]
        ends, own_gradient = np.cumsum([len(part.vector) for part in parts]), {}
        self._weights, self.gradient = np.zeros((2, ends[-1]), np.float32)
        self._network, self.optimizer = network, Adam(len(self._weights), max_norm, epsilon)
        for part, end in zip(parts, ends, strict=True):
            place = slice(end - len(part.vector), end)
            part.move_to(self._weights[place])
            own_gradient[part] = self.gradient[place]
        self._tapes: list[Any] = [
            Tape(head, own_gradient[head])
            if isinstance(head, MLP)
            else _Constants(head, own_gradient[head])
            for head in heads
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a view views nothing, so the weights are moved together again."""
        return type(self), self._arguments, {"optimizer": self.optimizer}

    def inputs(self, obs: Nested) -> Nested:
        return self._network.features(obs)

    def forward(self, inputs: Nested, controls: Array | None = None) -> list[Array]:
        if controls is not None:
            inputs = np.concatenate([inputs, controls], axis=1)
        return [tape.forward(inputs) for tape in self._tapes]

    def descend(self, gradients: Sequence[Array], learning_rate: float) -> None:
        for tape, of_outputs in zip(self._tapes, gradients, strict=True):
            tape.backward(of_outputs)
        self.optimizer.step(self._weights, self.gradient, learning_rate)

    def gradient_for_controls(self, gradients: Sequence[Array]) -> Array:
        pairs = zip(self._tapes, gradients, strict=True)
        total: Any = sum(tape.input_gradient(of_outputs) for tape, of_outputs in pairs)
        return total[:, self._network.feature_count :]  # type: ignore[no-any-return]


class Tape:
    """Runs an MLP, and keeps what it takes to go back through the last run."""

    def __init__(self, mlp: MLP, gradient: Array) -> None:
        self._mlp, self._gradient = mlp, gradient
        self._stride = mlp_kernels.block_size(mlp.sizes)
        self._units = self._deltas = gradient[:0]

    def forward(self, inputs: Array) -> Array:
        if (needed := math.ceil(len(inputs) / LANES) * self._stride) > len(self._units):
            self._units, self._deltas = (aligned_zeros(needed, np.float32) for _ in range(2))
        mlp, starts = self._mlp, mlp_kernels.SAME_NETWORK
        return mlp_kernels.forward(mlp.vector, starts, mlp.sizes, inputs, self._units, self._stride)

    def backward(self, output_gradient: Array) -> None:
        """Fill `gradient`, which is laid out as the MLP's `vector` is."""
        self._go_back(output_gradient, self._gradient, _UNWANTED)

    def input_gradient(self, output_gradient: Array) -> Array:
        gradient = np.empty((len(output_gradient), self._mlp.sizes[0]), np.float32)
        self._go_back(output_gradient, self._gradient[:0], gradient)
        return gradient

    def _go_back(self, of_outputs: Array, of_weights: Array, of_inputs: Array) -> None:
        recorded = self._mlp.vector, self._mlp.sizes, self._units, self._stride
        mlp_kernels.backward(*recorded, of_outputs, self._deltas, of_weights, of_inputs)


class _Constants:
    def __init__(self, parameters: Parameters, gradient: Array) -> None:
        self._parameters, self._gradient = parameters, gradient

    def forward(self, inputs: Array) -> Array:
        return self._parameters.vector

    def backward(self, output_gradient: Array) -> None:
        self._gradient[:] = output_gradient


class OverSets(Backpropagation):
    """For a `ScoringNetwork`. An MLP's outputs are `Sets`, and its gradient has a row for each."""

    def __init__(self, by_row: Backpropagation, heads: Sequence[Parameters]) -> None:
        self._by_row, self._heads = by_row, heads
        self.gradient, self.optimizer = by_row.gradient, by_row.optimizer

    def inputs(self, obs: Nested) -> Nested:
        rows, offsets = row_inputs(obs)
        return split(self._by_row.inputs(rows), offsets)

    def forward(self, inputs: Nested, controls: Array | None = None) -> list[Any]:
        rows, offsets = flatten(inputs.tolist())
        return [
            Sets(outputs, offsets) if isinstance(head, MLP) else outputs
            for head, outputs in zip(self._heads, self._by_row.forward(rows), strict=True)
        ]

    def descend(self, gradients: Sequence[Array], learning_rate: float) -> None:
        self._by_row.descend(gradients, learning_rate)
