"""`MLP` and its gradient, compiled. On small layers NumPy's overhead dwarfs the arithmetic.

Rows go through in blocks of `LANES`, one row in each lane. So layers of any width fill the vector
instructions, and a row's result never depends on the other rows. A block's place in `units` holds
its inputs and then each layer's outputs, `LANES` numbers for each unit.
"""

from typing import Any

import numpy as np

from sojourn.core.intrinsics import (
    LANES,
    load,
    load_repeated,
    multiply_add,
    repeated,
    store,
    total,
    where_positive,
)
from sojourn.core.jit import helper, kernel, lean_kernel
from sojourn.core.nested import Array

SAME_NETWORK = np.zeros(0, np.int64)  # as `starts`

# How a result is gated: not at all; by itself, which is ReLU; or by its unit, ReLU's derivative.
_NOT, _BY_ITSELF, _BY_UNIT = range(3)


def block_size(sizes: Array) -> int:
    """With a spare unit, which `_sum_over_rows` may read. It is an odd number of cache lines, so
    that the same unit of many blocks fits in the cache.
    """
    return (int(sizes.sum()) + 1 | 1) * LANES


@kernel
def forward(
    weights: Array, starts: Array, sizes: Array, inputs: Array, units: Array, stride: int
) -> Array:
    """The outputs for each row of `inputs`. `weights` is an MLP's `vector`.

    Each block's units are left `stride` after those of the last; with 0, they are not kept.
    If `starts` is not empty, each row has its own network, which starts there in `weights`.
    """
    outputs = np.empty((len(inputs), sizes[-1]), np.float32)
    first = at = 0
    while first < len(inputs):
        count, start = min(LANES, len(inputs) - first), 0
        if len(starts):
            most, count, start = count, 1, starts[first]
            while count < most and starts[first + count] == start:
                count += 1
        _into_lanes(units, at, inputs, first, count)
        _from_lanes(outputs, first, count, units, through_layers(weights, start, sizes, units, at))
        first, at = first + count, at + stride
    return outputs


@helper
def through_layers(weights: Array, start: int, sizes: Array, units: Array, source: int) -> int:
    """Take the block at `source` through the network at `start`. Returns where its outputs are."""
    for layer in range(len(sizes) - 1):
        before, after = sizes[layer], sizes[layer + 1]
        target, bias = source + before * LANES, start + before * after
        matrix, gate = (start, before, 1), _BY_ITSELF if layer < len(sizes) - 2 else _NOT
        _multiply(units, target, after, source, before, weights, matrix, bias, gate, units)
        source, start = target, bias + after
    return source


