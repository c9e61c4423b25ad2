"""Standing up to what surrounds a process: signals, and output that nobody reads any more."""

import errno
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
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
            if isinstance(stream := getattr(sys, name), _TolerantStream):
                continue
            stack.callback(setattr, sys, name, stream)
            if stream is None:  # closed before Python started
                stream = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8"))
            tolerant = _TolerantStream(stream, carries_results=name == "stdout")
            setattr(sys, name, tolerant)
            stack.callback(tolerant.flush)
        yield


class _TolerantStream:
    def __init__(self, stream: TextIO, *, carries_results: bool) -> None:
        self._stream, self._carries_results = stream, carries_results

    def write(self, text: str) -> int:
        with self._dropping_the_rest_on_failure():
            self._stream.write(text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        with self._dropping_the_rest_on_failure():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _dropping_the_rest_on_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with Path(os.devnull).open("wb") as nowhere:  # also for the flush at Python's exit
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if self._carries_results and error.errno not in _READER_IS_GONE:
                raise SojournError(f"cannot write the output: {error.strerror}") from None
