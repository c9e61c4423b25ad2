"""The rules of Snake, compiled. One game is one record, so a batch of them is one array."""

from typing import Any, TypeAlias

import numpy as np

from sojourn.core.jit import kernel
from sojourn.core.nested import Array

MIN_SIZE, MAX_SIZE = 4, 60  # a row of the board is the bits of one integer
START_LENGTH = 3
MOVES_PER_LENGTH = 100
FOOD_REWARD, DEATH_REWARD = 1.0, -1.0

# Headings go clockwise from the right, with y pointing down. Turns are straight, right and left.
DX, DY = (1, 0, -1, 0), (0, 1, 0, -1)
TURNS = (0, 1, 3)

RING = 4096  # holds the longest body
GAME = np.dtype(
    [
        ("size", np.int64),
        ("seed", np.int64),
        ("random", np.uint64),
        ("moves", np.int64),
        ("length", np.int64),
        ("heading", np.int64),
        ("food_x", np.int64),  # -1 on a full board
        ("food_y", np.int64),
        ("free", np.int64, MAX_SIZE),  # bit x of row y is set where the snake is not
        ("trail", np.int8, (RING, 2)),  # where the head has been, by move
    ],
    align=True,
)
Game: TypeAlias = Any  # one record of GAME


@kernel
def segment(game: Game, index: int) -> tuple[int, int]:
    """The cell of a part of the snake, counted from the head."""
    slot = (game.moves - index) & (RING - 1)
    return int(np.int64(game.trail[slot, 0])), int(np.int64(game.trail[slot, 1]))


@kernel
def neighbour(game: Game, turn: int) -> tuple[int, int]:
    """The cell that the head would enter after `turn`."""
    x, y = segment(game, 0)
    heading = (game.heading + TURNS[turn]) & 3
    return x + DX[heading], y + DY[heading]


@kernel
def is_inside(game: Game, x: int, y: int) -> bool:
    return bool(0 <= x < game.size and 0 <= y < game.size)


@kernel
def is_free(game: Game, x: int, y: int) -> bool:
    return is_inside(game, x, y) and bool(game.free[y] >> x & 1)


@kernel
def count_bits(bits: int) -> int:
    count = 0
    while bits:  # the compiler knows this loop, and makes it one instruction
        bits &= bits - 1
        count += 1
    return count


@kernel
def _draw(game: Game) -> int:
    """63 random bits, by SplitMix64 (Steele et al., 2014), whose whole state is one integer."""
    game.random += np.uint64(0x9E3779B97F4A7C15)
    z = game.random
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return int(np.int64((z ^ z >> np.uint64(31)) >> np.uint64(1)))


@kernel
def _place_food(game: Game) -> None:
    """On a free cell, each as likely as the next."""
    game.food_x = game.food_y = -1
    if game.length == game.size**2:
        return
    to_skip = _draw(game) % (game.size**2 - game.length)
    for y in range(game.size):
        for x in range(game.size):
            to_skip -= game.free[y] >> x & 1
            if to_skip < 0:
                game.food_x, game.food_y = x, y
                return


@kernel
def _occupy(game: Game, move: int, x: int, y: int) -> None:
    game.trail[move & (RING - 1), 0], game.trail[move & (RING - 1), 1] = x, y
    game.free[y] &= ~(1 << x)


@kernel
def start(games: Array, rows: Array, seeds: Array) -> None:
    """Begin new games in `rows`. A negative seed stands for one drawn from the game before."""
    for i in range(len(rows)):
        game = games[rows[i]]
        game.seed = seeds[i] if seeds[i] >= 0 else _draw(game)
        game.random = game.seed
        game.moves, game.heading, game.length = 0, 0, START_LENGTH
        for y in range(game.size):
            game.free[y] = (1 << game.size) - 1
        for behind in range(START_LENGTH):
            _occupy(game, -behind, game.size // 2 - behind, game.size // 2)
        _place_food(game)


@kernel
def _move(game: Game, turn: int) -> float:
    """Make one move and return its reward. A fatal move leaves the board as it was."""
    x, y = neighbour(game, turn)
    if not is_free(game, x, y):
        return DEATH_REWARD
    game.heading = (game.heading + TURNS[turn]) & 3
    game.moves += 1
    _occupy(game, game.moves, x, y)
    if x == game.food_x and y == game.food_y:
        game.length += 1
        _place_food(game)
        return FOOD_REWARD
    x, y = segment(game, game.length)
    game.free[y] |= 1 << x
    return 0.0


@kernel
def play(games: Array, actions: Array, runs: Array) -> tuple[Array, Array, Array, Array]:
    """Turn each snake and run it on. Returns the rewards, durations, terminated and truncated."""
    rewards, durations = np.zeros(len(games)), np.ones(len(games))
    terminated, truncated = np.zeros(len(games), np.bool_), np.zeros(len(games), np.bool_)
    for i in range(len(games)):
        game = games[i]
        run, turn = divmod(actions[i], 3)
        reward = _move(game, turn)
        while not reward and durations[i] < runs[run] and not _is_out_of_time(game):
            x, y = neighbour(game, 0)
            if not is_free(game, x, y):
                break
            reward = _move(game, 0)
            durations[i] += 1
        rewards[i] = reward
        terminated[i] = reward == DEATH_REWARD or game.food_x < 0
        truncated[i] = _is_out_of_time(game) and not terminated[i]
    return rewards, durations, terminated, truncated


@kernel
def _is_out_of_time(game: Game) -> bool:
    return bool(game.moves >= MOVES_PER_LENGTH * game.length)
