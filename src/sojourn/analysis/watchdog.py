"""Getting control back from an environment that hangs."""

import ctypes
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from sojourn.core.errors import ContractError


class _Hung(BaseException):
    """No `except Exception` in the environment can swallow it."""


@contextmanager
def watchdog(seconds: float) -> Iterator[Callable[[], None]]:
    """Raise inside the block whenever `seconds` pass without a call of what it yields."""
    thread, done, fed_at = threading.current_thread(), threading.Event(), [time.monotonic()]
    # A signal also ends a sleep or a wait, but only POSIX can aim one, and only at the main thread.
    by_signal = hasattr(signal, "pthread_kill") and thread is threading.main_thread()

    def hang_up(*_: object) -> None:
        raise _Hung

    def watch() -> None:
        while not done.wait(seconds / 10):
            if time.monotonic() > fed_at[0] + seconds:
                feed()
                if by_signal:
                    signal.pthread_kill(thread.ident or 0, signal.SIGALRM)
                else:
                    target = ctypes.c_ulong(thread.ident or 0)
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(target, ctypes.py_object(_Hung))

    def feed() -> None:
        fed_at[0] = time.monotonic()

    with ExitStack() as stack:
        if by_signal:
            stack.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, hang_up))
        watcher = threading.Thread(target=watch, name="watchdog", daemon=True)
        watcher.start()
        stack.callback(watcher.join)
        stack.callback(done.set)
        try:
            yield feed
        except _Hung as hung:
            frames = traceback.extract_tb(hung.__traceback__)
            place = next(frame for frame in reversed(frames) if frame.filename != __file__)
            raise ContractError(
                f"the environment did not answer within {seconds:g} s, and was in {place.name} at "
                f"{place.filename}, line {place.lineno}; if it is only slow, raise --timeout"
            ) from None
