"""What training adds to the cost of a cheap SimPy model, and what workers take off again.

The model is the criss-cross network. Settings are the defaults, and decisions are recorded. The
bare model is that of `simpy_rate`: its agent answers itself, and nothing is checked or learned.
"""

import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import sojourn
from benchmarks.simpy_rate import run_bare
from benchmarks.timing import cpu_seconds
from examples.criss_cross import criss_cross

DECISIONS, ROUNDS = 1_000_000, 3


def train(decisions=DECISIONS, **options):
    with tempfile.TemporaryDirectory() as folder:
        sojourn.train(criss_cross, decisions=decisions, out=Path(folder, "run.db"), **options)


def bare_in_processes(count):
    """The same decisions, shared among processes that never wait for each other."""
    with ProcessPoolExecutor(count) as pool:
        list(pool.map(bare, [DECISIONS // count] * count))


def bare(decisions=DECISIONS):
    run_bare(criss_cross(), decisions)


def wall_seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def microseconds_a_decision(clock, jobs):
    turns = [[clock(job) for job in jobs] for _ in range(ROUNDS)]
    return [1e6 * statistics.median(seconds) / DECISIONS for seconds in zip(*turns, strict=True)]


def main():
    algos = ["ppo", "search"]
    for algo in algos:
        train(20_000, algo=algo)  # imports and compiling are timed apart
    jobs = [bare, *(partial(train, algo=algo) for algo in algos)]
    alone, *costs = microseconds_a_decision(cpu_seconds, jobs)
    for algo, cost in zip(algos, costs, strict=True):
        print(f"{algo}: {cost:.3g} us a decision, {cost / alone:.2f}x the bare model's {alone:.3g}")

    jobs = [partial(train, workers=count) for count in (1, 2)]
    jobs += [partial(bare_in_processes, count) for count in (1, 2)]
    one, two, bare_one, bare_two = microseconds_a_decision(wall_seconds, jobs)
    print(f"ppo with two workers: {two:.3g} us of wall time, {one / two:.2f}x the rate of one")
    print(f"  the most that this machine gives, on the bare model: {bare_one / bare_two:.2f}x")


if __name__ == "__main__":
    main()
