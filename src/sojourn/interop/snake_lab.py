"""Importing the database of AI Snake Lab, whose states and actions are pickled lists."""

import io
import pickle
import pickletools
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from gymnasium import spaces

from sojourn.core.discount import choose_gamma
from sojourn.core.errors import InputError, warn, whole_number
from sojourn.core.nested import Array
from sojourn.core.transitions import Transitions
from sojourn.store.header import Header
from sojourn.store.snake_lab import SnakeLabDatabase
from sojourn.store.writer import whole_or_nothing

_FEATURES, _ACTIONS = 19, 3
_MAX_PICKLE_BYTES = 1000  # 19 floats take 187


class _PlainUnpickler(pickle.Unpickler):
    """Lists and numbers only. A pickle can run code only through a global, and all are refused."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it names the global {module}.{name}, which is never loaded")


def import_snake_lab(source: Path, out: Path, gamma: float | None) -> None:
    """Games become episodes, in order, and a one-hot action becomes its index."""
    database = SnakeLabDatabase(source)
    header = Header.new(
        spaces.Box(-np.inf, np.inf, (_FEATURES,), np.float64),
        spaces.Discrete(_ACTIONS),
        env="<AI Snake Lab>",
        gamma=choose_gamma(gamma),
    )
    scores: dict[int, float] = {}
    frames = incomplete = 0
    with whole_or_nothing(out, header) as writer:
        for game in database.games():
            try:
                if game.frames:
                    writer.add(_transitions(game.frames, game.score))
                else:
                    writer.add_summary(
                        game.score, whole_number("total_frames", game.total_frames, 0)
                    )
            except (TypeError, ValueError) as error:
                raise InputError(f"{source}, game {game.id}: {error}") from None
            scores[len(scores) + 1] = game.score
            frames += len(game.frames)
            incomplete += len(game.frames) not in (0, game.total_frames)
        writer.replace_history(*database.history())
    if orphans := database.frame_count() - frames:
        warn(f"{orphans:,} frames of {source} belong to no game, and are left out")
    if incomplete:
        warn(
            f"in {incomplete:,} games of {source}, total_frames is not the number of frames; "
            "the run counts the frames that are there"
        )
    if unmatched := sum(scores.get(epoch) != score for epoch, score in database.scores()):
        warn(
            f"{unmatched:,} rows of game_score in {source} are not kept as they are: the run has "
            f"its {len(scores):,} games, numbered from 1, and records and losses keep their epochs"
        )


def _transitions(frames: list[Any], score: float) -> Transitions:
    indices, states, actions, rewards, next_states, done = zip(*frames, strict=True)

    def unpickled(name: str, blobs: tuple[Any, ...], length: int) -> Array:
        pairs = zip(indices, blobs, strict=True)
        return np.array([_numbers(f"frame {i}'s {name}", blob, length) for i, blob in pairs], float)

    one_hot = unpickled("action", actions, _ACTIONS)
    if (wrong := (np.sort(one_hot) != (0, 0, 1)).any(axis=1)).any():
        raise InputError(f"frame {indices[wrong.argmax()]}'s action is not one-hot")
    if not set(done) <= {0, 1}:
        raise InputError("done must be 0 or 1 in every frame")
    if any(done[:-1]):
        raise InputError(f"frame {indices[done.index(1)]} is done, but more frames follow it")
    last = np.arange(len(frames)) == len(frames) - 1
    return Transitions(
        obs=unpickled("state", states, _FEATURES),
        action=one_hot.argmax(axis=1),
        reward=rewards,
        next_obs=unpickled("next_state", next_states, _FEATURES),
        terminated=last & bool(done[-1]),
        truncated=last & (not done[-1]),
        score=np.where(last, float(score), np.nan),
    )


def _numbers(name: str, blob: Any, length: int) -> list[float]:
    if not isinstance(blob, bytes) or len(blob) > _MAX_PICKLE_BYTES:
        raise InputError(f"{name} is not a pickle of at most {_MAX_PICKLE_BYTES} bytes")
    try:
        # With these, a few bytes can make the unpickler fill gigabytes with an empty memo.
        if any(op.name in ("PUT", "LONG_BINPUT") for op, *_ in pickletools.genops(blob)):
            raise pickle.UnpicklingError("it asks for a large memo")
        values = _PlainUnpickler(io.BytesIO(blob)).load()
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(f"{name} is not a pickle of a plain list: {error}") from None
    is_numbers = isinstance(values, list) and all(isinstance(v, int | float) for v in values)
    if not is_numbers or len(values) != length:
        raise InputError(f"{name} is not a list of {length} numbers")
    return values  # type: ignore[no-any-return]
