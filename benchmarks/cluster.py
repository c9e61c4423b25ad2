"""Scaling over Dask workers, by the wall clock, with an env that waits and does not compute."""

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import distributed

from sojourn.envs.workshop import Workshop
from sojourn.training.callbacks import TimedCallback
from sojourn.training.config import TrainingConfig
from sojourn.training.loop import TrainingLoop
from sojourn.training.training import Training
from tests.support.dask import Cluster

SECONDS = 20
# On a real cluster, each worker's watch over itself would not take from the others' cores.
QUIET = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
}


class Waiting(Workshop):
    def step(self, action: Any) -> Any:
        time.sleep(0.005)
        return super().step(action)


class WaitingLonger(Workshop):
    """Sixteen workers with shorter waits would fill two cores. A scenario has 10 to 40 steps."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        start = super().reset(seed=seed, options=options)
        self.steps_left = self.np_random.integers(10, 41)
        return start

    def step(self, action: Any) -> Any:
        time.sleep(0.02)
        self.steps_left -= 1
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, reward, terminated, truncated or not self.steps_left, info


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


def search_rate(client: Any, workers: int) -> float:
    """Over the generations from one sample of single decisions to the next, with that sample."""
    marks = []

    class Generations(TimedCallback):
        def on_tick(self, training: Training) -> None:
            if training.learner.generations >= first + len(marks) * count:
                marks.append((training.decisions, training.seconds))
            if len(marks) == 2:
                training.stop()

    first, count = (9, 8) if workers > 1 else (1, 1)
    with tempfile.TemporaryDirectory() as folder:
        options = {
            "decisions": 1_000_000,
            "trial": 200 if workers > 1 else 25,
            "out": Path(folder, "run.db"),
        }
        config = TrainingConfig(WaitingLonger, algo="search", cluster=client, **options)
        TrainingLoop(config, [Generations()]).run()
    decisions, seconds = (after - before for before, after in zip(*marks, strict=True))
    print(f"search, {workers} workers: {decisions / seconds:.0f} decisions a second")
    return decisions / seconds


with (
    tempfile.TemporaryDirectory() as folder,
    closing(Cluster(folder)) as cluster,
    distributed.Client(cluster.address) as client,
):
    rates = {}
    for workers, algos in [(1, ("ppo", "search")), (8, ("ppo", "dqn")), (16, ("search",))]:
        for _ in range(workers - len(client.nthreads())):
            cluster.add_worker(**QUIET)
        client.wait_for_workers(workers)
        for algo in filter((sys.argv[1:] or algos).__contains__, algos):
            rate = (
                search_rate(client, workers) if algo == "search" else measure(client, workers, algo)
            )
            if workers > 1 and algo in rates:
                print(f"  {rate / rates[algo]:.2f} times the rate of one")
            rates.setdefault(algo, rate)
