"""From whatever the user calls an environment to a running source."""

import inspect
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import gymnasium
import msgspec
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv

from sojourn.core.errors import InputError, whole_number
from sojourn.envs.decision_requester import DecisionRequester
from sojourn.envs.horizon import Horizon
from sojourn.sources.base import Source
from sojourn.sources.gymnasium import EnvPool, VectorSource
from sojourn.sources.loading import find_env
from sojourn.sources.unity.source import UnityScene, UnitySource
from sojourn.sources.workers import WorkerPool


@dataclass(frozen=True)
class EnvFactory:
    """How to build an environment, as often as needed and in any process.

    `env` is a Gymnasium id, "file.py:factory", "module:factory", "unity:PATH", a callable, or an
    environment that is already built. `env_args` go to its constructor.
    """

    env: Any
    env_args: dict[str, Any] = field(default_factory=dict)
    horizon: float | None = None
    decision_period: int | None = None

    @property
    def name(self) -> str:
        """A label for people. It is a Gymnasium id only if that id alone builds the env."""
        if isinstance(self.env, str):
            return self.env if ":" in self.env else str(self._target.id)
        if isinstance(self.env, EnvSpec):
            return self.env.id
        return f"<{getattr(self.env, '__name__', type(self.env).__name__)}>"

    @property
    def options(self) -> dict[str, Any]:
        """All but `env`, as the run file keeps it: without arguments that are not plain data."""
        env_args = {}
        for name, value in self.env_args.items():
            with suppress(TypeError):
                env_args[name] = msgspec.to_builtins(value)
        return {
            "env_args": env_args,
            "horizon": self.horizon and float(self.horizon),
            "decision_period": self.decision_period and int(self.decision_period),
        }

    @property
    def is_native_vector(self) -> bool:
        """Whether the id has its own vector implementation, and nothing needs single envs."""
        spec = self._target
        if not isinstance(spec, EnvSpec) or spec.vector_entry_point is None:
            return False
        fits = _misfit(_creator(spec.vector_entry_point), self.env_args) is None
        return (
            fits and not spec.additional_wrappers and self.horizon is self.decision_period is None
        )

    def make(self) -> Any:
        """One environment, with its wrappers."""
        target = self._target
        if isinstance(target, EnvSpec):
            self._check_arguments(_creator(target.entry_point), target.kwargs)
            # The contract checks all that Gymnasium's checker would, and says it in one line.
            env = gymnasium.make(target, disable_env_checker=True, **self.env_args)
        elif callable(target):
            self._check_arguments(target, {})
            env = target(**self.env_args)
        elif self.env_args:
            raise InputError(f"{self.name} is built already, so it takes no env arguments")
        else:
            env = target
        return self._on_the_clock(env)

    def open(self, copies: int, workers: int = 0) -> Source:
        """A source of `copies` environments. A built or vector env decides its own number."""
        copies = whole_number("envs", copies)
        if whole_number("workers", workers, minimum=0):
            # Ids are looked up here, where they were registered; files are imported over there.
            is_id = isinstance(self._target, EnvSpec)
            portable = replace(self, env=self._target if is_id else self.env)
            return WorkerPool(portable.open, copies, workers)
        if self.is_native_vector:
            return VectorSource(gymnasium.make_vec(self._target, copies, **self.env_args))
        first = self.make()
        if isinstance(first, VectorEnv):
            return VectorSource(first)
        if isinstance(first, UnityScene):
            return UnitySource(first, self.decision_period)
        if _is_simulation(first):
            from sojourn.sources.simpy.simulation import SimulationSource

            return SimulationSource(first, copies)
        if _is_instance(first, "pettingzoo", "AECEnv", "ParallelEnv"):
            from sojourn.sources.pettingzoo import PettingZooSource

            return PettingZooSource(self._copies_of(first, copies))
        if not isinstance(first, gymnasium.Env):
            raise InputError(f"{self.name} gives a {type(first).__name__}, not an environment")
        for space in ("observation_space", "action_space"):
            if not isinstance(getattr(first, space, None), gymnasium.Space):
                raise InputError(f"{self.name} must set {space} to a Gymnasium space")
        return EnvPool(self._copies_of(first, copies))

    def _on_the_clock(self, env: Any) -> Any:
        """`env` with the decision period and the horizon applied."""
        if self.decision_period is not None and not isinstance(env, UnityScene):
            period = whole_number("decision_period", self.decision_period)
            env = DecisionRequester(self._single("decision_period", env), period)
        if self.horizon is None:
            return env
        if _is_simulation(env):
            return env._with_horizon(self.horizon)
        return Horizon(self._single("horizon", env), self.horizon)

    def _single(self, option: str, env: Any) -> gymnasium.Env[Any, Any]:
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"{option} applies to a single Gymnasium env, not to {self.name}")
        return env

    def _copies_of(self, first: Any, copies: int) -> list[Any]:
        if not isinstance(self._target, EnvSpec) and not callable(self._target):
            return [first]
        envs = [first, *(self.make() for _ in range(copies - 1))]
        if copies > 1 and envs[1].unwrapped is first.unwrapped:
            raise InputError(f"{self.name} returns the same env each time; it must build a new one")
        return envs

    @cached_property
    def _target(self) -> Any:
        return find_env(self.env) if isinstance(self.env, str) else self.env

    def _check_arguments(self, creator: Any, preset: dict[str, Any]) -> None:
        arguments = preset | self.env_args
        if isinstance(self._target, EnvSpec):
            arguments.pop("max_episode_steps", None)  # Gymnasium takes that one itself
        if misfit := _misfit(creator, arguments, complete=True):
            raise InputError(f"cannot build {self.name}: {misfit}")


def _is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance` without the import: a module that is not loaded has made no instances."""
    loaded = sys.modules.get(module)
    return bool(loaded) and isinstance(value, tuple(getattr(loaded, name) for name in classes))


def _is_simulation(value: object) -> bool:
    return _is_instance(value, "sojourn.sources.simpy.simulation", "Simulation")


def _creator(entry_point: Any) -> Any:
    try:
        return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    except gymnasium.error.DependencyNotInstalled as error:
        raise InputError(str(error)) from None


def _misfit(creator: Any, arguments: dict[str, Any], *, complete: bool = False) -> str | None:
    """Why `creator` cannot be called with `arguments`, if it cannot."""
    signature = inspect.signature(creator)
    try:
        (signature.bind if complete else signature.bind_partial)(**arguments)
    except TypeError as error:
        return str(error)
    return None
