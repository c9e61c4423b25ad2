"""What training and comparing add to the cost of cheap SimPy models, in one process.

Settings are the defaults. The bare criss-cross is that of `simpy_rate`: its agent answers itself,
and nothing is checked or learned. The plain queue serves the shortest job, by SimPy's priorities.
"""

import multiprocessing
import os
import random
import tempfile
from functools import partial
from pathlib import Path

import simpy

import sojourn
from benchmarks.models import one_server
from benchmarks.simpy_rate import BareAgent, run_bare
from benchmarks.timing import cpu_seconds
from examples.criss_cross import criss_cross

DECISIONS, JOBS = 1_000_000, 2000


def train(env=criss_cross, decisions=DECISIONS, **options):
    options = {"decisions": decisions, "against": False, "workers": 0} | options
    return sojourn.train(env, out=Path(tempfile.mkdtemp(dir=FOLDER.name), "run.db"), **options)


def bare(decisions=DECISIONS):
    """Returns how many decisions it has made, as the other jobs do."""
    run_bare(criss_cross(), decisions)
    return BareAgent.decisions


def training(algo):
    return train(algo=algo).reader.totals().decisions


def comparing(policies):
    result = sojourn.compare(criss_cross, policies, scenarios=30, workers=0)
    return sum(each.decisions for own in result.outcomes.values() for each in own)


def plain_queue(replications=50, load=0.8):
    """`one_server`, with none of Sojourn. Returns its number of jobs."""

    def job(env, server, waits, work, noise):
        arrived = env.now
        with server.request(priority=work) as turn:
            yield turn
            waits.append(env.now - arrived)
            yield env.timeout(work)

    def arrivals(env, rng):
        server, waits = simpy.PriorityResource(env), []
        for _ in range(JOBS):
            yield env.timeout(rng.expovariate(load))
            env.process(job(env, server, waits, rng.expovariate(1), rng.random()))

    for seed in range(replications):
        env = simpy.Environment()
        env.process(arrivals(env, random.Random(seed)))
        env.run()
    return replications * JOBS


def searching_the_queue(decisions=300_000):
    options = {"algo": "search", "measure": "wait", "init": False, "env_args": {"jobs": JOBS}}
    episodes = train(one_server, decisions, **options).episodes()
    return JOBS * (~episodes["interrupted"]).sum()


def repeat_until(stop, yardstick, costs):
    costs.put(None)
    counts = []
    seconds = cpu_seconds(
        lambda: counts.extend(iter(lambda: 0 if stop.is_set() else yardstick(), 0))
    )
    costs.put(seconds / sum(counts))


def against(yardstick, name, job):
    """The two share one core for as long as the job takes, so both meet the machine's moods."""
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    spawn, counts = multiprocessing.get_context("spawn"), []
    stop, costs = spawn.Event(), spawn.Queue()
    spawn.Process(target=repeat_until, args=(stop, yardstick, costs)).start()
    costs.get()
    cost = cpu_seconds(lambda: counts.append(job())) / counts[0]
    stop.set()
    least = costs.get()
    print(
        f"{name}: {1e6 * cost:.3g} us, {cost / least:.2f}x its yardstick's {1e6 * least:.3g}",
        flush=True,
    )


FOLDER = tempfile.TemporaryDirectory()

if __name__ == "__main__":
    stored = {algo: train(decisions=100_000, algo=algo) for algo in ("search", "ppo")}
    for algo in stored:
        against(partial(bare, 1), f"{algo}, a decision", partial(training, algo))
    against(partial(bare, 1), "compare, a decision", partial(comparing, stored))
    searching_the_queue(40_000)  # imports and compiling are timed apart
    against(partial(plain_queue, 5), "search at a resource, a job", searching_the_queue)
