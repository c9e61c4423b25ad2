"""A batch of games with one set of options: what the single and the vector env share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from sojourn.core.errors import InputError, unknown_name, whole_number
from sojourn.core.nested import Array
from sojourn.core.transitions import Transitions
from sojourn.envs.snake import rules
from sojourn.envs.snake.board import Board, Track
from sojourn.envs.snake.senses import SENSES

RENDER_MODES = ["ansi", "rgb_array"]
_PIXELS_PER_CELL = 16


class Games:
    def __init__(
        self, count: int, size: int, observation: str, runs: Sequence[int], render_mode: str | None
    ) -> None:
        self.size = whole_number("size", size, rules.MIN_SIZE)
        if self.size > rules.MAX_SIZE:
            raise InputError(f"size must be {rules.MAX_SIZE} at most, not {size}")
        if not isinstance(observation, str) or observation not in SENSES:
            raise unknown_name("observation", observation, SENSES)
        if render_mode not in (None, *RENDER_MODES):
            raise unknown_name("render_mode", render_mode, RENDER_MODES)
        if not isinstance(runs, list | tuple | range) or not runs:
            raise InputError(f"runs must be a list of run lengths, such as [1, 4], not {runs!r}")
        self._runs = np.array([min(whole_number("a run", run), self.size) for run in runs])
        self._sense, self._render_mode = SENSES[observation], render_mode
        self.observation_space = self._sense.space(self.size)
        self.action_space = Discrete(3 * len(runs))
        self.all = np.arange(whole_number("num_envs", count))
        self._games = np.zeros(len(self.all), rules.GAME)
        self._games["size"] = self.size
        self._games["random"] = np.random.default_rng().integers(2**63, size=len(self.all))
        self._started = False

    @property
    def scores(self) -> Array:
        scores: Array = self._games["length"] - rules.START_LENGTH
        return scores

    @property
    def seeds(self) -> Array:
        return self._games["seed"].copy()

    def start(self, rows: Array, seeds: Sequence[int | None] | None = None) -> None:
        """A game without a seed takes one from the game before it."""
        given = [-1 if seed is None else seed % 2**63 for seed in seeds or [None] * len(rows)]
        rules.start(self._games, rows, np.array(given, np.int64))
        self._started = True

    def play(self, actions: Any) -> tuple[Array, Array, Array, Array]:
        """The rewards, durations, terminated and truncated of one action in each game."""
        if not self._started:
            raise InputError("call reset() before step()")
        chosen, count = np.asarray(actions), self.action_space.n
        is_whole = chosen.shape == self.all.shape and chosen.dtype.kind in "iu"
        if not is_whole or chosen.min() < 0 or chosen.max() >= count:
            raise InputError(f"each game needs one action from 0 to {count - 1}, not {actions!r}")
        return rules.play(self._games, chosen.astype(np.int64), self._runs)

    def observe(self, rows: Array | None = None, others: Array | None = None) -> Array:
        """A new array of observations: of all games, or of `rows` laid over `others`."""
        shape, dtype = self.observation_space.shape, self.observation_space.dtype
        out = np.empty((len(self.all), *shape), dtype) if others is None else others.copy()
        self._sense.observe(self._games, self.all if rows is None else rows, out)
        return out

    def board(self, row: int) -> Board:
        game = self._games[row]
        slots = (game["moves"] - np.arange(game["length"])) % rules.RING
        food = int(game["food_y"] * self.size + game["food_x"])
        return Board(self.size, self._cells(game["trail"][slots]), food if food >= 0 else None)

    def render(self, row: int) -> Any:
        if self._render_mode == "ansi":
            return f"{self.board(row).text()}\nscore {self.scores[row]}"
        return self.board(row).pixels(_PIXELS_PER_CELL) if self._render_mode else None

    def retrace(self, game: Transitions) -> Track:
        """A recorded game, from its actions and from where its observations put the food."""
        steps = np.stack([rules.DX, rules.DY], axis=1)
        headings = np.cumsum(np.take(rules.TURNS, game.action % 3)) % 4
        moves = np.where(game.reward == rules.DEATH_REWARD, 0, game.duration).astype(int)
        moves = moves.clip(0, self.size)
        tail = np.array([self.size // 2 - 2, self.size // 2])
        path = np.cumsum([tail, steps[0], steps[0], *steps[headings].repeat(moves, axis=0)], axis=0)

        fed = np.flatnonzero(game.reward == rules.FOOD_REWARD)
        meals = moves.cumsum()[fed]
        foods = [self._sense.find_food(game.obs[0], path[2], 0, self.size)]
        foods += [
            self._sense.find_food(game.next_obs[row], path[meal + 2], headings[row], self.size)
            for row, meal in zip(fed, meals, strict=True)
        ]
        foods = foods[: self.size**2 - rules.START_LENGTH]  # none follows the winning meal
        return Track(self.size, self._cells(path), self._cells(np.array(foods)), meals.tolist())

    def _cells(self, points: Array) -> list[int]:
        cells: list[int] = (points.astype(int) @ (1, self.size)).tolist()
        return cells
