"""The errors that a user can cause, and the checks that many of them share."""

import difflib
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real

from sojourn.core.flags import with_keywords


class SojournError(Exception):
    """Base of every error that a user can cause. Its message names the cause."""

    def __str__(self) -> str:
        return with_keywords(super().__str__())


class InputError(SojournError, ValueError):
    """An argument, setting or file has a value that cannot be used."""


class ContractError(InputError):
    """An environment reported something that the contract rules out."""


class RunFileError(SojournError):
    """A run file cannot be created, opened or written."""


class MissingExtraError(SojournError, ImportError):
    """A feature needs an optional dependency."""


class SojournWarning(UserWarning):
    """Work goes on, but perhaps not as the user meant."""


def warn(message: str) -> None:
    warnings.warn(with_keywords(message), SojournWarning, stacklevel=2)


class WarnOnce:
    """Gives the first warning on each topic, and keeps quiet about the rest."""

    def __init__(self) -> None:
        self.topics: set[str] = set()

    def __call__(self, topic: str, message: str) -> None:
        if topic not in self.topics:
            self.topics.add(topic)
            warn(message)


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    by_spelling = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_spelling, n=1)
    if nearest:
        return InputError(f"unknown {kind} {name!r}; did you mean {by_spelling[nearest[0]]!r}?")
    choices = f"; choose from {', '.join(by_spelling.values())}" if len(by_spelling) < 25 else ""
    return InputError(f"unknown {kind} {name!r}{choices}")


def whole_number(name: str, value: object, minimum: int = 1) -> int:
    """`value` as an int. Whole floats pass, so that 1e6 can be written for a million."""
    if type(value) is int and value >= minimum:  # spares hot paths the slow check for Integral
        return value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number, {minimum} or more, not {value!r}")
    return int(value)


def positive_number(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < float("inf"):
        raise InputError(f"{name} must be a number above 0, not {value!r}")
    return float(value)


def fraction(name: str, value: object) -> float:
    if type(value) is float and 0 <= value <= 1:
        return value
    if getattr(value, "ndim", None) == 0:  # a NumPy or torch scalar
        value = value.item()  # type: ignore[attr-defined]
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)


def place_of(error: BaseException) -> tuple[str, int]:
    """The file and the line that raised it."""
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    # cloudpickle takes the file's name out of code that it sends, but leaves it in the globals.
    is_sent = (file := frame.f_code.co_filename) == "<dynamic-code>"
    return frame.f_globals.get("__file__", file) if is_sent else file, line


def exit_as_error(request: SystemExit, who: str = "the environment") -> ContractError:
    """A user's `sys.exit(0)` would otherwise end the command as if all had gone well."""
    file, line = place_of(request)
    return ContractError(
        f"{who} called sys.exit({request.code!r}) at {file}, line {line}; "
        "it must return, or raise an error"
    )


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import inside the block into the command that installs `extra`."""
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            f"this needs the {extra!r} extra ({error}); "
            f'in the Sojourn folder, run: pip install ".[{extra}]"'
        ) from error
