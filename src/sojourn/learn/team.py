"""Several roles that learn together: a learner of the same kind for each."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from sojourn.core.actor import Actor, Population
from sojourn.core.nested import Array
from sojourn.core.objective import Objective
from sojourn.core.transitions import Transitions
from sojourn.learn.algorithms import checked_actor, checked_population
from sojourn.learn.learner import Learner, Problem, problems_by_role
from sojourn.learn.runtime import seeded_torch
from sojourn.spaces.actors import named_arrays
from sojourn.spaces.roles import Role, RolesActor, RoleSpaces, numbered, under_number


class Team(Learner):
    """Each member sees only its own role's decisions, and takes the others as part of the env.

    Attributes:
        kind: the members' class.
        has_learned: the roles that have told of an update in this sitting.
    """

    actor: RolesActor

    def __init__(self, kind: type[Learner], members: Mapping[str, Learner], problem: Problem):
        self.kind, self.members, self.problem = kind, dict(members), problem
        first = next(iter(members.values()))
        self.settings, self.rng, self.has_head_start = (
            first.settings,
            first.rng,
            first.has_head_start,
        )
        # It passes batches on as they are, for the members' own objectives to work on.
        self.objective = Objective(problem.objective.gamma)
        self.objective.is_average = problem.objective.is_average
        self._spaces = RoleSpaces(problem.observation_space, problem.action_space)
        actors = {name: checked_actor(kind, m.actor, m.problem) for name, m in members.items()}
        self.actor = RolesActor(actors, self._spaces)
        self._saved: dict[str, list[Transitions]] = {name: [] for name in members}
        self.has_learned: set[str] = set()

    @classmethod
    def build_actor(cls, problem: Problem, settings: Any) -> Actor:
        raise NotImplementedError("`new_actor` builds it, from the members' kind")

    @property
    def rollout_size(self) -> int:
        return min(member.rollout_size for member in self.members.values())

    @property
    def least_batch(self) -> int:
        """Small beside the members' own, so that none gets many more than it asks for."""
        least = min(member.least_batch for member in self.members.values())
        return max(least // 8, min(least, 16))

    def learn(self, batch: Transitions, progress: float) -> Any:
        figures = {}
        for role in self.actor.roles:
            member, saved = self.members[role.name], self._saved[role.name]
            if own := role.own_decisions(batch):
                saved.append(own)
            if saved and (sum(map(len, saved)) >= member.least_batch or progress >= 1):
                own, saved[:] = Transitions.concatenate(saved), []
                member.objective.observe(own.duration)
                figures[role.name] = member.learn(member.objective.for_learner(own), progress)
        return self._by_role(figures)

    def state(self) -> dict[str, Array]:
        method = f"{self.kind.__name__}.state()"
        states = numbered([named_arrays(each.state(), method) for each in self.members.values()])
        clocks = np.array([each.objective.state() for each in self.members.values()])
        return states | {"clocks": clocks}

    def load_state(self, state: dict[str, Array]) -> None:
        for index, member in enumerate(self.members.values()):
            member.objective.load_state(state["clocks"][index])
            member.load_state(under_number(index, state))

    def status(self) -> Mapping[str, float]:
        return next(iter(self.members.values())).status()

    def recall(self, newest: Callable[[int], Iterable[Transitions]]) -> None:
        def own_newest(role: Role, count: int) -> Iterable[Transitions]:
            return filter(None, map(role.own_decisions, newest(count * len(self.members))))

        for role in self.actor.roles:
            self.members[role.name].recall(partial(own_newest, role))

    def reconfigure(self, changes: dict[str, Any]) -> None:
        for member in self.members.values():
            member.reconfigure(changes)
            self.settings = member.settings

    def _by_role(self, figures: Mapping[str, Any]) -> Any:
        """Each role's figures under its name, and their mean loss."""
        given = {role: own for role, own in figures.items() if own is not None}
        self.has_learned |= given.keys()
        for own in given.values():
            if not isinstance(own, Mapping):
                return own  # for training to refuse
        joint = {f"{role} {name}": x for role, own in given.items() for name, x in own.items()}
        if losses := [own["loss"] for own in given.values() if "loss" in own]:
            joint["loss"] = sum(losses) / len(losses)
        return joint if given else None


class EvolvingTeam(Team):
    """Member i of a generation is each role's i-th."""

    least_batch = 1

    def trial_decisions(self, budget: float, members: int, progress: float) -> float:
        return max(m.trial_decisions(budget, members, progress) for m in self.members.values())

    def ask(self, progress: float) -> Population:
        by_role = {role: checked_population(m, m.ask(progress)) for role, m in self.members.items()}
        self._sizes = {role: len(own) for role, own in by_role.items()}
        teams: list[Actor] = [
            RolesActor({role: own[n % len(own)] for role, own in by_role.items()}, self._spaces)
            for n in range(math.lcm(*self._sizes.values()))
        ]
        together = RolesActor({role: own.together for role, own in by_role.items()}, self._spaces)
        return Population(teams, together)

    def tell(self, fitness: Array, progress: float) -> Any:
        """A role with fewer members has had each of them play in several teams."""
        figures = {}
        for role, member in self.members.items():
            figures[role] = member.tell(fitness.reshape(-1, self._sizes[role]).mean(0), progress)
            member.generations += 1
        return self._by_role(figures)

    def load_state(self, state: dict[str, Array]) -> None:
        super().load_state(state)
        self.generations = max(each.generations for each in self.members.values())


def learner_for(
    problem: Problem, kind: type[Learner], build: Callable[[Problem], Learner]
) -> Learner:
    """What `build` makes of `problem`, or a team of what it makes of each role's."""

    def seeded(own: Problem) -> Learner:
        with seeded_torch(own.seed):  # for a user's learner, whose networks may be torch's
            return build(own)

    if not (by_role := problems_by_role(problem)):
        return seeded(problem)
    team = EvolvingTeam if kind.has_population() else Team
    return team(kind, {role: seeded(own) for role, own in by_role.items()}, problem)


def kind_of(learner: Learner) -> type[Learner]:
    return learner.kind if isinstance(learner, Team) else type(learner)
