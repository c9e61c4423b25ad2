"""A replication that runs in a greenlet, so that it can wait for an answer from any depth."""

import sys
from collections.abc import Callable
from typing import Any

import greenlet

from sojourn.sources.model.replication import Abandoned

# Simulators' globals, which another replication may set while this one waits: module and path.
_GLOBALS = ("salabim.salabim", ("g", "default_env")), ("ciw", ("rng",))


class Paused:
    """Calls `function`, which runs up to its first `wait` or its end."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._waiting = self._own = greenlet.greenlet(function)  # the simulator may nest its own
        self._caller = greenlet.getcurrent()

    @property
    def has_ended(self) -> bool:
        return bool(self._own.dead)

    def wait(self) -> Any:
        """From inside the function. Returns what the next `resume` is given."""
        self._waiting = greenlet.getcurrent()
        saved = [(owner, name, getattr(owner, name)) for owner, name in _simulators_globals()]
        try:
            return self._caller.switch()
        finally:
            for owner, name, value in saved:
                setattr(owner, name, value)

    def resume(self, *value: Any) -> None:
        self._caller = self._own.parent = greenlet.getcurrent()
        self._waiting.switch(*value)

    def abandon(self) -> None:
        """Its `finally` blocks run."""
        if self._own:  # it has started, and not ended
            self._caller = self._own.parent = greenlet.getcurrent()
            self._waiting.throw(Abandoned)


def _simulators_globals() -> list[tuple[Any, str]]:
    found = []
    for module, (*path, name) in _GLOBALS:
        if (owner := sys.modules.get(module)) is not None:
            for step in path:
                owner = getattr(owner, step)
            found += [(owner, name)] * hasattr(owner, name)
    return found
