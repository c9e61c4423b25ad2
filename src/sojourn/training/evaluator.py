"""The one owner of the chosen checkpoint, and of the verdict on it."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from sojourn.analysis.compare import compare_actors
from sojourn.analysis.comparison import Comparison
from sojourn.analysis.evaluate import summarise
from sojourn.analysis.policies import actor_of
from sojourn.analysis.verdicts import sentence_on
from sojourn.core.actor import Actor
from sojourn.core.errors import warn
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
# Each is a share of the budget and the scenarios that are wanted at least, if the budget has them.
_TO_CHOOSE, _TO_JUDGE = (0.04, 10), (0.2, 20)
_FEWEST_TO_CHOOSE, _FEWEST_TO_JUDGE = 2, 6


class Evaluator:
    """Its scenarios are whole, are no part of the budget, and teach nothing.

    Checkpoints are chosen on one fixed set of them, and the verdict comes from another.

    Attributes:
        chooses: whether evaluations choose the best checkpoint. If not, the latest is the run's
            policy, and the best goes by the scores of training.
        follows_training: whether those scores say how good the policy is.
        verdict_outcomes: those of the chosen checkpoint, once there is a verdict.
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
        self._baselines = {n: actor_of(p, pool().local) for n, p in config.against.items()}
        was_chosen = config.resumed and config.resumed.chosen_checkpoint == "best"
        self.chooses = bool(
            config.against or config.evaluate_every or (was_chosen and config.factory.can_reopen)
        )
        self.follows_training, self._best_score = True, -math.inf
        self.verdict_outcomes: Sequence[Outcome] = []
        self._best: Actor | None = None
        self._best_at, self._is_warm_start = 0, False
        self._outcomes: dict[str | None, list[Outcome]] = {}  # of each baseline, and of the best
        self._spent, self._length = 0, 0.0  # on choosing; and a scenario's, at most
        self._evaluated_at: int | None = None
        self._marks = 0, 0.0  # the decisions and the progress at which one was last due
        for name, actor in self._baselines.items():  # so that a faulty rule shows at once
            self._measure_length(actor, name)

    def take_up(self, best: Actor, decisions: int, score: float | None) -> None:
        """Go on from the best checkpoint of an earlier sitting."""
        self._best, self._best_at = best, decisions
        self._is_warm_start = self._training.writer.header.init is not None
        self._best_score = -math.inf if score is None else score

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

    def note_warm_start(self) -> None:
        """It is known to be good, so only a checkpoint that is clearly better replaces it."""
        if not self.chooses:
            return
        if self._best is None:
            self._choose(self._training.whole_policy().actor, None, is_warm_start=True)
        else:
            self._evaluate(is_warm_start=True)

    def evaluate_if_due(self, *, has_learned: bool = True) -> None:
        training, period, (decisions, progress) = (
            self._training,
            self._config.evaluate_every,
            self._marks,
        )
        if period and training.decisions // period > decisions // period:
            self.start()
            self._report(self._evaluate())
        elif not period and self.chooses and has_learned and training.progress < 1:
            is_due = int(training.progress * _EVALUATIONS) > int(progress * _EVALUATIONS)
            # Choosing may take as many decisions as training, and no more.
            if is_due and self._spent + _TO_CHOOSE[1] * self._scenario_length <= training.decisions:
                self.start()
                self._evaluate()

    def finish(self, *, has_chosen: bool) -> None:
        """Give the last checkpoint its chance, and judge the chosen one against the baselines."""
        training = self._training
        if self.chooses and not has_chosen and self._evaluated_at != training.decisions:
            if self._best is None:
                self._choose(training.whole_policy().actor, None)
            else:
                self._evaluate()
        if self._baselines:
            with training.off_the_clock():
                self._give_verdict()

    @property
    def chosen(self) -> Actor:
        best = self._best if self.chooses else None
        return best or self._training.whole_policy().actor

    def _evaluate(self, *, is_warm_start: bool = False) -> list[Outcome]:
        training, actor = self._training, self._training.whole_policy().actor
        others: dict[str | None, Actor] = {**self._baselines} | (
            {None: self._best} if self._best else {}
        )
        missing = {name: each for name, each in others.items() if name not in self._outcomes}
        jobs = [
            ScenarioJob(each, self._seeds, name=name or "the policy")
            for name, each in missing.items()
        ]
        with training.off_the_clock():
            *played, outcomes = self._pool().play([*jobs, ScenarioJob(actor, self._seeds)])
        self._outcomes |= dict(zip(missing, played, strict=True))
        decisions = sum(each.decisions for each in outcomes)
        self._evaluated_at, self._spent = training.decisions, self._spent + decisions
        self._length = max(self._length, decisions / len(outcomes))
        for name in self._baselines:
            lead = self._paired(outcomes, self._outcomes[name]).difference("new", "old").mean
            training.log(f"lead_over_{name}", self._criterion.sign * lead)
        if self._best is None or self._is_better(outcomes, is_warm_start):
            self._choose(actor, outcomes, is_warm_start=is_warm_start)
        training.writer.update_header(is_evaluated=True)  # even if an earlier sitting's has won
        return outcomes

    def _is_better(self, outcomes: list[Outcome], is_warm_start: bool) -> bool:
        results = self._paired(outcomes, self._outcomes[None])
        if self._is_warm_start and not is_warm_start:
            return results.is_surely_better("new", "old")
        return results.ranking[0] == "new"

    def _paired(self, new: list[Outcome], old: list[Outcome]) -> PairedResults:
        results = PairedResults({"new": new, "old": old}, self._criterion)
        self._criterion.refuse_unknown(results.figures)
        return results

    def _choose(
        self, actor: Actor, outcomes: list[Outcome] | None, *, is_warm_start: bool = False
    ) -> None:
        training, score = self._training, None
        self._best, self._best_at, self._is_warm_start = actor, training.decisions, is_warm_start
        self._outcomes.pop(None, None)
        if outcomes:
            self._outcomes[None] = outcomes
            score = self._paired(outcomes, outcomes).mean("new").mean
        training.writer.update_header(verdict=None)  # first, so that no kill leaves it standing
        training.checkpoint("best", None if score is None or math.isnan(score) else score)
        training.writer.update_header(is_evaluated=True)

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

    def _give_verdict(self) -> None:
        training, seed = self._training, self._config.seed
        ours = next(n for n in ("the learned policy", "the new policy") if n not in self._baselines)
        numbers = range(self._count(*_TO_JUDGE, _FEWEST_TO_JUDGE))
        job = ScenarioJob(
            self.chosen, scenario_seeds(seed, numbers, f"verdict {training.decisions}")
        )
        actors = {ours: job.actor} | self._baselines
        result = compare_actors(
            self._pool(), actors, job, self._criterion, seed, with_timelines=False
        )
        story = " ".join(sentence_on(result, ours, name) for name in self._baselines)
        verdict = (
            f"On {len(numbers):,} fresh scenarios of {result.setup}, with the checkpoint at "
            f"{self._best_at:,} decisions: {story.replace(f'. {ours}', f'. {ours.capitalize()}')}"
        )
        if ahead := [name for name in self._baselines if result.is_ahead(name, ours)]:
            verdict = f"Training lost to {' and '.join(ahead)}. {verdict} {self._advice(result)}"
            warn(verdict)
        self.verdict_outcomes = result.outcomes[ours]
        training.writer.update_header(verdict=verdict)
        training.record_event("verdict", result.to_data() | {"checkpoint": self._best_at})

    def _advice(self, result: Comparison) -> str:
        training = self._training
        is_endless = result.criterion.column == "score" and not training.has_terminated
        ideas = {
            'algo="auto"': not self._config.is_auto,
            'objective="average"': is_endless,
            "init= with the policy that won": training.writer.header.init is None,
            "more decisions": True,
        }
        tries = ", ".join(idea for idea, applies in ideas.items() if applies)
        return f"Try {tries}, and check that the observation holds all that it looks at."

    @cached_property
    def _seeds(self) -> list[int]:
        """Those that checkpoints are chosen on."""
        is_asked = self._config.evaluate_every
        count = EVALUATION_SCENARIOS if is_asked else self._count(*_TO_CHOOSE, _FEWEST_TO_CHOOSE)
        return scenario_seeds(self._config.seed, range(count), "evaluation")

    def _count(self, share: float, wanted: int, fewest: int) -> int:
        budget, length = BudgetShare(self._training).decisions, self._scenario_length
        return count_scenarios(
            share * budget, length, int(np.clip(budget / length, fewest, wanted))
        )

    @property
    def _scenario_length(self) -> float:
        if not self._length:
            self._measure_length(self.chosen, "the policy")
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
