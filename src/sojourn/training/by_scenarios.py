"""Training a search: each generation plays the same scenarios, and moves toward the better."""

import numpy as np

from sojourn.core.actor import Actor
from sojourn.core.nested import Array
from sojourn.core.transitions import Transitions
from sojourn.learn.search import Search
from sojourn.learn.team import SearchingTeam
from sojourn.scenarios.batches import Round
from sojourn.spaces.actors import RandomActor
from sojourn.training.budget import Stage
from sojourn.training.session import Session

_RESCALING_PERIOD = 16  # generations; and before that, after 1, 2, 4 and 8
_SETTLED = 0.6  # of the budget; later steps are too small to mend what a rescaling disturbs
_RANDOM_DECISIONS, _MOST_TO_SCALE_BY = 500, 3000
_FEW_OUTCOMES = 0.25  # for each member
_SLACK = 0.85  # the last generation aims short of the budget, so that it is not cut off


def train_by_scenarios(session: Session, stage: Stage, search: Search | SearchingTeam) -> None:
    # The scaling goes by what the last generation's best member meets. The policy itself may be
    # letting a queue explode, and on that scale every state worth telling apart looks the same.
    best: Actor = search.actor
    are_alike = False
    while not stage.is_over:
        trial = search.trial_decisions(stage.decisions, stage.progress)
        is_due = search.generations.bit_count() <= 1 or not search.generations % _RESCALING_PERIOD
        if is_due and (stage.progress < _SETTLED or not search.generations):
            _rescale(session, stage, search, best, min(trial, _MOST_TO_SCALE_BY))
        if not stage.is_over:
            best, are_alike = _play_generation(session, stage, search, trial, are_alike)
        session.reports.evaluate_if_due()


def _rescale(
    session: Session, stage: Stage, search: Search | SearchingTeam, actor: Actor, decisions: float
) -> None:
    """By what `actor` meets; before anything is learned, by what chance does."""
    if not (search.generations or search.has_head_start):
        actor = RandomActor(search.problem.action_space, session.config.seed)
        decisions = max(decisions, _RANDOM_DECISIONS)
    seen: list[Transitions] = []
    name = f"scaling {session.training.decisions}"
    round_ = Round(name, decisions, stage.decisions_left, watch=seen.append)
    session.contest.play(lambda _: actor, 1, round_)
    if seen:
        search.learn(Transitions.concatenate(seen), stage.progress)


def _play_generation(
    session: Session, stage: Stage, search: Search | SearchingTeam, trial: float, are_alike: bool
) -> tuple[Actor, bool]:
    """Returns its best member, and whether most of its members acted alike.

    If they do, one scenario would only repeat the same comparison, so each pair gets its own.
    """
    members, left = 2 * search.pairs, stage.decisions_left
    if left < 1.5 * members * trial and not search.settings.trial:
        trial = max(_SLACK * left / members, trial / 2)
    name, heats = f"search {session.training.decisions}", search.pairs if are_alike else 1
    round_ = Round(name, trial, left, session.pool.count, heats=heats)
    generation = search.generation(stage.progress)
    merits = session.contest.merits(generation, members, round_)
    if are_alike:
        merits = _against_partners(merits)
        are_alike = not merits.all()
    elif search.heeds_gaps:
        are_alike = len(np.unique(merits)) <= _FEW_OUTCOMES * members
    if not session.contest.ran_short:
        session.reports.after_learning(search.select(merits, stage.progress))
    return generation(np.array([np.nan_to_num(merits, nan=-np.inf).argmax()])), are_alike


def _against_partners(merits: Array) -> Array:
    """Each merit less the mean of its pair, and so without the luck of the pair's scenario."""
    pairs = merits.reshape(2, -1)
    means: Array = np.ma.masked_invalid(pairs).mean(axis=0).filled(0)
    return (pairs - means).ravel()
