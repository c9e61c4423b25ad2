"""All that touches numba. `jit` imports it when a kernel is first called."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numba
from numba import extending
from numba.core import event, registry, types

from sojourn.core.fingerprint import fingerprint
from sojourn.core.intrinsics import VECTOR

# "contract" fuses multiply and add. The rest of fastmath would optimise NaN checks away.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
_OWN_SOURCE = Path(__file__).read_bytes()


class _Lanes(types.Type):
    pass


@extending.register_model(_Lanes)
class _LanesModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, VECTOR)


TYPES = {
    "array": None,  # of whatever type is given
    "floats": numba.float32[::1],
    "float32": numba.float32,
    "index": numba.intp,
    "int32": numba.int32,
    "lanes": _Lanes("Lanes"),
    "none": numba.void,
}


def kernel(function: Any, allocates: bool = True) -> Any:
    # numba names its cache after this. By itself it notices changes only in the kernel's own file.
    function.__qualname__ = f"{function.__name__}_{fingerprint(function, _OWN_SOURCE)}"
    options = _OPTIONS | {"nogil": True, "_nrt": allocates}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        return numba.njit(**options)(function)


def helper(function: Any) -> Any:
    return extending.register_jitable(forceinline=True, **_OPTIONS)(function)


def intrinsic(generate: Callable[..., Any], result: str, arguments: tuple[str, ...]) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked = [
            context.make_array(kind)(context, builder, value)
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return generate(builder, *unpacked)

    def typed(*given: Any) -> Any:
        wanted = (TYPES[name] or kind for name, kind in zip(arguments, given, strict=True))
        return TYPES[result](*wanted), lower

    typers = [lambda _, a: typed(a), lambda _, a, b: typed(a, b), lambda _, a, b, c: typed(a, b, c)]
    return extending.intrinsic(typers[len(arguments) - 1])


def type_of(compiled: Any) -> Any:
    context = registry.cpu_target.typing_context
    context.refresh()
    return context.resolve_value_type(compiled)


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
    listening: AbstractContextManager[object] = event.install_listener(
        "numba:compile", _FirstCompilation(tell)
    )
    return listening
