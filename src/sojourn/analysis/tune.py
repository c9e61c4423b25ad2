"""`tune`: the best values for the few numbers in a user's own rule."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, Unpack

import numpy as np

from sojourn.analysis.compare import compare_actors, count_scenarios, read_warmup
from sojourn.analysis.comparison import Comparison
from sojourn.analysis.policies import problem_of, refuse_several_roles
from sojourn.core.discount import given_gamma
from sojourn.core.errors import InputError, whole_number
from sojourn.core.nested import Array
from sojourn.core.objective import choose_objective
from sojourn.core.text import printable
from sojourn.progress import progress_bar
from sojourn.scenarios.batches import Contest, Round
from sojourn.scenarios.outcomes import Criterion, Outcome
from sojourn.scenarios.player import COPIES, ScenarioJob, scenario_seeds
from sojourn.scenarios.pool import ScenarioPool
from sojourn.sources.loading import load_object
from sojourn.sources.options import EnvOptions
from sojourn.spaces.actors import Rule, RuleActor
from sojourn.spaces.structure import Space

MAX_PARAMS = 100
_FIRST_SPREAD = 0.3  # of each range
_GENERATIONS = 12, 4  # at least, and for each parameter
_FINALISTS_SHARE = 0.25  # of the decisions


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
    ranges = _Ranges(load_object(rule) if isinstance(rule, str) else rule, params)
    budget, seed = whole_number("decisions", decisions), whole_number("seed", seed, minimum=0)
    seeds, warmup = scenario_seeds(seed, range(count_scenarios(scenarios))), read_warmup(warmup)
    factory, gamma = problem_of(env, [], given_gamma(gamma, half_life), options)
    with ScenarioPool(factory, gamma, workers=workers, cluster=cluster, copies=COPIES) as pool:
        refuse_several_roles("tune", pool.local)
        declared, space = pool.local.metadata, pool.local.action_space
        objective = choose_objective(objective, gamma is not None, declared.get("objective"))
        is_stated = gamma is not None or declared.get("gamma") is not None
        criterion = Criterion.for_learning(measure, objective, is_stated)
        search = _Search(pool, ranges, criterion, budget, seed)
        best = search.run(progress)
        rules = {"untuned": ranges.rule_with(ranges.untuned), "tuned": ranges.rule_with(best)}
        actors = {name: RuleActor(each, space) for name, each in rules.items()}
        play = ScenarioJob(actors["tuned"], seeds, warmup=warmup)
        comparison = compare_actors(pool, actors, play, criterion, seed, progress)
    return Tuning(best, rules["tuned"], comparison, search.decisions)


class _Ranges:
    """Between the rule's parameters and points of the unit cube."""

    def __init__(self, rule: Any, params: object) -> None:
        if not callable(rule):
            raise InputError(f"rule must be callable as rule(obs, mask, **params), not {rule!r}")
        if not isinstance(params, Mapping) or not 0 < len(params) <= MAX_PARAMS:
            raise InputError(
                f'params must be a dict of 1 to {MAX_PARAMS} ranges, such as {{"k": (0, 5)}}'
            )
        self._rule, self._bounds = rule, {name: _range(name, params[name]) for name in params}
        signature = inspect.signature(rule)
        try:
            signature.bind(None, None, **self._bounds)
        except TypeError as error:
            call = f"rule(obs, mask, {', '.join(f'{name}=...' for name in params)})"
            raise InputError(f"the rule cannot be called as {call}: {error}") from None
        defaults: dict[str, Any] = {
            name: parameter.default
            for name, parameter in signature.parameters.items()
            if name in params and isinstance(parameter.default, Real)
        }
        self._whole = {
            name
            for name, bounds in self._bounds.items()
            if all(isinstance(each, Integral) for each in (*bounds, defaults.get(name)))
        }
        self.untuned = self.values_at(np.full(len(params), 0.5)) | defaults

    def __len__(self) -> int:
        return len(self._bounds)

    def values_at(self, point: Array) -> dict[str, float]:
        values = {}
        for (name, (low, high)), share in zip(self._bounds.items(), point.tolist(), strict=True):
            whole = min(low + math.floor(share * (high - low + 1)), high)
            values[name] = whole if name in self._whole else low + share * (high - low)
        return values

    def holds(self, values: Mapping[str, float]) -> bool:
        return all(low <= values[name] <= high for name, (low, high) in self._bounds.items())

    def rule_with(self, values: Mapping[str, float]) -> Rule:
        return partial(self._rule, **values)


