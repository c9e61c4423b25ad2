"""The numbers in a user's rule, as points of the unit cube."""

import inspect
import math
from collections.abc import Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.nested import Array
from sojourn.spaces.actors import Rule

MAX_PARAMS = 100
_NEAR_ZERO = 0.02  # of a range, for a default of 0


class Parameters:
    """An axis is stretched around its default, which is what its owner takes to be about right.

    So in a range of 0 to 1,000 with a default of 3, the numbers up to 20 take half of the axis.

    Attributes:
        untuned: the defaults, or the middle of a range where there is none.
        start: the point that is nearest to those.
    """

    def __init__(self, rule: Any, params: object) -> None:
        if not callable(rule):
            raise InputError(f"rule must be callable as rule(obs, mask, **params), not {rule!r}")
        if not isinstance(params, Mapping) or not 0 < len(params) <= MAX_PARAMS:
            raise InputError(
                f'params must be a dict of 1 to {MAX_PARAMS} ranges, such as {{"k": (0, 5)}}'
            )
        self._rule, self._bounds = rule, {name: _range(name, params[name]) for name in params}
        signature = inspect.signature(rule)
        try:
            signature.bind(None, None, **self._bounds)
        except TypeError as error:
            call = f"rule(obs, mask, {', '.join(f'{name}=...' for name in params)})"
            raise InputError(f"the rule cannot be called as {call}: {error}") from None
        defaults: dict[str, Any] = {
            name: parameter.default
            for name, parameter in signature.parameters.items()
            if name in params and isinstance(parameter.default, Real)
        }
        whole = {
            name
            for name, bounds in self._bounds.items()
            if all(isinstance(each, Integral) for each in (*bounds, defaults.get(name)))
        }
        self._axes = {
            name: _Axis(*bounds, defaults.get(name), is_whole=name in whole)
            for name, bounds in self._bounds.items()
        }
        self.start = np.array([axis.start for axis in self._axes.values()])
        self.untuned = self.values_at(self.start) | defaults

    def __len__(self) -> int:
        return len(self._bounds)

    def values_at(self, point: Array) -> dict[str, float]:
        axes = zip(self._axes.items(), point.tolist(), strict=True)
        return {name: axis.value_at(share) for (name, axis), share in axes}

    def holds(self, values: Mapping[str, float]) -> bool:
        return all(low <= values[name] <= high for name, (low, high) in self._bounds.items())

    def rule_with(self, values: Mapping[str, float]) -> Rule:
        return partial(self._rule, **values)


class _Axis:
    """Even within the default's own size of it, and logarithmic beyond. Without one, just even."""

    def __init__(self, low: float, high: float, default: float | None, *, is_whole: bool) -> None:
        self._low, self._high, self._is_whole = low, high, is_whole
        is_known = default is not None and low <= default <= high
        self._centre = default if default is not None and is_known else (low + high) / 2
        own_size = abs(self._centre) or _NEAR_ZERO * (high - low)
        self._scale = max(own_size if is_known else 1e3 * (high - low), is_whole)
        edges = low - is_whole / 2, high + is_whole / 2  # so that the ends get a whole share
        self._from, self._to = (math.asinh((edge - self._centre) / self._scale) for edge in edges)
        self.start = -self._from / (self._to - self._from)

    def value_at(self, share: float) -> float:
        value = self._centre + self._scale * math.sinh(self._from + share * (self._to - self._from))
        return min(max(round(value) if self._is_whole else value, self._low), self._high)


def _range(name: object, given: Any) -> tuple[float, float]:
    is_pair = isinstance(given, list | tuple) and len(given) == 2
    if not (is_pair and all(isinstance(each, Real) and math.isfinite(each) for each in given)):
        raise InputError(f"the range of {name} must be two finite numbers, not {given!r}")
    if given[0] >= given[1]:
        raise InputError(f"the range of {name} must go from low to high, not {given!r}")
    return given[0], given[1]
