"""Ctrl-C and SIGTERM as a request to stop at the next safe point."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def stop_on_signals(stop: Callable[[], None]) -> Iterator[list[int]]:
    """Call `stop` on the first signal. A second raises `KeyboardInterrupt`, for an env that hangs.

    Yields the list of signals received. Only the main thread can receive any.
    """
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        received.append(number)
        if len(received) > 1:
            raise KeyboardInterrupt
        stop()

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def run_until_signal(run: Callable[[], T], stop: Callable[[], None]) -> T:
    """A signal calls `stop`, and takes its usual effect once `run` has returned."""
    with stop_on_signals(stop) as received:
        result = run()
    if received:
        signal.raise_signal(received[0])
    return result
