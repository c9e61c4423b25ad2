"""What a command is asked about: which env, by which criterion, and on which scenarios."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from sojourn.analysis.policies import AnyPolicy, actor_of
from sojourn.core.errors import InputError, unknown_name, whole_number
from sojourn.core.kpis import column_name
from sojourn.core.objective import choose_objective
from sojourn.policy.policy import Policy
from sojourn.runs.run import Run, as_run, factory_of, with_fixed_policies
from sojourn.scenarios.criterion import Criterion
from sojourn.scenarios.figures import Figures
from sojourn.scenarios.jobs import ScenarioJob
from sojourn.scenarios.limits import Limit, read_limits
from sojourn.scenarios.outcomes import MEASURES, Outcome
from sojourn.scenarios.player import ScenarioPlayer
from sojourn.sources.factory import EnvFactory
from sojourn.sources.model.source import SURVEY_KEY

MAX_SCENARIOS = 1_000_000


class Subject:
    """A run lends its gamma and its criterion, and for its own env its options too.

    `env` may be a run itself. Of several `runs` the first has the say, so that all play one env.
    """

    def __init__(
        self, env: Any, runs: Sequence[Run], gamma: float | None, options: Mapping[str, Any]
    ) -> None:
        if isinstance(env, Policy):
            raise InputError("the env comes first, and the policy after it")
        own, options = as_run(env), with_fixed_policies(options)
        lender = own or next((run for run in runs if run.env == EnvFactory(env).name), None)
        if lender:
            self.factory = factory_of(lender, None if own else env, options)
        else:
            self.factory = EnvFactory(env, **options)
        self._lender, self._is_gamma_given = lender or next(iter(runs), None), gamma is not None
        self.gamma = self._lender.gamma if self._lender and gamma is None else gamma

    def limits(self, at_most: object, at_least: object) -> tuple[Limit, ...]:
        """Those that are given, or else the run's."""
        if self._lender and at_most is at_least is None:
            options = self._lender.reader.header().options
            at_most, at_least = options.at_most, options.at_least
        return read_limits(at_most, at_least)

    def criterion(
        self,
        metadata: Mapping[str, Any],
        measure: str | None,
        limits: tuple[Limit, ...],
        objective: str | None = None,
    ) -> Criterion:
        """`measure`, or else what a training with these options improves, or the run's did."""
        declared = metadata.get("objective")
        is_stated = self._is_gamma_given or metadata.get("gamma") is not None
        if self._lender and not (self._is_gamma_given or objective):
            header = self._lender.reader.header()
            declared, is_stated = header.objective, is_stated or header.options.gamma is not None
            measure = header.options.measure if measure is None else measure
        objective = choose_objective(objective, self._is_gamma_given, declared)
        return Criterion.choose(measure, objective, is_stated, limits)


def refuse_unmeasured(metadata: Mapping[str, Any], measure: object, criterion: Criterion) -> None:
    """Before any work on a Model: it must have the figures, and a reward if no measure is named."""
    if (survey := metadata.get(SURVEY_KEY)) is None:
        return
    criterion.refuse_unknown(Figures([list(map(Outcome.of, survey.totals))]))
    if measure is None and criterion.column in MEASURES and not survey.is_paid:
        cure = (
            f"name one of {', '.join(map(column_name, survey.kpis))} with --measure or measure="
            if survey.kpis
            else "return a dict of KPIs"
        )
        raise InputError(f"the model pays no reward, so say what counts: {cure}")


def read_scenarios(scenarios: object) -> int:
    if (count := whole_number("scenarios", scenarios)) > MAX_SCENARIOS:
        raise InputError(f"scenarios can be {MAX_SCENARIOS:,} at most, not {count:,}")
    return count


def read_warmup(warmup: object) -> float:
    if not isinstance(warmup, Real) or not 0 <= float(warmup) < math.inf:
        raise InputError(f"warmup must be a time, 0 or more, not {warmup!r}")
    return float(warmup)


def seated(
    job: ScenarioJob, opponent: AnyPolicy | None, seat: Any, player: ScenarioPlayer
) -> ScenarioJob:
    """`job`, against an opponent if there is one."""
    if opponent is None and seat is None:
        return job
    if opponent is None:
        raise InputError("seat needs an opponent, for the other seats")
    if len(names := list(map(str, player.seats))) < 2:
        raise InputError("an opponent needs a PettingZoo game with two or more possible_agents")
    if seat is not None and str(seat) not in names:
        raise unknown_name("seat", seat, names)
    turns = range(len(names)) if seat is None else [names.index(str(seat))]
    seats = [turns[number % len(turns)] for number in range(len(job.seeds))]
    name = opponent if isinstance(opponent, str) else getattr(opponent, "__name__", "the opponent")
    return replace(job, opponent=actor_of(opponent, player), opponent_name=name, seats=seats)
