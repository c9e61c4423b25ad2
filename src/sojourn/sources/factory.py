"""From whatever the user calls an environment to a running source."""

import inspect
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, TypedDict, Unpack, cast

import gymnasium
import msgspec
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv

from sojourn.core.errors import InputError, unknown_name, whole_number
from sojourn.envs.decision_requester import DecisionRequester
from sojourn.envs.horizon import Horizon
from sojourn.sources.base import Source
from sojourn.sources.gymnasium import EnvPool, VectorSource
from sojourn.sources.loading import find_env
from sojourn.sources.unity.source import UnityScene, UnitySource
from sojourn.sources.workers import WorkerPool


class EnvOptions(TypedDict, total=False):
    """How to build an environment. Every function that takes one takes these keywords too.

    Attributes:
        horizon: truncate episodes after this much time on the environment's clock.
        decision_period: decide only every so many steps of the environment, and repeat between.
            For Unity, it states the scene's own fixed period.
        env_args: keyword arguments for building the environment.
    """

    horizon: float | None
    decision_period: int | None
    env_args: dict[str, Any] | None


def env_options(given: Mapping[str, Any], stored: Mapping[str, Any] | None = None) -> EnvOptions:
    """The options that a run has `stored`, but for those that are `given` anew."""
    for name in given.keys() - EnvOptions.__annotations__:
        raise unknown_name("option", name, EnvOptions.__annotations__)
    if not isinstance(env_args := given.get("env_args") or {}, dict):
        raise InputError(f"env_args must be a table of names and values, not {env_args!r}")
    stored = {name: (stored or {}).get(name) for name in EnvOptions.__annotations__}
    merged = stored | {name: value for name, value in given.items() if value is not None}
    return cast(EnvOptions, merged | {"env_args": (stored["env_args"] or {}) | env_args})


class EnvFactory:
    """Builds an environment, as often as needed and in any process.

    `env` is a Gymnasium id, "file.py:factory", "module:factory", "unity:PATH", a callable, or an
    environment that is already built.
    """

    def __init__(self, env: Any, **options: Unpack[EnvOptions]) -> None:
        self.env, self.options = env, env_options(options)
        self.env_args = self.options["env_args"] or {}
        self.horizon, self.decision_period = (
            self.options["horizon"],
            self.options["decision_period"],
        )

    def changed(self, env: Any = None, **options: Unpack[EnvOptions]) -> "EnvFactory":
        return EnvFactory(self.env if env is None else env, **env_options(options, self.options))

    @property
    def is_built(self) -> bool:
        """Whether `env` is the one and only copy."""
        target = self.target
        return not (isinstance(target, EnvSpec) or callable(target) or _is_simulation(target))

    @property
    def name(self) -> str:
        """A label for people. It is a Gymnasium id only if that id alone builds the env."""
        if isinstance(self.env, str):
            return self.env if ":" in self.env else str(self.target.id)
        if isinstance(self.env, EnvSpec):
            return self.env.id
        return f"<{getattr(self.env, '__name__', type(self.env).__name__)}>"

    @property
    def stored_options(self) -> dict[str, Any]:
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
        spec = self.target
        if not isinstance(spec, EnvSpec) or spec.vector_entry_point is None:
            return False
        fits = _misfit(_creator(spec.vector_entry_point), self.env_args) is None
        return (
            fits and not spec.additional_wrappers and self.horizon is self.decision_period is None
        )

    def make(self) -> Any:
        """One environment, with its wrappers."""
        target = self.target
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
            is_id = isinstance(self.target, EnvSpec)
            portable = self.changed(self.target if is_id else None)
            return WorkerPool(portable.open, copies, workers)
        if self.is_native_vector:
            return VectorSource(gymnasium.make_vec(self.target, copies, **self.env_args))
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
            return env.with_horizon(self.horizon)
        return Horizon(self._single("horizon", env), self.horizon)

    def _single(self, option: str, env: Any) -> gymnasium.Env[Any, Any]:
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"{option} applies to a single Gymnasium env, not to {self.name}")
        return env

    def _copies_of(self, first: Any, copies: int) -> list[Any]:
        if self.is_built:
            return [first]
        envs = [first, *(self.make() for _ in range(copies - 1))]
        if copies > 1 and envs[1].unwrapped is first.unwrapped:
            raise InputError(f"{self.name} returns the same env each time; it must build a new one")
        return envs

    @cached_property
    def target(self) -> Any:
        return find_env(self.env) if isinstance(self.env, str) else self.env

    def _check_arguments(self, creator: Any, preset: dict[str, Any]) -> None:
        arguments = preset | self.env_args
        if isinstance(self.target, EnvSpec):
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
