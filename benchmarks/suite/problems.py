"""The suite by name. An instance's numbers are drawn from ranges, with its name as the seed."""

import random
from functools import cache

from benchmarks.suite import held_out, simulated, tuned

FIXED = {
    "polling": tuned.Polling,
    "maintenance": tuned.Maintenance,
    "serial-chain": simulated.SerialChain,
    "long-lead-time": simulated.LongLeadTime,
    "cartpole": simulated.CartPole,
}
DRAWN = {
    "maintenance-2": tuned.Maintenance,
    "perishable-1": tuned.Perishable,
    "perishable-slow": tuned.Perishable,
    "admission-1": tuned.Admission,
    "admission-slow": tuned.Admission,
    "routing": tuned.Routing,
    "staffing": tuned.Staffing,
}
HELD_OUT = {
    "dual-sourcing-1": held_out.DualSourcing,
    "dual-sourcing-2": held_out.DualSourcing,
    "batching-1": held_out.Batching,
    "batching-2": held_out.Batching,
    "pricing-1": held_out.Pricing,
    "pricing-2": held_out.Pricing,
    "storage": held_out.Storage,
    "dispatch": held_out.Dispatch,
}
PARTS = {"tuned": [*FIXED, *DRAWN], "held-out": list(HELD_OUT)}
SLOW_BUDGET = 30_000  # for the names that stand for slow simulators


def build(name):
    return FIXED[name]() if name in FIXED else (DRAWN | HELD_OUT)[name](random.Random(name))


solved = cache(build)  # it keeps its tables, so it is not the one that is trained on


def env(name):
    return build(name).env()
