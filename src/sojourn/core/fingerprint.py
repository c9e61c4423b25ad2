"""A name for all that goes into a kernel's compiled code, in whichever files that is written."""

import hashlib
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from sojourn.core.jit import Deferred


def fingerprint(function: FunctionType, salt: bytes) -> str:
    """It changes with the function's code, and with any function or constant that this reaches."""
    package = function.__module__.partition(".")[0]
    digest, pending, seen = hashlib.blake2b(salt, digest_size=6), list[Any]([function]), set()
    for value in pending:
        if isinstance(value, Deferred):
            pending += value.function, value.arguments
        elif isinstance(value, type):
            pending += value.__name__, getattr(value, "_fields", None)
        elif isinstance(value, tuple):
            pending += len(value), *value
        elif isinstance(value, np.ndarray):
            pending += value.dtype, value.shape, value.tobytes()
        elif not isinstance(value, FunctionType):
            digest.update(repr(value).encode())
        elif value not in seen:
            seen.add(value)
            codes = list(_codes_in(value.__code__))
            digest.update(repr([_essence_of(code) for code in codes]).encode())
            names = [name for code in codes for name in code.co_names]
            pending += value.__defaults__, *_look_up(names, [value.__globals__], package)
    return digest.hexdigest()


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes_in(inner)


def _essence_of(code: CodeType) -> tuple[Any, ...]:
    constants = [each for each in code.co_consts if not isinstance(each, CodeType)]
    return code.co_code, code.co_names, code.co_varnames, constants


def _look_up(names: list[str], scopes: list[dict[str, Any]], package: str) -> Iterator[Any]:
    """What `names` mean in the last of `scopes`, and in the package's modules among them."""
    for value in (scopes[-1][name] for name in names if name in scopes[-1]):
        if not isinstance(value, ModuleType):
            yield value
        elif value.__name__.startswith(package) and all(vars(value) is not s for s in scopes):
            yield from _look_up(names, [*scopes, vars(value)], package)
