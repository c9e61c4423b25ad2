"""Races that choose the run's policy, as part of its budget."""

from collections.abc import Callable, Collection
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from sojourn.scenarios.batches import Batch
from sojourn.scenarios.racing import Race, race
from sojourn.training.budget import BudgetShare, Stretch
from sojourn.training.evaluator import Kept
from sojourn.training.session import Session

EARLIER = "before the doubling"
_BEST = "the best so far"
_ALONE_TO_CHOOSE, _HEAT = 0.3, 0.25  # of what is left
_BLENDS = 0.2, 0.4, 0.6, 0.8

Train = Callable[[Stretch], None]


class Shares(NamedTuple):
    """Of what is left: for a round's training, for the race after it, and for the last race."""

    to_train: float
    to_race: float
    to_choose: float


def shares_of(session: Session) -> Shares:
    """Common random numbers settle a difference cheaply, but do nothing for a limit."""
    return Shares(0.18, 0.06, 0.45) if session.criterion.limits else Shares(0.24, 0.1, 0.14)


def race_for_the_run(
    session: Session, entrants: dict[str, Kept], share: float, needed: Collection[str] = (EARLIER,)
) -> Race:
    """The winner becomes the run's policy; but a start stays so until it is surely beaten.

    It takes this `share` of what is left of the budget. `needed` are as for `race`.
    """
    training, evaluator = session.training, session.evaluator
    holder = next((name for name, kept in entrants.items() if kept is evaluator.best), _BEST)
    entrants = entrants | ({holder: evaluator.best} if evaluator.best else {})
    budget = BudgetShare(training)
    left = budget.decisions * (1 - training.progress)
    batch = Batch(f"race {training.decisions}", share * left, budget.decisions_left)
    actors = {name: kept.actor for name, kept in entrants.items()}
    result = race(session.batches, actors, batch, needed=needed)
    leader = result.ranking[0]
    pair = leader, holder
    is_beaten = result.is_surely_better(*pair) or result.wins_every_scenario(*pair)
    is_held = evaluator.holds_a_start and not is_beaten
    if not is_held and entrants[leader] is not evaluator.best:
        evaluator.choose(entrants[leader])
    return result


def last_race(session: Session, entrants: dict[str, Kept]) -> Race:
    """With all that is left. Under limits, it has the learner's late checkpoints in it too.

    A heat finds two that lie on either side of the limits, and blends of them fill the gap.
    """
    if finalists := session.pricing.finalists():
        own = {name: kept for name, kept in entrants.items() if name != EARLIER} | finalists
        heat = race_for_the_run(session, entrants | finalists, _HEAT)
        going_on = [*heat.ranking[:3], EARLIER]
        entrants = {name: kept for name, kept in (entrants | own).items() if name in going_on}
        if pair := _across_the_limits([name for name in heat.ranking if name in own], heat):
            entrants |= _blends(session, *(own[name] for name in pair))
    result = race_for_the_run(session, entrants, 1)
    session.training.has_finished = True
    return result


def _across_the_limits(ranking: list[str], heat: Race) -> tuple[str, str] | None:
    """The first; and if that seems to keep the limits, the nearest bolder one that does not."""
    (first, *others), results = ranking, heat.results
    if not results:
        return None
    shortfalls = results.criterion.shortfalls(results.figures)
    within = [heat.means[n] for n, gap in zip(results.policies, shortfalls, strict=True) if not gap]
    gains = {n: results.criterion.sign * (heat.means[n] - heat.means[first]) for n in others}
    bolder = [n for n in others if gains[n] > 0 and not np.isclose(heat.means[n], within).any()]
    return (first, min(bolder, key=gains.__getitem__)) if bolder else None


def _blends(session: Session, a: Kept, b: Kept) -> dict[str, Kept]:
    """Checkpoints whose weights lie between those of two of the learner's own."""
    actor, ours, theirs = session.training.learner.actor, a.actor.weights(), b.actor.weights()
    if {k: v.shape for k, v in ours.items()} != {k: v.shape for k, v in theirs.items()}:
        return {}
    latest, blends = deepcopy(actor.weights()), {}
    try:
        for share in _BLENDS:
            actor.load_weights(
                {
                    k: x + share * (theirs[k] - x) if x.dtype.kind == "f" else x
                    for k, x in ours.items()
                }
            )
            blends[f"a blend of {share:.0%}"] = session.evaluator.snapshot()
    finally:
        actor.load_weights(latest)
    return blends


def train_alone(session: Session, train: Train, start: float) -> None:
    """With limits, the end of the budget goes to a race among the learner's late checkpoints."""
    training = session.training
    if not session.criterion.limits or training.progress >= 1:
        return train(BudgetShare(training, start))
    session.evaluator.leave_choosing()
    session.pricing.is_last_turn = True
    train(BudgetShare(training, start, 1 - _ALONE_TO_CHOOSE * (1 - training.progress)))
    if not training.stopping:
        last_race(session, {"the last checkpoint": session.evaluator.snapshot()})
    return None
