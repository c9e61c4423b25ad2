"""Hooks into a training."""

import inspect
from collections.abc import Iterable
from typing import Any

from sojourn.analysis.evaluate import Evaluation
from sojourn.core.errors import InputError, warn
from sojourn.core.transitions import Transitions
from sojourn.training.training import Training


class Callback:
    """Subclass it, override the methods that you need, and pass it in `train(callbacks=[...])`.

    Every call comes between two steps, from the thread that trains. An exception ends training,
    and reaches the caller of `train` once the run is saved.
    """

    def on_start(self, training: Training) -> None:
        """The run file exists, and the first step is next."""

    def on_transitions(self, training: Training, batch: Transitions) -> None:
        """These decisions have just been completed. They are being recorded: do not change them."""

    def on_report(self, training: Training, metrics: dict[str, float]) -> None:
        """The learner's figures and the recent score have just been recorded."""

    def on_evaluation(self, training: Training, result: Evaluation) -> None:
        """The greedy policy has just been evaluated, as `evaluate_every` asked."""

    def on_finish(self, training: Training) -> None:
        """Training is over, for whatever reason, and the run file is closed."""


class TimedCallback(Callback):
    """For displays and the lab, which must act by the wall clock even when no decision comes."""

    def on_tick(self, training: Training) -> None:
        """Called up to ten times a second."""


def read_callbacks(given: Any) -> list[Callback]:
    callbacks = (
        list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    )
    for callback in callbacks:
        if isinstance(callback, type) and issubclass(callback, Callback):
            raise InputError(f"callbacks takes instances: write {callback.__name__}()")
        if not isinstance(callback, Callback):
            raise InputError(f"each callback must be a sojourn.Callback, not {callback!r}")
        _check_hooks(callback)
    return callbacks


def _check_hooks(callback: Callback) -> None:
    """A misspelt hook would never be called, and a wrong one would fail only when its time came."""
    owner, hooks = type(callback).__name__, [name for name in vars(Callback) if name[:3] == "on_"]
    for name in dir(callback):
        if name in hooks:
            _, *wanted = inspect.signature(getattr(Callback, name)).parameters
            try:
                inspect.signature(getattr(callback, name)).bind(*wanted)
            except TypeError:
                raise InputError(f"{owner}.{name}() must take ({', '.join(wanted)})") from None
        elif (
            name[:3] == "on_"
            and not hasattr(TimedCallback, name)
            and callable(getattr(callback, name))
        ):
            warn(f"{owner}.{name}() is never called; the hooks are {', '.join(hooks)}")


def hears_transitions(given: object) -> bool:
    """Whether any of the user's callbacks wants single decisions."""
    users = read_callbacks(given)
    return any(type(user).on_transitions is not Callback.on_transitions for user in users)
