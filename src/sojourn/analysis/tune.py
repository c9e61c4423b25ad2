"""`tune`: the best values for the few numbers in a user's own rule."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from sojourn.analysis.compare import compare_actors
from sojourn.analysis.comparison import Comparison
from sojourn.analysis.parameters import Parameters
from sojourn.analysis.policies import refuse_several_roles, rule_actor
from sojourn.analysis.subject import Subject, read_scenarios, read_warmup, refuse_unmeasured
from sojourn.core.actor import Actor, Population
from sojourn.core.discount import given_gamma
from sojourn.core.errors import InputError, whole_number
from sojourn.core.nested import Array
from sojourn.core.text import printable
from sojourn.progress import progress_bar
from sojourn.scenarios.batches import Batch, BatchPlayer
from sojourn.scenarios.criterion import Criterion
from sojourn.scenarios.generations import generations
from sojourn.scenarios.jobs import ScenarioJob, Watch, scenario_seeds
from sojourn.scenarios.limits import Bounds
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.player import COPIES
from sojourn.scenarios.pool import ScenarioPool
from sojourn.scenarios.prices import Prices
from sojourn.scenarios.racing import race
from sojourn.sources.loading import load_object
from sojourn.sources.options import EnvOptions
from sojourn.spaces.actors import Rule

_FIRST_SPREAD = 0.3  # of each range
_GENERATIONS = 12, 4  # at least, and for each parameter
_FINALISTS_SHARE = 0.25, 0.4  # of the decisions; and with limits, which pairing cannot help
_CHECK = 4  # trials, for the test of the limits after each generation
_NEAR_THE_LIMITS = 8  # more finalists, of the last means and of the last members each


@dataclass(frozen=True, repr=False)
class Tuning:
    """The result of `tune`. Print it for the values and the verdict.

    Attributes:
        params: the best values that were found.
        rule: your rule with those values, as `rule(obs, mask)`.
        comparison: of "tuned" with "untuned", on scenarios that had no part in the tuning.
        decisions: how many the tuning used.
    """

    params: dict[str, float]
    rule: Rule
    comparison: Comparison
    decisions: int

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value:.4g}" for name, value in self.params.items())
        return f"Tuned in {self.decisions:,} decisions: {printable(values)}\n\n{self.comparison}"


def tune(
    env: Any,
    rule: Callable[..., Any] | str,
    params: Mapping[str, tuple[float, float]],
    *,
    decisions: int = 500_000,
    scenarios: int = 100,
    warmup: float = 0,
    seed: int = 0,
    measure: str | None = None,
    at_most: Bounds | None = None,
    at_least: Bounds | None = None,
    objective: str | None = None,
    gamma: float | None = None,
    half_life: float | None = None,
    workers: int | None = None,
    cluster: Any = None,
    progress: bool | None = None,
    **options: Unpack[EnvOptions],
) -> Tuning:
    """Search a rule's parameters with CMA-ES. Each generation plays the same scenarios.

    Args:
        env: as for `train`.
        rule: `rule(obs, mask, **params)`, or "file.py:rule".
        params: the range of each, as `{"threshold": (0, 10)}`. A parameter takes whole numbers if
            its bounds and its default in the rule are all `int`. "untuned" has the rule's
            defaults, or the middle of a range where there is none.
        decisions: how many the tuning may use.
        scenarios: on how many fresh ones the result is judged, beside that budget.
        warmup: the time at the start of each scenario that does not count.
        seed: the same seed gives the same result.
        measure: what to improve. A KPI is better lower, unless you write "max:NAME". Default:
            "reward_rate" for the average objective, "discounted_return" where a gamma is stated,
            and else "score".
        at_most: limits on the means of other figures, as for `compare`.
        at_least: likewise.
        objective: as for `train`.
        gamma: as for `train`.
        half_life: as for `train`.
        workers: as for `compare`.
        cluster: or on a Dask cluster: an address, "local:N" or a `Client`.
        progress: show a bar on standard error. Default: only if that is a terminal.
        **options: the options of `train` that say how to build the env, such as `horizon`.
    """
    parameters = Parameters(load_object(rule) if isinstance(rule, str) else rule, params)
    budget, seed = whole_number("decisions", decisions), whole_number("seed", seed, minimum=0)
    seeds, warmup = scenario_seeds(seed, range(read_scenarios(scenarios))), read_warmup(warmup)
    subject = Subject(env, [], given_gamma(gamma, half_life), options)
    limits = subject.limits(at_most, at_least)
    spread = {"workers": workers, "cluster": cluster, "copies": COPIES}
    with ScenarioPool(subject.factory, subject.gamma, **spread) as pool:
        refuse_several_roles("tune", pool.local)
        criterion = subject.criterion(pool.local.metadata, measure, limits, objective)
        refuse_unmeasured(pool.local.metadata, measure, criterion)
        search = _ParameterSearch(pool, parameters, criterion, budget, seed, warmup)
        pool.decisions_to_come = lambda: budget - search.spent
        with progress_bar(progress) as show:
            best = search.best(show)
        versions = {"untuned": parameters.untuned, "tuned": best}
        actors = {name: search.actor_for(values) for name, values in versions.items()}
        job = ScenarioJob(actors["tuned"], seeds, warmup=warmup)
        comparison = compare_actors(pool, actors, job, criterion, seed, progress)
    if search.prices and comparison.status("tuned") != "broken":
        comparison.prices = search.prices.worth()
    return Tuning(best, parameters.rule_with(best), comparison, search.spent)


class _ParameterSearch:
    """CMA-ES over the rule's parameters, as a method and as its own allowance for `generations`."""

    def __init__(
        self,
        pool: ScenarioPool,
        parameters: Parameters,
        criterion: Criterion,
        budget: int,
        seed: int,
        warmup: float,
    ) -> None:
        from cmaes import CMA

        self._pool, self._parameters, self._budget = pool, parameters, budget
        self.prices: Prices | None = None
        self.spent, self.decisions = 0, (1 - _FINALISTS_SHARE[bool(criterion.limits)]) * budget
        size, cube = max(COPIES, 4 + int(3 * math.log(len(parameters)))), [[0.0, 1.0]]
        own = {"seed": scenario_seeds(seed, range(1), "cma")[0], "population_size": size}
        self._cma = CMA(parameters.start, _FIRST_SPREAD, np.array(cube * len(parameters)), **own)
        # A default may be a corner, such as "never", in which time happens not to matter.
        middle = parameters.values_at(np.full(len(parameters), 0.5))
        probe = ScenarioJob(self.actor_for(middle), [], name="the rule", warmup=warmup)
        self._batches = BatchPlayer(self._play, pool.local, criterion, probe, seed)

    @property
    def decisions_left(self) -> float:
        return self._budget - self.spent

    @property
    def progress(self) -> float:
        return self.spent / self.decisions

    @property
    def is_over(self) -> bool:
        return self.progress >= 1

    @property
    def actor(self) -> Actor:
        return self.actor_for(self._parameters.values_at(self._cma.mean.clip(0, 1)))

    def actor_for(self, *versions: Mapping[str, float]) -> Actor:
        return rule_actor(list(map(self._parameters.rule_with, versions)), self._pool.local)

    def trial_decisions(self, budget: float, members: int, progress: float) -> float:
        return budget / members / (_GENERATIONS[0] + _GENERATIONS[1] * len(self._parameters))

    def ask(self, progress: float) -> Population:
        self._points = [self._cma.ask() for _ in range(self._cma.population_size)]
        versions = list(map(self._parameters.values_at, self._points))
        return Population(list(map(self.actor_for, versions)), self.actor_for(*versions))

    def tell(self, fitness: Array, progress: float) -> None:
        if len(np.unique(fitness)) > 1:  # ties would only make it wander
            self._cma.tell(list(zip(self._points, (-fitness).tolist(), strict=True)))

    def best(self, show: Callable[[float, str], None]) -> dict[str, float]:
        """Of the untuned rule, and the late stages of CMA-ES, which wanders with the noise."""
        parameters, means = self._parameters, []
        self._batches.begin(self.decisions)
        check = _CHECK * self.trial_decisions(self.decisions, self._cma.population_size, 0)
        if self._batches.criterion.limits:
            self.prices = self._batches.first_prices(check)
        for generation in generations(self._batches, self, self, "the rule", prices=self.prices):
            leaders = [self._points[each] for each in generation.ranking[:_NEAR_THE_LIMITS]]
            if self.prices:
                self._batches.check(
                    self.actor, self.prices, Batch("check", check, self.decisions_left)
                )
            means.append(self._cma.mean.clip(0, 1))
            show(self.spent / self._budget, f"{self.spent:,} decisions")
        if not means:
            raise InputError(
                f"{self._budget:,} decisions are too few for {len(self._points)} versions of the "
                "rule to play a scenario each; raise decisions, or set a horizon"
            )
        late = [np.mean(means[-max(len(means) // part, 1) :], axis=0) for part in (2, 4, 16)]
        if self.prices:
            late = [*means[-_NEAR_THE_LIMITS:], *leaders, *late]
        versions = [parameters.untuned] * parameters.holds(parameters.untuned)
        finalists = {str(each): each for each in [*versions, *map(parameters.values_at, late)]}
        actors = {name: self.actor_for(each) for name, each in finalists.items()}
        batch = Batch("finalists", self.decisions_left, self.decisions_left, policy_name="the rule")
        result = race(self._batches, actors, batch)
        return finalists[result.ranking[0 if result.results else -1]]

    def _play(self, jobs: Sequence[ScenarioJob], watch: Watch | None) -> list[list[Outcome]]:
        results = self._pool.play(jobs, watch=watch)
        self.spent += sum(outcome.decisions for each in results for outcome in each)
        return results
