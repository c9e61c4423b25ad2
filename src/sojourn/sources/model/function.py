"""A model's function, with all that it is to be called with."""

import copy
import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial, update_wrapper
from typing import Any, Self

from sojourn.core.discount import choose_gamma
from sojourn.core.errors import InputError, positive_number
from sojourn.core.objective import choose_objective


class ModelFunction:
    def __init__(
        self,
        function: Callable[..., Any],
        objective: str | None = None,
        gamma: float | None = None,
        half_life: float | None = None,
    ) -> None:
        if not callable(function) or inspect.isgeneratorfunction(function):
            raise InputError(
                f"a Model needs a plain function of (agents, seed) that runs one replication and "
                f"does not yield, not {function!r}"
            )
        update_wrapper(self, function, updated=())
        self.function, self.horizon = function, math.inf
        self.metadata = objective_metadata(objective, gamma, half_life)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def with_arguments(self, arguments: Mapping[str, Any]) -> Self:
        try:
            inspect.signature(self.function).bind("agents", "seed", **arguments)
        except TypeError as error:
            name = getattr(self, "__name__", "the model")
            given = "".join(f", {key}=..." for key in arguments)
            raise InputError(
                f"cannot call {name}(agents, seed{given}): {error}; each further argument of the "
                "function needs a default, or a value from --env-arg"
            ) from None
        changed = copy.copy(self)
        changed.function = partial(self.function, **arguments)
        return changed

    def with_horizon(self, horizon: float) -> Self:
        changed = copy.copy(self)
        changed.horizon = positive_number("horizon", horizon)
        return changed


def objective_metadata(
    objective: str | None, gamma: float | None, half_life: float | None
) -> dict[str, Any]:
    metadata: dict[str, Any] = (
        {} if gamma is half_life is None else {"gamma": choose_gamma(gamma, half_life)}
    )
    if objective is not None:
        metadata["objective"] = choose_objective(objective, bool(metadata))
    return metadata


def as_model(target: Any) -> ModelFunction | None:
    """`target`, if it is a Model, or a function whose first arguments are `agents` and `seed`."""
    if isinstance(target, ModelFunction):
        return target
    if isinstance(target, partial) and isinstance(inner := target.func, ModelFunction):
        return inner.with_arguments(target.keywords)
    if not inspect.isfunction(getattr(target, "func", target)):
        return None
    first, second, *_ = *inspect.signature(target).parameters, "", ""
    return ModelFunction(target) if (first, second) == ("agents", "seed") else None
