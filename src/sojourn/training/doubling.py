"""A training with no budget: whether to double its decisions once more."""

from dataclasses import replace

from sojourn.core.text import format_runtime
from sojourn.scenarios.racing import Race
from sojourn.scenarios.results import PairedResults
from sojourn.training.training import Training

_SMALL_GAIN = 0.03  # of the figure. A race that cannot rule out more has not shown that it is done
_LATEST_START = 0.6  # of the time limit; a doubling takes as long as all before it


def decide_on_doubling(training: Training, last: Race, earlier: str | None) -> bool:
    """Raise the budget, or record why not. In `last`, `earlier` is the best at half the budget."""
    budget = training.config.budget
    if not (budget.is_open and budget.decisions and budget.seconds):
        return False
    leader, results = last.ranking[0], last.results
    has_gained = bool(earlier) and last.is_surely_better(leader, str(earlier))
    is_done = bool(earlier and results and not has_gained and _rules_out_a_gain(results, earlier))
    has_diverged = bool(earlier) and last.ranking == [earlier]
    if not (is_done or has_diverged) and training.seconds < _LATEST_START * budget.seconds:
        training.set_budget(replace(budget, decisions=2 * budget.decisions))
        return True
    if has_diverged:
        reason = "the learner diverged, so the policy is that from before the last doubling"
    elif is_done:
        reason = "doubling the decisions brought no clear gain, so more are unlikely to help"
    else:
        outlook = "would probably" if has_gained else "might"
        spent = format_runtime(training.seconds)
        reason = f"time was up after {spent}; more --decisions {outlook} help"
    training.writer.update_header(stop_reason=reason)
    return False


def _rules_out_a_gain(results: PairedResults, earlier: str) -> bool:
    """By any policy that may keep the limits, even if too few scenarios have shown it yet."""
    if earlier not in results.policies:
        return False
    hopeful = (name for name in results.policies if results.status(name) != "broken")
    gains = (
        results.difference(*(name, earlier)[:: results.criterion.sign]).high
        for name in hopeful
        if not results.is_level(name, earlier)
    )
    return not any(gain > _SMALL_GAIN * abs(results.mean(earlier).mean) for gain in gains)
