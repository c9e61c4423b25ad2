"""Classic dispatching rules. A tie goes to the first row.

In the static shop they never leave a machine idle for a job that is not there yet, which gives
what the field calls a non-delay schedule.
"""

from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.nested import Array
from sojourn.envs.shops import features as column


def shortest_time(obs: Any, mask: Array | None = None) -> int:
    return _highest(-obs["candidates"][:, column.TIME], obs, mask)


def most_work_left(obs: Any, mask: Array | None = None) -> int:
    return _highest(obs["candidates"][:, column.WORK_LEFT], obs, mask)


def most_operations_left(obs: Any, mask: Array | None = None) -> int:
    return _highest(obs["candidates"][:, column.OPERATIONS_LEFT], obs, mask)


def first_come_first_served(obs: Any, mask: Array | None = None) -> int:
    return _highest(obs["candidates"][:, column.WAITED], obs, mask)


def earliest_due_date(obs: Any, mask: Array | None = None) -> int:
    return _highest(-_due_in(obs), obs, mask)


def apparent_tardiness_cost(
    obs: Any, mask: Array | None = None, k: float = 3.0, b: float = 1.0
) -> int:
    """ATC (Vepsalainen and Morton, 1987) takes the highest exp(-slack / (k * mean time)) / time.

    The slack is what remains until the due date if each later operation waits `b` times its own
    length, and is never below 0.
    """
    time, work_left = obs["candidates"][:, : column.WORK_LEFT + 1].T
    slack = np.maximum(_due_in(obs) - time - (1 + b) * (work_left - time), 0)
    return _highest(-slack / (k * time.sum() / len(time)) - np.log(time), obs, mask)


def _due_in(obs: Any) -> Array:
    if obs["candidates"].shape[1] != len(column.DYNAMIC):
        raise InputError("this rule needs due dates, as sojourn/DynamicShop-v0 has")
    due_in: Array = obs["candidates"][:, column.DUE_IN]
    return due_in


def _highest(priorities: Array, obs: Any, mask: Array | None) -> int:
    if mask is not None:
        priorities = np.where(mask, priorities, -np.inf)
    if obs["candidates"].shape[1] == len(column.STATIC):
        return int(np.lexsort((-priorities, obs["candidates"][:, column.DELAY]))[0])
    return int(priorities.argmax())
