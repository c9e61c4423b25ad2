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
    """Returns the run's own time, which leaves out the start of its workers."""
    with tempfile.TemporaryDirectory() as folder:
        run = sojourn.train(
            criss_cross, decisions=decisions, against=False, out=Path(folder, "run.db"), **options
        )
        return run.metrics()["seconds"].max()


def gain_of_two_processes():
    """What this machine gives just now, to processes that never wait for each other."""
    with ProcessPoolExecutor(2) as pool:
        one, two = (wall_seconds(pool.map, bare, [50_000] * count) for count in (1, 2))
    return 2 * one / two


def bare(decisions=DECISIONS):
    run_bare(criss_cross(), decisions)


def wall_seconds(spread, *arguments):
    start = time.perf_counter()
    list(spread(*arguments))
    return time.perf_counter() - start


def microseconds_a_decision(turns):
    return [1e6 * statistics.median(seconds) / DECISIONS for seconds in zip(*turns, strict=True)]


def against_the_bare_model(algos=("ppo", "search")):
    for algo in algos:
        train(20_000, algo=algo)  # imports and compiling are timed apart
    jobs = [bare, *(partial(train, algo=algo) for algo in algos)]
    alone, *costs = microseconds_a_decision([list(map(cpu_seconds, jobs)) for _ in range(ROUNDS)])
    for algo, cost in zip(algos, costs, strict=True):
        print(f"{algo}: {cost:.3g} us a decision, {cost / alone:.2f}x the bare model's {alone:.3g}")


def with_two_workers():
    turns, gains = [], []
    for _ in range(ROUNDS):
        turns.append([train(workers=count) for count in (1, 2)])
        gains += [gain_of_two_processes() for _ in range(3)]
    one, two = microseconds_a_decision(turns)
    print(f"ppo with two workers: {two:.3g} us of wall time, {one / two:.2f}x the rate of one")
    print(f"  two processes of the bare model: {statistics.median(gains):.2f}x the rate of one")


if __name__ == "__main__":
    against_the_bare_model()
    with_two_workers()
