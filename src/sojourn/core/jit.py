"""Compilation with numba, and the few machine operations that it does not offer."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, event
from numba.extending import intrinsic, register_jitable

F = TypeVar("F", bound=Callable[..., Any])

# "contract" fuses multiply and add. The rest of fastmath would optimise NaN checks away.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """Compile `function` on first use, and keep the result on disk where a folder allows it."""
    try:
        return cast(F, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        return cast(F, numba.njit(nogil=True, **_OPTIONS)(function))


class _FirstCompilation(event.Listener):  # type: ignore[misc]
    def __init__(self, tell: Callable[[], None]) -> None:
        self._tell, self._has_told = tell, False

    def on_start(self, happening: Any) -> None:
        if not self._has_told and happening.data["dispatcher"].__module__.startswith("sojourn."):
            self._has_told = True
            self._tell()

    def on_end(self, happening: Any) -> None:
        pass


def before_compiling(tell: Callable[[], None]) -> AbstractContextManager[object]:
    """Inside the block, `tell` is called once if some kernel is not in the cache."""
    listening: AbstractContextManager[object] = event.install_listener(
        "numba:compile", _FirstCompilation(tell)
    )
    return listening


def helper(function: F) -> F:
    """For functions that only kernels call, which compile faster without an entry from Python."""
    return cast(F, register_jitable(forceinline=True, **_OPTIONS)(function))


def _prefetch(typing_context: Any, array: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        view = context.make_array(array)(context, builder, arguments[0])
        offset = builder.mul(arguments[1], builder.extract_value(view.strides, 0))
        address = cgutils.pointer_add(builder, view.data, offset, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(call, [address, *map(cgutils.int32_t, (0, 3, 1))])  # read, keep, data

    return numba.void(array, numba.intp), generate


# prefetch(array, row) starts loading that row into the cache, without waiting for it.
prefetch = cast(Callable[[Any, int], None], intrinsic(_prefetch))


def _reinterpret(source: Any, target: Any) -> Callable[[Any], Any]:
    def typer(typing_context: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), generate

    return cast(Callable[[Any], Any], intrinsic(typer))


# Unlike `.view`, these need no trip through memory, so loops that use them still vectorise.
bits_of_float32 = _reinterpret(numba.float32, numba.int32)
float32_of_bits = _reinterpret(numba.int32, numba.float32)
