"""Building schedules by Giffler and Thompson's method, many side by side.

Of all operations that are next in their job, take the one that could end first. The candidates are
those that want its machine before then. Some series of choices always gives an optimal schedule.
"""

import math

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.jit import helper, kernel
from sojourn.core.nested import Array
from sojourn.core.ragged import split
from sojourn.envs.shops import features as column
from sojourn.envs.shops.bounds import Scratch, Shop, bounds, scratch_for
from sojourn.envs.shops.instances import Instance

_WIDTH = len(column.STATIC)
_NO_CHOICE_YET = -1


class Shops:
    """`count` schedules under way, for instances of one size."""

    def __init__(self, count: int, jobs: int, machines: int) -> None:
        grid, by_job, by_machine = (count, jobs, machines), (count, jobs), (count, machines)
        self.state = Shop(
            times=np.zeros(grid),
            routes=np.zeros(grid, np.int64),
            starts=np.zeros(grid),
            placed=np.zeros(by_job, np.int64),
            work_left=np.zeros(by_job),
            job_free=np.zeros(by_job),
            machine_free=np.zeros(by_machine),
            machine_load=np.zeros(by_machine),
        )
        self.counts = np.zeros(count, np.int64)  # of candidates, and 0 once a schedule is whole
        self._jobs = np.zeros(by_job, np.int64)  # that each candidate belongs to
        self._rows = np.zeros((*by_job, _WIDTH), np.float32)
        self._bounds = np.zeros(count)

    def start(self, copy: int, instance: Instance) -> None:
        for array in self.state:
            array[copy] = 0
        state, (times, routes) = self.state, instance
        state.times[copy], state.routes[copy], state.work_left[copy] = times, routes, times.sum(1)
        np.add.at(state.machine_load[copy], routes, times)
        self._advance(np.array([copy]), np.array([_NO_CHOICE_YET]))

    def choose(self, actions: Array) -> Array:
        """The reward is minus the rise of the lower bound, which ends at the makespan."""
        is_whole = actions.shape == self.counts.shape and actions.dtype.kind in "iu"
        if not self.counts.all():
            raise InputError("call reset() before step(), and again when an episode has ended")
        if not is_whole or ((actions < 0) | (actions >= self.counts)).any():
            given = np.array2string(actions.squeeze(), threshold=12).replace("\n", "")
            raise InputError(f"each action must be the index of a candidate, not {given}")
        before = self._bounds.copy()
        self._advance(np.arange(len(actions)), actions.astype(np.int64))
        rewards: Array = before - self._bounds
        return rewards

    def observe(self) -> dict[str, Array]:
        rows = self._rows[np.arange(self._rows.shape[1]) < self.counts[:, None]]
        done = self.state.placed.mean(axis=1, keepdims=True) / self.state.times.shape[2]
        sets = split(rows, np.append(0, self.counts.cumsum()))
        return {"candidates": sets, "context": done.astype(np.float32)}

    def makespans(self) -> Array:
        makespans: Array = self.state.job_free.max(axis=1)
        return makespans

    def _advance(self, copies: Array, actions: Array) -> None:
        results = self.counts, self._jobs, self._rows, self._bounds
        _advance(tuple(self.state), copies, actions, *results)


@kernel
def _advance(
    state: tuple[Array, ...],
    copies: Array,
    actions: Array,
    counts: Array,
    jobs: Array,
    rows: Array,
    lower_bounds: Array,
) -> None:
    """Place each chosen operation and all that follow without a conflict, and describe the next."""
    for i, copy in enumerate(copies):
        times, routes, starts, placed, work_left, job_free, machine_free, load = state
        shop = Shop(
            times[copy], routes[copy], starts[copy], placed[copy],
            work_left[copy], job_free[copy], machine_free[copy], load[copy],
        )  # fmt: skip
        is_start, own = actions[i] == _NO_CHOICE_YET, jobs[copy]
        if not is_start:
            _place(shop, own[actions[i]])
        count = _find_conflict(shop, own)
        while count == 1 and not is_start:  # an episode needs a first decision, even a forced one
            _place(shop, own[0])
            count = _find_conflict(shop, own)
        counts[copy] = count
        if count:
            bound = _describe(shop, scratch_for(shop), own[:count], rows[copy])
            lower_bounds[copy] = bound if is_start else max(bound, lower_bounds[copy])
        else:
            lower_bounds[copy] = shop.job_free.max()


@helper
def _start_of(shop: Shop, job: int) -> float:
    start: float = max(shop.job_free[job], shop.machine_free[shop.routes[job, shop.placed[job]]])
    return start


