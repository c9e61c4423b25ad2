"""A model's own clock, as the accounts read it."""

import math
from collections.abc import Callable
from contextlib import suppress

from sojourn.core.errors import ContractError
from sojourn.spaces.questions import is_number


class ModelClock:
    """It counts from the time that the simulator showed when it was set.

    `before_moving` is told of each new time, while the clock still shows the `last`.
    """

    def __init__(self, before_moving: Callable[[float], None]) -> None:
        self.function: Callable[[], float] | None = None
        self.last, self._origin, self._before_moving = 0.0, 0.0, before_moving
        self.is_stopped = self._is_deciding = False

    def follow(self, function: Callable[[], float]) -> None:
        if not callable(function):
            raise ContractError(
                f"agents.clock must be a function, such as lambda: env.now, not {function!r}"
            )
        self.function = function
        with suppress(NameError, AttributeError):  # the simulator is yet to be made
            self._origin = _as_time(function()) - self.last

    def begin_decision(self) -> None:
        self.end_decision()
        self._is_deciding = True

    def end_decision(self) -> None:
        """Without a function it has taken 1, and what was paid meanwhile came at its start."""
        was_deciding, self._is_deciding = self._is_deciding, False
        if was_deciding and self.function is None and not self.is_stopped:
            self._move_to(self.last + 1)

    @property
    def _now(self) -> float:
        if self.function is not None and not self.is_stopped:
            time = self.function()
            time = (time if type(time) is float else _as_time(time)) - self._origin
            if time != self.last:
                self._move_to(time)
        return self.last

    def _move_to(self, time: float) -> None:
        if not self.last - 1e-9 * abs(self.last + self._origin) <= time < math.inf:
            raise ContractError(
                f"the clock went from {self.last + self._origin:g} to {time + self._origin:g}; "
                "it must not go backwards, so run one replication in each call of the model"
            )
        self.is_stopped = True
        self._before_moving(time)
        self.last, self.is_stopped = max(time, self.last), False


def _as_time(reading: object) -> float:
    if not is_number(reading):
        raise ContractError(
            f"agents.clock must give a number, not {reading!r}; "
            "for dates, give the hours since the start"
        )
    return float(reading)  # type: ignore[arg-type]
