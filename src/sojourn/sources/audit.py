"""What an environment's wrappers and infos give away, before and during its first steps."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from inspect import getattr_static
from numbers import Real
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from sojourn.core.errors import ContractError, warn
from sojourn.spaces.masks import MASK_KEYS, mask_method, offered_in

AUDITED_STEPS = 60
KEEPS_STATISTICS = "keeps statistics that no run file holds"

_SPACES = ("action_space", "observation_space")
_STATISTICS_WRAPPERS = ("NormalizeObservation", "NormalizeReward")
_SKIPPING_WRAPPERS = ("MaxAndSkipObservation", "RepeatAction")
_LIKE_A_DURATION = re.compile(
    r"(^|_)(d_?ts?|tau|delta_?t(ime)?|time_?(delta|taken|spent|step)|step_?time|sojourn)(_|$)"
    r"|duration|elapsed",
    re.IGNORECASE,
)
_LIKE_A_MASK = re.compile(r"mask|(legal|valid|avail\w*|allowed)_?(action|move)", re.IGNORECASE)
_NO_MASK = Real | np.bool_ | str | None  # such as a switch that is called `masked`


def layers_of(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the env itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield from layers_of(env.env)


def warn_of_wrappers(env: Any) -> str | None:
    """Also returns the name of a frame-skipping wrapper that no `StepAudit` can reach."""
    *wrappers, inner = layers_of(env)
    names, remote = [type(wrapper).__name__ for wrapper in wrappers], []
    if isinstance(inner, SyncVectorEnv):
        names += [type(layer).__name__ for layer in layers_of(inner.envs[0])]
    elif isinstance(inner, AsyncVectorEnv):
        remote = re.findall(r"<(\w+)", inner.call("__str__")[0])
    for name in filter({*names, *remote}.__contains__, _STATISTICS_WRAPPERS):
        warn(
            f"{name} {KEEPS_STATISTICS}, so the env will differ wherever the policy is evaluated "
            "or used; leave it out, since Sojourn scales observations and values itself"
        )
    return next(filter(remote.__contains__, _SKIPPING_WRAPPERS), None)


def lost_time(wrapper: str) -> ContractError:
    return ContractError(
        f"{wrapper} takes several steps as one, but passes on the duration of the last alone; "
        "use --decision-period or sojourn.DecisionRequester, which add up the time"
    )


class StepAudit:
    """Listens in on each layer of one env for its first steps, and then takes itself out."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        layers = [layer for layer in layers_of(env) if "step" not in vars(layer)]
        self._env, self._steps = env, [_AuditedStep(layer, self) for layer in layers]
        self._infos: list[dict[str, Any]] = []
        self._reset_lacks_mask = False
        for step in self._steps:
            vars(step.layer)["step"] = step

    def note_reset(self, *, has_mask: bool) -> None:
        self._reset_lacks_mask |= not has_mask

    def compare(self, step: "_AuditedStep", info: dict[str, Any]) -> None:
        """`step` has just returned `info`. Hold it against what the layer below reported."""
        place, name = self._steps.index(step), type(step.layer).__name__
        inner = self._steps[place + 1].durations if place + 1 < len(self._steps) else []
        if inner and info.get("duration") == inner[-1] and not math.isclose(inner[-1], sum(inner)):
            raise lost_time(name)
        if any(inner) and info.get("duration") is None:
            warn(f'{name} drops info["duration"], so every action counts as lasting 1')
            self.end()
        elif place == 0:
            self._infos.append(dict(info))
            if len(self._infos) == AUDITED_STEPS:
                self.end()

    def forget_below(self, step: "_AuditedStep") -> None:
        for inner in self._steps[self._steps.index(step) + 1 :]:
            inner.durations = []

    def end(self) -> None:
        steps, infos, self._steps, self._infos = self._steps, self._infos, [], []
        for step in steps:
            vars(step.layer).pop("step", None)
        if infos:
            _look_for_durations(infos)
            self._look_for_masks(infos)

    def _look_for_masks(self, infos: list[dict[str, Any]]) -> None:
        if any(offered_in(info) is not None for info in infos):
            if self._reset_lacks_mask:
                warn("step() gives an action mask and reset() none, so any first action is allowed")
            return
        outer, inner = (_keys(env.observation_space) for env in (self._env, self._env.unwrapped))
        is_continuous = isinstance(self._env.action_space, spaces.Box)
        if is_continuous or mask_method(self._env) or set(MASK_KEYS) & set(outer):
            return
        env = self._env.unwrapped
        members = {name: getattr_static(env, name, None) for name in dir(env) if name[0] != "_"}
        in_info, in_env = (
            [name for name, value in each.items() if not isinstance(value, _NO_MASK)]
            for each in (infos[-1], members)
        )
        for where, names in [("info", in_info), ("observation", outer + inner), ("env", in_env)]:
            for name in filter(_LIKE_A_MASK.search, map(str, names)):
                warn(
                    f"the {where}'s {name!r} looks like an action mask, but is not read; "
                    'if it is one, offer it as info["action_mask"]'
                )
                return


class SpaceAudit:
    """A policy is built for the spaces that an env has at first, so they must stay as they are."""

    def __init__(self, env: Any) -> None:
        self._env, self._steps = env, 0
        self._spaces = {name: deepcopy(getattr(env, name, None)) for name in _SPACES}

    def check(self) -> None:
        """After a step. Comparing spaces is slow, so it looks ever more seldom."""
        self._steps += 1
        if self._steps > AUDITED_STEPS and self._steps.bit_count() > 2:
            return
        for name, first in self._spaces.items():
            if (now := getattr(self._env, name, None)) != first and repr(now) != repr(first):
                raise changed_space(name, first, now)


def changed_space(name: str, first: object, now: object) -> ContractError:
    return ContractError(
        f"the env's {name} was {first}, and is now {now}; keep one space that holds every case, "
        'and say what is allowed in info["action_mask"], or offer sojourn.Candidates'
    )


class _AuditedStep:
    """Stands in for one layer's `step`. It is an object so that a copy of the env steps itself."""

    def __init__(self, layer: Any, audit: StepAudit) -> None:
        self.layer, self._audit = layer, audit
        self.durations: list[float] = []

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        self._audit.forget_below(self)
        result = type(self.layer).step(self.layer, *arguments, **keywords)
        is_sound = isinstance(result, tuple) and len(result) == 5 and isinstance(result[4], dict)
        if is_sound and vars(self.layer).get("step") is self:
            if isinstance(duration := result[4].get("duration"), Real):
                self.durations.append(float(duration))
            self._audit.compare(self, result[4])
        return result


def _keys(space: gymnasium.Space[Any]) -> list[str]:
    return list(space.keys()) if isinstance(space, spaces.Dict) else []


def _look_for_durations(infos: list[dict[str, Any]]) -> None:
    if any("duration" in info for info in infos):
        return
    series = defaultdict(list)
    for info in infos:
        for key, value in info.items():
            if isinstance(value, Real) and _LIKE_A_DURATION.search(str(key)):
                series[key].append(float(value))
    for key, values in series.items():
        counts_steps = values[0].is_integer() and (np.diff(values) == 1).sum() > len(values) * 0.8
        if len(values) == len(infos) and 0 <= min(values) < max(values) and not counts_steps:
            warn(
                f'info[{key!r}] looks like a duration, but only "duration" is read, so every '
                f"action counts as lasting 1; if it is one, pass --duration-key {key}"
            )
