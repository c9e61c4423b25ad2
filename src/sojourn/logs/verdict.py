"""Whether `fit` may claim a gain, and where the log is too thin to say."""

from collections.abc import Iterator

import pandas as pd

from sojourn.core.estimate import Estimate
from sojourn.learn.offline.action_groups import MAX_GROUPS
from sojourn.learn.offline.fitting import Fitted
from sojourn.learn.offline.judging import Judgement
from sojourn.learn.offline.rows import Rows
from sojourn.logs.fit_report import Checks, Departure, FitReport
from sojourn.logs.log import Log

FEW_EPISODES = 20
_FEW_ROWS = 100  # so few decisions can miss a loss that comes once in a hundred
_FEW_TRIES = 20
_MOST_UNMATCHED = 0.05


def report_on(
    log: Log, fitted: Fitted, held_out: Rows, doubts: list[str], departures: tuple[Departure, ...]
) -> FitReport:
    """A gain that fails a check may as well be a loss, so the intervals widen to include that."""
    found, episodes = fitted.judgement, int(held_out.episode[-1]) + 1
    new, gain = found.new, found.gain
    if fitted.repeats_log:
        reason = "the log shows no better action anywhere, so the new policy does just what it did"
        new = _including(found.logged, new.low, new.high)
        gain = _including(Estimate(0.0, 0.0, 0.0), gain.low, gain.high)
    elif reason := next(_objections(found, held_out), ""):
        values = found.by_model, found.by_matching, found.logged.mean - abs(gain.mean)
        new = _including(new, found.logged.low, *values)
        gain = _including(gain, 0, *(value - found.logged.mean for value in values))
    elif not (gain.low > 0 or gain.high < 0):
        reason = "the log is too thin to say that the new policy is better than the logged one"
    if reason:
        doubts = [*doubts, reason]
    elif gain.high < 0:
        doubts = [*doubts, "the new policy seems worse than the logged one; do not use it"]
    names = list(log.obs.columns)
    checks = Checks(
        reason=reason,
        by_model=found.by_model,
        by_matching=found.by_matching,
        columns=tuple(names[i] for i in fitted.columns),
        share_without_choice=fitted.share_without_choice,
        departures=departures,
    )
    return FitReport(new, found.logged, gain, episodes, tuple(doubts), checks)


def doubts_about_log(log: Log, fitted: Fitted) -> Iterator[str]:
    yield from log.doubts_about_ends()
    if (episodes := int(log.rows.ended.sum())) < FEW_EPISODES:
        yield (
            f"the log is thin: with only {episodes} episodes, pieces of them were held out, "
            "and the intervals may be too narrow"
        )
    if not log.obs.columns:
        yield "the log has no observations, so the policy always takes the same action"
    elif not fitted.columns:
        yield "no observation is seen to matter, so the policy always takes the same action"
    if fitted.share_without_choice > 0.9:
        yield (
            f"the log is too thin in alternatives: in {fitted.share_without_choice:.0%} of its "
            "situations only one action was tried, and there the new policy can only repeat it"
        )
    if fitted.is_vetoed:
        yield (
            "the changes that looked good on half of the episodes did badly on the other half, "
            "so the policy keeps to the log's usual actions"
        )
    if fitted.share_ungrouped > 0.01:
        yield (
            f"fit weighs {MAX_GROUPS} different actions at most, so it never advises the rarer "
            f"ones, which are {fitted.share_ungrouped:.0%} of the log"
        )
    for key, values in log.action.to_columns(log.rows.action).items():
        counts = pd.Series(values).value_counts()
        if values.dtype.kind == "f" or len(counts) > 100:
            continue
        if rare := counts[(counts > 0) & (counts < _FEW_TRIES)].index.to_list():
            named = ", ".join(map(repr, rare[:8])) + (", ..." if len(rare) > 8 else "")
            yield f"the log is too thin to judge {key!r} = {named}: under {_FEW_TRIES} rows each"


def _objections(found: Judgement, held_out: Rows) -> Iterator[str]:
    """Reasons not to trust the estimate, even where its interval shows a gain."""
    low, high = held_out.value_bounds()
    slack = 1e-6 * abs(found.new.mean) + found.noise
    if not found.ends:
        yield "the new policy may go round for ever with no discount, so its value is unbounded"
    if not low - slack <= found.new.mean <= high + slack:
        yield (
            f"the estimate of {found.new.mean:.4g} is impossible for the logged rewards, "
            f"which allow {low:.4g} to {high:.4g}"
        )
    if found.unmatched > _MOST_UNMATCHED:
        yield (
            f"the log is thin where the new policy goes: {found.unmatched:.0%} of its decisions "
            "are like none in the held-out episodes"
        )
    worse, better = sorted([found.by_model, found.by_matching])
    is_far = better - worse > 2 * found.noise + abs(found.gain.mean) / 2 + 1e-6 * abs(better)
    if is_far or (found.gain.low > 0 and worse <= found.logged.mean):
        yield (
            f"the two estimates of the new policy disagree: {found.by_model:.4g} by a model, "
            f"and {found.by_matching:.4g} by matching logged decisions"
        )
    if found.evidence < _FEW_ROWS and not found.gain.high < 0 and found.evidence:
        yield (
            f"the log is thin where the new policy goes: its estimate rests on about "
            f"{found.evidence:.0f} held-out decisions, too few to rule out a rare large loss"
        )


def _including(estimate: Estimate, *values: float) -> Estimate:
    return Estimate(estimate.mean, min(estimate.low, *values), max(estimate.high, *values))
