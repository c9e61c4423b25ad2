"""Scaling over Dask workers, by the wall clock, with an env that waits and does not compute."""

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


class Waiting(Workshop):
    def step(self, action: Any) -> Any:
        time.sleep(0.005)
        return super().step(action)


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
        config = TrainingConfig(
            Waiting, algo=algo, cluster=client, seconds=600, out=Path(folder, "run.db")
        )
        TrainingLoop(config, [watch]).run()
    rate, ceiling = watch.decisions / watch.seconds, watch.decisions / watch.cpu
    print(f"{algo}, {workers} workers: {rate:.0f} decisions a second; ", end="")
    print(f"the learner could take {ceiling:.0f}, or {ceiling / (rate / workers):.0f} such workers")
    return rate


with (
    tempfile.TemporaryDirectory() as folder,
    closing(Cluster(folder)) as cluster,
    distributed.Client(cluster.address) as client,
):
    rates = {}
    for workers in (1, 8):
        for _ in range(workers - len(client.nthreads())):
            cluster.add_worker()
        client.wait_for_workers(workers)
        rates[workers] = measure(client, workers, "ppo")
    print(f"8 waiting workers give {rates[8] / rates[1]:.2f} times the rate of one")
    measure(client, 8, "dqn")
