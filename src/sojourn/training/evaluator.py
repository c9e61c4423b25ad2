"""The one owner of the chosen checkpoint."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sojourn.analysis.evaluate import summarise
from sojourn.analysis.policies import actor_of
from sojourn.core.actor import Actor
from sojourn.learn.checkpoint import save_learner
from sojourn.scenarios.batches import count_scenarios
from sojourn.scenarios.criterion import Criterion
from sojourn.scenarios.jobs import ScenarioJob, scenario_seeds
from sojourn.scenarios.outcomes import MEASURES, Outcome
from sojourn.scenarios.pilot import Pilot
from sojourn.scenarios.pool import ScenarioPool
from sojourn.scenarios.results import PairedResults
from sojourn.training.budget import BudgetShare
from sojourn.training.callbacks import Callback
from sojourn.training.training import Training

EVALUATION_SCENARIOS = 20  # under evaluate_every
_EVALUATIONS = 10  # in a budget, without it
_TO_CHOOSE = 0.04, 10, 2  # as for `count`


class Kept(NamedTuple):
    """A checkpoint, as an actor that no update touches and as the bytes for the run file."""

    actor: Actor
    decisions: int
    checkpoint: bytes


class Evaluator:
    """It chooses on one fixed set of whole scenarios, which are no part of the budget.

    Attributes:
        chooses: whether evaluations choose the best checkpoint. If not, the latest is the run's
            policy, and the best goes by the scores of training.
        follows_training: whether those scores say how good the policy is.
        best: the chosen checkpoint, if evaluations or a portfolio have chosen one.
        holds_a_start: whether that is the policy of `init`, which only a clear gain replaces.
    """

    def __init__(
        self,
        training: Training,
        callbacks: Sequence[Callback],
        criterion: Criterion,
        pool: Callable[[], ScenarioPool],
    ) -> None:
        config = training.config
        self._training, self._callbacks, self._criterion = training, callbacks, criterion
        self._pool, self._config = pool, config
        self.baselines = {n: actor_of(p, pool().local) for n, p in config.against.items()}
        was_chosen = config.resumed and config.resumed.chosen_checkpoint == "best"
        self.chooses = bool(
            config.against
            or config.evaluate_every
            or config.goals.limits
            or (was_chosen and config.factory.can_reopen)
        )
        self.follows_training, self._best_score = True, -math.inf
        self.best: Kept | None = None
        self.holds_a_start = self._leaves_choosing = False
        self._outcomes: dict[str | None, list[Outcome]] = {}  # of each baseline, and of the best
        self._spent, self._length = 0, 0.0  # on choosing; and a scenario's, at most
        self._evaluated_at: int | None = None
        self._marks = 0, 0.0  # the decisions and the progress at which one was last due
        for name, actor in self.baselines.items():  # so that a faulty rule shows at once
            self._measure_length(actor, name)

    def take_up(self, best: Kept, score: float | None) -> None:
        """Go on from the best checkpoint of an earlier sitting."""
        self.best, self.holds_a_start = best, self._training.writer.header.holds_a_start
        self._best_score = -math.inf if score is None else score

    def leave_choosing(self) -> None:
        """To the caller, who is to call `choose`. Evaluations are then only those asked for."""
        self.chooses = self._leaves_choosing = True

    def snapshot(self) -> Kept:
        training = self._training
        return Kept(
            training.whole_policy().actor, training.decisions, save_learner(training.learner)
        )

    def start(self) -> None:
        self._marks = self._training.decisions, self._training.progress

    @property
    def decisions_to_go(self) -> float:
        """Until the next evaluation."""
        period = self._config.evaluate_every
        return period - self._training.decisions % period if period else math.inf

    def note_training_score(self, score: float) -> None:
        if not self.chooses and self.follows_training and score > self._best_score:
            self._best_score = score
            self._training.checkpoint("best", score)
        if not self._config.evaluate_every:
            self._stop_at_target(score)

    def note_warm_start(self, *, is_faithful: bool) -> None:
        """A faithful one is known to be good, so only a clearly better checkpoint replaces it."""
        if not self.chooses:
            return
        if self.best is None:
            self.choose(self.snapshot(), is_warm_start=is_faithful)
        else:
            self._evaluate(is_warm_start=is_faithful)

    def evaluate_if_due(self, *, has_learned: bool = True) -> None:
        training, period, (decisions, progress) = (
            self._training,
            self._config.evaluate_every,
            self._marks,
        )
        if period and training.decisions // period > decisions // period:
            self.start()
            self._report(self._evaluate())
        elif self._chooses_unasked and has_learned and training.progress < 1:
            is_due = int(training.progress * _EVALUATIONS) > int(progress * _EVALUATIONS)
            # Choosing may take as many decisions as training, and no more.
            if is_due and self._spent + _TO_CHOOSE[1] * self._scenario_length <= training.decisions:
                self.start()
                self._evaluate()

    def finish(self) -> None:
        """Give the last checkpoint its chance."""
        training = self._training
        has_had_it = self._evaluated_at == training.decisions or training.has_finished
        if self.chooses and self.best is None:
            self.choose(self.snapshot())
        elif self.chooses and not has_had_it:
            self._evaluate()

    @property
    def chosen(self) -> Kept:
        return (self.best if self.chooses else None) or self.snapshot()

    @property
    def _chooses_unasked(self) -> bool:
        return self.chooses and not (self._config.evaluate_every or self._leaves_choosing)

    def _evaluate(self, *, is_warm_start: bool = False) -> list[Outcome]:
        training, kept = self._training, self.snapshot()
        others: dict[str | None, Actor] = {**self.baselines} | (
            {None: self.best.actor} if self.best else {}
        )
        missing = {name: each for name, each in others.items() if name not in self._outcomes}
        job = ScenarioJob(
            kept.actor, self._seeds, warmup=self._config.goals.warmup, by_episodes=True
        )
        jobs = [replace(job, actor=each, name=name or job.name) for name, each in missing.items()]
        with training.off_the_clock():
            *played, outcomes = self._pool().play([*jobs, job])
        self._outcomes |= dict(zip(missing, played, strict=True))
        decisions = sum(each.decisions for each in outcomes)
        self._evaluated_at, self._spent = training.decisions, self._spent + decisions
        self._length = max(self._length, decisions / len(outcomes))
        for name in self.baselines:
            lead = self._paired(outcomes, self._outcomes[name]).difference("new", "old").mean
            training.log(f"lead_over_{name}", self._criterion.sign * lead)
        if self.best is None or self._is_better(outcomes, is_warm_start):
            self.choose(kept, outcomes, is_warm_start=is_warm_start)
        training.writer.update_header(is_evaluated=True)  # even if an earlier sitting's has won
        return outcomes

    def _is_better(self, outcomes: list[Outcome], is_warm_start: bool) -> bool:
        results = self._paired(outcomes, self._outcomes[None])
        if self.holds_a_start and not is_warm_start:
            return results.is_surely_better("new", "old")
        return results.ranking[0] == "new"

    def _paired(self, new: list[Outcome], old: list[Outcome]) -> PairedResults:
        results = PairedResults({"new": new, "old": old}, self._criterion)
        self._criterion.refuse_unknown(results.figures)
        return results

    def choose(
        self, kept: Kept, outcomes: list[Outcome] | None = None, *, is_warm_start: bool = False
    ) -> None:
        training, score = self._training, None
        self.best, self.holds_a_start = kept, is_warm_start
        self._outcomes.pop(None, None)
        if outcomes:
            self._outcomes[None] = outcomes
            score = self._paired(outcomes, outcomes).mean("new").mean
        training.writer.update_header(verdict=None)  # first, so that no kill leaves it standing
        score = None if score is None or math.isnan(score) else score
        training.writer.set_checkpoint("best", kept.decisions, score, kept.checkpoint)
        training.writer.update_header(is_evaluated=True, holds_a_start=is_warm_start)

    def _report(self, outcomes: list[Outcome]) -> None:
        training = self._training
        result = summarise(outcomes, training.learner.objective.gamma)
        for name, figure in (
            {name: getattr(result, name) for name in MEASURES} | result.kpis
        ).items():
            training.log(f"evaluation_{name}", figure.mean)
        is_average = training.learner.objective.is_average
        self._stop_at_target((result.reward_rate if is_average else result.score).mean)
        for callback in self._callbacks:
            callback.on_evaluation(training, result)

    def _stop_at_target(self, score: float) -> None:
        if self._config.stop_at is not None and score >= self._config.stop_at:
            self._training.reached_target = True
            self._training.stop()

    @cached_property
    def _seeds(self) -> list[int]:
        """Those that checkpoints are chosen on."""
        is_asked = self._config.evaluate_every
        count = EVALUATION_SCENARIOS if is_asked else self.count(*_TO_CHOOSE)
        return scenario_seeds(self._config.seed, range(count), "evaluation")

    def count(self, share: float, wanted: int, fewest: int) -> int:
        """The scenarios in this share of the budget; but as many as wanted, if it has them."""
        budget, length = BudgetShare(self._training).decisions, self._scenario_length
        return count_scenarios(
            share * budget, length, int(np.clip(budget / length, fewest, wanted))
        )

    @property
    def _scenario_length(self) -> float:
        if not self._length:
            self._measure_length(self.chosen.actor, "the policy")
        return self._length

    def _measure_length(self, actor: Actor, name: str) -> None:
        pool, probe = self._pool(), ScenarioJob(actor, [], name=name)
        pilot = Pilot(lambda jobs, _: pool.play(jobs), pool.local, probe, self._config.seed)
        pilot.look(math.inf)
        for number in itertools.count():  # until one has a decision in it
            if pilot.whole:
                break
            pilot.take_note(pilot.play(actor, range(number, number + 1), "first"))
        self._length = max(self._length, pilot.decisions)
