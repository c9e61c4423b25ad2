"""`fit`: from a log of past decisions to a run file with a better policy."""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

from sojourn.core.discount import choose_gamma, discounts, look_ahead_warning
from sojourn.core.errors import InputError, warn, whole_number
from sojourn.core.nested import Array, leaves
from sojourn.learn.algorithms import seeded_torch, suit_threads_to
from sojourn.learn.offline import fitted_q, policies
from sojourn.learn.offline.networks import NETWORKS, OfflineNetwork, algo_for
from sojourn.learn.offline.sweeps import Rows
from sojourn.logs.fit_report import (
    FEW_EPISODES,
    FitReport,
    doubts_about_estimate,
    doubts_about_log,
)
from sojourn.logs.log import Log, start_times
from sojourn.logs.source import LogSource
from sojourn.oar.dates import TimeUnit
from sojourn.runs.run import Run
from sojourn.store.writer import refuse_existing, whole_or_nothing
from sojourn.training.plan import _unused_path

MIN_ROWS = 8
MAX_NUMBERS = 500_000_000  # rows times features, which are all held in memory
_HELD_OUT_SHARE = 0.25
_MAX_HELD_OUT_ROWS = 250_000


def fit(
    log: pd.DataFrame | Run | str | os.PathLike[str],
    *,
    gamma: float | None = None,
    half_life: float | None = None,
    time_unit: TimeUnit | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
) -> Run:
    """Learn a policy from logged decisions, and estimate its worth on held-out episodes.

    The result's `report()` holds the estimate. Where the log is too thin, there are warnings.

    Args:
        log: an OAR frame or a run, or the path of a file that holds one.
        gamma: the discount per unit of time. Default: the run's, else 0.99 for a decision of
            average length.
        half_life: instead of gamma, the time after which a reward counts half.
        time_unit: such as "1h", or a number where the dates are numbers. Default: 1 for numbers,
            else the typical gap between two rows.
        seed: the same seed and log give the same run.
        out: the run file, which must not exist yet. Default: a new one under `runs/`.
    """
    gamma = None if gamma is half_life is None else choose_gamma(gamma, half_life)
    return fit_source(LogSource(log, time_unit=time_unit), gamma, seed, out)


def fit_source(
    source: LogSource, gamma: float | None, seed: int, out: str | os.PathLike[str] | None
) -> Run:
    seed = whole_number("seed", seed, minimum=0)
    name = f"{source.path.stem if source.path else 'log'}-fit"
    path = _unused_path(name) if out is None else Path(out).expanduser()
    refuse_existing(path)
    log, started = source.log(gamma), time.perf_counter()
    algo = algo_for(log.action.space)
    with seeded_torch(seed):
        network = NETWORKS[algo](log.obs.space, log.action.space, policies.HIDDEN)
        suit_threads_to(network)
        report = _learn(network, log, np.random.default_rng(seed))

    columns = (part.reshape(len(part), -1) for part in leaves(log.rows.obs))
    ranges = np.concatenate([np.column_stack([c.min(axis=0), c.max(axis=0)]) for c in columns])
    notes = {"report": report.to_data(), "ranges": ranges.tolist()}
    header = log.header(notes, algo=algo, settings={"hidden": policies.HIDDEN}, seed=seed)
    with whole_or_nothing(path, header) as writer:
        writer.add(log.rows, time.perf_counter() - started)
        writer.set_checkpoint("latest", len(log.rows), None, policies.checkpoint_of(network))
    for doubt in report.warnings:
        warn(doubt)
    return Run(path)


def _learn(network: OfflineNetwork, log: Log, rng: np.random.Generator) -> FitReport:
    decisions = log.rows
    complete = ~(decisions.truncated & log.origin.open_ends)
    factors = discounts(log.gamma, decisions.duration) * ~decisions.terminated
    _refuse_unfit(network, factors, complete)
    ends = _piece_ends(decisions.ended)
    piece = ends.cumsum() - ends
    is_held_out = _hold_out(piece, complete, rng)

    learned = complete & ~is_held_out
    policies.fit_scaling(network, decisions[learned])
    training = Rows.of(network, decisions[learned], factors[learned])
    policies.fit_policy(network, training, rng)
    fitted_q.fit_judge(network, training, rng)

    held_out = fitted_q.HeldOut(
        Rows.of(network, decisions[is_held_out], factors[is_held_out]),
        episode=np.unique(piece[is_held_out], return_inverse=True)[1],
        kept=discounts(log.gamma, start_times(decisions.duration, ends)[is_held_out]),
        complete=complete[is_held_out],
    )
    new, logged, gain, effective_rows = fitted_q.compare(network, held_out)
    doubts = (
        *filter(None, [look_ahead_warning(log.gamma, decisions.duration)]),
        *doubts_about_log(log, policies.share_without_choice(network, training)),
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
