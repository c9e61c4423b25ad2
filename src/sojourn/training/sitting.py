"""One sitting of a training: all that stays open while its learners take their turns."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from sojourn.core.errors import SojournError
from sojourn.core.objective import objective_for
from sojourn.evaluation.contest import Contest
from sojourn.evaluation.players import Players
from sojourn.learn.algorithms import checked_actor, name_of
from sojourn.learn.learner import Learner, Problem
from sojourn.learn.nets.runtime import seeded_torch
from sojourn.learn.search import USUAL_PAIRS
from sojourn.learn.settings import Settings
from sojourn.learn.team import kind_of, learner_for
from sojourn.sources.base import Source
from sojourn.training.callbacks import Callback
from sojourn.training.reports import Reports
from sojourn.training.tally import Tally
from sojourn.training.training import Training


class Sitting:
    """`source` is the plan's own, and `client` its Dask client or None. `stack` closes them."""

    def __init__(
        self,
        training: Training,
        callbacks: Sequence[Callback],
        source: Source,
        client: Any,
        stack: ExitStack,
    ) -> None:
        self.training, self.plan, self.callbacks = training, training.plan, callbacks
        self.source, self.client, self._stack = source, client, stack
        self.header = header = self.plan.header_for(source)
        self.goal = self.plan.goal_for(header, source.metadata)
        self.tally = Tally(training, callbacks, header.gamma)
        self.reports = Reports(training, callbacks)

    @cached_property
    def players(self) -> Players:
        """For scenarios: as many copies as a search has members."""
        plan = self.plan
        members = 2 * (getattr(plan.settings, "pairs", None) or USUAL_PAIRS)
        players = Players(
            plan.factory,
            self.header.gamma,
            workers=plan.workers * plan.plays_scenarios,
            cluster=self.client if plan.plays_scenarios else None,
            copies=members,
        )
        return self._stack.enter_context(players)

    @cached_property
    def contest(self) -> Contest:
        """On `players`. Its decisions are counted and recorded."""
        play_all = partial(self.tally.play, self.players)
        return Contest(play_all, self.goal, self.header.gamma, self.plan.seed)

    @property
    def problem(self) -> Problem:
        """With an objective that nothing has been told yet."""
        plan, source = self.plan, self.source
        objective = objective_for(self.header.objective, self.header.gamma)
        spaces = source.observation_space, source.action_space
        return Problem(*spaces, objective, source.copies, plan.device, plan.encoder, plan.memory)

    def new_learner(self, kind: type[Learner], settings: Settings) -> Learner:
        plan, problem = self.plan, self.problem
        if plan.is_auto and self.client is None:
            problem = replace(problem, copies=plan.envs_for(kind))
        rng = np.random.default_rng(plan.seed)

        def build(own: Problem) -> Learner:
            learner = kind(own, settings, rng)
            if not hasattr(learner, "actor"):
                raise SojournError(f"{name_of(kind)}.__init__() must call super().__init__() first")
            learner.has_head_start = self.header.init is not None
            return learner

        with seeded_torch(self.seed_for("weights")):
            return learner_for(problem, kind, build)

    def turn_to(self, learner: Learner) -> None:
        """Make it the one that collects, is saved and is watched."""
        self.training.actor = checked_actor(kind_of(learner), learner.actor, learner.problem)
        self.training.learner = learner

    def seed_for(self, purpose: str | int) -> int:
        return derived_seed(self.plan.seed, purpose)


def derived_seed(seed: int, purpose: str | int) -> int:
    """Unrelated seeds for each purpose, so that runs with seeds 0 and 1 share no environment."""
    key = int.from_bytes(str(purpose).encode())
    return int(np.random.SeedSequence([seed, key]).generate_state(1)[0] >> 2)
