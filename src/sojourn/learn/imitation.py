"""Fitting a network to the actions of another policy."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from sojourn.core.nested import Array, Nested, leaves, take
from sojourn.learn.backpropagation import backpropagation_for
from sojourn.learn.optimizer import FlatAdam
from sojourn.policy.network import PolicyNetwork
from sojourn.policy.scoring import ScoringNetwork, Sets, contested_in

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
    if isinstance(network, ScoringNetwork):
        _imitate_choices(network, obs, mask, actions, steps, rng)
        return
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


def _imitate_choices(
    network: ScoringNetwork,
    obs: Nested,
    mask: Array | None,
    actions: Array,
    steps: int,
    rng: np.random.Generator,
) -> None:
    """Among candidates. The cross-entropy's gradient is the chances less those that are wanted."""
    optimizer, contested = FlatAdam(network, max_gradient_norm=1.0), contested_in(obs)
    learning = backpropagation_for(network, [network.scorer], optimizer)
    inputs = learning.inputs(obs)
    for step in range(steps if len(contested) else 0):
        index = rng.choice(contested, _BATCH)
        (scores,) = cast(list[Sets], learning.forward(inputs[index]))
        wanted = _DOUBT * scores.even_chances(take(mask, index))
        wanted[scores.offsets[:-1] + actions[index]] += 1 - _DOUBT
        gradient = np.zeros_like(scores.rows)
        gradient[:, -1] = (scores.softmax(take(mask, index)) - wanted) / _BATCH
        learning.descend([gradient], _LEARNING_RATE * (1 - step / steps))


def _cross_entropy(logits: Tensor, allowed: Tensor, chosen: Tensor) -> Tensor:
    log_chances = logits.masked_fill(~allowed, -torch.inf).log_softmax(1).masked_fill(~allowed, 0)
    of_chosen = log_chances.gather(1, chosen[:, None])[:, 0]
    of_any = log_chances.sum(dim=1) / allowed.sum(dim=1)
    return -((1 - _DOUBT) * of_chosen + _DOUBT * of_any).mean()
