"""Letting the agent choose how long its action lasts."""

from collections.abc import Iterable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from sojourn.core.errors import InputError, whole_number
from sojourn.core.nested import Array
from sojourn.envs.multi_step import Info, MultiStepWrapper, Step
from sojourn.spaces.masks import MASK_KEYS


class ActionHold(MultiStepWrapper):
    """The agent picks an action and one of `ticks`, the number of steps to hold it for.

    A Discrete space stays Discrete: choice `a * len(ticks) + h` holds the a-th action for
    `ticks[h]`. Any other becomes `Tuple(space, Discrete(len(ticks)))`. A hold stops early when the
    episode ends, or when the env's mask comes to forbid the action.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], ticks: Iterable[int] = (1, 2, 4, 8)) -> None:
        if not isinstance(ticks, Iterable) or not (ticks := tuple(ticks)):
            raise InputError(f"ticks must list the holds on offer, such as (1, 4), not {ticks!r}")
        super().__init__(env, ticks=ticks)
        self._holds = [whole_number("each of ticks", count) for count in ticks]
        if isinstance(env.action_space, spaces.Discrete):
            self.action_space = spaces.Discrete(int(env.action_space.n) * len(ticks))
        else:
            self.action_space = spaces.Tuple([env.action_space, spaces.Discrete(len(ticks))])
        names, is_flat = (
            env.metadata.get("action_names"),
            isinstance(env.action_space, spaces.Discrete),
        )
        held = (
            [f"{name} for {count}" for name in names for count in ticks]
            if names and is_flat
            else None
        )
        self.metadata = {**env.metadata, "action_names": held}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self._restart(seed, options)
        return self._obs, self._with_own_mask(self._info)

    def step(self, action: Any) -> Step:
        if isinstance(space := self.env.action_space, spaces.Discrete):
            index, hold = divmod(int(action), len(self._holds))
            held = space.start + index
        else:
            held, hold = action
        for _ in range(self._holds[hold]):
            self._tick(held)
            if self._ended or self._forbids(held):
                break
        obs, reward, terminated, truncated, info = self._report()
        return obs, reward, terminated, truncated, self._with_own_mask(info)

    def action_masks(self) -> Array:
        inner = self._inner_mask()
        if inner is None:
            inner = np.ones(self._codec.branches.sum(), bool)
        if isinstance(self.action_space, spaces.Discrete):
            return inner.repeat(len(self._holds))
        return np.append(inner, [True] * len(self._holds))

    def _with_own_mask(self, info: Info) -> Info:
        return info | {key: self.action_masks() for key in MASK_KEYS if key in info}
