"""A shop where jobs keep arriving, each with its own route and due date."""

import heapq
import itertools
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from sojourn.core.errors import InputError, positive_number, whole_number
from sojourn.envs.horizon import HORIZON_KEY
from sojourn.envs.shops.features import DYNAMIC
from sojourn.envs.shops.schedules import Operation
from sojourn.spaces.candidates import Candidates

MAX_MACHINES = 1000
_SHORTEST, _LONGEST = 1, 19
_ALLOWANCE = 2, 6  # a job is due after between this many times its own work


@dataclass(slots=True)
class _Job:
    number: int
    route: list[int]  # what is left of it, as are the times
    times: list[float]
    due: float
    queued: float = 0.0


class DynamicShop(gymnasium.Env[Any, Any]):
    """A machine that is free picks a job from its queue. Each late job costs 1 a unit of time."""

    def __init__(self, machines: int = 5, load: float = 0.9, length: float = 10_000) -> None:
        self._machines = whole_number("machines", machines, minimum=2)
        if self._machines > MAX_MACHINES:
            raise InputError(f"machines can be {MAX_MACHINES:,} at most, not {machines:,}")
        work = (2 + self._machines) / 2 * (_SHORTEST + _LONGEST) / 2
        self._mean_gap = work / (self._machines * positive_number("load", load))
        self._length = positive_number("length", length)
        self.observation_space = space = Candidates(DYNAMIC)
        self.action_space = space.action_space
        self.metadata = {"objective": "average", HORIZON_KEY: length, "render_modes": []}
        self._asking: int | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._rng = self.np_random.spawn(1)[0]
        self._now, self._late = 0.0, 0
        self._queues: list[list[_Job]] = [[] for _ in range(self._machines)]
        self._queued_work = [0.0] * self._machines
        self._idle = set(range(self._machines))
        self._ready: list[int] = []  # machines that are about to look at their queues
        self._events: list[tuple[Any, ...]] = []
        self._order, self._job_numbers = itertools.count(), itertools.count()
        self._operations: list[Operation] = []
        self._due_jobs = self._ever_late = 0  # of those that fall due before the end
        self._lateness = 0.0  # theirs in all, up to the end
        self._plan_arrival()
        self._run_to_a_choice()
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if (machine := self._asking) is None:
            raise InputError("call reset() before step()")
        if not isinstance(action, int | np.integer) or not 0 <= action < len(self._queues[machine]):
            raise InputError(f"the action must be the index of a candidate, not {action!r}")
        job, began = self._queues[machine].pop(action), self._now
        self._queued_work[machine] -= job.times[0]
        self._operations.append(Operation(job.number, machine, began, began + job.times[0]))
        self._plan(began + job.times[0], self._finish_operation, job)
        costs = self._run_to_a_choice()
        info: dict[str, Any] = {"duration": self._now - began, "reward_events": costs}
        if (truncated := self._now >= self._length) and (due := self._due_jobs):
            info["kpis"] = {"tardiness": self._lateness / due, "share_late": self._ever_late / due}
        return self._observe(), sum((cost for *_, cost in costs), 0.0), False, truncated, info

    def operations(self) -> list[Operation]:
        """Those that have started so far."""
        return list(self._operations)

    def _observe(self) -> dict[str, Any]:
        assert self._asking is not None
        rows = [
            (
                job.times[0],
                sum(job.times),
                len(job.times),
                self._now - job.queued,
                self._queued_work[job.route[1]] if len(job.route) > 1 else 0,
                job.due - self._now,
            )
            for job in self._queues[self._asking]
        ]
        return {"candidates": np.array(rows, np.float32)}

    def _run_to_a_choice(self) -> list[tuple[float, float, float]]:
        began, costs = self._now, []
        while not self._ready:
            time, _, handle, job = heapq.heappop(self._events)
            if self._late:
                costs.append((self._now - began, time - began, self._late * (self._now - time)))
                self._lateness += self._late * max(min(time, self._length) - self._now, 0)
            self._now = time
            handle(job)
        self._asking = self._ready.pop(0)
        return costs

    def _plan(self, time: float, handle: Any, job: _Job | None) -> None:
        heapq.heappush(self._events, (time, next(self._order), handle, job))

    def _plan_arrival(self) -> None:
        self._plan(self._now + self._rng.exponential(self._mean_gap), self._arrive, None)

    def _arrive(self, _: None) -> None:
        rng = self._rng
        route = rng.permutation(self._machines)[: rng.integers(2, self._machines + 1)].tolist()
        times = rng.uniform(_SHORTEST, _LONGEST, len(route)).tolist()
        due = self._now + rng.uniform(*_ALLOWANCE) * sum(times)
        job = _Job(next(self._job_numbers), route, times, due)
        self._plan(due, self._fall_due, job)
        self._enqueue(job)
        self._plan_arrival()

    def _fall_due(self, job: _Job) -> None:
        self._late += bool(job.route)
        if self._now < self._length:
            self._due_jobs += 1
            self._ever_late += bool(job.route)

    def _finish_operation(self, job: _Job) -> None:
        machine = job.route.pop(0)
        job.times.pop(0)
        if self._queues[machine]:
            self._ready.append(machine)
        else:
            self._idle.add(machine)
        if job.route:
            self._enqueue(job)
        else:
            self._late -= self._now > job.due

    def _enqueue(self, job: _Job) -> None:
        machine, job.queued = job.route[0], self._now
        self._queues[machine].append(job)
        self._queued_work[machine] += job.times[0]
        if machine in self._idle:
            self._idle.remove(machine)
            self._ready.append(machine)
