"""What a training reports as it goes, and the best checkpoint and early stop that follow it."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from numbers import Real

from sojourn.analysis.evaluate import summarise
from sojourn.core.errors import ContractError
from sojourn.learn.checkpoint import Diverged
from sojourn.learn.search import Search
from sojourn.learn.team import kind_of
from sojourn.scenarios.outcomes import MEASURES
from sojourn.scenarios.player import ScenarioJob, scenario_seeds
from sojourn.scenarios.pool import ScenarioPool
from sojourn.training.callbacks import Callback
from sojourn.training.training import Training

DECISIONS_BETWEEN_REPORTS = 2000
EVALUATION_EPISODES = 20
COMPARISONS = 10  # in a budget, without evaluate_every
_LEAST_EPISODES = 10  # the mean of fewer is too noisy to set a mark or to stop at
_LEAST_DECISIONS = 10_000  # likewise, for a rate


class Reports:
    """The best checkpoint follows `compare` if there is one, else evaluations, else training.

    Attributes:
        best_score: that of the best checkpoint.
        follows_training: whether the scores of training say how good the policy is.
        compare: compares the policy with its rivals, and sees to the best checkpoint.
        keeps_best: whether it is for these reports to replace the best checkpoint.
    """

    def __init__(self, training: Training, callbacks: Sequence[Callback]) -> None:
        self._training, self._callbacks = training, callbacks
        self.best_score, self.follows_training, self.keeps_best = -math.inf, True, True
        self.compare: Callable[[], None] | None = None
        self._figures: dict[str, list[float]] = defaultdict(list)
        self.updates = 0

    def start(self) -> None:
        training = self._training
        self._next_report = training.decisions + DECISIONS_BETWEEN_REPORTS
        self._evaluated_at, self._compared_at = training.decisions, training.progress

    @property
    def decisions_to_go(self) -> float:
        """Until the next evaluation."""
        period = self._training.config.evaluate_every
        return period - self._training.decisions % period if period else math.inf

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

    def evaluate_if_due(self, *, has_learned: bool = True) -> None:
        training, period = self._training, self._training.config.evaluate_every
        if period:
            if is_due := training.decisions // period > self._evaluated_at // period:
                self._evaluate()
        elif is_due := has_learned and bool(self.compare):
            is_due = int(training.progress * COMPARISONS) > int(self._compared_at * COMPARISONS)
        if is_due and self.compare and training.progress < 1:  # the last comes with the verdict
            self._compared_at = training.progress
            self.compare()

    def finish(self) -> None:
        if self._figures:
            self._report()

    def _take(self, figures: Mapping[str, float]) -> None:
        training = self._training
        if not isinstance(figures, Mapping) or not all(
            isinstance(name, str) and isinstance(value, Real) for name, value in figures.items()
        ):
            raise ContractError(
                f"{training.config.algo}.learn() must return None or a dict of plain numbers, "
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
        is_known = len(training.recent_scores) >= _LEAST_EPISODES
        if training.learner.objective.is_average:
            score, is_known = training.recent_rate, training.decisions >= _LEAST_DECISIONS
            metrics |= {} if score is None else {"reward_rate": score}
        if score is not None and is_known and not training.config.evaluate_every:
            # A search's members are not its policy, and their scenarios differ in length.
            is_own = self.follows_training and not issubclass(kind_of(training.learner), Search)
            self._judge(score, is_own)
        training.writer.add_metrics(training.decisions, training.seconds, metrics)
        for callback in self._callbacks:
            callback.on_report(training, dict(metrics))

    def _evaluate(self) -> None:
        """Always on the same episodes, so that two results differ only by the policy."""
        training, self._evaluated_at = self._training, self._training.decisions
        config, actor = training.config, training.whole_policy().actor
        gamma = training.learner.objective.gamma
        with training.off_the_clock(), ScenarioPool(config.factory, gamma) as pool:
            seeds = scenario_seeds(config.seed, range(EVALUATION_EPISODES), "evaluation")
            result = summarise(pool.play(ScenarioJob(actor, seeds)), gamma)
        for name, figure in (
            {name: getattr(result, name) for name in MEASURES} | result.kpis
        ).items():
            training.log(f"evaluation_{name}", figure.mean)
        is_average = training.learner.objective.is_average
        self._judge((result.reward_rate if is_average else result.score).mean)
        for callback in self._callbacks:
            callback.on_evaluation(training, result)

    def _judge(self, score: float, is_of_policy: bool = True) -> None:
        training = self._training
        if is_of_policy and self.keeps_best and score > self.best_score:
            self.best_score = score
            training.checkpoint("best", score)
        if training.config.stop_at is not None and score >= training.config.stop_at:
            training.reached_target = True
            training.stop()
