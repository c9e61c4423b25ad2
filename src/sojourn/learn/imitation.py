"""Fitting a network to the actions of another policy."""

from typing import Any

import numpy as np

from sojourn.core.nested import Array, Nested, leaves, take
from sojourn.learn.network_learner import backpropagation_for
from sojourn.policy.distribution import probabilities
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
    is_scoring = isinstance(network, ScoringNetwork)
    examples = contested_in(obs) if is_scoring else np.arange(len(next(leaves(obs))))
    gradient_for: Any = gradient_over_sets if is_scoring else gradient_of_loss
    learning = backpropagation_for(network, [network.head], max_gradient_norm=1.0)
    inputs = learning.inputs(obs)
    for step in range(steps if len(examples) else 0):
        index = rng.choice(examples, _BATCH)
        (raw,) = learning.forward(take(inputs, index))
        gradient = gradient_for(network, raw, take(mask, index), take(actions, index))
        learning.descend([gradient], _LEARNING_RATE * (1 - step / steps))


def gradient_of_loss(
    network: PolicyNetwork, raw: Array, mask: Array | None, actions: Nested
) -> Array:
    """For the head's outputs. The cross-entropy's is the chances less those that are wanted."""
    codec, outputs = network.codec, network.from_head(raw)
    (choices, controls), branches = codec.encode(actions), codec.branches
    logits, means = np.split(outputs, [branches.sum()], axis=1)
    wanted = _DOUBT * probabilities(np.zeros_like(logits), mask, branches)
    wanted[np.arange(len(raw))[:, None], choices + (branches.cumsum() - branches)] += 1 - _DOUBT
    parts = probabilities(logits, mask, branches) - wanted, 2 * (means - controls) * codec.is_free
    gradient = np.concatenate(parts, axis=1, dtype=np.float32) / len(raw)
    return network.gradient_for_head(raw, gradient)


def gradient_over_sets(
    network: ScoringNetwork, scores: Sets, mask: Array | None, actions: Array
) -> Array:
    """The same among candidates, for each of their rows."""
    wanted = _DOUBT * scores.even_chances(mask)
    wanted[scores.offsets[:-1] + actions] += 1 - _DOUBT
    gradient = np.zeros_like(scores.rows)
    gradient[:, -1] = (scores.softmax(mask) - wanted) / len(actions)
    return gradient
