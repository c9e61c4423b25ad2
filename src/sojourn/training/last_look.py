"""A look at a finished training, for results that mean less than they seem to."""

from contextlib import closing

import numpy as np

from sojourn.core.episodes import EpisodeTotals
from sojourn.core.errors import warn
from sojourn.evaluation.evaluate import GREEDY_FALLS_SHORT, falls_far_short
from sojourn.learn.algorithms import ALGORITHMS
from sojourn.sources.collector import Collector
from sojourn.training.training import Training

_SHARE_OF_DECISIONS = 0.015
_EPISODES = 8


def warn_if_never_updated(training: Training) -> None:
    learner = training.learner
    if type(learner) in ALGORITHMS.values():  # a user's own need not tell of its updates
        warn(
            f"{training.plan.algo} made no update, so the policy is as it was: the budget ran out "
            f"after {training.decisions:,} decisions in {learner.problem.copies:,} envs, before it "
            "had enough to learn from; raise --decisions, or lower --envs"
        )


def warn_if_never_evaluated(training: Training) -> None:
    if (period := training.plan.evaluate_every) and period > training.decisions:
        warn(f"the budget ran out before the first evaluation, due after {period:,} decisions")


def warn_if_greedy_falls_short(training: Training, seed: int) -> None:
    """Play a few greedy episodes, if a small share of the decisions so far pays for three."""
    scores, allowance = np.array(training.recent_scores), _SHARE_OF_DECISIONS * training.decisions
    if len(scores) < 10 or allowance < 3 * training.decisions / training.episodes:
        return
    objective, greedy = training.learner.objective, list[float]()
    with closing(training.plan.factory.open(1)) as source:
        collector, totals = Collector(source, objective, seed), EpisodeTotals(objective.gamma)
        while allowance > 0 and len(greedy) < _EPISODES:
            batch = collector.step(training.actor)
            allowance -= max(len(batch), 1)
            greedy += totals.add(batch)["score"].tolist()
    if len(greedy) > 1 and falls_far_short(np.array(greedy), scores):
        warn(GREEDY_FALLS_SHORT.format(np.mean(greedy), scores.mean()))
