"""The process-wide random generators of Python, NumPy and torch, which some models draw from."""

import pickle
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sojourn.core.errors import SojournError

# ruff: noqa: NPY002 (the legacy generator is the very subject here)

LOCK = threading.RLock()  # held by whoever borrows a generator for a moment


def global_state() -> tuple[Any, ...]:
    torch = sys.modules.get("torch")  # if it is not loaded, nothing has drawn from it
    return random.getstate(), np.random.get_state(), torch and torch.get_rng_state()


def set_global_state(state: tuple[Any, ...]) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])
    if state[2] is not None:
        sys.modules["torch"].set_rng_state(state[2])


def seed_globals(seed: int) -> None:
    """Each gets a seed of its own: Python's and NumPy's would otherwise run in step."""
    first, second, third = np.random.SeedSequence([seed, 2]).generate_state(3).tolist()
    random.seed(first)
    np.random.seed(second)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(third)


def moved_since(state: tuple[Any, ...]) -> set[str]:
    """The generators that are no longer in `state`."""
    python, numpy, torch = global_state()
    moved = {
        "random": python != state[0],
        "np.random": pickle.dumps(numpy) != pickle.dumps(state[1]),
        "torch": state[2] is not None and not torch.equal(state[2]),
    }
    return {name for name in moved if moved[name]}


class _Borrowers:
    """The threads that are inside `seeded_globals`."""

    def __init__(self) -> None:
        self.threads: set[int] = set()
        self.callers_state: tuple[Any, ...] = ()
        self.state_when_shared: tuple[Any, ...] | None = None


_borrowers = _Borrowers()


@contextmanager
def seeded_globals(seed: int | None) -> Iterator[None]:
    """Seed the generators inside the block, given one, and restore the caller's state after it.

    There is one set for all threads. So while blocks overlap they are left alone, and
    `refuse_shared_draws` tells whether that has mattered.
    """
    thread, shared = threading.get_ident(), _borrowers
    with LOCK:
        is_outermost, before = thread not in shared.threads, global_state()
        if not shared.threads:
            shared.callers_state, shared.state_when_shared = before, None
        shared.threads.add(thread)
        if len(shared.threads) > 1:
            shared.state_when_shared = shared.state_when_shared or before
        if seed is not None:
            reseed_globals(seed)
    try:
        yield
    finally:
        with LOCK:
            if is_outermost:
                shared.threads.remove(thread)
            if not shared.threads:
                set_global_state(shared.callers_state)
            elif shared.state_when_shared is None:
                set_global_state(before)


def reseed_globals(seed: int) -> None:
    """Inside `seeded_globals`, unless another thread is there too."""
    with LOCK:
        if _borrowers.state_when_shared is None:
            seed_globals(seed)


def refuse_shared_draws() -> None:
    with LOCK:
        if (state := _borrowers.state_when_shared) and moved_since(state):
            raise SojournError(
                "Sojourn is at work in two threads, and something there draws from the one global "
                "generator of random, NumPy or torch, so no seed would repeat; use processes"
            )


@contextmanager
def globals_kept() -> Iterator[None]:
    """Whatever is drawn or seeded inside the block is undone after it."""
    with LOCK:
        before = global_state()
        try:
            yield
        finally:
            set_global_state(before)