@lean_kernel
def backward(
    weights: Array,
    sizes: Array,
    units: Array,
    stride: int,
    output_gradient: Array,
    deltas: Array,
    gradient: Array,
    input_gradient: Array,
) -> None:
    """Fill `gradient` and `input_gradient`, or the one that is not empty. `units` are `forward`'s.

    `deltas` is laid out as `units` is, and gets the gradient for each unit.
    """
    rows, last = len(output_gradient), 0
    for layer in range(len(sizes) - 1):
        last += sizes[layer] * LANES
    for first in range(0, rows, LANES):
        count, source, start = (
            min(LANES, rows - first),
            first // LANES * stride + last,
            len(weights),
        )
        _into_lanes(deltas, source, output_gradient, first, count)
        for layer in range(len(sizes) - 2, -1 if len(input_gradient) else 0, -1):
            before, after = sizes[layer], sizes[layer + 1]
            target, start = source - before * LANES, start - (before + 1) * after
            matrix, gate = (start, 1, before), _BY_UNIT if layer else _NOT
            _multiply(deltas, target, before, source, after, weights, matrix, -1, gate, units)
            source = target
        if len(input_gradient):
            _from_lanes(input_gradient, first, count, deltas, source)

    end, source, start = -(-rows // LANES) * stride, 0, 0
    for layer in range(len(sizes) - 1 if len(gradient) else 0):
        before, after = sizes[layer], sizes[layer + 1]
        _sum_over_rows(gradient, start, deltas, units, source, before, after, stride, end)
        source, start = source + before * LANES, start + (before + 1) * after


@helper
def _multiply(
    values: Array,
    target: int,
    targets: int,
    source: int,
    sources: int,
    weights: Array,
    matrix: tuple[int, int, int],
    bias: int,
    gate: int,
    units: Array,
) -> None:
    """Target i becomes bias[i] plus the sum over sources k of weight[i, k] * value[k], gated.

    `matrix` is where those weights start, and their steps for i and for k. A `bias` of -1 is none.
    Four targets go at a time, since each multiply-add has to wait for the one before it in its sum.
    """
    start, per_target, per_source = matrix
    for i in range(0, targets - 3, 4):
        a, b = _bias(weights, bias, i), _bias(weights, bias, i + 1)
        c, d = _bias(weights, bias, i + 2), _bias(weights, bias, i + 3)
        for k in range(sources):
            x, at = load(values, source + k * LANES), start + i * per_target + k * per_source
            a = multiply_add(load_repeated(weights, at), x, a)
            b = multiply_add(load_repeated(weights, at + per_target), x, b)
            c = multiply_add(load_repeated(weights, at + 2 * per_target), x, c)
            d = multiply_add(load_repeated(weights, at + 3 * per_target), x, d)
        _store_gated(values, target + i * LANES, a, gate, units)
        _store_gated(values, target + (i + 1) * LANES, b, gate, units)
        _store_gated(values, target + (i + 2) * LANES, c, gate, units)
        _store_gated(values, target + (i + 3) * LANES, d, gate, units)
    for i in range(targets & ~3, targets):
        a = _bias(weights, bias, i)
        for k in range(sources):
            weight = load_repeated(weights, start + i * per_target + k * per_source)
            a = multiply_add(weight, load(values, source + k * LANES), a)
        _store_gated(values, target + i * LANES, a, gate, units)


@helper
def _bias(weights: Array, start: int, unit: int) -> Any:
    return load_repeated(weights, start + unit) if start >= 0 else repeated(0)


@helper
def _store_gated(values: Array, at: int, lanes: Any, gate: int, units: Array) -> None:
    if gate != _NOT:
        lanes = where_positive(lanes if gate == _BY_ITSELF else load(units, at), lanes)
    store(values, at, lanes)


@helper
def _sum_over_rows(
    gradient: Array,
    start: int,
    deltas: Array,
    units: Array,
    source: int,
    before: int,
    after: int,
    stride: int,
    end: int,
) -> None:
    """One layer's gradient, in squares of four weights. What juts out at an odd edge is dropped."""
    target, ones = source + before * LANES, repeated(1)
    for i in range(0, after, 2):
        for k in range(0, before, 2):
            ik = im = jk = jm = repeated(0)
            delta, unit = target + i * LANES, source + k * LANES
            while unit < end:
                di, dj = load(deltas, delta), load(deltas, delta + LANES)
                xk, xm = load(units, unit), load(units, unit + LANES)
                ik, im = multiply_add(di, xk, ik), multiply_add(di, xm, im)
                jk, jm = multiply_add(dj, xk, jk), multiply_add(dj, xm, jm)
                delta, unit = delta + stride, unit + stride
            at, has_j, has_m = start + i * before + k, i + 1 < after, k + 1 < before
            gradient[np.uintp(at)] = total(ik)
            if has_m:
                gradient[np.uintp(at + 1)] = total(im)
            if has_j:
                gradient[np.uintp(at + before)] = total(jk)
            if has_j and has_m:
                gradient[np.uintp(at + before + 1)] = total(jm)
    for i in range(after):
        bias = repeated(0)
        for at in range(0, end, stride):
            bias = multiply_add(load(deltas, at + target + i * LANES), ones, bias)
        gradient[start + before * after + i] = total(bias)


@helper
def _into_lanes(units: Array, start: int, rows: Array, first: int, count: int) -> None:
    for column in range(rows.shape[1]):
        store(units, start + column * LANES, repeated(0))
        for lane in range(count):
            units[np.uintp(start + column * LANES + lane)] = rows[np.uintp(first + lane), column]


@helper
def _from_lanes(rows: Array, first: int, count: int, units: Array, start: int) -> None:
    for lane in range(count):
        for column in range(rows.shape[1]):
            rows[np.uintp(first + lane), column] = units[np.uintp(start + column * LANES + lane)]
