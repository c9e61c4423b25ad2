"""A training with no budget: whether to double its decisions once more."""

import math
from collections.abc import Mapping
from dataclasses import replace

from sojourn.core.text import format_runtime
from sojourn.scenarios.racing import Race
from sojourn.scenarios.results import PairedResults
from sojourn.training.training import Training

_SMALL_GAIN = 0.03  # of the figure. A race that cannot rule out more has not shown that it is done
_MOST_STALLS = 3
_LATEST_START = 0.6  # of the time limit; a doubling takes as long as all before it


class Doubling:
    """One learner may be stuck while a slow starter has yet to pass it. So a single doubling that
    gains nothing ends the training only if a learner of another kind has come as far.
    """

    def __init__(self, training: Training) -> None:
        self._training, self._is_confirmed, self._stalls = training, False, 0

    def note(self, race: Race, kinds: Mapping[str, type]) -> None:
        """`kinds` has that of each learner in it."""
        best = race.means.get(race.ranking[0], math.nan)
        near = (
            name
            for name in kinds
            if abs(race.means.get(name, math.nan) - best) <= _SMALL_GAIN * abs(best)
        )
        self._is_confirmed |= len({kinds[name] for name in near}) > 1

    def decide(self, last: Race, earlier: str | None) -> bool:
        """Raise the budget, or record why not. `earlier` is the best at half the budget."""
        training = self._training
        budget = training.config.budget
        if not (budget.is_open and budget.decisions and budget.seconds):
            return False
        leader, results = last.ranking[0], last.results
        has_gained = bool(earlier) and last.is_surely_better(leader, str(earlier))
        has_stalled = earlier and results and not has_gained and _rules_out_a_gain(results, earlier)
        self._stalls = self._stalls + 1 if has_stalled else 0
        is_done = self._stalls >= (1 if self._is_confirmed else _MOST_STALLS)
        self._is_confirmed = False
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
            reason = f"time was up after {spent}; more decisions {outlook} help"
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
