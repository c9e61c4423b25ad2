"""`fit`: from a log of past decisions to a run file with a better policy."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from sojourn.core.discount import discounts, look_ahead_warning
from sojourn.core.errors import InputError, warn, whole_number
from sojourn.core.nested import Array, leaves
from sojourn.core.objective import Objective
from sojourn.learn.algorithms import name_of
from sojourn.learn.checkpoint import save_learner
from sojourn.learn.learner import Problem
from sojourn.learn.offline.fitting import fit_policy
from sojourn.learn.offline.learners import SafeImprovement
from sojourn.learn.offline.rows import Rows, label_columns, side_by_side
from sojourn.logs.departures import find_departures
from sojourn.logs.fit_report import FitReport
from sojourn.logs.log import Log, start_times
from sojourn.logs.source import LogSource
from sojourn.logs.verdict import FEW_EPISODES, doubts_about_log, report_on
from sojourn.progress import progress_bar
from sojourn.spaces.roles import RoleObservations
from sojourn.store.header import FitRecord
from sojourn.store.paths import refuse_existing, unused_path
from sojourn.store.writer import whole_or_nothing

MIN_ROWS = 8
MAX_ROWS = 200_000  # a longer log is sampled by whole episodes
MAX_NUMBERS = 50_000_000  # rows times observed numbers, likewise
_HELD_OUT_SHARE = 0.5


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
    if isinstance(log.obs.space, RoleObservations):
        raise InputError("fit learns one policy, and this run has the decisions of several roles")
    objective = Objective(log.gamma)
    objective.observe(log.rows.duration)
    problem = Problem(log.obs.space, log.action.space, objective)
    learner = SafeImprovement(problem, SafeImprovement.Settings(), np.random.default_rng(seed))
    with progress_bar(progress) as show:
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
    decisions, codec, is_label = log.rows, learner.actor.codec, label_columns(log.obs.space)
    complete = ~(decisions.truncated & log.origin.open_ends)
    factors = discounts(log.gamma, decisions.duration) * ~decisions.terminated
    _refuse_unfit(factors, complete)
    most_rows = min(MAX_ROWS, max(MAX_NUMBERS // len(is_label), 1000))
    ends = _piece_ends(decisions.ended, most_rows)
    piece = ends.cumsum() - ends
    kept = discounts(log.gamma, start_times(decisions.duration, ends))

    def rows_of(chosen: Array) -> Rows:
        part = decisions[chosen]
        choices, controls = codec.encode(part.action)
        return Rows(
            side_by_side(part.obs),
            choices,
            controls,
            part.discounted_reward,
            factors[chosen],
            side_by_side(part.next_obs),
            part.mask,
            part.next_mask,
            np.unique(piece[chosen], return_inverse=True)[1],
            kept[chosen],
            complete[chosen],
        )

    training, held_out = map(rows_of, _divide(piece, complete, most_rows, learner.rng))
    fitted = fit_policy(training, held_out, is_label, codec, learner.rng, show)
    learner.actor.tree, learner.actor.prospects = fitted.tree, fitted.prospects
    doubts = [
        *filter(None, [look_ahead_warning(log.gamma, decisions.duration)]),
        *doubts_about_log(log, fitted),
    ]
    return report_on(log, fitted, held_out, doubts, find_departures(log, learner.actor))


def _refuse_unfit(factors: Array, complete: Array) -> None:
    if (usable := int(complete.sum())) < MIN_ROWS:
        advice = "; if its episodes really end, say so with term1 or --terminated"
        raise InputError(
            f"the log is too thin to learn from: fit needs {MIN_ROWS} decisions whose outcome is "
            f"known, and it has {usable}{'' if complete.all() else advice}"
        )
    if (factors[complete] == 1).all():
        raise InputError(
            "no episode terminates and nothing is discounted, so no value is finite: "
            "give a gamma below 1, and dates that advance"
        )


def _piece_ends(ended: Array, most_rows: int) -> Array:
    """The episodes' ends. Few or very long episodes are cut, so that enough can be held out."""
    longest = most_rows // (4 * FEW_EPISODES)
    if ended.sum() >= FEW_EPISODES and len(ended) <= max(most_rows, longest * ended.sum()):
        return ended
    length = max(min(len(ended), most_rows) // (4 * FEW_EPISODES), min(10, len(ended) // 4))
    steps = start_times(np.ones(len(ended)), ended) + 1
    ends: Array = ended | (steps % length == 0)
    return ends


def _divide(
    piece: Array, complete: Array, most_rows: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The rows to learn from and those to hold out: whole pieces, drawn at random."""
    usable = np.bincount(piece, complete) > 0
    if usable.sum() < 2:
        raise InputError("the log is too thin to hold an episode out: one has all its decisions")
    sides = np.zeros((2, len(usable)), bool)
    for group in (usable, ~usable):
        members = rng.permutation(np.flatnonzero(group))
        members = members[: max(round(len(members) * most_rows / len(piece)), 2)]
        held_out, training = np.split(members, [round(_HELD_OUT_SHARE * len(members))])
        sides[0, training] = sides[1, held_out] = True
    return sides[0, piece], sides[1, piece]
