"""Compilation with numba, and the few machine operations that it does not offer."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile `function` on first use, and keep the result on disk where a folder allows it."""
    # "contract" fuses multiply and add. The rest of fastmath would optimise NaN checks away.
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        return cast(F, numba.njit(**options)(function))


def _reinterpret(source: Any, target: Any) -> Callable[[Any], Any]:
    def typer(typing_context: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), generate

    return cast(Callable[[Any], Any], intrinsic(typer))


# Unlike `.view`, these need no trip through memory, so loops that use them still vectorise.
bits_of_float32 = _reinterpret(numba.float32, numba.int32)
float32_of_bits = _reinterpret(numba.int32, numba.float32)