def _range(name: object, given: Any) -> tuple[float, float]:
    is_pair = isinstance(given, list | tuple) and len(given) == 2
    if not (is_pair and all(isinstance(each, Real) and math.isfinite(each) for each in given)):
        raise InputError(f"the range of {name} must be two finite numbers, not {given!r}")
    if given[0] >= given[1]:
        raise InputError(f"the range of {name} must go from low to high, not {given!r}")
    return given[0], given[1]


class _Rules(RuleActor):
    """Streams take the rules in turn."""

    def __init__(self, rules: Sequence[Rule], action_space: Space) -> None:
        super().__init__(rules[0], action_space)
        self._rules = rules

    def action_for(self, stream: int, obs: Any, mask: Any) -> Any:
        return self._rules[stream % len(self._rules)](obs, mask)


class _Search:
    def __init__(
        self, pool: ScenarioPool, ranges: _Ranges, criterion: Criterion, budget: int, seed: int
    ):
        self._pool, self._ranges, self._budget, self._seed = pool, ranges, budget, seed
        self._contest = Contest(self._play, criterion, pool.local.gamma, seed)
        self.decisions = 0

    def run(self, progress: bool | None) -> dict[str, float]:
        from cmaes import CMA

        count, ranges = len(self._ranges), self._ranges
        size = max(COPIES, 4 + int(3 * math.log(count)))
        cube = np.tile([0.0, 1.0], (count, 1))
        cma = CMA(np.full(count, 0.5), _FIRST_SPREAD, cube, seed=self._seed, population_size=size)
        budget = (1 - _FINALISTS_SHARE) * self._budget
        trial = budget / size / (_GENERATIONS[0] + _GENERATIONS[1] * count)
        means = []
        with progress_bar(progress) as show:
            while self.decisions < budget:
                points = [cma.ask() for _ in range(size)]
                merits = self._merits(list(map(ranges.values_at, points)), trial)
                if self._contest.ran_short:
                    break
                cma.tell(list(zip(points, (-merits).tolist(), strict=True)))
                means.append(cma.mean.clip(0, 1))
                show(self.decisions / self._budget, f"{self.decisions:,} decisions")
            if not means:
                raise InputError(
                    f"{self._budget:,} decisions are too few for {size} versions of the rule to "
                    "play a scenario each; raise decisions, or set a horizon"
                )
            # The search wanders with the noise, so a longer trial settles between its late stages.
            late = [np.mean(means[-max(len(means) // part, 1) :], axis=0) for part in (2, 4, 16)]
            untuned = [ranges.untuned] * ranges.holds(ranges.untuned)
            return self._best_of([*map(ranges.values_at, late), *untuned])

    def _best_of(self, finalists: list[dict[str, float]]) -> dict[str, float]:
        finalists = [each for i, each in enumerate(finalists) if each not in finalists[:i]]
        trial = 0.8 * (self._budget - self.decisions) / len(finalists)
        if len(finalists) == 1 or trial < 1:
            return finalists[0]
        merits = self._merits(finalists, trial)
        return finalists[0 if self._contest.ran_short else int(merits.argmax())]

    def _merits(self, values: list[dict[str, float]], trial: float) -> Array:
        rules, space = list(map(self._ranges.rule_with, values)), self._pool.local.action_space
        left = self._budget - self.decisions
        merits = self._contest.merits(
            lambda members: _Rules([rules[each] for each in members], space),
            len(rules),
            Round(f"tune {self.decisions}", trial, left, self._pool.count, player="the rule"),
        )
        return np.nan_to_num(merits, nan=-1e30, neginf=-1e30, posinf=1e30)

    def _play(self, plays: Sequence[ScenarioJob], _: object) -> list[list[Outcome]]:
        results = list(self._pool.map(plays))
        self.decisions += sum(outcome.decisions for each in results for outcome in each)
        return results
