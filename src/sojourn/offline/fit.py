"""`fit`: from a log of past decisions to a run file with a policy and a verdict on it."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from sojourn.core.discount import discounts
from sojourn.core.errors import InputError, warn, whole_number
from sojourn.core.nested import leaves
from sojourn.core.objective import Objective
from sojourn.learn.algorithms import name_of
from sojourn.learn.checkpoint import save_learner
from sojourn.learn.fitted import SafeImprovement
from sojourn.learn.learner import Problem
from sojourn.offline.departures import find_departures
from sojourn.offline.estimation.fitting import fit_policy
from sojourn.offline.estimation.models import MIN_SUPPORT
from sojourn.offline.left_out import with_confounders_named
from sojourn.offline.logs.log import Log
from sojourn.offline.logs.source import LogSource
from sojourn.offline.prepare import prepare
from sojourn.offline.report import FitReport
from sojourn.offline.verdict import report_on
from sojourn.progress import progress_bar
from sojourn.spaces.roles import RoleObservations
from sojourn.store.header import FitRecord
from sojourn.store.paths import refuse_existing, unused_path
from sojourn.store.writer import whole_or_nothing


def fit_source(
    source: LogSource,
    gamma: float | None,
    seed: int,
    out: str | os.PathLike[str] | None,
    progress: bool | None = None,
) -> Path:
    seed = whole_number("seed", seed, minimum=0)
    name = f"{source.path.stem if source.path else 'log'}-fit"
    path = unused_path(name) if out is None else Path(out).expanduser()
    if out is not None:
        refuse_existing(path)
    log, started = source.log(gamma), time.perf_counter()
    _refuse_unfit(log)
    objective = Objective(log.gamma)
    objective.observe(log.rows.duration)
    problem = Problem(log.obs.space, log.action.space, objective)
    learner = SafeImprovement(problem, SafeImprovement.Settings(), np.random.default_rng(seed))
    with progress_bar(progress) as show:
        show(0.05, "looking for other causes")
        log = with_confounders_named(log)
        report = _learn(learner, log, show)

    columns = (part.reshape(len(part), -1) for part in leaves(log.rows.obs))
    ranges = np.concatenate([np.column_stack([c.min(axis=0), c.max(axis=0)]) for c in columns])
    header = log.header(
        algo=name_of(SafeImprovement),
        seed=seed,
        masked=log.rows.mask is not None and not log.rows.mask.all(),
        fit=FitRecord(report.to_data(), ranges.tolist()),
    )
    with whole_or_nothing(path, header, renumber=out is None) as writer:
        writer.add(log.rows, time.perf_counter() - started)
        writer.set_checkpoint("latest", len(log.rows), None, save_learner(learner))
    for doubt in report.warnings:
        warn(doubt)
    return writer.path


def _learn(learner: SafeImprovement, log: Log, show: Callable[[float, str], None]) -> FitReport:
    rows, design = prepare(log, learner.rng)
    found = fit_policy(learner.actor, rows, design, learner.rng, show)
    return report_on(log, rows, design.since, found, find_departures(log, rows, learner.actor))


def _refuse_unfit(log: Log) -> None:
    if isinstance(log.obs.space, RoleObservations):
        raise InputError("fit learns one policy, and this run has the decisions of several roles")
    rows = log.rows
    finished = ~(rows.truncated & log.origin.open_ends)
    if finished.sum() < MIN_SUPPORT:
        advice = "; if its episodes really end, say so with term1 or --terminated"
        raise InputError(
            f"the log is too thin to learn from: fit needs {MIN_SUPPORT} decisions whose outcome "
            f"is known, and it has {finished.sum()}{'' if finished.all() else advice}"
        )
    if not rows.terminated.any() and (discounts(log.gamma, rows.duration[finished]) == 1).all():
        raise InputError(
            "no episode terminates and nothing is discounted, so no value is finite: "
            "give a gamma below 1, and dates that advance"
        )