@helper
def _finish_of(shop: Shop, machine: int, now: float) -> float:
    finish: float = max(shop.machine_free[machine], now) + shop.machine_load[machine]
    return finish


@helper
def _place(shop: Shop, job: int) -> None:
    step, start = shop.placed[job], _start_of(shop, job)
    machine, time = shop.routes[job, step], shop.times[job, step]
    shop.starts[job, step] = start
    shop.job_free[job] = shop.machine_free[machine] = start + time
    shop.placed[job] += 1
    shop.work_left[job] -= time
    shop.machine_load[machine] -= time


@helper
def _find_conflict(shop: Shop, found: Array) -> int:
    jobs, steps = shop.times.shape
    first, first_end, count = 0, math.inf, 0
    for job in range(jobs):
        if shop.placed[job] < steps:
            end = _start_of(shop, job) + shop.times[job, shop.placed[job]]
            if end < first_end:
                first, first_end = job, end
    for job in range(jobs):
        if shop.placed[job] < steps:
            wants = shop.routes[job, shop.placed[job]] == shop.routes[first, shop.placed[first]]
            if wants and (job == first or _start_of(shop, job) < first_end):
                found[count] = job
                count += 1
    return count


@helper
def _describe(shop: Shop, scratch: Scratch, jobs: Array, rows: Array) -> float:
    """Write the candidates' features, with times in mean operations. Returns a lower bound.

    It has loops in place of NumPy's functions, which take numba far longer to compile.
    """
    steps, unit = shop.times.shape[1], max(shop.times.mean(), 1e-9)
    now = math.inf
    for job in jobs:
        now = min(now, _start_of(shop, job))
    machines = len(shop.machine_free)
    queues, pressures, last_finish = np.zeros(machines), np.zeros(machines), 0.0
    for job in range(len(shop.times)):
        if shop.placed[job] < steps:
            queues[shop.routes[job, shop.placed[job]]] += shop.times[job, shop.placed[job]]
    for machine in range(machines):
        last_finish = max(last_finish, _finish_of(shop, machine, now))
    for machine in range(machines):
        pressures[machine] = math.exp((_finish_of(shop, machine, now) - last_finish) / (3 * unit))

    outlooks, bound = np.zeros((len(jobs), _WIDTH - column.BOUNDS)), math.inf
    for i, job in enumerate(jobs):
        step, start, row = shop.placed[job], _start_of(shop, job), rows[i]
        end = start + shop.times[job, step]
        row[column.NEXT_QUEUE] = row[column.NEXT_WAIT] = row[column.LOAD_AHEAD] = 0
        row[column.TIME], row[column.WORK_LEFT] = (end - start) / unit, shop.work_left[job] / unit
        row[column.OPERATIONS_LEFT], row[column.WAITED] = (
            steps - step,
            (start - shop.job_free[job]) / unit,
        )
        row[column.DELAY] = (start - now) / unit
        row[column.SLACK] = (last_finish - start - shop.work_left[job]) / unit
        if step + 1 < steps:
            following = shop.routes[job, step + 1]
            row[column.NEXT_QUEUE] = queues[following] / unit
            row[column.NEXT_WAIT] = max(shop.machine_free[following] - end, 0) / unit
        for later in range(steps - 1, step, -1):  # nearer machines count for more
            row[column.LOAD_AHEAD] = (
                pressures[shop.routes[job, later]] + 0.7 * row[column.LOAD_AHEAD]
            )
        found = _bounds_after(shop, scratch, job, unit)
        for kind in range(len(found)):
            outlooks[i, kind] = found[kind]
        bound = min(bound, max(found[0], found[1]))

    for kind in range(outlooks.shape[1]):
        best = math.inf
        for i in range(len(jobs)):
            best = min(best, outlooks[i, kind])
        for i in range(len(jobs)):
            rows[i, column.BOUNDS + kind] = (outlooks[i, kind] - best) / unit
    return bound


@helper
def _bounds_after(
    shop: Shop, scratch: Scratch, job: int, unit: float
) -> tuple[float, float, float, float]:
    """Place the job's next operation, take the bounds, and take the operation back."""
    machine, time = shop.routes[job, shop.placed[job]], shop.times[job, shop.placed[job]]
    were_free = shop.job_free[job], shop.machine_free[machine]
    _place(shop, job)
    found = bounds(shop, scratch, unit)
    shop.job_free[job], shop.machine_free[machine] = were_free
    shop.placed[job] -= 1
    shop.work_left[job] += time
    shop.machine_load[machine] += time
    return found
