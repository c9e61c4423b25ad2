"""A position and a whole game as plain data, and their pictures."""

from typing import Annotated

import msgspec
import numpy as np

from sojourn.core.nested import Array

Size = Annotated[int, msgspec.Meta(ge=1, le=60)]

GROUND, FOOD, HEAD = (18, 22, 30), (255, 95, 109), (236, 255, 214)
_NECK, _TAIL = (120, 230, 110), (30, 120, 170)


class Board(msgspec.Struct, frozen=True):
    """Cells are numbered y * size + x."""

    size: Size
    body: list[int]  # the head first
    food: int | None

    def __post_init__(self) -> None:
        _check_cells([*self.body, self.food or 0], self.size, at_least=2)

    def text(self) -> str:
        marks = dict.fromkeys(self.body, "o") | {self.body[0]: "@", self.food: "*"}
        rows = (range(y * self.size, (y + 1) * self.size) for y in range(self.size))
        return "\n".join(" ".join(marks.get(cell, ".") for cell in row) for row in rows)

    def pixels(self, scale: int) -> Array:
        """RGB, `scale` pixels to a cell. From 3 up, a gap shows how the body winds."""
        image = np.full((self.size * scale, self.size * scale, 3), GROUND, np.uint8)
        width = scale if scale < 3 else scale - max(scale // 4, 1)
        margin = (scale - width) // 2

        def paint(cell: int, joined_to: int, colour: Array | tuple[int, ...]) -> None:
            (top, left), (bottom, right) = (divmod(c, self.size) for c in sorted((cell, joined_to)))
            rows = slice(top * scale + margin, bottom * scale + margin + width)
            image[rows, left * scale + margin : right * scale + margin + width] = colour

        # Few shades, so that a terminal has only the cells between two shades to redraw.
        shades = np.linspace(_NECK, _TAIL, 16).astype(np.uint8)
        for index in range(len(self.body) - 1, 0, -1):
            paint(self.body[index], self.body[index - 1], shades[16 * index // len(self.body)])
        paint(self.body[0], self.body[0], HEAD)
        if self.food is not None:
            paint(self.food, self.food, FOOD)
        return image


class Track(msgspec.Struct, frozen=True):
    """All that is needed to draw a game at any move."""

    size: Size
    path: list[int]  # the three cells of the first body, tail first, then the head after each move
    foods: list[int]  # in the order that they appeared
    meals: list[int]  # the moves, counted from 1, on which one was eaten

    def __post_init__(self) -> None:
        _check_cells(self.path + self.foods, self.size, at_least=4)

    def board_after(self, moves: int) -> Board:
        moves = max(min(moves, len(self.path) - 3), 0)
        eaten = min(sum(meal <= moves for meal in self.meals), moves)
        food = self.foods[eaten] if eaten < len(self.foods) else None
        return Board(self.size, self.path[moves - eaten : moves + 3][::-1], food)


def _check_cells(cells: list[int], size: int, at_least: int) -> None:
    if len(cells) < at_least or min(cells) < 0 or max(cells) >= size**2:
        raise ValueError(f"these are not the cells of a snake on a board of {size} by {size}")
