"""Fitting a network to the actions of another policy."""

from typing import Any

import numpy as np

from sojourn.core.nested import Array, Nested, leaves, take
from sojourn.learn.network_learner import backpropagation_for
from sojourn.policy.distribution import probabilities
from sojourn.policy.joint import JointNetwork
from sojourn.policy.network import PolicyNetwork
from sojourn.policy.scoring import ScoringNetwork, Sets, contested_in
from sojourn.policy.searched import LinearNetwork, ScoringSearchNetwork

_BATCH, _CENSORED_ROUNDS = 256, 200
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
    if isinstance(network, LinearNetwork):
        fit_amounts(network, obs, actions)
        return
    is_scoring = isinstance(network, ScoringNetwork)
    examples = contested_in(obs) if is_scoring else np.arange(len(next(leaves(obs))))
    gradient_for: Any = gradient_over_sets if is_scoring else gradient_of_loss
    gradient_for = gradient_over_joint if isinstance(network, JointNetwork) else gradient_for
    learning = backpropagation_for(network, [network.head], max_gradient_norm=1.0)
    inputs = learning.inputs(obs)
    for step in range(steps if len(examples) else 0):
        index = rng.choice(examples, _BATCH)
        (raw,) = learning.forward(take(inputs, index))
        gradient = gradient_for(network, raw, take(mask, index), take(actions, index))
        learning.descend([gradient], _LEARNING_RATE * (1 - step / steps))
    if isinstance(network, ScoringSearchNetwork):
        network.shrink()  # or else no step of a search could change a choice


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


def gradient_over_joint(
    network: JointNetwork, scores: Array, mask: Array | None, actions: Nested
) -> Array:
    """The same among the combinations of an action's parts."""
    wanted = _DOUBT * network.chances(np.zeros_like(scores), mask)
    wanted[np.arange(len(scores)), network.joint_actions(actions)] += 1 - _DOUBT
    return (network.chances(scores, mask) - wanted).astype(np.float32) / len(scores)


def fit_amounts(network: LinearNetwork, obs: Nested, actions: Nested) -> None:
    """Least squares, in which an amount at a bound stands for any that is beyond it."""
    codec, (choices, controls) = network.codec, network.codec.encode(actions)
    amounts = np.column_stack([2 * choices / np.maximum(codec.branches - 1, 1) - 1, controls])
    inputs = np.column_stack([network.features(obs), np.ones(len(amounts))])
    fitting, targets = np.linalg.pinv(inputs, 1e-4), amounts
    for _ in range(_CENSORED_ROUNDS):
        fitted = inputs @ (weights := fitting @ targets)
        targets = np.where((abs(amounts) >= 1) & (fitted * amounts > 1), fitted, amounts)
    weight, bias = network.head.layers[0]
    weight[:], bias[:] = weights[:-1].T, weights[-1]
