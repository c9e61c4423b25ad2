"""A small network's choice for one observation, in one compiled call. It is what a batch gives."""

import math
from typing import Any

import numpy as np

from sojourn.core.intrinsics import LANES
from sojourn.core.jit import helper, lean_kernel
from sojourn.core.nested import Array
from sojourn.policy.mlp import MLP
from sojourn.policy.mlp_kernels import through_layers
from sojourn.policy.scaling import Standardize, standardized_value
from sojourn.policy.sets_of_rows import relative_value
from sojourn.spaces.actions import ActionCodec, scaled_control
from sojourn.spaces.singly import RowAnswer

_NO_CONTEXT, _NO_MASK = np.zeros(0, np.float32), np.zeros(0, bool)


def single_choice(scaling: Standardize, head: MLP) -> RowAnswer:
    """For float32 observations, and an output for each choice."""
    weights, sizes, units, table = head.vector, head.sizes, head.scratch, _table_of(scaling)
    flags = np.ones(sizes[-1], bool)
    obs_bytes, mask_bytes, all_allowed = table[0].data.cast("B"), flags.data.cast("B"), bytes(flags)

    def answer(obs: Any, mask: Any) -> Any:
        obs_bytes[:], mask_bytes[:] = obs, mask or all_allowed
        return _best_choice(table, flags, weights, sizes, units)

    return answer


def single_controls(
    scaling: Standardize, head: MLP, codec: ActionCodec, shape: tuple[int, ...]
) -> RowAnswer:
    """For float32 observations, and float32 actions of this shape."""
    table, ranges = (
        _table_of(scaling),
        np.array([codec.centre, codec.radius, codec.low, codec.high]),
    )
    own, obs_bytes = (table, ranges, head.vector, head.sizes, head.scratch), table[0].data.cast("B")
    values = np.zeros(codec.controls, np.float32)
    action = values.reshape(shape)

    def answer(obs: Any, mask: Any) -> Array:
        obs_bytes[:] = obs
        _best_controls(values, *own)
        return action.copy()

    return answer


def single_candidate(scaling: Standardize, head: MLP) -> RowAnswer:
    """For a `ScoringNetwork`."""
    own = _table_of(scaling), np.zeros(scaling.width), head.vector, head.sizes, head.scratch

    def answer(obs: Any, mask: Any) -> int:
        if len(rows := obs["candidates"]) == 1:
            return 0
        context, allowed = obs.get("context", _NO_CONTEXT), _NO_MASK if mask is None else mask
        return _best_candidate(rows, context, allowed, *own)

    return answer


def _table_of(scaling: Standardize) -> Array:
    """A line for an input, and below it the mean, gain and tail of its scaling."""
    table = np.zeros((4, scaling.width), np.float32)
    table[1], table[2], table[3] = scaling.mean, scaling.gain, scaling.tail
    return table


@helper
def _scale_into(units: Array, lane: int, table: Array) -> None:
    for i in range(table.shape[1]):
        scaled = standardized_value(table[0, i], table[1, i], table[2, i], table[3, i])
        units[i * LANES + lane] = scaled


@lean_kernel
def _best_controls(
    values: Array, table: Array, ranges: Array, weights: Array, sizes: Array, units: Array
) -> None:
    _scale_into(units, 0, table)
    outputs = through_layers(weights, 0, sizes, units, 0)
    for i in range(len(values)):
        control = units[outputs + i * LANES]
        values[i] = scaled_control(control, ranges[0, i], ranges[1, i], ranges[2, i], ranges[3, i])


@lean_kernel
def _best_choice(table: Array, allowed: Array, weights: Array, sizes: Array, units: Array) -> int:
    _scale_into(units, 0, table)
    scores, best = through_layers(weights, 0, sizes, units, 0), -1
    for i in range(len(allowed)):
        if allowed[i] and (best < 0 or units[scores + i * LANES] > units[scores + best * LANES]):
            best = i
    return best if best > 0 else 0


@lean_kernel
def _best_candidate(
    rows: Array,
    context: Array,
    allowed: Array,
    table: Array,
    totals: Array,
    weights: Array,
    sizes: Array,
    units: Array,
) -> int:
    count, width = rows.shape
    for k in range(width):
        totals[k] = 0
        for row in range(count):
            totals[k] += abs(rows[row, k])
    table[0, 2 * width] = math.log(count)
    for k in range(len(context)):
        table[0, 2 * width + 1 + k] = context[k]
    best, highest, first = -1, np.float32(0), 0
    while first < count:
        lanes = count - first if count - first < LANES else LANES
        for lane in range(lanes):
            for k in range(width):
                table[0, k] = value = rows[first + lane, k]
                table[0, width + k] = relative_value(value, totals[k], count)
            _scale_into(units, lane, table)
        scores = through_layers(weights, 0, sizes, units, 0) + (sizes[-1] - 1) * LANES
        for lane in range(lanes):
            is_allowed = not len(allowed) or allowed[first + lane]
            if is_allowed and (best < 0 or units[scores + lane] > highest):
                best, highest = first + lane, units[scores + lane]
        first += lanes
    return best if best > 0 else 0
