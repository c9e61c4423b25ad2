"""AI Snake Lab's share of the protocol: its requests, its settings and its live feed."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import msgspec

from sojourn.core.errors import InputError
from sojourn.core.text import format_runtime
from sojourn.lab.protocol import Changes, Cursor, Frame, Message, Page, Status
from sojourn.lab.run_view import RunView
from sojourn.store.history import LOSSES, RECORDS, SCORES

Outgoing: TypeAlias = Iterator[tuple[str, object]]

REQUESTS = {
    "get_cur_highscore": ("old_highscore_events", RECORDS),
    "get_highscore_events": ("old_highscore_events", RECORDS),
    "get_avg_loss_data": ("avg_loss_data", LOSSES),
    "get_game_score_data": ("old_game_score_data", SCORES),
}
SETTINGS = {
    "learning_rate": "learning_rate",
    "epsilon_initial": "epsilon_start",
    "epsilon_decay": "epsilon_decay",
    "epsilon_min": "epsilon_floor",
    "mem_type": "replay",
    "move_delay": "move_delay",
}
MEMORIES = {"shuffle": "uniform", "random_game": "episode"}
_LARGEST_WHOLE = 1e15


def answer(request: str, view: RunView, end: Cursor) -> Outgoing:
    reply, series = REQUESTS[request]
    rows = list(map(_as_record if series is RECORDS else _as_score, view.thinned(series, end)))
    if request == "get_cur_highscore":
        yield "cur_highscore", rows[-1][1] if rows else 0
    yield reply, rows


def changes_in(message: Message) -> Changes:
    value: float | str = message.read(float | str)
    if isinstance(value, str):
        value = MEMORIES.get(value, value)
    try:  # not strictly, because Snake Lab sends some numbers as text
        return msgspec.convert({SETTINGS[message.elem]: value}, Changes, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"bad data for {message.elem}: {error}") from None


def tell_news(page: Page, status: Status) -> Outgoing:
    """Every record, and of the rest only the latest: Snake Lab takes a message for each figure."""
    for record in page.records:
        yield "highscore_event", _as_record(record)
    if page.scores:
        epoch, score = _as_score(page.scores[-1])
        yield from [
            ("score", f"{score:d}" if isinstance(score, int) else f"{score:.6g}"),
            ("epoch", str(epoch)),
        ]
    if page.losses:
        yield "avg_epoch_loss", str(page.losses[-1][1])
    if status.epsilon is not None:
        yield "cur_epsilon", f"{status.epsilon:.4f}"
    yield "runtime", format_runtime(status.seconds)


def tell_frame(frame: Frame) -> Outgoing:
    if board := frame.board:
        head, *body = (divmod(cell, board.size)[::-1] for cell in board.body)
        yield "snake_head", ("snake_head", head)
        yield "snake_body", ("snake_body", body)
        if board.food is not None:
            yield "food", ("food", divmod(board.food, board.size)[::-1])


def _as_record(record: tuple[Any, ...]) -> tuple[Any, ...]:
    """Snake Lab formats a high score as an integer, and stops listening if it is not one."""
    epoch, score, runtime = record
    return epoch, round(min(max(score, -_LARGEST_WHOLE), _LARGEST_WHOLE)), runtime


def _as_score(row: tuple[Any, ...]) -> tuple[Any, ...]:
    """3 rather than 3.0."""
    epoch, score = row
    return epoch, int(score) if float(score).is_integer() and abs(score) < _LARGEST_WHOLE else score
