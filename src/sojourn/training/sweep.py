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

from sojourn.core.errors import InputError, SojournError, unknown_name, whole_number
from sojourn.sources.packing import pack, portable
from sojourn.store.reader import RunReader
from sojourn.store.writer import RunWriter, write_whole_run
from sojourn.training.config import TrainingConfig
from sojourn.training.headers import would_make
from sojourn.training.loop import TrainingLoop
from sojourn.training.signals import run_until_signal

MAX_RUNS = 10_000
_TABLES = ("at_most", "at_least", "env_args")  # whose entries a grid names as TABLE.ENTRY

# A worker may have several threads, and torch's random state is the whole process's.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class SweepRun:
    label: str  # of its point on the grid
    path: Path
    env: Any
    arguments: dict[str, Any]
    curve: str  # the label without its limits; runs that share one differ only in those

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
        if not would_make(fresh, before):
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
        parts = {name: f"{name}={str(value).replace(' ', '')}" for name, value in point.items()}
        path = folder / (quote("_".join([*parts.values(), f"seed={seed}"]), safe="=,") + ".db")
        curve = " ".join(part for name, part in parts.items() if not name.startswith("at_"))
        own = _with_point(arguments, point) | {"seed": seed}
        jobs[path] = SweepRun(" ".join(parts.values()) or "defaults", path, env, own, curve)
    return list(jobs.values())


def _with_point(arguments: dict[str, Any], point: dict[str, Any]) -> dict[str, Any]:
    arguments = dict(arguments)
    for name, value in point.items():
        table, dot, entry = name.partition(".")
        if dot and table not in _TABLES:
            raise unknown_name("table in the grid", table, _TABLES)
        if not dot and name in _TABLES and not isinstance(value, dict):
            raise InputError(f"say which entry of {name} the grid is over, as in {name}.NAME=1,2")
        if dot:  # a limit of none is no limit
            value = (arguments.get(table) or {}) | {entry: value}
            value = {k: v for k, v in value.items() if v is not None or table == "env_args"}
        arguments[table] = value
    return arguments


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
        config = TrainingConfig(env, out=path, resume=bool(begun), **{"workers": 0} | arguments)
        config.env_name = name
        with _ONE_AT_A_TIME:
            TrainingLoop(config).run()
        return path.read_bytes()
