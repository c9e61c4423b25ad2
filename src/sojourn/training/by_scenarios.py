"""Training a search: each generation plays the same scenarios, and moves toward the better."""

import numpy as np

from sojourn.core.actor import Actor
from sojourn.core.nested import Array
from sojourn.core.transitions import Transitions
from sojourn.learn.search import Search
from sojourn.learn.team import SearchingTeam
from sojourn.scenarios.batches import Batch
from sojourn.scenarios.jobs import Watched
from sojourn.spaces.actors import RandomActor
from sojourn.training.budget import BudgetShare
from sojourn.training.session import Session

_RESCALING_PERIOD = 16  # generations; and before that, after 1, 2, 4 and 8
_SETTLED = 0.6  # of the budget; later steps are too small to mend what a rescaling disturbs
_RANDOM_DECISIONS, _MOST_TO_SCALE_BY = 500, 3000
_FEW_OUTCOMES = 0.25  # for each member
_SECOND_LOOK = 0.3  # of the budget, when the policy should have its queues in hand
_SLACK = 0.85  # the last generation aims short of the budget, so that it is not cut off


def train_by_scenarios(
    session: Session, budget: BudgetShare, search: Search | SearchingTeam
) -> None:
    # The scaling goes by what the last generation's best member meets. The policy itself may be
    # letting a queue explode, and on that scale every state worth telling apart looks the same.
    best: Actor = search.actor
    are_alike, has_looked_again = False, budget.end < 1
    session.evaluator.follows_training = False  # the members are not the policy
    while not budget.is_over:
        trial = search.trial_decisions(budget.decisions, budget.progress)
        session.batches.prepare(Batch("", trial))
        if budget.progress >= _SECOND_LOOK and not has_looked_again:
            has_looked_again = True
            session.batches.look_again(search.actor)
        is_due = search.generations.bit_count() <= 1 or not search.generations % _RESCALING_PERIOD
        if is_due and (budget.progress < _SETTLED or not search.generations):
            _rescale(session, budget, search, best, min(trial, _MOST_TO_SCALE_BY))
        if budget.end < 1 and not _fits(session, budget, search, trial):
            return  # what is left of its turn in a race goes to the winner
        if not budget.is_over:
            best, are_alike = _play_generation(session, budget, search, trial, are_alike)
        session.evaluator.evaluate_if_due()


def _fits(
    session: Session, budget: BudgetShare, search: Search | SearchingTeam, trial: float
) -> bool:
    cost = session.batches.cost_of(Batch("", trial / 2))
    return 2 * search.pairs * cost <= budget.decisions_left


def _rescale(
    session: Session,
    budget: BudgetShare,
    search: Search | SearchingTeam,
    actor: Actor,
    decisions: float,
) -> None:
    """By what `actor` meets; before anything is learned, by what chance does."""
    if not (search.generations or search.has_head_start):
        actor = RandomActor(search.problem.action_space, session.config.seed)
        decisions = max(decisions, _RANDOM_DECISIONS)
    seen: list[Watched] = []
    name = f"scaling {session.training.decisions}"
    session.batches.play([actor], Batch(name, decisions, budget.decisions_left, watch=seen.append))
    if seen:
        search.learn(Transitions.concatenate([each.batch for each in seen]), budget.progress)


def _play_generation(
    session: Session,
    budget: BudgetShare,
    search: Search | SearchingTeam,
    trial: float,
    are_alike: bool,
) -> tuple[Actor, bool]:
    """Returns its best member, and whether most of its members acted alike.

    If they do, one scenario would only repeat the same comparison, so each pair gets its own.
    """
    members, left = 2 * search.pairs, budget.decisions_left
    if left < 1.5 * members * trial and not search.settings.trial:
        trial = max(_SLACK * left / members, trial / 2)
    name, groups = f"search {session.training.decisions}", search.pairs if are_alike else 1
    population = search.ask(budget.progress)
    batch = Batch(name, trial, left, seed_groups=groups)
    fitness = session.batches.fitness(population(np.arange(members)), members, batch)
    if are_alike:
        fitness = _against_partners(fitness)
        are_alike = not fitness.all()
    elif search.heeds_gaps:
        are_alike = len(np.unique(fitness)) <= _FEW_OUTCOMES * members
    if not session.batches.ran_short:
        session.recorder.after_learning(search.tell(fitness, budget.progress))
    return population(np.array([np.nan_to_num(fitness, nan=-np.inf).argmax()])), are_alike


def _against_partners(fitness: Array) -> Array:
    """Each fitness less the mean of its pair, and so without the luck of the pair's scenario."""
    pairs = fitness.reshape(2, -1)
    means: Array = np.ma.masked_invalid(pairs).mean(axis=0).filled(0)
    return (pairs - means).ravel()
