"""Ctrl-C, SIGTERM and their kin as a request to stop at the next safe point."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from sojourn.core.process import tolerating_closed_output, unhandled_signals

T = TypeVar("T")

# From a closed terminal, a limit on CPU time, or a batch system. They often come more than once.
_NOTICES = ("SIGHUP", "SIGBREAK", "SIGXCPU", "SIGUSR1", "SIGUSR2")


@contextmanager
def stop_on_signals(stop: Callable[[], None]) -> Iterator[list[int]]:
    """Call `stop` on the first signal, and yield the list of those received.

    Ctrl-C or SIGTERM after that raises `KeyboardInterrupt`, for an env that hangs.
    Only the main thread can receive signals.
    """
    received: list[int] = []
    notices = unhandled_signals(*_NOTICES)

    def handle(number: int, _: object) -> None:
        received.append(number)
        if len(received) > 1 and number not in notices:
            raise KeyboardInterrupt
        stop()

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, *notices) if on_main_thread else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def run_until_signal(run: Callable[[], T], stop: Callable[[], None]) -> T:
    """A signal calls `stop`, and takes its usual effect once `run` has returned."""
    with tolerating_closed_output(), stop_on_signals(stop) as received:
        result = run()
    if received:
        signal.raise_signal(received[0])
    return result
