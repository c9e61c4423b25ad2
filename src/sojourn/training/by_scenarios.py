"""Training a search: each generation plays the same scenarios, and moves toward the better."""

from typing import Any

import numpy as np

from sojourn.core.actor import Actor
from sojourn.core.nested import Array
from sojourn.core.transitions import Transitions
from sojourn.learn.search import Search
from sojourn.learn.team import SearchingTeam
from sojourn.scenarios.batches import Batch
from sojourn.scenarios.jobs import Watched
from sojourn.scenarios.results import PairedResults
from sojourn.spaces.actors import RandomActor
from sojourn.training.budget import BudgetShare
from sojourn.training.session import Session

_RESCALING_PERIOD = 16  # generations; and before that, after 1, 2, 4 and 8
_SETTLED = 0.6  # of the budget; later steps are too small to mend what a rescaling disturbs
_RANDOM_DECISIONS, _MOST_TO_SCALE_BY = 500, 3000
_FEW_OUTCOMES = 0.25  # for each member
_FINALISTS = 3
_SECOND_LOOK = 0.3  # of the budget, when the policy should have its queues in hand
_SLACK = 0.85  # the last generation aims short of the budget, so that it is not cut off


def train_by_scenarios(
    session: Session, budget: BudgetShare, search: Search | SearchingTeam
) -> None:
    session.evaluator.follows_training = False  # the members are not the policy
    generations, has_looked_again = _Generations(session, budget, search), budget.end < 1
    while not budget.is_over:
        trial = search.trial_decisions(budget.decisions, budget.progress)
        session.batches.prepare(Batch("", trial))
        if budget.progress >= _SECOND_LOOK and not has_looked_again:
            has_looked_again = True
            session.batches.look_again(search.actor)
        if not generations.has_room(trial):
            generations.play_off()
            if budget.end < 1:
                return  # what is left of its turn in a race goes to the winner
        is_due = search.generations.bit_count() <= 1 or not search.generations % _RESCALING_PERIOD
        if is_due and (budget.progress < _SETTLED or not search.generations):
            generations.rescale(min(trial, _MOST_TO_SCALE_BY))
        if not budget.is_over:
            generations.play(trial)
        session.evaluator.evaluate_if_due()


class _Generations:
    def __init__(
        self, session: Session, budget: BudgetShare, search: Search | SearchingTeam
    ) -> None:
        self._session, self._budget, self._search = session, budget, search
        self._members = 2 * search.pairs
        self._finalists: dict[int, Actor] = {}  # the last generation's best, by their numbers
        self._best: Actor = search.actor
        self._are_alike = False

    def has_room(self, trial: float) -> bool:
        """For one more, of at least half the trial, and for a play-off of two rounds after it."""
        cost = self._session.batches.cost_of(Batch("", trial / 2))
        return (self._members + 3 * len(self._finalists)) * cost <= self._budget.decisions_left

    def rescale(self, decisions: float) -> None:
        """By what the best member meets; before anything is learned, by what chance does.

        The policy itself may be letting a queue explode, and on that scale every state worth
        telling apart looks the same.
        """
        search, actor, seen = self._search, self._best, list[Watched]()
        if not (search.generations or search.has_head_start):
            actor = RandomActor(search.problem.action_space, self._session.config.seed)
            decisions = max(decisions, _RANDOM_DECISIONS)
        self._session.batches.play([actor], self._batch("scaling", decisions, watch=seen.append))
        if seen:
            batch = Transitions.concatenate([each.batch for each in seen])
            search.learn(batch, self._budget.progress)
        self._finalists = {}  # their weights were for the old scale

    def play(self, trial: float) -> None:
        """If most members acted alike, one scenario would only repeat the same comparison. Each
        pair then gets its own.
        """
        session, search, members = self._session, self._search, self._members
        if (
            left := self._budget.decisions_left
        ) < 1.5 * members * trial and not search.settings.trial:
            trial = max(_SLACK * left / members, trial / 2)
        batch = self._batch("search", trial, seed_groups=search.pairs if self._are_alike else 1)
        population = search.ask(self._budget.progress)
        fitness = session.batches.fitness(population(np.arange(members)), members, batch)
        if self._are_alike:
            fitness = _against_partners(fitness)
            self._are_alike = not fitness.all()
        elif search.heeds_gaps:
            self._are_alike = len(np.unique(fitness)) <= _FEW_OUTCOMES * members
        if not session.batches.ran_short:
            session.recorder.after_learning(search.tell(fitness, self._budget.progress))
            order = np.argsort(-fitness, kind="stable")[:_FINALISTS].tolist()
            self._finalists = {number: population(np.array([number])) for number in order}
            self._best = self._finalists[order[0]]

    def play_off(self) -> None:
        """On what is too little for a generation, a member that is surely better takes over.

        Where scenarios must be whole, there may be too few generations for the steps to get there.
        """
        batches, finalists, self._finalists = self._session.batches, self._finalists, {}
        actors = {"policy": self._search.actor} | {str(k): each for k, each in finalists.items()}
        batch = self._batch("play-off", _SLACK * self._budget.decisions_left / len(actors))
        if not finalists or batches.cost_of(batch) > self._budget.decisions_left / len(actors):
            return
        outcomes = batches.play(list(actors.values()), batch)
        results = PairedResults(dict(zip(actors, outcomes, strict=True)), batches.criterion)
        if not batches.ran_short and results.is_surely_better(best := results.ranking[0], "policy"):
            self._search.adopt(int(best))

    def _batch(self, name: str, decisions: float, **options: Any) -> Batch:
        name = f"{name} {self._session.training.decisions}"
        return Batch(name, decisions, self._budget.decisions_left, **options)


def _against_partners(fitness: Array) -> Array:
    """Each fitness less the mean of its pair, and so without the luck of the pair's scenario."""
    pairs = fitness.reshape(2, -1)
    means: Array = np.ma.masked_invalid(pairs).mean(axis=0).filled(0)
    return (pairs - means).ravel()
