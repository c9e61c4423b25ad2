"""Many runs over a grid of settings and seeds, each in its own file."""

import itertools
import pickle
import sys
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from sojourn.core.errors import InputError, SojournError, whole_number
from sojourn.core.estimate import Estimate
from sojourn.runs.run import Run
from sojourn.scenarios.intervals import estimate_mean
from sojourn.sources.packing import pack, portable
from sojourn.store.reader import RunReader
from sojourn.store.writer import RunWriter, write_whole_run
from sojourn.training.config import TrainingConfig
from sojourn.training.loop import TrainingLoop
from sojourn.training.signals import run_until_signal

MAX_RUNS = 10_000
RECENT_EPISODES = 100

# A worker may have several threads, and torch's random state is the whole process's.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class SweepRun:
    label: str  # of its point on the grid
    path: Path
    env: Any
    arguments: dict[str, Any]

    def config(self, **defaults: Any) -> TrainingConfig:
        return TrainingConfig(
            self.env, out=self.path, resume=self.path.exists(), **defaults | self.arguments
        )

    def is_finished(self) -> bool:
        """This also checks the arguments, and that an existing file was made with the same."""
        config = self.config()
        if (before := config.resumed) is None:
            return False
        fresh = TrainingConfig(self.env, out=self.path.with_suffix(".unused"), **self.arguments)
        if not fresh.would_make(before):
            raise InputError(f"{self.path} was made with other options; choose another --out")
        decisions, then = RunReader(self.path).totals().decisions, before.options
        is_same = (then.decisions, then.seconds) == (config.budget.decisions, config.budget.seconds)
        return (before.is_finished and is_same) or config.budget.spent(
            decisions, before.seconds
        ) >= 1


def make_jobs(
    env: str, folder: Path, grid: dict[str, list[Any]], seeds: int, arguments: dict[str, Any]
) -> list[SweepRun]:
    for name in {"seed", "out", "resume", "cluster", "serve", "router"} & {*grid, *arguments}:
        raise InputError(f"a sweep sets {name} itself")
    points = list(itertools.islice(itertools.product(*grid.values()), MAX_RUNS + 1))
    if len(points) * whole_number("seeds", seeds) > MAX_RUNS:
        raise InputError(f"a sweep can have {MAX_RUNS:,} runs at most")
    jobs = {}
    for values, seed in itertools.product(points, range(seeds)):
        point = dict(zip(grid, values, strict=True))
        parts = [f"{name}={str(value).replace(' ', '')}" for name, value in point.items()]
        path = folder / (quote("_".join([*parts, f"seed={seed}"]), safe="=,") + ".db")
        jobs[path] = SweepRun(
            " ".join(parts) or "defaults", path, env, arguments | point | {"seed": seed}
        )
    return list(jobs.values())


def run_here(jobs: list[SweepRun]) -> Iterator[SweepRun]:
    for job in jobs:
        loop = TrainingLoop(job.config(progress=sys.stderr.isatty()))
        run_until_signal(loop.run, loop.stop)
        yield job


def run_on_cluster(jobs: list[SweepRun], client: Any) -> Iterator[SweepRun]:
    """Each run trains whole on one worker, and its file comes back; no folder need be shared."""
    import distributed

    from sojourn.sources.cluster import dask

    pending = {}
    for job in jobs:
        config, begun = job.config(), None
        if config.resumed:
            RunWriter(job.path, None, config.keep_bytes).close()  # folds in the log of a killed run
            begun = job.path.read_bytes()
        env = portable(config.factory).env
        code = {"encoder": config.encoder, "algo": config.learner_type}
        task = pack((env, config.factory.name, job.arguments | code))
        pending[dask.submit(client, _train_elsewhere, task, begun)] = job, bool(begun)
    for future in distributed.as_completed(list(pending), loop=client.loop):
        job, was_begun = pending.pop(future)
        try:
            contents = dask.result_of(future)
        except dask.LOST as error:
            raise SojournError(f"the cluster could not finish {job.path}: {error}") from None
        future.release()
        write_whole_run(job.path, contents, overwrite=was_begun)
        yield job


def _train_elsewhere(task: bytes, begun: bytes | None) -> bytes:
    env, name, arguments = pickle.loads(task)
    with tempfile.TemporaryDirectory(prefix="sojourn-") as folder:
        path = Path(folder, "run.db")
        if begun:
            path.write_bytes(begun)
        config = TrainingConfig(env, out=path, resume=bool(begun), **arguments)
        config.env_name = name
        with _ONE_AT_A_TIME:
            TrainingLoop(config).run()
        return path.read_bytes()


def summarise(jobs: list[SweepRun]) -> dict[str, dict[str, Estimate]]:
    """For each point of the grid, the mean over seeds of each run's last training episodes."""
    import pandas as pd

    def figures(job: SweepRun) -> dict[str, Any]:
        run = Run(job.path)
        if closing := run.reader.closing_check():
            return {
                name: getattr(closing, name)
                for name in ("score", "discounted_return", "reward_rate")
            }
        episodes = run.episodes().query("not interrupted").tail(RECENT_EPISODES)
        if (rate := run.reader.recent_rate()) is None and episodes.empty:
            raise InputError(
                f"no episode of {job.path} has ended; raise the budget, or set a horizon"
            )
        means = {name: episodes[name].mean() for name in ("score", "discounted_return")}
        rate = episodes["reward"].sum() / episodes["duration"].sum() if rate is None else rate
        return means | {"reward_rate": rate}

    runs = pd.DataFrame(map(figures, jobs), index=[job.label for job in jobs], dtype=float)
    return {
        str(label): {str(name): estimate_mean(group[name].to_numpy()) for name in group}
        for label, group in runs.groupby(level=0, sort=False)
    }
