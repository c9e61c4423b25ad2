"""Whether `fit` may claim a gain, and why not."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.stats import binom

from sojourn.core.discount import look_ahead_warning
from sojourn.core.estimate import Estimate
from sojourn.core.nested import take
from sojourn.offline.estimation.action_groups import MAX_GROUPS
from sojourn.offline.estimation.confounding import FALSE_ALARMS, varies_by_period
from sojourn.offline.estimation.evaluation import MOST_UNSEEN
from sojourn.offline.estimation.fitting import Findings
from sojourn.offline.estimation.models import FEW_ROWS
from sojourn.offline.estimation.rows import Rows
from sojourn.offline.logs.log import Log
from sojourn.offline.prepare import FEW_EPISODES
from sojourn.offline.report import Checks, Departure, FitReport

_FEW_TRIES = 20
_ENDLESS = 1e8  # decisions in an episode


def report_on(
    log: Log, rows: Rows, since: float | None, found: Findings, departures: tuple[Departure, ...]
) -> FitReport:
    new, gain, doubts = found.new, found.gain, list(_doubts(log, rows, found))
    if found.repeats_log:
        reason = "the log shows no better action anywhere, so the new policy does just what it did"
        new, gain = found.logged, Estimate(0.0, min(gain.low, 0), max(gain.high, 0))
    elif reason := next(_objections(log, rows, found), ""):
        # A gain that fails a check may as well be a loss.
        mirrored = np.clip(found.logged.mean - gain.mean, *rows.value_bounds())
        new, gain = _including(new, mirrored), _including(gain, mirrored - found.logged.mean)
    elif gain.low <= 0 <= gain.high:
        reason = "the log is too thin to say that the new policy is better than the logged one"
        if rows.weight @ rows.is_open > MOST_UNSEEN * rows.is_start.sum():
            reason = _beyond_the_export(log, rows)
    elif gain.low > 0 and found.departs and found.gain_over_usual.low <= 0:
        reason = "the log is too thin to say that the new policy beats the log's usual action"
    if reason or gain.high < 0:
        doubts.append(reason or "the new policy seems worse than the logged one; do not use it")
    names = list(log.obs.columns)
    checks = Checks(
        reason=reason,
        columns=tuple(names[i] for i in found.columns),
        share_without_choice=found.share_without_choice,
        departures=departures,
        robustness=found.robustness,
        since="" if since is None else log.name_of_date(since),
        open_episodes=int(log.rows.truncated.sum()) * (log.origin.exported is not None),
    )
    return FitReport(new, found.logged, gain, found.episodes, tuple(doubts), checks)


def _objections(log: Log, rows: Rows, found: Findings) -> Iterator[str]:
    """Reasons not to trust the estimate, even where its interval shows a gain."""
    if names := log.origin.confounders:
        yield (
            f"{', and likewise '.join(map(repr, names))} predicts both the action and the outcome; "
            "if it is known before deciding, add it to --obs, and else to --ignore"
        )
    if found.decisions > _ENDLESS:
        yield "the new policy may go round for ever with no discount, so its value is unbounded"
    if found.unseen > MOST_UNSEEN:
        yield _beyond_the_export(log, rows)
    if (action := _last_before_silence(log, rows)) is not None:
        yield (
            f"episodes stop far more often after {action} than after other actions; if they are "
            "still running, give the date of the export with --exported, and else say which ended"
        )
    if found.gain.low > 0 and varies_by_period(rows):
        yield (
            "the actions and the outcomes both vary from one period to the next; add to --obs "
            "what sets those periods apart, such as the season"
        )
    if 0 < found.evidence < FEW_ROWS and found.gain.high >= 0:
        yield (
            f"the log is thin where the new policy goes: its estimate rests on about "
            f"{found.evidence:.0f} held-out decisions, too few to rule out a rare large loss"
        )


def _beyond_the_export(log: Log, rows: Rows) -> str:
    unseen = np.bincount(rows.group, rows.weight * rows.is_open)
    if not unseen.any():
        return "the new policy goes where the held-out episodes do not show what follows"
    share = unseen[group := int(unseen.argmax())] / np.count_nonzero(rows.group == group)
    return (
        f"too much lies beyond the export: about {share:.0%} of the decisions for "
        f"{_action_name(log, rows, group)} outlast all that have finished; if the log only stopped "
        "following their episodes, add --cut-short"
    )


def _last_before_silence(log: Log, rows: Rows) -> str | None:
    """In a log that was taken as cut short, an action after which it falls silent too often."""
    is_last = (rows.weight == 0) & ~rows.is_open
    lengths = np.diff(np.flatnonzero(log.rows.ended), prepend=-1)
    if log.rows.terminated.any() or not is_last.any() or not np.ptp(lengths):
        return None
    taken, last = np.bincount(rows.group), np.bincount(rows.group, is_last)
    others = (last.sum() - last) / np.maximum(rows.size - taken, 1)
    is_odd = (last > taken * (others + MOST_UNSEEN)) & (taken < rows.size)
    is_odd &= binom.sf(last - 1, taken, is_last.mean()) < FALSE_ALARMS / len(taken)
    return _action_name(log, rows, int(is_odd.argmax())) if is_odd.any() else None


def _action_name(log: Log, rows: Rows, group: int) -> str:
    example = take(log.rows.action, rows.position[rows.group == group][:1])
    return repr(", ".join(str(column[0]) for column in log.action.to_columns(example).values()))


def _doubts(log: Log, rows: Rows, found: Findings) -> Iterator[str]:
    if advice := look_ahead_warning(log.gamma, log.rows.duration[~log.rows.ended]):
        yield advice
    yield from log.doubts_about_ends()
    if (episodes := int(log.rows.ended.sum())) < FEW_EPISODES:
        yield (
            f"the log is thin: with only {episodes} episodes, pieces of them were held out, "
            "and the intervals may be too narrow"
        )
    if not log.obs.columns:
        yield "the log has no observations, so the policy always takes the same action"
    elif not found.columns:
        yield "no observation is seen to matter, so the policy always takes the same action"
    if found.share_without_choice > 0.9:
        yield (
            f"the log is too thin in alternatives: in {found.share_without_choice:.0%} of its "
            "situations only one action was tried, and there the new policy can only repeat it"
        )
    if (ungrouped := np.mean(rows.group == rows.allowed.shape[1] - 1)) > 0.01:
        yield (
            f"fit weighs {MAX_GROUPS} different actions at most, so it never advises the rarer "
            f"ones, which are {ungrouped:.0%} of the log"
        )
    for key, values in log.action.to_columns(log.rows.action).items():
        counts = pd.Series(values).value_counts()
        if values.dtype.kind == "f" or len(counts) > MAX_GROUPS:
            continue
        if rare := counts[(counts > 0) & (counts < _FEW_TRIES)].index.to_list():
            named = ", ".join(map(repr, rare[:8])) + (", ..." if len(rare) > 8 else "")
            yield f"the log is too thin to judge {key!r} = {named}: under {_FEW_TRIES} rows each"


def _including(estimate: Estimate, value: float) -> Estimate:
    mean, low, high = estimate
    return Estimate(mean, float(min(low, value)), float(max(high, value)))
