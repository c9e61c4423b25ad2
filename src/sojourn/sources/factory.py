"""From whatever the user calls an environment to a running source."""

import inspect
import sys
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Unpack

import gymnasium
import msgspec
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv

from sojourn.core.errors import (
    InputError,
    SojournWarning,
    exit_as_error,
    warn,
    whole_number,
)
from sojourn.core.generators import seed_globals
from sojourn.core.tallies import Tally
from sojourn.envs.adapters import DurationKey, ObservationKeys
from sojourn.envs.decision_requester import DecisionRequester
from sojourn.envs.horizon import Horizon
from sojourn.sources import determinism
from sojourn.sources.base import SeededSource, Source
from sojourn.sources.gymnasium import EnvPool
from sojourn.sources.loading import find_env
from sojourn.sources.model.function import ModelFunction, as_model
from sojourn.sources.model.source import ModelSource
from sojourn.sources.model.survey import Survey, survey_of
from sojourn.sources.options import EnvOptions, env_options
from sojourn.sources.unity.scene import UnityScene
from sojourn.sources.unity.source import UnitySource
from sojourn.sources.variation import VariedEnv, draw, varied_model, varied_simulation
from sojourn.sources.vector import VectorSource, seeds_each_copy
from sojourn.sources.workers import WorkerPool
from sojourn.spaces.questions import Question
from sojourn.spaces.structure import parts_of

_TRUSTED_VECTOR_ENVS = ("sojourn.", "gymnasium.envs.classic_control.")
_STEPS_TO_TRUST = 500
_STEPS_TO_REPLAY = 16


