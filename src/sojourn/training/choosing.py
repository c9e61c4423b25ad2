"""Races that choose the run's policy, as part of its budget."""

from collections.abc import Callable
from typing import NamedTuple

from sojourn.scenarios.batches import Batch
from sojourn.scenarios.racing import Race, race
from sojourn.training.budget import BudgetShare
from sojourn.training.evaluator import Kept
from sojourn.training.session import Session

EARLIER = "before the doubling"
_BEST = "the best so far"
_ALONE_TO_CHOOSE = 0.3

Train = Callable[[BudgetShare], None]


class Shares(NamedTuple):
    """Of what is left: for a round's training, for the race after it, and for the last race."""

    to_train: float
    to_race: float
    to_choose: float


def shares_of(session: Session) -> Shares:
    """Common random numbers settle a difference cheaply, but do nothing for a limit."""
    return Shares(0.18, 0.06, 0.45) if session.criterion.limits else Shares(0.24, 0.1, 0.14)


def race_for_the_run(session: Session, entrants: dict[str, Kept], share: float) -> Race:
    """The winner becomes the run's policy; but a start stays so until it is surely beaten.

    It takes this `share` of what is left of the budget.
    """
    training, evaluator = session.training, session.evaluator
    holder = next((name for name, kept in entrants.items() if kept is evaluator.best), _BEST)
    entrants = entrants | ({holder: evaluator.best} if evaluator.best else {})
    budget = BudgetShare(training)
    left = budget.decisions * (1 - training.progress)
    batch = Batch(f"race {training.decisions}", share * left, budget.decisions_left)
    actors = {name: kept.actor for name, kept in entrants.items()}
    result = race(session.batches, actors, batch, needed=[EARLIER])
    leader = result.ranking[0]
    is_held = evaluator.holds_a_start and not result.is_surely_better(leader, holder)
    if not is_held and entrants[leader] is not evaluator.best:
        evaluator.choose(entrants[leader])
    return result


def train_alone(session: Session, train: Train, start: float) -> None:
    """With limits, the end of the budget goes to a race among the learner's late checkpoints."""
    training = session.training
    if not session.criterion.limits or training.progress >= 1:
        return train(BudgetShare(training, start))
    session.evaluator.leave_choosing()
    train(BudgetShare(training, start, 1 - _ALONE_TO_CHOOSE * (1 - training.progress)))
    if not training.stopping:
        last = {"the last checkpoint": session.evaluator.snapshot()}
        race_for_the_run(session, last | session.pricing.finalists(), 1)
        training.has_finished = True
    return None
