"""A day in an emergency department, in SimPy. Time is in minutes.

Triage gives each patient a target for the wait, and a guess at how long the treatment will take.
"""

import math
import random
from statistics import mean

import simpy

DAY = 1440
TARGETS, SHARES = (10, 60, 120), (0.2, 0.4, 0.4)


def arrival_rate(now):
    """It peaks at two in the afternoon, at 1.7 times its mean."""
    return (1 + 0.7 * math.cos(2 * math.pi * (now - 840) / DAY)) / 9


def emergency(seed, places=6, demand=1.0):
    rng, env = random.Random(seed), simpy.Environment()
    cubicles = simpy.Resource(env, places)
    waits, delays = [], []

    def patient(target, guess, minutes):
        arrived = env.now
        with cubicles.request() as turn:
            yield turn
            waits.append(env.now - arrived)
            delays.append(max(waits[-1] - target, 0))
            yield env.timeout(minutes)

    def arrivals():
        peak = arrival_rate(840)
        while (gap := rng.expovariate(demand * peak)) < DAY - env.now:
            yield env.timeout(gap)
            if rng.random() < arrival_rate(env.now) / peak:
                (target,), guess = rng.choices(TARGETS, SHARES), rng.lognormvariate(3.6, 0.6)
                env.process(patient(target, guess, guess * rng.lognormvariate(0, 0.3)))

    env.process(arrivals())
    env.run()  # until the day's last patient has left
    return {"delay": mean(delays), "wait": mean(waits), "longest wait": max(waits)}
