"""Functions that numba compiles. Importing numba is slow, so that waits for the first call."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cached_property, update_wrapper, wraps
from operator import attrgetter
from typing import Any, TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

_may_compile = ContextVar("may_compile", default=True)
may_compile = _may_compile.get


class Deferred:
    """Stands for what the function of this name in `compiler` makes of `function`."""

    def __init__(self, kind: str, function: Callable[..., Any], *arguments: Any) -> None:
        update_wrapper(self, function)
        self.kind, self.function, self.arguments = kind, function, arguments

    @cached_property
    def compiled(self) -> Any:
        from sojourn.core import compiler

        return getattr(compiler, self.kind)(self.function, *self.arguments)

    __call__ = property(attrgetter("compiled"))  # a method would add a Python frame to each call

    @property
    def _numba_type_(self) -> Any:
        """numba asks for this when it meets the name in a kernel."""
        from sojourn.core import compiler

        return compiler.type_of(self.compiled)

    def __reduce__(self) -> str:
        return self.function.__name__


def kernel(function: F) -> F:
    """Compile `function` on first use, and keep the result on disk where a folder allows it."""
    return cast(F, Deferred("kernel", function))


def lean_kernel(function: F) -> F:
    """One that makes no array. With no references to count, it compiles and is called faster."""
    return cast(F, Deferred("kernel", function, False))


def helper(function: F) -> F:
    """For functions that only kernels call, which compile faster without an entry from Python."""
    return cast(F, Deferred("helper", function))


def intrinsic(result: str, *arguments: str) -> Callable[[Any], Callable[..., Any]]:
    """For an operation that numba lacks: `generate(builder, *arguments)` writes its LLVM code.

    The types have the names that `compiler.TYPES` gives them.
    """
    return lambda generate: Deferred("intrinsic", generate, result, arguments)


def compiled_as(quick: Callable[..., Any]) -> Callable[[F], F]:
    """For a function in NumPy: `quick` takes its place, except `without_compiling`."""

    def decorate(plain: F) -> F:
        @wraps(plain)
        def call(*arguments: Any) -> Any:
            return quick(*arguments) if _may_compile.get() else plain(*arguments)

        return cast(F, call)

    return decorate


def without_compiling(function: F) -> F:
    """While `function` runs, whatever is `compiled_as` a kernel does without it."""

    @wraps(function)
    @np.errstate(over="ignore", invalid="ignore")  # as in a kernel
    def call(*arguments: Any, **keywords: Any) -> Any:
        before = _may_compile.set(False)
        try:
            return function(*arguments, **keywords)
        finally:
            _may_compile.reset(before)

    return cast(F, call)


def before_compiling(tell: Callable[[], None]) -> AbstractContextManager[object]:
    """Inside the block, `tell` is called once if some kernel is not in the cache."""
    from sojourn.core import compiler

    return compiler.before_compiling(tell)
