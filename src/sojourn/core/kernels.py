"""The compiled loops behind `returns.py`. Arrays come flat: row after row, `width` columns each."""

import math

import numpy as np

from sojourn.core.intrinsics import bits_of_float32, float32_of_bits
from sojourn.core.jit import helper, kernel
from sojourn.core.nested import Array

_BLOCK = 2048  # elements handled at once, so that the scratch arrays stay in the first-level cache

_ROUNDER = np.float32(1.5 * 2**23 + 127)  # adding it leaves round(x) + 127 in the lowest bits
_C1, _C2, _C3, _C4, _C5, _C6 = (
    np.float32(math.log(2) ** k / math.factorial(k)) for k in range(1, 7)
)


@helper
def _exp2_float32(x: np.float32) -> np.float32:
    """2 ** x for x <= 0, to 2e-7. Unlike libm's, it compiles to vector instructions."""
    x = x if x > np.float32(-127) else np.float32(-127)  # where the exponent bits spell zero
    rounded = x + _ROUNDER
    f = x - (rounded - _ROUNDER)
    series = np.float32(1) + f * (_C1 + f * (_C2 + f * (_C3 + f * (_C4 + f * (_C5 + f * _C6)))))
    return series * float32_of_bits(np.int32(bits_of_float32(rounded) << 23))  # type: ignore[no-any-return]


@helper
def _powers(out: Array, exponents: Array, log2_base: float, scale: float) -> None:
    """out = scale * base ** exponents"""
    if out.itemsize == 4:
        rate, factor = np.float32(log2_base), np.float32(scale)
        for i in range(len(exponents)):
            out[i] = factor * _exp2_float32(np.float32(exponents[i]) * rate)
    else:
        for i in range(len(exponents)):
            out[i] = scale * np.exp2(exponents[i] * log2_base)


@kernel
def gae(
    rewards: Array,
    values: Array,
    next_values: Array,
    terminated: Array,
    truncated: Array,
    durations: Array,
    width: int,
    log2_gamma: float,
    log2_lam_per_time: float,
    lam_per_decision: float,
    advantages: Array,
    returns: Array,
) -> bool:
    """Fill `advantages` and `returns`. Empty `durations` are all 1. False if an input is bad.

    Only the recurrence has to run in order, so the rest is done first, in loops that vectorise.
    """
    block = max(_BLOCK // width, 1) * width
    log2_decay = log2_gamma + log2_lam_per_time
    scratch = np.empty(4 * block, rewards.dtype)
    discount, decay, link = scratch[:block], scratch[block : 2 * block], scratch[2 * block :]
    following = scratch[-width:]
    discount[:], decay[:], following[:] = 2.0**log2_gamma, 2.0**log2_decay * lam_per_decision, 0
    valid = True
    for stop in range(len(rewards), 0, -block):
        rows = slice(max(stop - block, 0), stop)
        if len(durations):
            valid &= _all_durations(durations[rows])
            _powers(discount, durations[rows], log2_gamma, 1.0)
            _powers(decay, durations[rows], log2_decay, lam_per_decision)
        out = advantages[rows]
        valid &= _td_errors(
            out, rewards[rows], values[rows], next_values[rows], terminated[rows], discount
        )
        _links(link, decay, terminated[rows], truncated[rows])
        if width == 1:
            _recur_single(out, link, following)
        else:
            _recur_columns(out, link, following)
        _add(returns[rows], out, values[rows])
    return valid


@helper
def _all_durations(durations: Array) -> bool:
    zero, infinity = durations.dtype.type(0), durations.dtype.type(np.inf)
    valid = True
    for i in range(len(durations)):
        valid &= (durations[i] >= zero) & (durations[i] < infinity)
    return valid


@helper
def _td_errors(
    out: Array, rewards: Array, values: Array, next_values: Array, terminated: Array, factor: Array
) -> bool:
    zero, infinity = out.dtype.type(0), out.dtype.type(np.inf)
    finite = True
    for i in range(len(out)):
        ahead = next_values[i]
        delta = rewards[i] + factor[i] * (zero if terminated[i] else ahead) - values[i]
        out[i] = delta
        finite &= abs(delta) < infinity
    return finite


@helper
def _links(out: Array, decay: Array, terminated: Array, truncated: Array) -> None:
    zero = out.dtype.type(0)
    for i in range(len(terminated)):
        kept = decay[i]
        out[i] = zero if terminated[i] | truncated[i] else kept


@helper
def _recur_single(out: Array, link: Array, following: Array) -> None:
    """Two rows a turn, which halves the chain of operations that wait for each other."""
    carried = following[0]
    i = len(out) - 1
    while i >= 1:
        later, earlier = np.uintp(i), np.uintp(i - 1)  # unsigned: no check for a negative index
        delta, kept = out[later], link[later]
        out[later] = delta + kept * carried
        carried = (out[earlier] + link[earlier] * delta) + (link[earlier] * kept) * carried
        out[earlier] = carried
        i -= 2
    if i == 0:
        carried = out[0] + link[0] * carried
        out[0] = carried
    following[0] = carried


@helper
def _recur_columns(out: Array, link: Array, following: Array) -> None:
    width = len(following)
    for start in range(len(out) - width, -1, -width):
        for column in range(width):
            i = np.uintp(start + column)
            following[column] = out[i] + link[i] * following[column]
            out[i] = following[column]


@helper
def _add(out: Array, left: Array, right: Array) -> None:
    for i in range(len(out)):
        out[i] = left[i] + right[i]


@kernel
def discounted_sums(terms: Array, links: Array, width: int) -> Array:
    """Solve x[i] = terms[i] + links[i] * x[i + width], with x = 0 past the end."""
    sums = terms.copy()
    _recur_columns(sums, links, np.zeros(width, sums.dtype))
    return sums


@kernel
def n_step(
    rewards: Array, terminated: Array, truncated: Array, factors: Array, width: int, n: int
) -> tuple[Array, Array, Array]:
    """The returns, discounts and last rows. `factors` are gamma ** duration, in float64."""
    returns, discounts = np.empty_like(rewards), np.empty_like(rewards)
    last = np.empty(len(rewards), np.int64)
    for first in range(len(rewards)):
        total, discount, i = 0.0, 1.0, first
        for i in range(first, min(first + n * width, len(rewards)), width):
            total += discount * rewards[i]
            discount *= factors[i]
            if terminated[i] or truncated[i]:
                break
        returns[first] = total
        discounts[first] = 0.0 if terminated[i] else discount
        last[first] = i // width
    return returns, discounts, last
