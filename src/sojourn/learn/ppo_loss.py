"""PPO's loss on a minibatch, with its gradient for the network's outputs."""

import math
from typing import Any, NamedTuple

import numpy as np

from sojourn.core.jit import kernel
from sojourn.core.nested import Array
from sojourn.core.ragged import flat_mask
from sojourn.policy.distribution import normal_log_density, softmax
from sojourn.policy.scoring import Sets
from sojourn.spaces.actions import ALL_ALLOWED

FIGURES = ("policy_loss", "value_loss", "entropy", "kl", "clip_fraction")

_MAX_LOG_RATIO = 10  # so that a very stale decision cannot overflow the loss
_FORBIDDEN = -1e30  # a logit whose probability is 0, and 0 times which is still 0


class Experience(NamedTuple):
    """What the loss needs to know about each decision of a rollout."""

    mask: Array
    choices: Array
    drawn: Array  # the old log-probability, and then the controls as they were before clipping
    advantages: Array
    value_targets: Array


@kernel
def clipped_loss(
    outputs: Array,
    values: Array,
    log_std: Array,
    index: Array,
    mask: Array,
    choices: Array,
    drawn: Array,
    advantages: Array,
    value_targets: Array,
    branches: Array,
    is_free: Array,
    clip: float,
    value_weight: float,
    entropy_weight: float,
    figures: Array,
) -> tuple[Array, Array, Array]:
    """The gradients for `outputs`, `values` and `log_std`, which belong to the rows at `index`.

        ratio = probability of the action now / when it was taken
        loss  = mean of -min(ratio * A, clamp(ratio, 1 - clip, 1 + clip) * A)
                        + value_weight * (value - target)^2 - entropy_weight * entropy

    Controls that are not free have no part in it. The mean of each of `FIGURES` is added to
    `figures`.
    """
    d_outputs, d_values = np.empty(outputs.shape, np.float32), np.empty(values.shape, np.float32)
    d_log_std = np.empty(len(log_std), np.float32)
    chances, noise = np.empty(outputs.shape[1], np.float32), np.empty(len(log_std))
    share, width = 1 / len(index), outputs.shape[1] - len(log_std)
    inverse_std = np.empty(len(log_std))
    for i in range(len(log_std)):
        inverse_std[i] = math.exp(-log_std[i]) * is_free[i]
        d_log_std[i] = -entropy_weight * is_free[i]
        figures[2] += is_free[i] * (0.5 - normal_log_density(0.0, log_std[i]))
    for row in range(len(index)):
        at, log_prob, start = index[row], 0.0, 0
        for branch in range(len(branches)):
            stop, entropy = start + branches[branch], 0.0
            log_norm = softmax(chances, outputs, row, mask, at, start, stop)
            log_prob += outputs[row, start + choices[at, branch]] - log_norm
            for i in range(start, stop):
                entropy -= chances[i] * (outputs[row, i] - log_norm)
            for i in range(start, stop):
                surprise = log_norm - outputs[row, i]
                d_outputs[row, i] = share * entropy_weight * chances[i] * (entropy - surprise)
            figures[2] += share * entropy
            start = stop
        for i in range(len(log_std)):
            noise[i] = (drawn[at, 1 + i] - outputs[row, width + i]) * inverse_std[i]
            log_prob += is_free[i] * normal_log_density(noise[i], log_std[i])

        log_ratio, advantage = min(log_prob - drawn[at, 0], _MAX_LOG_RATIO), advantages[at]
        ratio = math.exp(log_ratio)
        capped = min(ratio, 1 + clip) if advantage > 0 else max(ratio, 1 - clip)
        is_unclipped = capped == ratio and log_ratio < _MAX_LOG_RATIO
        d_log_prob, start = -share * advantage * ratio * is_unclipped, 0
        for branch in range(len(branches)):
            d_outputs[row, start + choices[at, branch]] += d_log_prob
            start += branches[branch]
        for i in range(width):
            d_outputs[row, i] -= d_log_prob * chances[i]
        for i in range(len(log_std)):
            d_outputs[row, width + i] = d_log_prob * noise[i] * inverse_std[i]
            d_log_std[i] += d_log_prob * (noise[i] * noise[i] - 1) * is_free[i]

        error = values[row, 0] - value_targets[at]
        d_values[row, 0] = 2 * share * value_weight * error
        figures[0] -= share * capped * advantage
        figures[1] += share * error * error
        figures[3] += share * (ratio - 1 - log_ratio)  # an estimate that is never negative
        figures[4] += share * (abs(ratio - 1) > clip)
    return d_outputs, d_values, d_log_std


def loss_over_sets(
    scores: Sets, values: Sets, log_std: Array, index: Array, mask: Array, *others: Any
) -> tuple[Array, Array, Array]:
    """`clipped_loss` where each decision has a set of rows. The gradients are for each row."""
    (rows, offsets), (*terms, figures) = scores, others
    allowed = flat_mask(mask[index] if len(mask) else None, offsets)
    logits = np.where(allowed, rows.ravel(), np.float32(_FORBIDDEN))
    d_scores, d_values, sums = np.empty_like(rows), np.empty_like(rows), np.zeros_like(figures)
    others = index, ALL_ALLOWED, *terms, sums
    _loss_set_by_set(d_scores, d_values, logits, offsets, values.means(), log_std, *others)
    figures += sums / len(index)
    return d_scores, d_values, np.zeros_like(log_std)


@kernel
def _loss_set_by_set(
    d_scores: Array,
    d_values: Array,
    logits: Array,
    offsets: Array,
    values: Array,
    log_std: Array,
    index: Array,
    no_mask: Array,
    choices: Array,
    drawn: Array,
    advantages: Array,
    value_targets: Array,
    branches: Array,
    is_free: Array,
    clip: float,
    value_weight: float,
    entropy_weight: float,
    sums: Array,
) -> None:
    size = np.empty(len(branches), np.int64)
    for i in range(len(index)):
        start, stop = offsets[i], offsets[i + 1]
        size[0] = stop - start
        d_logits, d_value, _ = clipped_loss(
            logits[start:stop].reshape(1, -1), values[i : i + 1], log_std, index[i : i + 1],
            no_mask, choices, drawn, advantages, value_targets,
            size, is_free, clip, value_weight, entropy_weight, sums,
        )  # fmt: skip
        for row in range(start, stop):
            d_scores[row, 0] = d_logits[0, row - start] / len(index)
            d_values[row, 0] = d_value[0, 0] / (len(index) * size[0])
