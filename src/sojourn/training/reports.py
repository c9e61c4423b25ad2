"""What a training reports as it goes, and the best checkpoint and early stop that follow it."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from numbers import Real

from sojourn.core.errors import ContractError
from sojourn.evaluation.evaluate import summarise
from sojourn.evaluation.outcomes import MEASURES
from sojourn.evaluation.players import Players
from sojourn.evaluation.scenarios import Play, scenario_seeds
from sojourn.learn.checkpoint import Diverged
from sojourn.training.callbacks import Callback
from sojourn.training.training import Training

DECISIONS_BETWEEN_REPORTS = 2000
EVALUATION_EPISODES = 20
_LEAST_EPISODES = 10  # the mean of fewer is too noisy to set a mark or to stop at


class Reports:
    def __init__(
        self, training: Training, callbacks: Sequence[Callback], best_score: float
    ) -> None:
        self._training, self._callbacks = training, callbacks
        self._best_score = best_score
        self._figures: dict[str, list[float]] = defaultdict(list)
        self._next_report = training.decisions + DECISIONS_BETWEEN_REPORTS
        self._evaluated_at, self.updates = training.decisions, 0

    def after_learning(self, figures: Mapping[str, float] | None) -> None:
        """Reports follow an update, unless the learner is long in making or telling of one."""
        training = self._training
        if figures is not None:
            self.updates += 1
            self._take(figures)
        if training.decisions >= self._next_report and (
            figures is not None
            or training.decisions >= self._next_report + 2 * training.learner.rollout_size
        ):
            self._report()
        period = training.plan.evaluate_every
        if period and training.decisions // period > self._evaluated_at // period:
            self._evaluate()

    def finish(self) -> None:
        if self._figures:
            self._report()

    def _take(self, figures: Mapping[str, float]) -> None:
        training = self._training
        if not isinstance(figures, Mapping) or not all(
            isinstance(name, str) and isinstance(value, Real) for name, value in figures.items()
        ):
            raise ContractError(
                f"{training.plan.algo}.learn() must return None or a dict of plain numbers, "
                f"not {figures!r}"
            )
        if "loss" in figures:
            if not math.isfinite(figures["loss"]):
                raise Diverged("the loss is not finite")
            training.writer.add_losses([float(figures["loss"])])
        for name, value in figures.items():
            self._figures[name].append(float(value))

    def _report(self) -> None:
        training, figures, self._figures = self._training, self._figures, defaultdict(list)
        # Further apart as the run grows, so that the table of metrics stays small.
        gap = max(DECISIONS_BETWEEN_REPORTS, training.decisions // 200)
        self._next_report = training.decisions + gap
        metrics = {name: sum(values) / len(values) for name, values in figures.items()}
        if (score := training.recent_score) is not None:
            metrics["score"] = score
            if not training.plan.evaluate_every and len(training.recent_scores) >= _LEAST_EPISODES:
                self._judge(score)
        training.writer.add_metrics(training.decisions, training.seconds, metrics)
        for callback in self._callbacks:
            callback.on_report(training, dict(metrics))

    def _evaluate(self) -> None:
        """Always on the same episodes, so that two results differ only by the policy."""
        training, self._evaluated_at = self._training, self._training.decisions
        plan, actor = training.plan, training.policy().actor
        gamma = training.learner.objective.gamma
        with training.paused(), Players(plan.factory, gamma) as players:
            seeds = scenario_seeds(plan.seed, range(EVALUATION_EPISODES), "evaluation")
            result = summarise(players.play(Play(actor, seeds)), gamma)
        for name, figure in (
            {name: getattr(result, name) for name in MEASURES} | result.kpis
        ).items():
            training.log(f"evaluation_{name}", figure.mean)
        self._judge(result.score.mean)
        for callback in self._callbacks:
            callback.on_evaluation(training, result)

    def _judge(self, score: float) -> None:
        training = self._training
        if score > self._best_score:
            self._best_score = score
            training.checkpoint("best", score)
        if training.plan.stop_at is not None and score >= training.plan.stop_at:
            training.reached_target = True
            training.stop()
