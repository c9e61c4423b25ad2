"""Keeping a second copy of the user's model from disturbing the first, through anything outside.

A model that hands "input.txt" to another program gives wrong results when two processes do so at
once. This is a guard against that accident, in a process of Sojourn's own, and is no sandbox.
"""

import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from sojourn.core.errors import SojournError

_ACTS = {
    "writes files": "open os.mkdir os.remove os.rename os.truncate",
    "runs a program": "subprocess.Popen os.system os.exec os.fork os.posix_spawn os.spawn",
    "opens a connection": "socket.bind socket.connect socket.sendto sqlite3.connect",
}
_ACT_OF = {event: act for act, events in _ACTS.items() for event in events.split()}
# They fill caches, or ask about the system.
_HARMLESS = {"importlib", "numba", "ctypes", "platform"}

_attempts: list[list[str]] = []  # one list for each block that is under way


class Unconfined(SojournError):
    """The user's code has tried to reach outside its process."""


@contextmanager
def confined() -> Iterator[None]:
    """Each attempt inside the block fails, and so does the block, even if that was caught."""
    _install()
    _attempts.append(attempts := list[str]())
    try:
        yield
    finally:
        _attempts.pop()
        if attempts:
            raise Unconfined(f"the model {attempts[0]}")


@cache
def _install() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _ACT_OF or not _attempts:
        return
    if event == "open" and not (
        arguments[2] & (os.O_WRONLY | os.O_RDWR) and arguments[0] != os.devnull
    ):
        return
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals.get("__name__", "").partition(".")[0] in _HARMLESS:
            return
        frame = frame.f_back
    _attempts[-1].append(_ACT_OF[event])
    raise Unconfined(f"the model {_ACT_OF[event]}")
