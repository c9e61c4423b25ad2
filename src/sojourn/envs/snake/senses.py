"""The three observations of a game. docs/problems.md lists their entries."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from sojourn.core.jit import kernel
from sojourn.core.nested import Array
from sojourn.envs.snake.rules import (
    DX,
    DY,
    MAX_SIZE,
    Game,
    count_bits,
    is_free,
    is_inside,
    neighbour,
    segment,
)

REACH = 2  # cells in view on each side of the head
FOOD_AT = (2 * REACH + 1) ** 2
SPACE_AT = FOOD_AT + 4
PER_MOVE = 4
VIEW_WIDTH = SPACE_AT + 3 * PER_MOVE


@kernel
def _spread(seeds: int, free: int) -> int:
    """All bits of `free` that are joined to one of `seeds`, by steps that double."""
    up = down = free
    for shift in (1, 2, 4, 8, 16, 32):
        seeds |= up & seeds << shift | down & seeds >> shift
        up &= up << shift
        down &= down >> shift
    return seeds


@kernel
def _flood(game: Game, x: int, y: int, region: Array) -> int:
    """Mark the free cells joined to (x, y), a row at a time, and count them.

    Row y is `region[y + 1]`: a blank row at each end spares the checks for an edge.
    """
    region[: game.size + 2] = 0
    region[y + 1] = _spread(1 << x, game.free[y])
    growing, downward = True, True
    while growing:
        growing = False
        for i in range(game.size):
            row = i if downward else game.size - 1 - i
            reached = (region[row] | region[row + 2]) & game.free[row] & ~region[row + 1]
            if reached:
                region[row + 1] |= _spread(reached, game.free[row])
                growing = True
        downward = not downward
    cells = 0
    for row in range(game.size):
        cells += count_bits(region[row + 1])
    return cells


@kernel
def _moves_until_open(game: Game, region: Array) -> int:
    """How many parts of the snake must move on before one that borders `region` does."""
    for waited in range(game.length):
        x, y = segment(game, game.length - 1 - waited)
        beside = region[y + 1] << 1 | region[y + 1] >> 1
        if (region[y] | beside | region[y + 2]) >> x & 1:
            return waited
    return int(game.length)


@kernel
def _view(games: Array, rows: Array, out: Array) -> None:
    region = np.zeros(MAX_SIZE + 2, np.int64)
    for i in rows:
        game = games[i]
        x, y = segment(game, 0)
        dx, dy = DX[game.heading], DY[game.heading]
        at = 0
        for ahead in range(REACH, -REACH - 1, -1):
            for right in range(-REACH, REACH + 1):
                cell_x, cell_y = x + ahead * dx - right * dy, y + ahead * dy + right * dx
                out[i, at] = not is_free(game, cell_x, cell_y)
                at += 1

        food_x, food_y = (game.food_x - x, game.food_y - y) if game.food_x >= 0 else (0, 0)
        ahead, right = food_x * dx + food_y * dy, food_y * dx - food_x * dy
        out[i, FOOD_AT], out[i, FOOD_AT + 1] = ahead, right
        out[i, FOOD_AT + 2], out[i, FOOD_AT + 3] = np.sign(ahead), np.sign(right)

        cells = wait = 0
        for turn in range(3):
            x, y = neighbour(game, turn)
            at = SPACE_AT + PER_MOVE * turn
            if not is_free(game, x, y):
                for entry in range(at, at + PER_MOVE):
                    out[i, entry] = 0
                continue
            if not (cells and region[y + 1] >> x & 1):  # mostly, one region is behind all three
                cells = _flood(game, x, y, region)
                wait = _moves_until_open(game, region)
            out[i, at] = -(-100 * cells // (game.size**2 - game.length))
            out[i, at + 1] = region[game.food_y + 1] >> game.food_x & 1
            out[i, at + 2] = wait == 0
            out[i, at + 3] = cells > wait


@kernel
def _features(games: Array, rows: Array, out: Array) -> None:
    for i in rows:
        game = games[i]
        for turn in range(3):
            x, y = neighbour(game, turn)
            out[i, turn] = is_inside(game, x, y) and not is_free(game, x, y)
            out[i, 3 + turn] = not is_inside(game, x, y)
        for at, heading in enumerate((2, 0, 3, 1)):  # left, right, up, down
            out[i, 6 + at] = game.heading == heading
        x, y = segment(game, 0)
        out[i, 10] = (game.food_x - x) / game.size if game.food_x >= 0 else 0
        out[i, 11] = (game.food_y - y) / game.size if game.food_x >= 0 else 0
        for bit in range(7):
            out[i, 12 + bit] = min(game.length, 127) >> (6 - bit) & 1


@kernel
def _grid(games: Array, rows: Array, out: Array) -> None:
    for i in rows:
        game = games[i]
        out[i] = 0
        for index in range(game.length):
            x, y = segment(game, index)
            out[i, y, x, 0] = 255 - 191 * index // (game.length - 1)
            out[i, y, x, 1] = 255 * (index == 0)
        if game.food_x >= 0:
            out[i, game.food_y, game.food_x, 2] = 255


def _view_space(size: int) -> Box:
    low = [0] * FOOD_AT + [-size, -size, -1, -1] + [0] * PER_MOVE * 3
    high = [1] * FOOD_AT + [size, size, 1, 1] + [100, 1, 1, 1] * 3
    return Box(np.array(low), np.array(high), dtype=np.int8)


def _features_space(size: int) -> Box:
    return Box(np.array([0] * 10 + [-1, -1] + [0] * 7, np.float32), 1, dtype=np.float32)


def _grid_space(size: int) -> Box:
    return Box(0, 255, (size, size, 3), np.uint8)


def _food_in_view(obs: Array, head: Array, heading: int, size: int) -> Array:
    ahead, right = obs[FOOD_AT : FOOD_AT + 2].tolist()
    dx, dy = DX[heading], DY[heading]
    return np.array([head[0] + ahead * dx - right * dy, head[1] + ahead * dy + right * dx])


def _food_in_features(obs: Array, head: Array, heading: int, size: int) -> Array:
    return np.array([head[0] + round(obs[10] * size), head[1] + round(obs[11] * size)])


def _food_in_grid(obs: Array, head: Array, heading: int, size: int) -> Array:
    return np.array(divmod(int(obs[:, :, 2].argmax()), size)[::-1])


class Sense(NamedTuple):
    space: Callable[[int], Box]
    observe: Callable[[Array, Array, Array], None]  # the games, which of them, and where to
    find_food: Callable[[Array, Array, int, int], Array]  # so that a recorded game can be redrawn


SENSES = {
    "view": Sense(_view_space, _view, _food_in_view),
    "features": Sense(_features_space, _features, _food_in_features),
    "grid": Sense(_grid_space, _grid, _food_in_grid),
}
