"""Work on sets of rows that lie end to end. Set i is `offsets[i]` to `offsets[i + 1]`."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from sojourn.core.jit import compiled_as, helper, kernel
from sojourn.core.nested import Array
from sojourn.policy.distribution import drawn_by, probabilities, softmax
from sojourn.spaces.actions import ranking

_LINEAR_SHARE = 0.2  # of a set's mean size: below it, the relative value is about linear
_TINY = 1e-30


@kernel
def _summary_kernel(rows: Array, offsets: Array, context: Array) -> Array:
    width = rows.shape[1]
    inputs = np.empty((len(rows), 2 * width + 1 + context.shape[1]), np.float32)
    totals = np.empty(width)
    for i in range(len(offsets) - 1):
        start, stop = offsets[i], offsets[i + 1]
        totals[:], log_size = 0, math.log(stop - start)
        for row in range(start, stop):
            for k in range(width):
                totals[k] += abs(rows[row, k])
        for row in range(start, stop):
            for k in range(width):
                inputs[row, k] = rows[row, k]
                inputs[row, width + k] = relative_value(rows[row, k], totals[k], stop - start)
            inputs[row, 2 * width] = log_size
            for k in range(context.shape[1]):
                inputs[row, 2 * width + 1 + k] = context[i, k]
    return inputs


@helper
def relative_value(value: float, total_size: float, count: int) -> float:
    units = value / (_LINEAR_SHARE * total_size / count + _TINY)
    return math.copysign(math.log1p(abs(units)), units)


@compiled_as(_summary_kernel)
def with_summary(rows: Array, offsets: Array, context: Array) -> Array:
    """Sums are in float64, so that the order of the rows does not show in the result."""
    sizes = offsets[1:] - offsets[:-1]
    means = np.add.reduceat(abs(rows), offsets[:-1], dtype=np.float64) / sizes[:, None]
    shared = np.concatenate([np.log(sizes)[:, None], context], axis=1).repeat(sizes, axis=0)
    parts = rows, relative(rows, means.repeat(sizes, axis=0)), shared
    return np.concatenate(parts, axis=1, dtype=np.float32)


def relative(rows: Any, mean_sizes: Any) -> Any:
    return np.sign(rows) * np.log1p(abs(rows) / (_LINEAR_SHARE * mean_sizes + _TINY))


@kernel
def _best_kernel(outputs: Array, offsets: Array, allowed: Array) -> Array:
    choices = np.zeros(len(offsets) - 1, np.int64)
    for i in range(len(choices)):
        found = -1
        for row in range(offsets[i], offsets[i + 1]):
            if allowed[row] and (found < 0 or outputs[row, -1] > outputs[found, -1]):
                found = row
        choices[i] = max(found - offsets[i], 0)
    return choices


@compiled_as(_best_kernel)
def best(outputs: Array, offsets: Array, allowed: Array) -> Array:
    """By the last column. Even where that is NaN, the choice is allowed."""
    ranks = ranking(outputs[:, -1], allowed)
    return np.array([ranks[a:b].argmax() for a, b in pairwise(offsets.tolist())], np.int64)


@kernel
def _sample_kernel(
    scores: Array, offsets: Array, allowed: Array, draws: Array
) -> tuple[Array, Array]:
    choices, log_probs = np.empty(len(draws), np.int64), np.empty(len(draws), np.float32)
    logits, mask = scores.reshape(1, -1), allowed.reshape(1, -1)
    chances = np.empty(len(scores), np.float32)
    for i in range(len(draws)):
        start, stop = offsets[i], offsets[i + 1]
        log_norm = softmax(chances, logits, 0, mask, 0, start, stop)
        remaining, chosen = draws[i], start + allowed[start:stop].argmax()
        for row in range(start, stop):
            if chances[row] > 0 and remaining >= 0:
                chosen = row
                remaining -= chances[row]
        choices[i], log_probs[i] = chosen - start, logits[0, chosen] - log_norm
    return choices, log_probs


@compiled_as(_sample_kernel)
def sample(scores: Array, offsets: Array, allowed: Array, draws: Array) -> tuple[Array, Array]:
    """For each set a row, drawn by the softmax of a column of scores, and its log-probability."""
    chances = probabilities(scores.T, allowed[None], np.diff(offsets))
    sets = np.split(chances, offsets[1:-1], axis=1)
    choices = np.concatenate(list(map(drawn_by, sets, draws[:, None])))
    return choices, np.log(chances[0, offsets[:-1] + choices])
