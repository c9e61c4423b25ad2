"""Scaling over Dask workers, by the wall clock, with an env that waits and does not compute."""

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import distributed
import gymnasium

from sojourn.envs.workshop import Workshop
from sojourn.training.callbacks import TimedCallback
from sojourn.training.config import TrainingConfig
from sojourn.training.loop import TrainingLoop
from sojourn.training.training import Training
from tests.support.dask import Cluster

SECONDS = 20


class Waiting(Workshop):
    def step(self, action: Any) -> Any:
        time.sleep(0.005)
        return super().step(action)


def waiting_evenly() -> Any:
    """Its scenarios are all equally long, where the Workshop's differ with the policy."""
    return gymnasium.wrappers.TimeLimit(Waiting(), 25)


SEARCHES = {"search": Waiting, "even-search": waiting_evenly}


class Stopwatch(TimedCallback):
    """Starts once every worker has had time to start and report."""

    def __init__(self, workers: int) -> None:
        self.workers, self.began = workers, None

    def on_tick(self, training: Training) -> None:
        now = training.decisions, training.seconds, time.process_time()
        if self.began is None:
            if training.decisions > 1500 * self.workers:
                self.began = now
        elif now[1] > self.began[1] + SECONDS:
            self.decisions, self.seconds, self.cpu = (
                b - a for a, b in zip(self.began, now, strict=True)
            )
            training.stop()


def measure(client: Any, workers: int, algo: str) -> float:
    watch = Stopwatch(workers)
    with tempfile.TemporaryDirectory() as folder:
        options = {"cluster": client, "seconds": 600, "out": Path(folder, "run.db")}
        config = TrainingConfig(Waiting, algo=algo, **options)
        TrainingLoop(config, [watch]).run()
    rate, ceiling = watch.decisions / watch.seconds, watch.decisions / watch.cpu
    print(f"{algo}, {workers} workers: {rate:.0f} decisions a second; ", end="")
    print(f"the learner could take {ceiling:.0f}, or {ceiling / (rate / workers):.0f} such workers")
    return rate


def search_rate(client: Any, workers: int, job: str) -> float:
    """Over 16 generations of a long search, with the sample that comes with so many."""
    marks = []

    class Generations(TimedCallback):
        def on_tick(self, training: Training) -> None:
            if training.learner.generations >= first + len(marks) * count:
                marks.append((training.decisions, training.seconds))
            if len(marks) == 2:
                training.stop()

    first, count = (17, 16) if workers > 1 else (1, 1)
    with tempfile.TemporaryDirectory() as folder:
        options = {"decisions": 1_000_000, "trial": 200, "out": Path(folder, "run.db")}
        config = TrainingConfig(SEARCHES[job], algo="search", cluster=client, **options)
        TrainingLoop(config, [Generations()]).run()
    decisions, seconds = (after - before for before, after in zip(*marks, strict=True))
    print(f"{job}, {workers} workers: {decisions / seconds:.0f} decisions a second")
    return decisions / seconds


with (
    tempfile.TemporaryDirectory() as folder,
    closing(Cluster(folder)) as cluster,
    distributed.Client(cluster.address) as client,
):
    rates = {}
    for workers, algos in [(1, ("ppo", *SEARCHES)), (8, ("ppo", "dqn")), (16, (*SEARCHES,))]:
        for _ in range(workers - len(client.nthreads())):
            cluster.add_worker()
        client.wait_for_workers(workers)
        for algo in filter((sys.argv[1:] or algos).__contains__, algos):
            rate = (search_rate if algo in SEARCHES else measure)(client, workers, algo)
            if workers > 1 and algo in rates:
                print(f"  {rate / rates[algo]:.2f} times the rate of one")
            rates.setdefault(algo, rate)
