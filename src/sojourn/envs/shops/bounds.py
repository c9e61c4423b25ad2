"""Lower bounds on the makespan of a schedule that is partly built."""

import math
from typing import NamedTuple

import numpy as np

from sojourn.core.jit import helper
from sojourn.core.nested import Array

_HEAD, _TIME, _TAIL = range(3)
_SOFTNESS = 2  # in mean operations: machines this close to the worst count about a third


class Shop(NamedTuple):
    """One schedule under way. Times are whole numbers, in float64."""

    times: Array  # by job and operation
    routes: Array
    starts: Array
    placed: Array  # for each job, how many of its operations have a start
    work_left: Array
    job_free: Array  # when its last placed operation ends
    machine_free: Array
    machine_load: Array  # the work that is not placed yet


class Scratch(NamedTuple):
    operations: Array  # for each machine, the head, time and tail of its operations, by head
    counts: Array
    waiting: Array


@helper
def scratch_for(shop: Shop) -> Scratch:
    machines, most = len(shop.machine_free), shop.routes.size  # one machine might have them all
    return Scratch(
        np.empty((machines, most, 3)), np.empty(machines, np.int64), np.empty(most, np.int64)
    )


@helper
def bounds(shop: Shop, scratch: Scratch, unit: float) -> tuple[float, float, float, float]:
    """The longest job if none met another; the worst machine if it had the shop to itself; a soft
    maximum over the machines; and the mean time at which they would run out of work.
    """
    job_bound = _list_by_machine(shop, scratch)
    worst, weight, finishes = 0.0, 0.0, 0.0
    for machine in range(len(shop.machine_free)):
        bound, finish = _preemptive_bound(scratch, machine, shop.machine_free[machine])
        nearness = math.exp(-abs(bound - worst) / (_SOFTNESS * unit))
        weight = weight * nearness + 1 if bound > worst else weight + nearness
        worst, finishes = max(worst, bound), finishes + finish
    soft = worst + _SOFTNESS * unit * math.log(weight)
    return job_bound, worst, soft, finishes / len(shop.machine_free)


@helper
def _list_by_machine(shop: Shop, scratch: Scratch) -> float:
    """An operation's head is its earliest start, and its tail its job's work after it."""
    operations, counts, longest = scratch.operations, scratch.counts, 0.0
    counts[:] = 0
    for job in range(len(shop.times)):
        head, tail = shop.job_free[job], shop.work_left[job]
        for step in range(shop.placed[job], shop.times.shape[1]):
            machine, time = shop.routes[job, step], shop.times[job, step]
            head, tail, at = max(head, shop.machine_free[machine]), tail - time, counts[machine]
            counts[machine] += 1
            while at and operations[machine, at - 1, _HEAD] > head:
                for field in range(3):
                    operations[machine, at, field] = operations[machine, at - 1, field]
                at -= 1
            operations[machine, at, _HEAD] = head
            operations[machine, at, _TIME] = time
            operations[machine, at, _TAIL] = tail
            head += time
        longest = max(longest, head)
    return longest


@helper
def _preemptive_bound(scratch: Scratch, machine: int, now: float) -> tuple[float, float]:
    """Jackson's schedule, in which the longest tail always runs: its bound, and when it ends."""
    operations, waiting, count = scratch.operations, scratch.waiting, scratch.counts[machine]
    bound, released, depth = now, 0, 0
    while released < count or depth:
        if not depth:
            now = max(now, operations[machine, released, _HEAD])
        while released < count and operations[machine, released, _HEAD] <= now:
            at, tail = depth, operations[machine, released, _TAIL]
            while at and operations[machine, waiting[at - 1], _TAIL] > tail:
                waiting[at] = waiting[at - 1]
                at -= 1
            waiting[at], released, depth = released, released + 1, depth + 1
        running = waiting[depth - 1]
        end = now + operations[machine, running, _TIME]
        if released < count and operations[machine, released, _HEAD] < end:
            now = operations[machine, released, _HEAD]
            operations[machine, running, _TIME] = end - now
        else:
            now, depth = end, depth - 1
            bound = max(bound, end + operations[machine, running, _TAIL])
    return bound, now
