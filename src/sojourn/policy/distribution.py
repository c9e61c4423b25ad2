"""The policy's distribution: a masked softmax for each choice, and a normal for each control.

A row of the actor's outputs holds a logit for each choice, and then the mean of each control.
"""

import math

import numpy as np

from sojourn.core.jit import compiled_as, helper, kernel
from sojourn.core.nested import Array
from sojourn.spaces.actions import ALL_ALLOWED, ActionCodec

_LOG_SQRT_TAU = math.log(math.tau) / 2
_NO_DRAWS = np.zeros((0, 0))


def sample(
    outputs: Array, log_std: Array, mask: Array | None, codec: ActionCodec, rng: np.random.Generator
) -> tuple[Array, Array]:
    """For each row its choices; and its log-probability, followed by its controls."""
    draws = draws_for(len(outputs), codec, rng)
    mask = ALL_ALLOWED if mask is None else mask
    return _sample(outputs, log_std, mask, codec.branches, codec.is_free, *draws)


def draws_for(rows: int, codec: ActionCodec, rng: np.random.Generator) -> tuple[Array, Array]:
    """Uniform ones for the choices, and normal ones for the controls."""
    choices, controls = len(codec.branches), codec.controls
    return (
        rng.random((rows, choices)) if choices else _NO_DRAWS,
        rng.standard_normal((rows, controls)) if controls else _NO_DRAWS,
    )


@kernel
def sample_kernel(
    outputs: Array,
    log_std: Array,
    mask: Array,
    branches: Array,
    is_free: Array,
    draws: Array,
    noise: Array,
) -> tuple[Array, Array]:
    choices = np.empty((len(outputs), len(branches)), np.int64)
    drawn = np.empty((len(outputs), 1 + len(log_std)), np.float32)
    chances = np.empty(outputs.shape[1], np.float32)
    for row in range(len(outputs)):
        start, log_prob = 0, 0.0
        for branch in range(len(branches)):
            stop = start + branches[branch]
            log_norm = softmax(chances, outputs, row, mask, row, start, stop)
            remaining, chosen = draws[row, branch], start
            for i in range(start, stop):
                if chances[i] > 0 and remaining >= 0:
                    chosen = i
                    remaining -= chances[i]
            choices[row, branch], start = chosen - start, stop
            log_prob += outputs[row, chosen] - log_norm
        for i in range(len(log_std)):
            drawn[row, 1 + i] = outputs[row, start + i] + math.exp(log_std[i]) * noise[row, i]
            log_prob += is_free[i] * normal_log_density(noise[row, i], log_std[i])
        drawn[row, 0] = log_prob
    return choices, drawn


@compiled_as(sample_kernel)
def _sample(
    outputs: Array,
    log_std: Array,
    mask: Array,
    branches: Array,
    is_free: Array,
    draws: Array,
    noise: Array,
) -> tuple[Array, Array]:
    rows, width = len(outputs), branches.sum()
    choices = np.empty((rows, len(branches)), np.int64)
    drawn = np.zeros((rows, 1 + len(log_std)), np.float32)
    if width:
        chances = probabilities(outputs[:, :width], mask if len(mask) else None, branches)
        for branch, own in enumerate(np.split(chances, branches.cumsum()[:-1], axis=1)):
            choices[:, branch] = chosen = drawn_by(own, draws[:, branch])
            drawn[:, 0] += np.log(own[np.arange(rows), chosen])
    if len(log_std):
        drawn[:, 0] -= (noise * noise / 2 + log_std + _LOG_SQRT_TAU) @ is_free
        drawn[:, 1:] = outputs[:, width:] + np.exp(log_std) * noise
    return choices, drawn


def drawn_by(chances: Array, draws: Array) -> Array:
    """For each row of `chances`, the choice on which its draw from 0 to 1 falls."""
    is_reached = (chances > 0) & (chances.cumsum(axis=1) - chances <= draws[:, None])
    choices: Array = is_reached.cumsum(axis=1).argmax(axis=1)  # the last of them
    return choices


@helper
def softmax(
    chances: Array, logits: Array, row: int, mask: Array, mask_row: int, start: int, stop: int
) -> float:
    """Fill `chances[start:stop]`. The log of an allowed one is its logit less the result."""
    peak, total = np.float32(-np.inf), np.float32(0)
    for i in range(start, stop):
        if (not len(mask) or mask[mask_row, i]) and logits[row, i] > peak:
            peak = logits[row, i]
    for i in range(start, stop):
        is_allowed = not len(mask) or mask[mask_row, i]
        chances[i] = math.exp(logits[row, i] - peak) if is_allowed else np.float32(0)
        total += chances[i]
    for i in range(start, stop):
        chances[i] /= total
    return peak + math.log(total)  # type: ignore[return-value]


@helper
def normal_log_density(noise: float, log_std: float) -> float:
    return -noise * noise / 2 - log_std - _LOG_SQRT_TAU


def probabilities(logits: Array, mask: Array | None, branches: Array) -> Array:
    """The softmax of each branch over its allowed choices."""
    starts = branches.cumsum() - branches
    scores = np.where(True if mask is None else mask, logits.astype(np.float64), -np.inf)
    odds = np.exp(scores - np.maximum.reduceat(scores, starts, axis=1).repeat(branches, axis=1))
    chances: Array = odds / np.add.reduceat(odds, starts, axis=1).repeat(branches, axis=1)
    return chances
