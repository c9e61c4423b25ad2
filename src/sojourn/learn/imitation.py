"""Fitting a network to the actions of another policy."""

import numpy as np
import torch
from torch import Tensor

from sojourn.core.nested import Array, Nested, leaves, take
from sojourn.learn.nets.networks import PolicyNetwork
from sojourn.learn.nets.optimizer import FlatAdam

_BATCH = 256
_LEARNING_RATE = 0.01
_DOUBT = 0.01  # the chance that is left to the other choices, so that learning can go on


def imitate(
    network: PolicyNetwork,
    obs: Nested,
    mask: Array | None,
    actions: Nested,
    steps: int,
    rng: np.random.Generator,
) -> None:
    """Cross-entropy for the choices, and squared error for the controls."""
    optimizer, rows = FlatAdam(network, max_gradient_norm=1.0), len(next(leaves(obs)))
    choices, controls = network.codec.encode(actions)
    branches = network.codec.branches.tolist()
    allowed = np.ones((rows, sum(branches)), bool) if mask is None else mask
    for step in range(steps):
        index = rng.integers(rows, size=_BATCH)
        with network.learning(_BATCH):
            outputs = network.forward(network.tensors(take(obs, index)))
        *logits, means = outputs.split([*branches, network.codec.controls], dim=1)
        flags, chosen, wanted = network.tensors((allowed[index], choices[index], controls[index]))
        loss = (means - wanted.float()).square().sum(dim=1).mean()
        for parts in zip(logits, flags.split(branches, dim=1), chosen.T, strict=False):
            loss = loss + _cross_entropy(*parts)
        optimizer.descend(loss, _LEARNING_RATE * (1 - step / steps))


def _cross_entropy(logits: Tensor, allowed: Tensor, chosen: Tensor) -> Tensor:
    log_chances = logits.masked_fill(~allowed, -torch.inf).log_softmax(1).masked_fill(~allowed, 0)
    of_chosen = log_chances.gather(1, chosen[:, None])[:, 0]
    of_any = log_chances.sum(dim=1) / allowed.sum(dim=1)
    return -((1 - _DOUBT) * of_chosen + _DOUBT * of_any).mean()
