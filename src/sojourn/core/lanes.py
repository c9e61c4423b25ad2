"""Sixteen float32 numbers as one value in numba's kernels, which numba itself does not offer.

LLVM maps each operation to the machine's own vector instructions: one of AVX-512, two of AVX2, or
four of NEON. `load` and `store` take a flat float32 array, and check no bounds.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

LANES = 16

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_ZEROS = ir.Constant(_VECTOR, [0.0] * LANES)


class _LanesType(types.Type):
    pass


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_lanes = _LanesType("Lanes")
_floats = numba.float32[::1]


def _operation(signature: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make an intrinsic of `generate(builder, *arguments)`. An array comes as its data pointer."""

    def decorate(generate: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            values = [
                context.make_array(kind)(context, builder, value).data if kind == _floats else value
                for kind, value in zip(signature.args, arguments, strict=True)
            ]
            return generate(builder, *values)

        typers = [
            lambda _, a: (signature, lower),
            lambda _, a, b: (signature, lower),
            lambda _, a, b, c: (signature, lower),
        ]
        return intrinsic(typers[len(signature.args) - 1])

    return decorate


def _place(builder: Any, data: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


def _repeat(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_ZEROS, number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, _ZEROS, ir.VectorType(cgutils.int32_t, LANES)(None))


@_operation(_lanes(_floats, numba.intp))
def load(builder: Any, data: Any, index: Any) -> Any:
    return builder.load(_place(builder, data, index), align=4)


@_operation(numba.void(_floats, numba.intp, _lanes))
def store(builder: Any, data: Any, index: Any, lanes: Any) -> None:
    builder.store(lanes, _place(builder, data, index), align=4)


@_operation(_lanes(_floats, numba.intp))
def load_repeated(builder: Any, data: Any, index: Any) -> Any:
    """One number of the array, in every lane."""
    return _repeat(builder, builder.load(builder.gep(data, [index])))


@_operation(_lanes(numba.float32))
def repeated(builder: Any, number: Any) -> Any:
    return _repeat(builder, number)


@_operation(_lanes(_lanes, _lanes, _lanes))
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


@_operation(_lanes(_lanes, _lanes))
def where_positive(builder: Any, gate: Any, lanes: Any) -> Any:
    """0 in the lanes where `gate` is 0 or less. A NaN lets its lane pass, as in torch's ReLU."""
    return builder.select(builder.fcmp_ordered("<=", gate, _ZEROS), _ZEROS, lanes)


@_operation(numba.float32(_lanes))
def total(builder: Any, lanes: Any) -> Any:
    width = LANES
    while width := width // 2:
        halves = (
            ir.VectorType(cgutils.int32_t, width)(list(range(start, start + width)))
            for start in (0, width)
        )
        lanes = builder.fadd(*(builder.shuffle_vector(lanes, lanes, half) for half in halves))
    return builder.extract_element(lanes, cgutils.int32_t(0))
