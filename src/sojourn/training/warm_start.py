"""`init`: a learner's actor begins as a given policy, by its weights or by imitating it."""

from typing import Any

import numpy as np

from sojourn.analysis.policies import actor_for
from sojourn.core.actor import Actor, Requests
from sojourn.core.errors import InputError
from sojourn.core.nested import leaves
from sojourn.core.transitions import Transitions
from sojourn.learn.checkpoint import actor_with
from sojourn.learn.imitation import imitate
from sojourn.learn.learner import Learner
from sojourn.learn.team import kind_of
from sojourn.policy.network import PolicyNetwork
from sojourn.scenarios.batches import Batch
from sojourn.scenarios.jobs import Watched
from sojourn.sources.model.answers import UsualActor, actions_from
from sojourn.spaces.roles import RolesActor, actors_within
from sojourn.training.budget import BudgetShare
from sojourn.training.session import Session

_SHARE, _MOST_DECISIONS = 0.08, 200_000
_ROUNDS = 4
_MOST_ERROR = 0.2  # of a faithful imitation, in standard deviations of the actions
_SCENARIO_DECISIONS = 2500  # several side by side are far quicker than one long one
_STEPS_A_ROUND = 100, 1200  # the bounds; between them, it goes by the number of examples


class WarmStart:
    """DAgger (Ross et al., 2011): the teacher also labels the states that its imitation reaches."""

    def __init__(self, session: Session) -> None:
        assert session.config.init
        self._session, (self._name, policy) = session, session.config.init
        self._teacher = actor_for(policy, session.source)
        self._examples: list[Transitions] = []  # each with the teacher's action
        learner = session.training.learner
        if self._fits(learner):
            return
        if learner.actor.has_memory or self._teacher.has_memory:
            raise InputError(
                "with memory, init must be a run of the same network, since only a policy "
                "without memory can imitate or be imitated"
            )
        if not all(isinstance(each, PolicyNetwork) for each in actors_within(learner.actor)):
            raise InputError(
                f"{session.config.algo} has an actor of its own, which cannot imitate "
                f"{self._name}; init must be a run of {session.config.algo}"
            )

    def give_to(self, learner: Learner) -> None:
        if self._fits(learner):
            weights = self._teacher.weights()
        else:
            weights = self._imitation(learner).weights()
        learner.actor.load_weights(weights)

    def error_of(self, actor: Actor) -> float:
        """How far its actions are from the teacher's, in the states that have been met."""
        errors = [0.0]
        for network, own in _by_network(actor, self._all_examples()) if self._examples else ():
            actions = network.greedy(own.obs, own.mask)
            for ours, theirs in zip(leaves(actions), leaves(own.action), strict=True):
                gaps = ours != theirs if ours.dtype.kind != "f" else abs(ours - theirs)
                errors.append(gaps.mean() / (theirs.std() or 1))
        return float(sum(errors))

    def is_faithful(self, actor: Actor) -> bool:
        """A rule that draws lots, or looks at what no feature shows, cannot be imitated."""
        return self.error_of(actor) <= _MOST_ERROR

    def _all_examples(self) -> Transitions:
        return Transitions.concatenate(self._examples)

    def _fits(self, learner: Learner) -> bool:
        ours, theirs = (
            {name: array.shape for name, array in actor.weights().items()}
            for actor in (learner.actor, self._teacher)
        )
        return bool(ours) and ours == theirs

    def _imitation(self, learner: Learner) -> Actor:
        """A network of its own, since the learner's optimiser holds the weights of its actor."""
        student = actor_with(
            learner.actor.weights(), kind_of(learner), learner.problem, learner.settings
        )
        # The later contenders of a race have the earlier examples, and add one round of their own.
        rounds = 2 if self._examples else _ROUNDS
        for number in range(rounds):
            if number or not self._examples:
                self._gather(student if number else self._teacher)
            if not self._examples:
                break
            for network, examples in _by_network(student, self._all_examples()):
                if not number:
                    network.observe(examples.obs)
                steps = int(np.clip(len(examples) // 10, *_STEPS_A_ROUND)) * _ROUNDS // rounds
                imitate(network, examples.obs, examples.mask, examples.action, steps, learner.rng)
        return student

    def _gather(self, actor: Actor) -> None:
        session, budget = self._session, BudgetShare(self._session.training)
        decisions = min(_SHARE * budget.decisions, _MOST_DECISIONS) / _ROUNDS

        def label(watched: Watched) -> None:
            batch = watched.batch[:]
            usual, batch.memo = batch.memo, None
            if actor is not self._teacher and isinstance(self._teacher, UsualActor):
                batch.action = actions_from(session.pool.local.names.questions, usual)
            elif actor is not self._teacher:
                requests = Requests(batch.obs, batch.mask, batch.stream, np.ones(len(batch), bool))
                batch.action = self._teacher.act(requests, None)[0]
            self._examples.append(batch)

        name, most = f"imitation {session.training.decisions}", budget.decisions_left / 4
        count = int(np.clip(decisions / _SCENARIO_DECISIONS, 1, session.pool.local.copies))
        batch = Batch(name, decisions, most, count, policy_name=self._name, watch=label)
        session.batches.prepare(batch)
        session.batches.play([actor], batch)


def _by_network(student: Actor, examples: Transitions) -> list[tuple[Any, Transitions]]:
    if not isinstance(student, RolesActor):
        return [(student, examples)]
    pairs = [(student.actors[role.name], role.own_decisions(examples)) for role in student.roles]
    return [(network, own) for network, own in pairs if len(own)]
