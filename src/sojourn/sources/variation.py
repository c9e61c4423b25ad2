"""`vary`: an environment whose arguments are drawn anew for each scenario, from its seed."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, TypeAlias

import gymnasium
import numpy as np

from sojourn.core.errors import InputError
from sojourn.sources.model.function import ModelFunction
from sojourn.spaces.masks import mask_method

Ranges: TypeAlias = Mapping[str, Sequence[Any]]
Build: TypeAlias = Callable[[dict[str, Any]], Any]  # an environment, from the drawn arguments

_OWN_STREAM = int.from_bytes(b"vary")  # so that the draws tell nothing of the scenario's own


def read_levels(given: Mapping[str, Any]) -> dict[str, list[Any]]:
    for name, levels in given.items():
        if not isinstance(levels, list | tuple | range | np.ndarray) or not len(levels):
            raise InputError(f"vary needs a list of values for {name}, not {levels!r}")
    plain = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in given.items()}
    return {str(name): list(levels) for name, levels in plain.items()}


def read_ranges(given: Mapping[str, Any]) -> dict[str, list[Any]]:
    ranges = read_levels(given)
    for name, own in ranges.items():
        if is_range(own) and not -math.inf < own[0] <= own[1] < math.inf:
            raise InputError(f"vary needs a low and then a high value for {name}, not {own}")
    return ranges


def is_range(levels: Sequence[Any]) -> bool:
    """Two numbers stand for all between them. Any other list is of the values themselves."""
    return len(levels) == 2 and all(not isinstance(x, bool) and isinstance(x, Real) for x in levels)


def draw(ranges: Ranges, seed: Any) -> dict[str, Any]:
    rng = np.random.default_rng([_OWN_STREAM, *np.ravel(seed).tolist()])

    def one_of(levels: Sequence[Any]) -> Any:
        if not is_range(levels):
            return levels[int(rng.integers(len(levels)))]
        if all(isinstance(each, int) for each in levels):
            return int(rng.integers(levels[0], levels[1] + 1))
        return float(rng.uniform(*levels))

    return {name: one_of(ranges[name]) for name in sorted(ranges)}


def varied_model(first: ModelFunction, build: Build, ranges: Ranges) -> ModelFunction:
    model = copy.copy(first)
    model.function = partial(_run_model, build, ranges)
    return model


def varied_simulation(first: Any, build: Build, ranges: Ranges) -> Any:
    simulation = copy.copy(first)
    simulation.build = partial(_build_simulation, first, build, ranges)
    return simulation


class VariedEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Each reset builds the inner env anew."""

    def __init__(self, first: gymnasium.Env[Any, Any], build: Build, ranges: Ranges) -> None:
        super().__init__(first)
        self._build, self._ranges, self._seeds = build, ranges, np.random.default_rng(0)
        if mask_method(first):
            self.action_masks = self._inner_masks

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is None:
            seed = int(self._seeds.integers(2**31))
        else:
            self._seeds = np.random.default_rng([_OWN_STREAM, seed, 1])
        before, self.env = self.env, self._build(drawn := draw(self._ranges, seed))
        before.close()
        _refuse_changes(before, self.env, drawn, "observation_space", "action_space")
        return super().reset(seed=seed, options=options)

    def _inner_masks(self) -> Any:
        method = mask_method(self.env)
        return method and method()


def _run_model(build: Build, ranges: Ranges, agents: Any, seed: int) -> Any:
    return build(draw(ranges, seed)).function(agents, seed)


def _build_simulation(
    first: Any, build: Build, ranges: Ranges, sim: Any, agents: Any, rng: np.random.Generator
) -> object:
    seed = rng.bit_generator.seed_seq.generate_state(2)  # which leaves `rng` as it is
    own = build(drawn := draw(ranges, seed))
    _refuse_changes(first, own, drawn, "observation_space", "action_space", "horizon")
    return own.build(sim, agents, rng)


def _refuse_changes(before: Any, after: Any, drawn: dict[str, Any], *attributes: str) -> None:
    for name in attributes:
        if getattr(before, name) != getattr(after, name):
            raise InputError(
                f"vary must leave the {name} as it is, but with {drawn} it is "
                f"{getattr(after, name)}, and not {getattr(before, name)}"
            )