class EnvFactory:
    """Builds an environment, as often as needed and in any process.

    `env` is a Gymnasium id, "file.py:factory", "module:factory", "unity:PATH", a callable, or an
    environment that is already built.

    Attributes:
        questions: for a Model, those of a stored run, in place of what playing it would find.
        measure: for a Model that pays nothing, the KPI and its sign that learners get instead.
        tallies: what a simulation is to work out for each decision of a training.
    """

    def __init__(self, env: Any, **options: Unpack[EnvOptions]) -> None:
        self.env, self.options = env, env_options(options)
        self.env_args = self.options["env_args"] or {}
        self.fixed = self.options["fixed"] or {}
        self.horizon = self.options["horizon"]
        self.decision_period = self.options["decision_period"]
        self.questions: list[Question] = []
        self.measure: tuple[str, int] | None = None
        self.tallies: list[Tally] = []
        self._survey: Survey | None = None

    def changed(self, env: Any = None, **options: Unpack[EnvOptions]) -> "EnvFactory":
        changed = EnvFactory(self.env if env is None else env, **env_options(options, self.options))
        changed.questions, changed.measure = self.questions, self.measure
        changed.tallies = self.tallies
        if not options.keys() & {"env_args", "vary", "horizon"}:
            changed._survey = self._survey
        return changed

    @property
    def is_built(self) -> bool:
        """Whether `env` is the one and only copy."""
        target = self.target
        return not (isinstance(target, EnvSpec) or callable(target) or _is_simulation(target))

    @property
    def can_reopen(self) -> bool:
        """Whether a copy can be had on the side. Unity would launch anew, or wait for Play."""
        return not self.is_built and not self.is_unity

    @property
    def is_model(self) -> bool:
        return not self.is_unity and as_model(self.target) is not None

    @property
    def is_unity(self) -> bool:
        return isinstance(self.env, str) and self.env.startswith("unity:")

    @property
    def name(self) -> str:
        """A label for people. It is a Gymnasium id only if that id alone builds the env."""
        if isinstance(self.env, str):
            return self.env if ":" in self.env else str(getattr(self.target, "id", self.env))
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
        adapters = {name: self.options.get(name) for name in ("duration_key", "obs_keys", "roles")}
        with suppress(TypeError):
            adapters["vary"] = msgspec.to_builtins(self.options["vary"])
        adapters["fixed"] = {role: rule.text for role, rule in self.fixed.items()}
        adapters["wrappers"] = [wrapper.text for wrapper in self.options["wrappers"] or ()]
        return {
            "env_args": env_args,
            "horizon": self.horizon and float(self.horizon),
            "decision_period": self.decision_period and int(self.decision_period),
        } | {name: value for name, value in adapters.items() if value}

    @property
    def has_native_vector(self) -> bool:
        """Whether the id has its own vector implementation, and nothing needs single envs."""
        spec = self.target
        if not isinstance(spec, EnvSpec) or spec.vector_entry_point is None:
            return False
        fits = _misfit(_creator(spec.vector_entry_point), self.env_args) is None
        needs_single = any(v not in (None, []) for k, v in self.options.items() if k != "env_args")
        return fits and not spec.additional_wrappers and not needs_single

    @cached_property
    def is_native_vector(self) -> bool:
        """Whether that implementation is used: only if it is the env that the id stands for."""
        if not self.has_native_vector:
            return False
        is_trusted = str(self.target.vector_entry_point).startswith(_TRUSTED_VECTOR_ENVS)
        return is_trusted or self.target.entry_point is None or not self.native_difference()

    @property
    def seeds_native_copies(self) -> bool:
        """Whether scenarios are played on the native vector env."""
        spec = self.target
        return self.has_native_vector and (
            spec.entry_point is None or seeds_each_copy(spec.vector_entry_point)
        )

    def native_difference(self) -> str | None:
        with warnings.catch_warnings(action="ignore", category=SojournWarning):
            single = partial(self.open_singly, 1)
            try:
                return determinism.native_difference(single, self._open_native, _STEPS_TO_TRUST)
            except Exception:  # if the fault is the single env's, it will show again
                return "errors"

    def make(self) -> Any:
        """One environment, with its wrappers."""
        build, ranges = partial(_build, self.target, self.name, self.env_args), self.options["vary"]
        env = build(draw(ranges or {}, 0))
        if ranges and isinstance(env, ModelFunction):
            env = varied_model(env, build, ranges)
        elif ranges and _is_simulation(env):
            env = varied_simulation(env, build, ranges)
        elif ranges:
            env = VariedEnv(self._single("vary", env), build, ranges)
        return self._on_the_clock(self._adapted(env))

    def open(self, copies: int, workers: int = 0) -> Source:
        """A source of `copies` environments. A built or vector env decides its own number."""
        copies = whole_number("envs", copies)
        if whole_number("workers", workers, minimum=0):
            return WorkerPool(self.portable().open, copies, workers)
        return self._open_native(copies) if self.is_native_vector else self.open_singly(copies)

    def open_to_train(self, copies: int, workers: int = 0, seed: int | None = None) -> Source:
        """`open`, and the checks that cost a training next to nothing.

        `seed` is for the global generators of a process that nobody else has seeded.
        """
        if workers:
            opener = partial(self.portable().open_to_train, seed=0)
            return WorkerPool(opener, copies, workers)
        if seed is not None:
            seed_globals(seed)
        source = self.open(copies)
        if isinstance(source, ModelSource) and copies > 1:
            found = self.replay_briefly()
            if not found or found.is_shared or found.global_generators:
                source = self.open(1)  # its replications cannot run side by side
        is_suspect = source.copies > 1 and self.can_reopen and not self.is_native_vector
        if is_suspect and (found := self.replay_briefly()):
            for fault in found.faults():
                warn(fault)
        return source if seed is None else SeededSource(source)

    def portable(self) -> "EnvFactory":
        """Ids are looked up here, where they were registered; files are imported over there."""
        return self.changed(self.target if isinstance(self.target, EnvSpec) else None)

    def replay_briefly(self) -> determinism.Replays | None:
        """A brief replay on copies of its own. None if that fails, as the real ones then will."""
        with warnings.catch_warnings(action="ignore", category=SojournWarning), suppress(Exception):
            return determinism.replay(partial(self.open_singly, 1), _STEPS_TO_REPLAY, seconds=1)
        return None

    def open_singly(self, copies: int) -> Source:
        """Never through a native vector env that was not asked for by name."""
        first = self.make()
        if self.options["roles"] and not _is_pettingzoo(first):
            raise InputError(
                f"roles groups the agents of a PettingZoo env, and {self.name} is none"
            )
        if self.fixed and isinstance(first, gymnasium.Env | VectorEnv):
            raise InputError(f"fixed applies to agents with roles, and {self.name} has none")
        if isinstance(first, VectorEnv):
            return VectorSource(first)
        if isinstance(first, UnityScene):
            return UnitySource(first, self.decision_period, self.fixed)
        if _is_simulation(first) and not first.by_role:
            first = first.as_model()
        if isinstance(first, ModelFunction):
            return ModelSource(
                first, self._survey_of(first), copies, self.fixed, self.measure, self.tallies
            )
        if _is_simulation(first):
            from sojourn.sources.simpy.simulation import SimulationSource

            return SimulationSource(first, copies, self.fixed, self.tallies)
        if _is_pettingzoo(first):
            from sojourn.sources.pettingzoo import PettingZooSource

            key = self.options["duration_key"] or "duration"
            envs = self._copies_of(first, copies)
            return PettingZooSource(envs, key, self.options["roles"], self.fixed)
        if not isinstance(first, gymnasium.Env):
            raise InputError(f"{self.name} gives a {type(first).__name__}, not an environment")
        for space in ("observation_space", "action_space"):
            if not isinstance(getattr(first, space, None), gymnasium.Space):
                raise InputError(f"{self.name} must set {space} to a Gymnasium space")
        _suggest_obs_keys(first.observation_space)
        return EnvPool(self._copies_of(first, copies))

    def _survey_of(self, model: ModelFunction) -> Survey:
        self._survey = self._survey or survey_of(model)
        lent = {each.role: each for each in self.questions}
        return replace(
            self._survey, questions=[lent.get(q.role, q) for q in self._survey.questions]
        )

    def _open_native(self, copies: int = 1) -> Source:
        return VectorSource(gymnasium.make_vec(self.target, copies, **self.env_args))

    def _adapted(self, env: Any) -> Any:
        if (key := self.options["duration_key"]) and not _is_pettingzoo(env):
            env = DurationKey(self._single("duration_key", env), key)
        for wrapper in self.options["wrappers"] or ():
            env = wrapper(env)
        if keys := self.options["obs_keys"]:
            env = ObservationKeys(self._single("obs_keys", env), keys)
        return env

    def _on_the_clock(self, env: Any) -> Any:
        """`env` with the decision period and the horizon applied."""
        if self.decision_period is not None and not isinstance(env, UnityScene):
            period = whole_number("decision_period", self.decision_period)
            env = DecisionRequester(self._single("decision_period", env), period)
        if self.horizon is None:
            return env
        if _is_simulation(env) or isinstance(env, ModelFunction):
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


