"""Standing up to what surrounds a process: signals, and output that nobody reads any more."""

import errno
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

from sojourn.core.errors import SojournError

# A closed pipe, the same on Windows, a closed terminal, and a closed descriptor.
_READER_IS_GONE = (errno.EPIPE, errno.EINVAL, errno.EIO, errno.EBADF)


def unhandled_signals(*names: str) -> list[int]:
    """Those that this thread could handle, and that nothing handles or ignores, as `nohup` does."""
    if threading.current_thread() is not threading.main_thread():
        return []
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    return [number for number in numbers if signal.getsignal(number) is signal.SIG_DFL]


@contextmanager
def tolerating_closed_output() -> Iterator[None]:
    """Inside the block, what is printed to a closed pipe or terminal is dropped, whoever prints."""
    with ExitStack() as stack:
        for name in ("stdout", "stderr"):
            if (stream := getattr(sys, name)) is None:  # closed before Python started
                stream = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8"))
                setattr(sys, name, stream)
                stack.callback(setattr, sys, name, None)
            if isinstance(stream, io.TextIOWrapper):  # a notebook's is not, and has no pipe
                for method in ("write", "flush"):
                    stack.enter_context(_tolerant(stream, method, is_result=name == "stdout"))
                stack.callback(stream.flush)
        yield


@contextmanager
def _tolerant(stream: TextIO, method: str, *, is_result: bool) -> Iterator[None]:
    """The stream itself is changed, for loggers and users' modules hold on to it."""
    original = getattr(stream, method)

    def call(*text: str) -> Any:
        try:
            return original(*text)
        except OSError as error:
            with Path(os.devnull).open("wb") as nowhere:  # also for the flush at Python's exit
                os.dup2(nowhere.fileno(), stream.fileno())
            if is_result and error.errno not in _READER_IS_GONE:
                raise SojournError(f"cannot write the output: {error.strerror}") from None
            return original(*text)

    setattr(stream, method, call)
    try:
        yield
    finally:
        if getattr(stream, method) is call:  # else another thread is still inside its own block
            setattr(stream, method, original)
