"""The `simpy.Environment` that a model gets, and the slips that would run on without an error."""

import inspect
from collections.abc import Generator
from heapq import heappush
from typing import Any

import numpy as np
import simpy
from simpy.core import BoundClass
from simpy.events import NORMAL

from sojourn.core.errors import ContractError

_WATCHED_PROCESSES = 1000

OWN_ENVIRONMENT = (
    "a Simulation must run on the sim that build is given, and make no simpy.Environment of its "
    "own; for a model that makes and runs its own, use sojourn.Model"
)


class Environment(simpy.Environment):
    # SimPy binds only those that a class has of its own, and the others cost a call more.
    timeout, event = BoundClass(simpy.Timeout), BoundClass(simpy.Event)

    def __init__(self) -> None:
        super().__init__()
        self._processes: list[simpy.Process] = []

    def schedule(self, event: simpy.Event, priority: Any = NORMAL, delay: Any = 0) -> None:
        """One float32 delay would make the clock a float32 for good, too coarse for long runs."""
        if type(delay) is np.float32:
            delay = float(delay)
        heappush(self._queue, (self._now + delay, priority, next(self._eid), event))

    def process(self, generator: Generator[simpy.Event, Any, Any]) -> simpy.Process:
        started = simpy.Process(self, generator)
        if len(self._processes) < _WATCHED_PROCESSES:
            self._processes.append(started)
        return started

    def refuse_foreign_events(self) -> None:
        """SimPy lets a process wait for another environment's event, which then never comes."""
        for process in self._processes:
            if process.is_alive and process.target and process.target.env is not self:
                raise ContractError(
                    f"the process {process.name} waits for a {type(process.target).__name__} of "
                    "another simpy.Environment, which never runs; make every Resource, Store and "
                    "timeout inside build, on the sim that it is given"
                )


def is_inside_a_step() -> bool:
    """Whether the caller runs as part of an event, of any environment."""
    return any(each.frame.f_code is simpy.Environment.step.__code__ for each in inspect.stack(0))
