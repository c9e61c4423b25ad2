"""Gradient steps from a loss's gradient for a network's outputs: compiled, or by torch's autograd.

A learner works on arrays, and does not know which of the two it has.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from sojourn.core.nested import Array, Nested, leaves
from sojourn.core.ragged import flatten, split
from sojourn.learn.optimizer import FlatAdam
from sojourn.policy.mlp import MLP
from sojourn.policy.network import PolicyNetwork
from sojourn.policy.scoring import ScoringNetwork, Sets, row_inputs

# A network on the features, or numbers that are learned as they are.
Head: TypeAlias = MLP | nn.Parameter


class Backpropagation(ABC):
    def __init__(self, network: PolicyNetwork, heads: Sequence[Head], optimizer: FlatAdam) -> None:
        self._network, self._heads, self._optimizer = network, heads, optimizer

    @abstractmethod
    def inputs(self, obs: Nested) -> Nested:
        """`obs` with the work done that no step changes. `forward` takes any of its rows."""

    @abstractmethod
    def forward(self, inputs: Nested, controls: Array | None = None) -> list[Array]:
        """The outputs of each head. A critic's take `controls` after the features."""

    @abstractmethod
    def backward(self, gradients: Sequence[Array]) -> None:
        """Fill the optimiser's gradient, from one for each output of the last `forward`."""

    def gradient_for_controls(self, gradients: Sequence[Array]) -> Array:
        """In place of `backward`, for the `controls` of the last `forward`."""
        raise NotImplementedError

    def descend(self, gradients: Sequence[Array], learning_rate: float) -> None:
        self.backward(gradients)
        self._optimizer.step(learning_rate)


class ByAutograd(Backpropagation):
    """For any encoder and any device."""

    def inputs(self, obs: Nested) -> Nested:
        return obs

    def forward(self, inputs: Nested, controls: Array | None = None) -> list[Array]:
        network = self._network
        with network.learning(len(next(leaves(inputs)))):
            features = network.features(network.tensors(inputs))
        if controls is not None:
            self._controls = network.tensors(controls).requires_grad_()
            features = torch.cat([features, self._controls], dim=1)
        self._outputs: list[Tensor] = [
            head(features) if isinstance(head, MLP) else head for head in self._heads
        ]
        return [output.numpy(force=True) for output in self._outputs]

    def backward(self, gradients: Sequence[Array]) -> None:
        self._optimizer.differentiate(self._outputs, list(self._network.tensors(tuple(gradients))))

    def gradient_for_controls(self, gradients: Sequence[Array]) -> Array:
        of_outputs = self._network.tensors(tuple(gradients))
        gradient: Tensor = torch.autograd.grad(self._outputs, self._controls, of_outputs)[0]
        return gradient.numpy(force=True)


class Compiled(Backpropagation):
    """For small networks on plain numbers, on the CPU."""

    def __init__(self, network: PolicyNetwork, heads: Sequence[Head], optimizer: FlatAdam) -> None:
        super().__init__(network, heads, optimizer)
        self._parts: list[Any] = [
            h.compiled() if isinstance(h, MLP) else _Numbers(h) for h in heads
        ]
        self._gradients = [optimizer.gradient.numpy()[optimizer.place_of(h)] for h in heads]

    def inputs(self, obs: Nested) -> Nested:
        return self._network.scaling.features_array(obs)

    def forward(self, inputs: Nested, controls: Array | None = None) -> list[Array]:
        if controls is not None:
            inputs = np.concatenate([inputs, controls], axis=1)
        return [part.trace(inputs) for part in self._parts]

    def backward(self, gradients: Sequence[Array]) -> None:
        for part, of_outputs, own in zip(self._parts, gradients, self._gradients, strict=True):
            part.backward(of_outputs, own)

    def gradient_for_controls(self, gradients: Sequence[Array]) -> Array:
        pairs = zip(self._parts, gradients, strict=True)
        total: Any = sum(part.input_gradient(of_outputs) for part, of_outputs in pairs)
        return total[:, self._network.feature_count :]  # type: ignore[no-any-return]


class _Numbers:
    def __init__(self, parameter: nn.Parameter) -> None:
        self._values = parameter.detach().numpy()

    def trace(self, inputs: Array) -> Array:
        return self._values

    def backward(self, output_gradient: Array, gradient: Array) -> None:
        gradient[:] = output_gradient


class OverSets(Backpropagation):
    """For a `ScoringNetwork`. A head's outputs are `Sets`, and its gradient has a row for each."""

    def __init__(self, network: PolicyNetwork, heads: Sequence[Head], optimizer: FlatAdam) -> None:
        super().__init__(network, heads, optimizer)
        self._by_row = _by_row(network, heads, optimizer)

    def inputs(self, obs: Nested) -> Nested:
        rows, offsets = row_inputs(obs)
        return split(self._by_row.inputs(rows), offsets)

    def forward(self, inputs: Nested, controls: Array | None = None) -> list[Any]:
        rows, offsets = flatten(inputs.tolist())
        return [
            Sets(outputs, offsets) if isinstance(head, MLP) else outputs
            for head, outputs in zip(self._heads, self._by_row.forward(rows), strict=True)
        ]

    def backward(self, gradients: Sequence[Array]) -> None:
        self._by_row.backward(gradients)


def backpropagation_for(
    network: PolicyNetwork, heads: Sequence[Head], optimizer: FlatAdam
) -> Backpropagation:
    return (OverSets if isinstance(network, ScoringNetwork) else _by_row)(network, heads, optimizer)


def _by_row(network: PolicyNetwork, heads: Sequence[Head], optimizer: FlatAdam) -> Backpropagation:
    is_compiled = network.is_compiled and not network.has_memory
    return (Compiled if is_compiled else ByAutograd)(network, heads, optimizer)
