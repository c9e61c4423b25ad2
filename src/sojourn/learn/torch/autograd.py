"""Gradient steps by torch's autograd, for a network with an encoder, on any device.

The heads' weights and Adam stay arrays, which torch sees without a copy if it is on the CPU.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sojourn.core.nested import Array, Nested
from sojourn.learn.backpropagation import Backpropagation
from sojourn.learn.optimizer import Adam
from sojourn.learn.runtime import use_one_torch_thread
from sojourn.learn.torch.encoders import TorchEncoder
from sojourn.policy.mlp import MLP, Parameters
from sojourn.policy.network import Network

# A second thread costs more than it saves below about this many weights.
_WEIGHTS_WORTH_THREADS = 200_000


class ByAutograd(Backpropagation):
    def __init__(
        self, network: Network, heads: Sequence[Parameters], max_norm: float, epsilon: float = 1e-5
    ) -> None:
        self.network, self._heads = network, heads
        self._encoder = network.encoder if isinstance(network.encoder, TorchEncoder) else None
        self._device = self._encoder.device if self._encoder else "cpu"
        self._arrays = {
            part: list(part.arrays().values())
            for part in network.parts().values()
            if isinstance(part, Parameters)
        }
        self._load_weights()
        self._ends = np.cumsum([sum(map(torch.numel, own)) for own in self._tensors.values()])
        self.gradient = np.zeros(self._ends[-1], np.float32)
        self.optimizer = Adam(len(self.gradient), max_norm, epsilon)
        if len(self.gradient) < _WEIGHTS_WORTH_THREADS:
            use_one_torch_thread()

    def inputs(self, obs: Nested) -> Nested:
        return obs

    def forward(self, inputs: Nested, controls: Array | None = None) -> list[Array]:
        self._load_weights()
        features = self.features(inputs)
        if controls is not None:
            self._controls = self.tensor(controls).requires_grad_()
            features = torch.cat([features, self._controls], dim=1)
        self._outputs = [
            self.run(head, features) if isinstance(head, MLP) else self._tensors[head][0]
            for head in self._heads
        ]
        return [output.numpy(force=True) for output in self._outputs]

    def descend(self, gradients: Sequence[Array], learning_rate: float) -> None:
        weights = [tensor for own in self._tensors.values() for tensor in own]
        parts = self._differentiate(weights, gradients)
        self.gradient[:] = torch.cat([part.flatten() for part in parts]).numpy(force=True)
        change = np.zeros_like(self.gradient)
        self.optimizer.step(change, self.gradient, learning_rate)
        for part, own in zip(self._tensors, np.split(change, self._ends[:-1]), strict=True):
            if isinstance(part, Parameters):
                part.vector += own
            else:
                part.add_to_weights(own)

    def gradient_for_controls(self, gradients: Sequence[Array]) -> Array:
        return self._differentiate([self._controls], gradients)[0].numpy(force=True)

    def features(self, obs: Nested) -> Tensor:
        if self._encoder:
            return self._encoder.in_training(obs)
        return self.tensor(self.network.scaling(obs))

    def run(self, mlp: MLP, x: Tensor) -> Tensor:
        *hidden, last_weight, last_bias = self._tensors[mlp]
        for weight, bias in zip(hidden[::2], hidden[1::2], strict=True):
            x = torch.nn.functional.linear(x, weight, bias).relu_()
        return torch.nn.functional.linear(x, last_weight, last_bias)

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def _load_weights(self) -> None:
        """Those of each part that learns, as they are now."""
        self._tensors: dict[Parameters | TorchEncoder, list[Tensor]] = {}
        for part in self.network.parts().values():
            if isinstance(part, Parameters):
                self._tensors[part] = [self.tensor(a).requires_grad_() for a in self._arrays[part]]
            elif isinstance(part, TorchEncoder):
                self._tensors[part] = part.trained

    def _differentiate(self, inputs: list[Tensor], gradients: Sequence[Array]) -> Sequence[Tensor]:
        of_outputs = list(map(self.tensor, gradients))
        return torch.autograd.grad(self._outputs, inputs, of_outputs, materialize_grads=True)