def _build(target: Any, name: str, given: dict[str, Any], drawn: dict[str, Any]) -> Any:
    arguments = given | drawn
    try:
        if isinstance(target, EnvSpec):
            own = target.kwargs | arguments
            own.pop("max_episode_steps", None)  # Gymnasium takes that one itself
            _refuse_misfit(name, _creator(target.entry_point), own)
            # The contract checks all that Gymnasium's checker would, and says it in one line.
            return gymnasium.make(target, disable_env_checker=True, **arguments)
        if model := as_model(target):
            return model.with_arguments(arguments)
        if callable(target):
            _refuse_misfit(name, target, arguments)
            return target(**arguments)
    except SystemExit as request:
        raise exit_as_error(request) from None
    if arguments:
        raise InputError(f"{name} is built already, so it takes no env arguments")
    return target


def _refuse_misfit(name: str, creator: Any, arguments: dict[str, Any]) -> None:
    if misfit := _misfit(creator, arguments, complete=True):
        hint = "; a model's first two arguments must be agents and seed"
        is_like_a_model = "'seed'" in misfit or "'agents'" in misfit
        raise InputError(f"cannot build {name}: {misfit}{hint * is_like_a_model}")


def _is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance` without the import: a module that is not loaded has made no instances."""
    loaded = sys.modules.get(module)
    return bool(loaded) and isinstance(value, tuple(getattr(loaded, name) for name in classes))


def _is_simulation(value: object) -> bool:
    return _is_instance(value, "sojourn.sources.simpy.simulation", "Simulation")


def _is_pettingzoo(value: object) -> bool:
    return _is_instance(value, "pettingzoo", "AECEnv", "ParallelEnv")


def _suggest_obs_keys(space: gymnasium.Space[Any]) -> None:
    parts = dict(space) if isinstance(space, gymnasium.spaces.Dict) else {}
    usable = []
    for key, part in parts.items():
        with suppress(InputError):
            parts_of(part)
            usable.append(key)
    if usable and (unusable := [key for key in parts if key not in usable]):
        raise InputError(
            f"the observation's {unusable[0]!r} is a {type(parts[unusable[0]]).__name__}, which "
            f"is not supported; keep the other parts with --obs-keys {','.join(usable)}"
        )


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
