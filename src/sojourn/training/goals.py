"""What a training is to achieve: its measure, its limits, and the time that does not count."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sojourn.analysis.subject import read_warmup, refuse_unmeasured
from sojourn.analysis.units import Units, read_units
from sojourn.core.errors import InputError
from sojourn.core.statistics import Statistic
from sojourn.envs.horizon import HORIZON_KEY
from sojourn.scenarios.criterion import Criterion
from sojourn.scenarios.figures import Figures
from sojourn.scenarios.limits import read_limits
from sojourn.scenarios.outcomes import MEASURES, Outcome
from sojourn.sources.factory import EnvFactory
from sojourn.sources.model.source import SURVEY_KEY
from sojourn.training.options import TrainingOptions
from sojourn.training.priced_rewards import tallies_for

_SCENARIOS_TO_LOOK_AT = 8


class Goals:
    """`measure` is as it was given. `units` are those of the figures, for the verdict."""

    def __init__(self, options: TrainingOptions) -> None:
        self.measure, self.warmup = options.get("measure"), read_warmup(options.get("warmup", 0))
        self.limits = read_limits(options.get("at_most"), options.get("at_least"))
        self.units = read_units(options.get("units"))
        self._named = Criterion.choose(self.measure, "", False, self.limits)
        self.is_for_a_kpi = self._named.column not in MEASURES

    @property
    def stored(self) -> dict[str, Any]:
        """As `StoredOptions.goals` has them."""
        bounds = {
            name: {each.column: each.bound for each in self.limits if each.sign == sign} or None
            for name, sign in [("at_most", -1), ("at_least", 1)]
        }
        return {"measure": self.measure, "warmup": self.warmup or None, **bounds}

    def tell(self, factory: EnvFactory) -> None:
        """Of the figures that its simulations are to work out for learners."""
        if self.is_for_a_kpi:
            factory.measure = self._named.column, self._named.sign
        if self.is_for_a_kpi or self.limits:
            factory.tallies = tallies_for(self._named)

    def criterion(self, objective: str, has_gamma: bool, metadata: Mapping[str, Any]) -> Criterion:
        is_stated = has_gamma or metadata.get("gamma") is not None
        criterion = Criterion.choose(self.measure, objective, is_stated, self.limits)
        refuse_unmeasured(metadata, self.measure, criterion)
        if self.warmup >= metadata.get(HORIZON_KEY, math.inf):
            raise InputError(f"the warm-up of {self.warmup:g} leaves nothing of any scenario")
        return criterion

    def are_priced(self, metadata: Mapping[str, Any]) -> bool:
        """Whether learners get `PricedRewards`: for limits, or a KPI that a Model records."""
        is_unpaid = (survey := metadata.get(SURVEY_KEY)) and not survey.is_paid
        return bool(self.limits or (is_unpaid and not self.is_only_returned(metadata)))

    def is_only_returned(self, metadata: Mapping[str, Any]) -> bool:
        """Whether the measure is a KPI that a Model tells only at its end."""
        survey = metadata.get(SURVEY_KEY)
        return bool(survey and Statistic.of(self._named.column).kpi in survey.only_returned)

    def refuse_unknown(
        self, metadata: Mapping[str, Any], play: Callable[[int], Sequence[Outcome]]
    ) -> None:
        """A Model has been surveyed. Other envs `play` numbered scenarios until all have come."""
        names, survey = (
            {*self._named.columns, *self.units} - MEASURES.keys(),
            metadata.get(SURVEY_KEY),
        )
        seen = list(map(Outcome.of, survey.totals)) if survey else []
        for number in range(_SCENARIOS_TO_LOOK_AT):
            if all(seen and Figures([seen]).has(name) for name in names):
                return
            if not (outcomes := play(number)) or not all(each.is_whole for each in outcomes):
                return  # a figure may be yet to come
            seen += outcomes
        self._named.refuse_unknown(figures := Figures([seen]))
        Units(figures, self.units)
