"""`fit`: from a log of past decisions to a run file with a better policy."""

import os
import time
from pathlib import Path

import numpy as np

from sojourn.core.discount import discounts, look_ahead_warning
from sojourn.core.errors import InputError, warn, whole_number
from sojourn.core.nested import Array, leaves
from sojourn.core.objective import Objective
from sojourn.learn.algorithms import name_of
from sojourn.learn.checkpoint import save_learner
from sojourn.learn.learner import Problem
from sojourn.learn.nets.runtime import seeded_torch, torch_at_work
from sojourn.learn.offline import fitted_q
from sojourn.learn.offline.networks import OfflineNetwork
from sojourn.learn.offline.policies import OfflineLearner, offline_learner_for
from sojourn.logs.fit_report import (
    FEW_EPISODES,
    FitReport,
    doubts_about_estimate,
    doubts_about_log,
)
from sojourn.logs.log import Log, start_times
from sojourn.logs.source import LogSource
from sojourn.store.header import FitRecord
from sojourn.store.paths import refuse_existing, unused_path
from sojourn.store.writer import whole_or_nothing

MIN_ROWS = 8
MAX_NUMBERS = 500_000_000  # rows times features, which are all held in memory
_HELD_OUT_SHARE = 0.25
_MAX_HELD_OUT_ROWS = 250_000


def fit_source(
    source: LogSource, gamma: float | None, seed: int, out: str | os.PathLike[str] | None
) -> Path:
    seed = whole_number("seed", seed, minimum=0)
    name = f"{source.path.stem if source.path else 'log'}-fit"
    path = unused_path(name) if out is None else Path(out).expanduser()
    if out is not None:
        refuse_existing(path)
    log, started = source.log(gamma), time.perf_counter()
    kind, objective = offline_learner_for(log.action.space), Objective(log.gamma)
    objective.observe(log.rows.duration)
    with torch_at_work(), seeded_torch(seed):
        problem = Problem(log.obs.space, log.action.space, objective)
        learner = kind(problem, kind.Settings(), np.random.default_rng(seed))
        report = _learn(learner, log)
        checkpoint = save_learner(learner)

    columns = (part.reshape(len(part), -1) for part in leaves(log.rows.obs))
    ranges = np.concatenate([np.column_stack([c.min(axis=0), c.max(axis=0)]) for c in columns])
    header = log.header(
        algo=name_of(kind),
        settings=learner.settings.as_data(),
        seed=seed,
        fit=FitRecord(report.to_data(), ranges.tolist()),
    )
    with whole_or_nothing(path, header, renumber=out is None) as writer:
        writer.add(log.rows, time.perf_counter() - started)
        writer.set_checkpoint("latest", len(log.rows), None, checkpoint)
    for doubt in report.warnings:
        warn(doubt)
    return writer.path


def _learn(learner: OfflineLearner, log: Log) -> FitReport:
    decisions, network = log.rows, learner.actor
    complete = ~(decisions.truncated & log.origin.open_ends)
    factors = discounts(log.gamma, decisions.duration) * ~decisions.terminated
    _refuse_unfit(network, factors, complete)
    ends = _piece_ends(decisions.ended)
    piece = ends.cumsum() - ends
    is_held_out = _hold_out(piece, complete, learner.rng)

    figures = learner.learn(decisions[complete & ~is_held_out], progress=1)

    held_out = fitted_q.HeldOut(
        learner.rows_of(decisions[is_held_out]),
        episode=np.unique(piece[is_held_out], return_inverse=True)[1],
        kept=discounts(log.gamma, start_times(decisions.duration, ends)[is_held_out]),
        complete=complete[is_held_out],
    )
    new, logged, gain, effective_rows = fitted_q.compare(network, held_out)
    doubts = (
        *filter(None, [look_ahead_warning(log.gamma, decisions.duration)]),
        *doubts_about_log(log, figures["share_without_choice"]),
        *doubts_about_estimate(gain, effective_rows),
    )
    return FitReport(new, logged, gain, int(held_out.episode[-1]) + 1, doubts)


def _refuse_unfit(network: OfflineNetwork, factors: Array, complete: Array) -> None:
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
    if len(factors) * (width := network.feature_count + network.action_width) > MAX_NUMBERS:
        raise InputError(
            f"the log has {len(factors):,} rows of {width:,} numbers, counting one for each label; "
            f"fit takes {MAX_NUMBERS:,} numbers at most"
        )


def _piece_ends(ended: Array) -> Array:
    """The episodes' ends. A few long episodes are cut, so that there are enough to hold out."""
    if ended.sum() >= FEW_EPISODES:
        return ended
    length = max(len(ended) // (4 * FEW_EPISODES), min(10, len(ended) // 4))
    steps = start_times(np.ones(len(ended)), ended) + 1
    ends: Array = ended | (steps % length == 0)
    return ends


def _hold_out(piece: Array, complete: Array, rng: np.random.Generator) -> Array:
    """Whole pieces, drawn at random. Each side gets some rows to learn from."""
    usable = np.bincount(piece, complete) > 0
    share = min(_HELD_OUT_SHARE, _MAX_HELD_OUT_ROWS / len(piece))
    chosen = np.zeros(len(usable), bool)
    for group, least in [(usable, 1), (~usable, 0)]:
        members = rng.permutation(np.flatnonzero(group))
        chosen[members[: max(round(share * len(members)), least)]] = True
    if chosen[usable].all():
        raise InputError("the log is too thin to hold an episode out: one has all its decisions")
    return chosen[piece]
