"""Answering one decision at a time, for which a batch and its arrays would cost too much."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from sojourn.core.actor import Actor, Requests
from sojourn.core.nested import take
from sojourn.spaces.packed import Columns
from sojourn.spaces.values import copy_of

# From an observation and a mask, as `Columns` reads them, to the best allowed action.
RowAnswer: TypeAlias = Callable[[Any, Any], Any]

_REMEMBERED, _LARGEST_KEY = 4096, 1024  # states; and the bytes of one


def row_answer(actor: Actor, columns: Columns, member: int = 0) -> RowAnswer | None:
    """By the actor's method `singly`. It holds while the actor stays as it is.

    None if the actor needs batches, as a user's own does.
    """
    singly = getattr(actor, "singly", None)
    return singly(columns, member) if singly else None


def in_batches_of_one(
    actor: Actor, columns: Columns, rng: np.random.Generator | None = None
) -> RowAnswer:
    """For an actor whose action depends on nothing but the observation, the mask and `rng`."""
    stream, first = np.zeros(1, np.int64), np.ones(1, bool)

    def answer(obs: Any, mask: Any) -> Any:
        requests = Requests(columns.obs.stack([obs]), columns.masks.stack([mask]), stream, first)
        return actor.act(requests, rng)[0]

    known = answer if rng else remembered(answer, columns)
    return lambda obs, mask: take(copy_of(known(obs, mask)), 0)


def remembered(answer: RowAnswer, columns: Columns) -> RowAnswer:
    """A simulation that counts things meets the same states again and again."""
    is_key = 0 < columns.obs.packed_size <= _LARGEST_KEY
    return lru_cache(_REMEMBERED)(answer) if is_key else answer
