"""The criss-cross network in SimPy: sojourn train examples/criss_cross.py:criss_cross

Classes 1 and 3 share station 1. Class 3 then leaves, and class 1 goes on to station 2 as class 2.
After every event, the agent chooses the class that station 1 serves. The cost is the jobs held.
"""

import numpy as np
import simpy
from gymnasium.spaces import Box, Discrete

from sojourn.sources.simpy import Simulation

# A regime's first letter sets the rate of station 2, and its second the rate of arrivals.
STATION_2_RATES = {"I": 1.5, "B": 1.0}
ARRIVAL_RATES = {"L": 0.3, "M": 0.6, "H": 0.9}
STATION_1_RATE = 2.0


def criss_cross(regime="BH"):
    station_2_rate, arrival_rate = STATION_2_RATES[regime[0]], ARRIVAL_RATES[regime[1]]

    def build(sim, agents, rng):
        agent = agents["station 1"]
        jobs = [0, 0, 0]  # of classes 1, 2 and 3
        buffer = simpy.Container(sim)  # those that wait for station 2

        def arrivals(queue, rng):
            while True:
                yield sim.timeout(rng.exponential(1 / arrival_rate))
                jobs[queue] += 1
                scheduler.interrupt()

        def station_1(rngs):
            # The work left on each class's next job, which is kept when that job is preempted.
            work = {queue: rng.exponential(1 / STATION_1_RATE) for queue, rng in rngs.items()}
            while True:
                agent.set_reward_rate(-sum(jobs))
                agents.set_level("jobs at station 1", jobs[0] + jobs[2])
                agents.set_level("jobs at station 2", jobs[1])
                mask = [jobs[0] > 0 or jobs[2] == 0, jobs[2] > 0]
                queue = 2 if (yield agent.decide(jobs.copy(), mask)) else 0
                began, is_busy = sim.now, jobs[queue] > 0
                try:
                    yield sim.timeout(work[queue]) if is_busy else sim.event()
                except simpy.Interrupt:
                    if is_busy:
                        work[queue] = max(work[queue] - (sim.now - began), 0)
                    continue
                work[queue] = rngs[queue].exponential(1 / STATION_1_RATE)
                jobs[queue] -= 1
                if queue == 0:
                    jobs[1] += 1
                    buffer.put(1)

        def station_2(rng):
            while True:
                yield buffer.get(1)
                yield sim.timeout(rng.exponential(1 / station_2_rate))
                jobs[1] -= 1
                scheduler.interrupt()

        # With a stream for each source of randomness, all policies meet the very same jobs.
        arrivals_1, arrivals_3, work_1, work_2, work_3 = rng.spawn(5)
        scheduler = sim.process(station_1({0: work_1, 2: work_3}))
        sim.process(station_2(work_2))
        sim.process(arrivals(0, arrivals_1))
        sim.process(arrivals(2, arrivals_3))

    horizon = round(2000 / arrival_rate)  # about 10,000 events
    return Simulation(
        build,
        Box(0, np.inf, (3,)),
        Discrete(2),
        horizon,
        objective="average",
        feature_names=["class 1 jobs", "class 2 jobs", "class 3 jobs"],
        action_names=["serve class 1", "serve class 3"],
    )


def threshold_rule(obs, mask, threshold=4):
    """Class 1 first while station 2 holds fewer jobs than `threshold`, else class 3 first."""
    return 0 if mask[0] and (obs[1] < threshold or not mask[1]) else 1
