"""A job shop with due dates, in which each free machine picks the next job from its queue.

It is examples/shop_plain.py with the lines changed that are marked "Sojourn".

    sojourn train examples/shop.py:shop --algo auto --decisions 1500000
"""

from dataclasses import dataclass
from functools import partial  # Sojourn

import numpy as np

from sojourn import Candidates  # Sojourn
from sojourn.sources.simpy import Simulation  # Sojourn

FEATURES = ["time", "work_left", "operations_left", "waited", "next_queue", "due_in"]


@dataclass(eq=False)
class Job:
    route: list  # the machines that it has yet to visit
    times: list  # its time on each
    due: float
    queued: float = 0.0
    lateness: object = None  # Sojourn


class Shop:
    def __init__(self, sim, agents, rng, machines, load):  # Sojourn
        self.sim, self.agents, self.rng = sim, agents, rng  # Sojourn
        self.queues = [[] for _ in range(machines)]
        self.queued_work = [0.0] * machines
        self.wake_up = [sim.event() for _ in range(machines)]
        self.late_jobs = 0
        sim.process(self.arrivals(machines, load))
        for number in range(machines):
            sim.process(self.machine(number))

    def arrivals(self, machines, load):
        sim, rng = self.sim, self.rng
        mean_work = 10 * (2 + machines) / 2
        while True:
            yield sim.timeout(rng.exponential(mean_work / (machines * load)))
            route = rng.permutation(machines)[: rng.integers(2, machines + 1)].tolist()
            times = rng.uniform(1, 19, len(route)).tolist()
            job = Job(route, times, due=sim.now + rng.uniform(2, 6) * sum(times))
            sim.timeout(job.due - sim.now, job).callbacks.append(self.fall_due)
            self.enqueue(job)

    def machine(self, number):
        sim, queue = self.sim, self.queues[number]
        while True:
            if not queue:
                self.wake_up[number] = sim.event()
                yield self.wake_up[number]
            rows = [self.describe(job) for job in queue]
            job = queue.pop((yield self.agents[number].choose(rows)))  # Sojourn
            self.queued_work[number] -= job.times[0]
            yield sim.timeout(job.times[0])
            del job.route[0], job.times[0]
            if job.route:
                self.enqueue(job)
            else:
                self.count_late(-1 if sim.now > job.due else 0)
                if job.lateness:  # Sojourn
                    job.lateness.stop()  # Sojourn

    def describe(self, job):
        now, times = self.sim.now, job.times
        next_queue = self.queued_work[job.route[1]] if len(times) > 1 else 0
        return times[0], sum(times), len(times), now - job.queued, next_queue, job.due - now

    def enqueue(self, job):
        number, job.queued = job.route[0], self.sim.now
        self.queues[number].append(job)
        self.queued_work[number] += job.times[0]
        if not self.wake_up[number].triggered:
            self.wake_up[number].succeed()

    def fall_due(self, event):
        job = event.value
        self.count_late(1 if job.route else 0)
        job.lateness = self.agents.timer("tardiness")  # Sojourn
        if not job.route:  # Sojourn
            job.lateness.stop()  # Sojourn

    def count_late(self, change):
        if change:
            self.late_jobs += change
            self.agents.set_reward_rate(-self.late_jobs)  # Sojourn


def earliest_due_date(obs, mask=None):
    return np.argmin(obs["candidates"][:, FEATURES.index("due_in")])


def atc(obs, mask=None, k=3.0):
    """Apparent Tardiness Cost: short jobs first, the more so the less slack they have."""
    time, work_left, *_, due_in = obs["candidates"].T
    slack = np.maximum(due_in - time - 2 * (work_left - time), 0)  # later operations also wait
    return np.argmin(slack / (k * time.mean()) + np.log(time))


def shop(machines=5, load=0.9, horizon=10_000):  # Sojourn
    build, space = partial(Shop, machines=machines, load=load), Candidates(FEATURES)  # Sojourn
    return Simulation(build, space, space.action_space, horizon, objective="average")  # Sojourn
