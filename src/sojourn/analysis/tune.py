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
from sojourn.core.actor import Actor
from sojourn.core.discount import given_gamma
from sojourn.core.errors import InputError, whole_number
from sojourn.core.text import printable
from sojourn.progress import progress_bar
from sojourn.scenarios.batches import Batch, BatchPlayer
from sojourn.scenarios.criterion import Criterion, Figures
from sojourn.scenarios.jobs import ScenarioJob, Watch, scenario_seeds
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.player import COPIES
from sojourn.scenarios.pool import ScenarioPool
from sojourn.sources.loading import load_object
from sojourn.sources.options import EnvOptions
from sojourn.spaces.actors import Rule

_FIRST_SPREAD = 0.3  # of each range
_GENERATIONS = 12, 4  # at least, and for each parameter
_FINALISTS_SHARE = 0.25  # of the decisions
_FINAL_BATCHES = 4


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
    objective: str | None = None,
    gamma: float | None = None,
    half_life: float | None = None,
    workers: int = 0,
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
        warmup: the time at the start of each of those that does not count.
        seed: the same seed gives the same result.
        measure: what to improve. A KPI is better lower, unless you write "max:NAME". Default:
            "reward_rate" for the average objective, "discounted_return" where a gamma is stated,
            and else "score".
        objective: as for `train`.
        gamma: as for `train`.
        half_life: as for `train`.
        workers: play in this many subprocesses.
        cluster: or on a Dask cluster: an address, "local:N" or a `Client`.
        progress: show a bar on standard error. Default: only if that is a terminal.
        **options: the options of `train` that say how to build the env, such as `horizon`.
    """
    parameters = Parameters(load_object(rule) if isinstance(rule, str) else rule, params)
    budget, seed = whole_number("decisions", decisions), whole_number("seed", seed, minimum=0)
    seeds, warmup = scenario_seeds(seed, range(read_scenarios(scenarios))), read_warmup(warmup)
    subject = Subject(env, [], given_gamma(gamma, half_life), options)
    spread = {"workers": workers, "cluster": cluster, "copies": COPIES}
    with ScenarioPool(subject.factory, subject.gamma, **spread) as pool:
        refuse_several_roles("tune", pool.local)
        criterion = subject.criterion(pool.local.metadata, measure, objective)
        refuse_unmeasured(pool.local.metadata, measure, criterion)
        search = _ParameterSearch(pool, parameters, criterion, budget, seed)
        with progress_bar(progress) as show:
            best = search.best_of(search.finalists(show))
        versions = {"untuned": parameters.untuned, "tuned": best}
        actors = {name: search.actor_for([values]) for name, values in versions.items()}
        job = ScenarioJob(actors["tuned"], seeds, warmup=warmup)
        comparison = compare_actors(pool, actors, job, criterion, seed, progress)
    return Tuning(best, parameters.rule_with(best), comparison, search.decisions)


class _ParameterSearch:
    def __init__(
        self,
        pool: ScenarioPool,
        parameters: Parameters,
        criterion: Criterion,
        budget: int,
        seed: int,
    ) -> None:
        self._pool, self._parameters, self._budget, self._seed = pool, parameters, budget, seed
        self.decisions = 0
        # A default may be a corner, such as "never", in which time happens not to matter.
        middle = parameters.values_at(np.full(len(parameters), 0.5))
        probe = ScenarioJob(self.actor_for([middle]), [], name="the rule")
        self._batches = BatchPlayer(self._play, pool.local, criterion, probe, seed)

    def actor_for(self, versions: Sequence[Mapping[str, float]]) -> Actor:
        rules = list(map(self._parameters.rule_with, versions))
        return rule_actor(rules, self._pool.local)

    def finalists(self, show: Callable[[float, str], None]) -> list[dict[str, float]]:
        """The untuned rule, and the late stages of CMA-ES, which wanders with the noise."""
        from cmaes import CMA

        parameters, batches, count = self._parameters, self._batches, len(self._parameters)
        size, cube = max(COPIES, 4 + int(3 * math.log(count))), np.tile([0.0, 1.0], (count, 1))
        (seed,) = scenario_seeds(self._seed, range(1), "cma")
        cma = CMA(parameters.start, _FIRST_SPREAD, cube, seed=seed, population_size=size)
        budget = (1 - _FINALISTS_SHARE) * self._budget
        trial = budget / size / (_GENERATIONS[0] + _GENERATIONS[1] * count)
        means, has_looked_again = [], False
        batches.begin(budget)
        batches.prepare(self._batch(trial))
        while self.decisions < budget:
            points = [cma.ask() for _ in range(size)]
            actor = self.actor_for(list(map(parameters.values_at, points)))
            fitness = batches.fitness(actor, size, self._batch(trial))
            if batches.ran_short:
                break
            if len(np.unique(fitness)) > 1:  # ties would only make it wander
                cma.tell(list(zip(points, (-fitness).tolist(), strict=True)))
            means.append(cma.mean.clip(0, 1))
            if self.decisions > budget / 3 and not has_looked_again:
                has_looked_again = True
                batches.look_again(self.actor_for([parameters.values_at(means[-1])]))
            show(self.decisions / self._budget, f"{self.decisions:,} decisions")
        if not means:
            raise InputError(
                f"{self._budget:,} decisions are too few for {size} versions of the rule to "
                "play a scenario each; raise decisions, or set a horizon"
            )
        late = [np.mean(means[-max(len(means) // part, 1) :], axis=0) for part in (2, 4, 16)]
        versions = [parameters.untuned] * parameters.holds(parameters.untuned)
        versions += map(parameters.values_at, late)
        return [each for i, each in enumerate(versions) if each not in versions[:i]]

    def best_of(self, finalists: list[dict[str, float]]) -> dict[str, float]:
        """By several batches, so that one which overruns the budget loses only itself."""
        trial = 0.9 * (self._budget - self.decisions) / len(finalists) / _FINAL_BATCHES
        actor, outcomes = self.actor_for(finalists), [list[Outcome]() for _ in finalists]
        for _ in range(_FINAL_BATCHES):
            if len(finalists) == 1 or trial < 1 or self.decisions >= self._budget:
                break
            played = self._batches.play([actor], self._batch(trial), len(finalists))
            if self._batches.ran_short:
                break
            outcomes = [before + more for before, more in zip(outcomes, played, strict=True)]
        if not outcomes[0]:
            return finalists[-1]  # for the verdict to judge against the untuned rule
        return finalists[int(self._batches.criterion.fitness(Figures(outcomes)).argmax())]

    def _batch(self, decisions: float) -> Batch:
        return Batch("tune", decisions, self._budget - self.decisions, policy_name="the rule")

    def _play(self, jobs: Sequence[ScenarioJob], watch: Watch | None) -> list[list[Outcome]]:
        results = self._pool.play(jobs, watch=watch)
        self.decisions += sum(outcome.decisions for each in results for outcome in each)
        return results
