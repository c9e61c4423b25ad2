"""Snake and SnakeRuns, as Gymnasium envs and as native vector envs."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from sojourn.core.errors import InputError, whole_number
from sojourn.core.nested import Array
from sojourn.envs.snake.games import RENDER_MODES, Games

SIZE = 20
RUNS = (1, 2, 4, 8)
_METADATA = {"gamma": 0.999, "render_modes": RENDER_MODES, "render_fps": 20}
_LASTING = {"reward_timing": "end"}  # food and death both end a run
_SAME_STEP = {"autoreset_mode": AutoresetMode.SAME_STEP}


class Snake(gymnasium.Env[Array, np.int64]):
    """Go straight (0), right (1) or left (2), eat, and hit nothing."""

    metadata = _METADATA

    def __init__(
        self, size: int = SIZE, observation: str = "view", render_mode: str | None = None
    ) -> None:
        self._set_up(Games(1, size, observation, [1], render_mode), render_mode)

    def _set_up(self, games: Games, render_mode: str | None) -> None:
        self.games, self.render_mode = games, render_mode
        self.observation_space, self.action_space = games.observation_space, games.action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.games.start(self.games.all, [seed])
        return self.games.observe()[0], {"seed": int(self.games.seeds[0])}

    def step(self, action: np.int64) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        reward, duration, terminated, truncated = (c.item() for c in self.games.play([action]))
        info = {"duration": duration, "score": int(self.games.scores[0])}
        return self.games.observe()[0], reward, terminated, truncated, info

    def render(self) -> Any:
        return self.games.render(0)


class SnakeRuns(Snake):
    """Action a turns as a % 3 does in Snake, and then makes up to `runs[a // 3]` moves in all."""

    metadata = _METADATA | _LASTING

    def __init__(
        self,
        size: int = SIZE,
        observation: str = "view",
        runs: Sequence[int] = RUNS,
        render_mode: str | None = None,
    ) -> None:
        self._set_up(Games(1, size, observation, runs, render_mode), render_mode)


class VectorSnake(VectorEnv[Array, Array, Array]):
    """Many games in one call. One that ends starts again in the same step."""

    metadata = _METADATA | _SAME_STEP

    def __init__(
        self,
        num_envs: int = 1,
        size: int = SIZE,
        observation: str = "view",
        render_mode: str | None = None,
    ) -> None:
        self._set_up(Games(num_envs, size, observation, [1], render_mode), render_mode)

    def _set_up(self, games: Games, render_mode: str | None) -> None:
        self.games, self.render_mode, self.num_envs = games, render_mode, len(games.all)
        self.single_observation_space = games.observation_space
        self.single_action_space = games.action_space
        self.observation_space = batch_space(games.observation_space, self.num_envs)
        self.action_space = batch_space(games.action_space, self.num_envs)

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Game i starts from `seed + i`, or from `seed[i]`."""
        seeds = None
        if seed is not None:
            given = seed if isinstance(seed, Sequence) else range(seed, seed + self.num_envs)
            seeds = [whole_number("seed", each, minimum=0) for each in given]
            if len(seeds) != self.num_envs:
                raise InputError(f"seed has {len(seeds)} entries, for {self.num_envs} games")
            super().reset(seed=seeds[0])
        self.games.start(self.games.all, seeds)
        return self.games.observe(), {"seed": self.games.seeds, "_seed": self.games.all >= 0}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        games = self.games
        reward, duration, terminated, truncated = games.play(actions)
        obs, ended = games.observe(), terminated | truncated
        outcome = {"duration": duration, "score": games.scores}
        info: dict[str, Any] = _reported(outcome, ~ended)
        if ended.any():
            rows = np.flatnonzero(ended)
            games.start(rows)
            final = {"final_obs": obs, "final_info": _reported(outcome, ended)}
            info |= _reported(final | {"seed": games.seeds}, ended)
            obs = games.observe(rows, obs)
        return obs, reward, terminated, truncated, info

    def render(self) -> Any:
        return tuple(map(self.games.render, range(self.num_envs))) if self.render_mode else None


class VectorSnakeRuns(VectorSnake):
    metadata = _METADATA | _LASTING | _SAME_STEP

    def __init__(
        self,
        num_envs: int = 1,
        size: int = SIZE,
        observation: str = "view",
        runs: Sequence[int] = RUNS,
        render_mode: str | None = None,
    ) -> None:
        self._set_up(Games(num_envs, size, observation, runs, render_mode), render_mode)


SNAKES: dict[str, type[Snake]] = {"sojourn/Snake-v0": Snake, "sojourn/SnakeRuns-v0": SnakeRuns}


def _reported(columns: dict[str, Any], rows: Array) -> dict[str, Any]:
    """Gymnasium's form for a vector's info: beside each key, one that says which rows hold it."""
    return columns | {f"_{key}": rows for key in columns}
