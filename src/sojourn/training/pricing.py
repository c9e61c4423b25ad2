"""Training for a KPI or within limits: what the learners are paid, and the checks that set it."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from sojourn.learn.learner import Learner
from sojourn.scenarios.batches import Batch, BatchPlayer
from sojourn.scenarios.criterion import Criterion
from sojourn.scenarios.prices import Prices
from sojourn.scenarios.racing import Race
from sojourn.training.budget import BudgetShare, Stretch
from sojourn.training.evaluator import Evaluator, Kept
from sojourn.training.priced_rewards import PricedRewards
from sojourn.training.training import Training

_INTERVAL = 0.08, 4000  # between two checks: a share of the learner's decisions, and the least
_FEWEST_CHECKS = 25
_CHECK = 0.2  # of that interval
_GROWING_CAUTION = 0.55, 1  # of the last turn, so that some checkpoints are well within the limits
_RECENT = 9  # checkpoints that go to the last race


@dataclass
class _Course:
    """Of one learner."""

    rewards: PricedRewards | None
    prices: Prices | None = None
    decisions: int = 0  # its own, up to its last check
    recent: deque[Kept] = field(default_factory=lambda: deque(maxlen=_RECENT))
    last_within: Kept | None = None  # the last that seemed to keep the limits
    safest: Kept | None = None  # the last of those whose intervals were nearest to keeping them
    least_shortfall: float = math.inf


class Pricing:
    """Each learner has prices of its own, which follow how its greedy policy keeps the limits.

    At the right prices that policy is now on one side of a limit and now on the other. So the
    checkpoints that were checked are kept, for a race on fresh scenarios to choose among.

    Attributes:
        is_last_turn: whether that race comes after the turn that is under way.
    """

    def __init__(
        self,
        training: Training,
        criterion: Criterion,
        evaluator: Evaluator,
        batches: Callable[[], BatchPlayer],
        *,
        replaces_rewards: bool,
    ) -> None:
        self._training, self._criterion = training, criterion
        self._evaluator, self._batches, self._replaces_rewards = (
            evaluator,
            batches,
            replaces_rewards,
        )
        self._courses: dict[Learner, _Course] = {}
        self._course, self.is_last_turn, self._checked_at = _Course(None), False, 0

    def rewards_for(self, learner: Learner) -> PricedRewards | None:
        """None if it learns from the env's own."""
        if learner not in self._courses:
            rewards = PricedRewards(self._criterion, learner.objective.gamma, learner.problem)
            self._courses[learner] = _Course(rewards if self._replaces_rewards else None)
        return self._courses[learner].rewards

    def hand_over(self, before: Learner, after: Learner, rewards: PricedRewards | None) -> None:
        """A learner has come back from another process, as a new object."""
        self._courses[after] = self._course = replace(self._courses.pop(before), rewards=rewards)

    def begin_turn(self, learner: Learner, budget: Stretch) -> None:
        if (rewards := self.rewards_for(learner)) and rewards.redistribution:
            rewards.redistribution.start_again()
        self._course, self._checked_at = self._courses[learner], self._training.decisions
        if self._criterion.limits and not (self._course.prices or budget.is_over):
            self._course.prices = self._batches().first_prices(self._batch(budget).decisions)

    @property
    def prices(self) -> Prices | None:
        return self._course.prices

    def check_if_due(self, budget: Stretch) -> None:
        course, since = self._course, self._training.decisions - self._checked_at
        if course.prices is None:
            return
        course.prices.caution = self.is_last_turn * np.interp(
            budget.progress, _GROWING_CAUTION, (0, 1)
        )
        cost = self._batches().cost_of(batch := self._batch(budget))
        if since < max(batch.decisions, cost) / _CHECK or budget.decisions_left < 2 * cost:
            return
        kept = self._evaluator.snapshot()
        figures = self._batches().check(kept.actor, course.prices, batch)
        course.decisions, self._checked_at = course.decisions + since, self._training.decisions
        if figures is None:
            return
        course.recent.append(kept)
        if not self._criterion.shortfalls(figures).any():
            course.last_within = kept
        (shortfall,) = self._criterion.shortfalls(figures, at_worst=True)
        if shortfall <= course.least_shortfall:
            course.safest, course.least_shortfall = kept, shortfall

    def most_promising(self) -> Kept | None:
        """Of the learner at work: its last checkpoint that seemed to keep the limits."""
        return self._course.last_within

    def by_promise(self, race: Race) -> list[str]:
        """For learners that go on, a miss is no more than its price: they have time to mend it."""
        prices = [each.prices.values for each in self._courses.values() if each.prices]
        if not (prices and (results := race.results)):
            return race.ranking
        misses = np.nan_to_num(self._criterion.margins(results.figures)).clip(max=0)
        fitness = self._criterion.fitness(results.figures) + misses @ np.quantile(
            prices, 0.25, axis=0
        )
        hopeful = [results.policies[index] for index in np.argsort(-fitness, kind="stable")]
        return list(dict.fromkeys(hopeful + race.ranking))

    def finalists(self) -> dict[str, Kept]:
        course = self._course
        every = [*reversed(course.recent), *filter(None, [course.safest])]
        return {f"the checkpoint at {kept.decisions:,}": kept for kept in every}

    def worth(self) -> dict[str, float]:
        """By the learner that was last at work."""
        return self.prices.worth() if self.prices else {}

    def _batch(self, budget: Stretch) -> Batch:
        least = min(_INTERVAL[1], BudgetShare(self._training).decisions / _FEWEST_CHECKS)
        interval = max(_INTERVAL[0] * self._course.decisions, least)
        return Batch(f"check {self._checked_at}", _CHECK * interval, budget.decisions_left)
