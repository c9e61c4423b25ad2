"""Wrappers behind `duration_key` and `obs_keys`, which fit other people's envs to the contract."""

from collections.abc import Sequence
from typing import Any

import gymnasium
from gymnasium import spaces

from sojourn.core.errors import ContractError, InputError, unknown_name
from sojourn.spaces.masks import find_mask, mask_method


class DurationKey(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Reads each action's duration from `info[key]`."""

    def __init__(self, env: gymnasium.Env[Any, Any], key: str) -> None:
        super().__init__(env)
        self._key = key

    def step(self, action: Any) -> Any:
        *outcome, info = self.env.step(action)
        if self._key not in info:
            raise ContractError(
                f"duration_key: {unknown_name('info key', self._key, map(str, info))}"
            )
        return *outcome, info | {"duration": info[self._key]}


class ObservationKeys(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps some parts of a Dict observation. A mask among the others is still obeyed."""

    def __init__(self, env: gymnasium.Env[Any, Any], keys: Sequence[str]) -> None:
        super().__init__(env)
        if not isinstance(space := env.observation_space, spaces.Dict):
            raise InputError(f"obs_keys needs a Dict observation, not {space}")
        for key in set(keys) - space.keys():
            raise unknown_name("observation key", key, space.keys())
        self._keys = [key for key in space if key in keys]
        self._mask_method = mask_method(env)
        self.observation_space = spaces.Dict([(key, space[key]) for key in self._keys])

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._selected(*self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        obs, *outcome, info = self.env.step(action)
        obs, info = self._selected(obs, info)
        return obs, *outcome, info

    def _selected(self, obs: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if (mask := find_mask(obs, info, self._mask_method)) is not None:
            info = info | {"action_mask": mask}
        return {key: obs[key] for key in self._keys if key in obs}, info
