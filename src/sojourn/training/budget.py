"""A stretch of a training's budget."""

import math
from dataclasses import dataclass

from sojourn.training.config import OPEN_GRACE
from sojourn.training.training import Training

_GUESSED_DECISIONS = 1_000_000


@dataclass(frozen=True)
class BudgetShare:
    """What one learner gets, and fits its schedules to: the shares from `start` to `end`."""

    training: Training
    start: float = 0.0
    end: float = 1.0

    @property
    def progress(self) -> float:
        done, span = self.training.progress - self.start, self.end - self.start
        return max(done / span, 0.0) if done < span else 1.0

    @property
    def is_over(self) -> bool:
        return self.progress >= 1 or self.decisions_left <= 0 or self.training.stopping

    @property
    def decisions_left(self) -> float:
        if (budget := self.training.config.budget.decisions) is None:
            return math.inf
        return math.ceil(self.end * budget) - self.training.decisions

    @property
    def decisions(self) -> float:
        """All that it has. A budget of seconds is converted at the pace so far."""
        training = self.training
        budget = training.config.budget
        if budget.seconds is None or (budget.is_open and training.seconds < OPEN_GRACE):
            whole: float = budget.decisions or _GUESSED_DECISIONS
        else:
            pace = max(training.decisions, 1000) / max(training.seconds, 0.1)
            whole = min(budget.decisions or math.inf, pace * budget.seconds)
        return whole * (self.end - self.start)
