"""Stretches of a training's budget."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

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

    spent = progress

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


class Allotment(NamedTuple):
    """A contender's turn. It says nothing of other turns, so it can be taken in any process.

    Attributes:
        earlier: the share of the whole budget that the contender has had before.
        share: that of this turn.
    """

    decisions: float
    seconds: float
    earlier: float
    share: float

    @classmethod
    def of(cls, training: Training, earlier: float, share: float) -> "Allotment":
        budget, decisions = training.config.budget, math.inf
        if budget.decisions:
            decisions = math.ceil(share * budget.decisions)
        grace, end = OPEN_GRACE * budget.is_open, min(training.progress + share, 1)
        seconds = grace + end * ((budget.seconds or math.inf) - grace) - training.seconds
        return cls(decisions, seconds, earlier, share)


class Meter(Protocol):
    """As a `Training` has them."""

    decisions: int
    seconds: float
    stopping: bool


class Turn:
    """An allotment that is being spent, from now on, as `meter` tells."""

    def __init__(self, meter: Meter, allotment: Allotment) -> None:
        self._meter, self._allotment = meter, allotment
        self._began = meter.decisions, meter.seconds

    @property
    def spent(self) -> float:
        """The share of this turn alone."""
        (decisions, seconds, *_), meter, began = self._allotment, self._meter, self._began
        if min(decisions, seconds) <= 0:
            return 1.0
        shares = (meter.decisions - began[0]) / decisions, (meter.seconds - began[1]) / seconds
        return min(max(shares), 1.0)

    @property
    def progress(self) -> float:
        """The share of this turn and the earlier ones, as if the budget had been raised."""
        (*_, earlier, share), spent = self._allotment, self.spent
        return (earlier + share * spent) / (earlier + share) if spent < 1 else 1.0

    @property
    def is_over(self) -> bool:
        return self.progress >= 1 or self._meter.stopping

    @property
    def decisions_left(self) -> float:
        return self._allotment.decisions - (self._meter.decisions - self._began[0])


class OwnTurn(Turn):
    """One in the training's own process, which reads as a `BudgetShare` does."""

    _meter: Training

    @property
    def decisions(self) -> float:
        return (self._allotment.earlier + self._allotment.share) * BudgetShare(
            self._meter
        ).decisions


Stretch: TypeAlias = BudgetShare | OwnTurn
