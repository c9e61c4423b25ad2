"""Building networks, and the same networks in torch as a reference for their gradients."""

import numpy as np
import torch

from sojourn.core.objective import Objective
from sojourn.learn.learner import Problem
from sojourn.learn.network_learner import spec_for
from sojourn.policy.mlp import MLP, Parameters


def spec_of(observations, actions, hidden, encoder=None):
    return spec_for(Problem(observations, actions, Objective(1), encoder=encoder), hidden)


def shaken(network, seed, spread=0.4):
    """With weights that all matter."""
    rng = np.random.default_rng(seed)
    for part in [network, *network.parts().values()]:
        if isinstance(part, Parameters):
            part.vector[:] = rng.normal(0, spread, len(part.vector))
    return network


def in_torch(mlp):
    """A copy made of torch's own layers."""
    layers = []
    for weight, bias in mlp.layers:
        layers += [linear := torch.nn.Linear(*weight.T.shape), torch.nn.ReLU()]
        linear.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    return torch.nn.Sequential(*layers[:-1])


class Reference:
    """A network's parts that learn, in torch. `reference[part]` is a module, or a tensor."""

    def __init__(self, network):
        self.network, self._parts, self.weights = network, {}, []
        for part in network.parts().values():
            if isinstance(part, MLP):
                self._parts[part] = in_torch(part)
                self.weights += self._parts[part].parameters()
            elif isinstance(part, Parameters):
                self._parts[part] = torch.tensor(part.vector, requires_grad=True)
                self.weights.append(self._parts[part])
            elif part is network.encoder:
                self.weights += part.module.parameters()

    def __getitem__(self, part):
        return self._parts[part]

    def features(self, obs):
        encoder = self.network.encoder
        return (
            encoder.module(encoder.scaled(obs))
            if encoder
            else torch.tensor(self.network.scaling(obs))
        )

    def gradient(self, loss):
        parts = torch.autograd.grad(loss, self.weights, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts]).numpy()
