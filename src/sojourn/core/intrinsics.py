"""Machine operations that numba does not offer, for use in kernels.

Most work on lanes: sixteen float32 numbers as one value. LLVM maps each such operation to the
machine's own vector instructions: one of AVX-512, two of AVX2, or four of NEON. `load` and `store`
take a flat float32 array, and check no bounds.
"""

from typing import Any

from llvmlite import ir

from sojourn.core.jit import intrinsic

LANES = 16
VECTOR = ir.VectorType(ir.FloatType(), LANES)

_ZEROS = ir.Constant(VECTOR, [0.0] * LANES)
_INT32, _BYTE_POINTER = ir.IntType(32), ir.IntType(8).as_pointer()


def _place(builder: Any, array: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(array.data, [index]), VECTOR.as_pointer())


def _repeat(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_ZEROS, number, _INT32(0))
    return builder.shuffle_vector(first, _ZEROS, ir.VectorType(_INT32, LANES)(None))


@intrinsic("lanes", "floats", "index")
def load(builder: Any, array: Any, index: Any) -> Any:
    return builder.load(_place(builder, array, index), align=4)


@intrinsic("none", "floats", "index", "lanes")
def store(builder: Any, array: Any, index: Any, lanes: Any) -> None:
    builder.store(lanes, _place(builder, array, index), align=4)


@intrinsic("lanes", "floats", "index")
def load_repeated(builder: Any, array: Any, index: Any) -> Any:
    """One number of the array, in every lane."""
    return _repeat(builder, builder.load(builder.gep(array.data, [index])))


@intrinsic("lanes", "float32")
def repeated(builder: Any, number: Any) -> Any:
    return _repeat(builder, number)


@intrinsic("lanes", "lanes", "lanes", "lanes")
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


@intrinsic("lanes", "lanes", "lanes")
def where_positive(builder: Any, gate: Any, lanes: Any) -> Any:
    """0 in the lanes where `gate` is 0 or less. A NaN lets its lane pass, as in NumPy's maximum."""
    return builder.select(builder.fcmp_ordered("<=", gate, _ZEROS), _ZEROS, lanes)


@intrinsic("float32", "lanes")
def total(builder: Any, lanes: Any) -> Any:
    width = LANES
    while width := width // 2:
        halves = (
            ir.VectorType(_INT32, width)(list(range(start, start + width))) for start in (0, width)
        )
        lanes = builder.fadd(*(builder.shuffle_vector(lanes, lanes, half) for half in halves))
    return builder.extract_element(lanes, _INT32(0))


@intrinsic("none", "array", "index")
def prefetch(builder: Any, array: Any, row: Any) -> None:
    """Start loading that row into the cache, without waiting for it."""
    offset = builder.mul(row, builder.extract_value(array.strides, 0))
    address = builder.gep(builder.bitcast(array.data, _BYTE_POINTER), [offset])
    kind = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER, _INT32, _INT32, _INT32])
    call = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
    builder.call(call, [address, *map(_INT32, (0, 3, 1))])  # read, keep, data


@intrinsic("int32", "float32")
def bits_of_float32(builder: Any, number: Any) -> Any:
    """Unlike `.view`, it needs no trip through memory, so loops that use it still vectorise."""
    return builder.bitcast(number, _INT32)


@intrinsic("float32", "int32")
def float32_of_bits(builder: Any, bits: Any) -> Any:
    return builder.bitcast(bits, ir.FloatType())
