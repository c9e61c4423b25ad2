"""The smallest tree that does about as well as the policy, found by playing trees."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sojourn.analysis.explaining.examples import Examples
from sojourn.analysis.explaining.tree import Tree, count_leaves
from sojourn.core.actor import Actor
from sojourn.core.errors import InputError
from sojourn.core.estimate import Estimate
from sojourn.core.nested import Array
from sojourn.scenarios.criterion import Criterion
from sojourn.scenarios.figures import Figures
from sojourn.scenarios.intervals import estimate_mean
from sojourn.scenarios.jobs import ScenarioJob
from sojourn.scenarios.pool import ScenarioPool

MAX_LEAVES = 32
_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, MAX_LEAVES)
_ROUNDS = 2  # of fitting and visiting, for each size
_VISITS_KEPT = 3  # those of much smaller trees lead to states that no longer matter
_MOST_LOST_SCENARIOS = 0.1

Fit: TypeAlias = Callable[[Examples, int], Tree]


class Trial(NamedTuple):
    tree: Any  # or a formula
    fitness: Array  # in each scenario, higher being better; all NaN if the tree is of no use
    shortfall: float  # how much further it is from keeping the limits than the policy is

    @property
    def mean_fitness(self) -> float:
        return float(np.fmax(estimate_mean(self.fitness).mean, -math.inf))


class TreeScorer:
    """Plays actors on the scenarios of `job`, whose own actor is the policy."""

    def __init__(
        self,
        pool: ScenarioPool,
        job: ScenarioJob,
        criterion: Criterion,
        random: Actor,
        tolerance: float,
    ) -> None:
        self._pool, self._criterion = pool, criterion
        (outcomes,) = pool.play([job])
        criterion.refuse_unknown(figures := Figures([outcomes]))
        self._outcomes, self.policy_fitness = outcomes, criterion.samples(figures)[0]
        if np.isnan(self.policy_fitness).all():
            raise InputError(
                f"{criterion.column} is NaN in every scenario, so it cannot judge a tree"
            )
        # A poor tree may walk in circles, and never end its episode.
        self.most_decisions = 2000 + 20 * max(outcome.decisions for outcome in outcomes)
        self._job = replace(job, name="a tree", most_decisions=self.most_decisions)
        self.lead_over_random = estimate_mean(
            self.policy_fitness - self.trial(None, random).fitness
        )
        # A measure's level says little if it has a large fixed part, and the lead over chance says
        # little if chance is ruinous.
        scale = np.fmin(abs(np.nanmean(self.policy_fitness)), abs(self.lead_over_random.mean))
        self.allowed_loss = tolerance * float(scale)

    def trial(self, tree: Any, actor: Actor) -> Trial:
        (outcomes,) = self._pool.play([replace(self._job, actor=actor)])
        figures = Figures([self._outcomes, outcomes])
        is_endless = any(2 * each.decisions >= self.most_decisions for each in outcomes)
        # A tree that serves nobody records no wait, and must not win by that.
        policy_fails, fails = figures.failures(self._criterion.column)
        is_useless = is_endless or fails[~policy_fails].mean() > _MOST_LOST_SCENARIOS
        samples = (
            np.full(len(outcomes), np.nan) if is_useless else self._criterion.samples(figures)[1]
        )
        policys, own = np.nan_to_num(self._criterion.shortfalls(figures, at_worst=True))
        return Trial(tree, samples, max(own - policys, 0))

    def can_stand_in(self, trial: Trial) -> bool:
        return not trial.shortfall and self.is_about_as_good(trial.fitness, self.policy_fitness)

    def loss(self, trial: Trial) -> Estimate:
        return estimate_mean(self.policy_fitness - trial.fitness)

    def is_about_as_good(self, fitness: Array, others: Array) -> bool:
        return is_within(estimate_mean(others - fitness), self.allowed_loss)


def is_within(loss: Estimate, allowed: float) -> bool:
    """Give or take about one standard error, as in CART's rule for pruning."""
    return loss.mean <= allowed + (0 if math.isnan(loss.high) else (loss.high - loss.mean) / 2)


def is_unsure(loss: Estimate, allowed: float) -> bool:
    """Whether it is within what is allowed only because its interval is wide."""
    return is_within(loss, allowed) and loss.high > 3 * allowed


def sizes_up_to(most: int) -> list[int]:
    return [*(size for size in _SIZES if size < most), most]


def try_trees(
    sizes: list[int],
    examples: Examples,
    fits: list[Fit],
    visit: Callable[[Tree], Examples],
    play: Callable[[Tree], Trial],
) -> Iterator[Trial]:
    """Ever larger trees. At each size, every way to fit is played, and then the best once more.

    Each tree also learns what the policy would do in the states that the last few got into, as in
    DAgger (Ross et al., 2011). The policy itself may never go there.
    """
    visited: deque[Examples] = deque(maxlen=_VISITS_KEPT)
    tried: set[Tree] = set()
    for size in sizes:
        ways = fits
        for _ in range(_ROUNDS):
            known, played = Examples.join([examples, *visited]), []
            for fit in ways:
                if (tree := fit(known, size)) not in tried:
                    tried.add(tree)
                    played.append((trial := play(tree), fit))
                    yield trial
            if not played:
                break
            best, fit = max(played, key=lambda pair: pair[0].mean_fitness)
            ways = [fit]
            visited.append(visit(best.tree))


def choose(
    trials: Iterator[Trial], scorer: TreeScorer, size_of: Callable[[Any], int] = count_leaves
) -> tuple[Trial, list[Trial]]:
    """The first that is about as good as the policy; or else the smallest that is about as good as
    the best. Also all that were played."""
    played = []
    for trial in trials:
        played.append(trial)
        if scorer.can_stand_in(trial):
            return trial, played
    usable = [trial for trial in played if not math.isnan(scorer.loss(trial).mean)]
    if not usable:
        raise InputError(
            "no tree could stand in for the policy: each ran on without end, or left the measure "
            "unrecorded; give the episodes a time limit with --horizon, or try another --measure"
        )
    least = min(trial.shortfall for trial in usable)
    usable = [trial for trial in usable if trial.shortfall == least]
    best = min(usable, key=lambda trial: scorer.loss(trial).mean)
    close = (trial for trial in usable if scorer.is_about_as_good(trial.fitness, best.fitness))
    return min(close, key=lambda trial: (size_of(trial.tree), scorer.loss(trial).mean)), played
