"""One sitting of a training: all that stays open while its learners take their turns."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from sojourn.analysis.policies import actor_for
from sojourn.core.errors import SojournError
from sojourn.core.objective import objective_for
from sojourn.learn.algorithms import checked_actor, name_of
from sojourn.learn.learner import Learner, Problem
from sojourn.learn.settings import Settings
from sojourn.learn.team import kind_of, learner_for
from sojourn.scenarios.batches import BatchPlayer
from sojourn.scenarios.jobs import ScenarioJob, scenario_seeds
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.pool import ScenarioPool
from sojourn.sources.base import Source
from sojourn.training.budget import BudgetShare
from sojourn.training.callbacks import Callback
from sojourn.training.evaluator import Evaluator
from sojourn.training.headers import header_for
from sojourn.training.pricing import Pricing
from sojourn.training.recorder import TrainingRecorder
from sojourn.training.training import Training

_FEW_COPIES, _USUAL_MEMBERS = 3, 24
_LONGEST_LOOK = 50_000  # decisions


class Session:
    """`source` is the config's own, and `client` its Dask client or None. `stack` closes them."""

    def __init__(
        self,
        training: Training,
        callbacks: Sequence[Callback],
        source: Source,
        client: Any,
        stack: ExitStack,
    ) -> None:
        self.training, self.config, self.callbacks = training, training.config, callbacks
        self.source, self.client, self._stack = source, client, stack
        self.header = header = header_for(self.config, source)
        self.criterion = self.config.criterion_for(header, source.metadata)
        self.staggered_length: float | None = None  # as `staggering` finds it
        self.evaluator = Evaluator(training, callbacks, self.criterion, lambda: self.pool)
        on_score = self.evaluator.note_training_score
        self.recorder = TrainingRecorder(training, callbacks, header.gamma, on_score)
        self.pricing = Pricing(
            training,
            self.criterion,
            self.evaluator,
            lambda: self.batches,
            replaces_rewards=self.config.goals.are_priced(source.metadata),
        )

    @cached_property
    def pool(self) -> ScenarioPool:
        """For scenarios: as many copies as a search has members, or a few for the closing check."""
        config, spread = self.config, dict[str, Any](copies=_FEW_COPIES)
        if config.plays_scenarios:
            spread = {"workers": config.scenario_workers, "cluster": self.client}
        elif config.scenario_workers is None:
            spread["workers"] = None
        if (
            config.plays_scenarios
            or config.against
            or config.evaluate_every
            or config.init
            or config.goals.limits
        ):
            spread["copies"] = _USUAL_MEMBERS
        return self._stack.enter_context(ScenarioPool(config.factory, self.header.gamma, **spread))

    @cached_property
    def can_play(self) -> bool:
        """Whether more copies can be opened, and started from a seed each."""
        with suppress(Exception):  # if the env is at fault, training will say so
            return self.pool is not None
        return False

    @cached_property
    def batches(self) -> BatchPlayer:
        """On `pool`. Its decisions are counted and recorded."""
        name, policy = self.config.init or ("the policy", "random")
        probe = ScenarioJob(
            actor_for(policy, self.source), [], name=name, warmup=self.config.goals.warmup
        )
        play, budget = partial(self.recorder.play, self.pool), BudgetShare(self.training)
        if self.config.plays_scenarios:
            self.pool.decisions_to_come = lambda: budget.decisions * (1 - budget.progress)
        batches = BatchPlayer(play, self.pool.local, self.criterion, probe, self.config.seed)
        batches.begin(budget.decisions)
        return batches

    def refuse_unknown_goals(self) -> None:
        def play(number: int) -> list[Outcome]:
            if not (self.config.factory.can_reopen and self.can_play):
                return []
            seeds = scenario_seeds(self.config.seed, range(number, number + 1), "goals")
            actors = [*self.evaluator.baselines.values(), actor_for("random", self.source)]
            most = min(BudgetShare(self.training).decisions, _LONGEST_LOOK)
            jobs = [
                ScenarioJob(each, seeds, most_decisions=most, is_final=False) for each in actors
            ]
            return [outcome for (outcome,) in self.pool.play(jobs)]

        self.config.goals.refuse_unknown(self.source.metadata, play)

    @property
    def problem(self) -> Problem:
        """With an objective that nothing has been told yet."""
        config, source = self.config, self.source
        objective = objective_for(self.header.objective, self.header.gamma)
        spaces = source.observation_space, source.action_space
        return Problem(
            *spaces, objective, source.copies, config.device, config.encoder, config.memory
        )

    def new_learner(
        self, kind: type[Learner], settings: Settings, name: str = "", *, is_warm: bool
    ) -> Learner:
        """Learners of different `name` draw different numbers."""
        config, problem = self.config, self.problem
        if config.is_portfolio and self.client is None:
            problem = replace(problem, copies=config.envs_for(kind))
        if self.client is not None:
            problem = replace(problem, workers=len(self.client.nthreads()) or 1)
        rng = np.random.default_rng(self.seed_for(name) if name else config.seed)

        def build(own: Problem) -> Learner:
            learner = kind(own, settings, rng)
            if not hasattr(learner, "actor"):
                raise SojournError(f"{name_of(kind)}.__init__() must call super().__init__() first")
            learner.has_head_start = is_warm
            return learner

        return learner_for(replace(problem, seed=self.seed_for(f"weights{name}")), kind, build)

    def turn_to(self, learner: Learner) -> None:
        """Make it the one that collects, is saved and is watched."""
        self.training.actor = checked_actor(kind_of(learner), learner.actor, learner.problem)
        self.training.learner, learner.objective.warmup = learner, self.config.goals.warmup

    def seed_for(self, purpose: str | int) -> int:
        return derived_seed(self.config.seed, purpose)


def derived_seed(seed: int, purpose: str | int) -> int:
    """Unrelated seeds for each purpose, so that runs with seeds 0 and 1 share no environment."""
    key = int.from_bytes(str(purpose).encode())
    return int(np.random.SeedSequence([seed, key]).generate_state(1)[0] >> 2)
