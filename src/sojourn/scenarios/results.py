"""Several policies on the same scenarios: their means, and which is ahead of which."""

import math
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from functools import cached_property

import numpy as np

from sojourn.core.errors import unknown_name
from sojourn.core.estimate import Estimate
from sojourn.core.kpis import column_name
from sojourn.core.nested import Array
from sojourn.scenarios.criterion import Criterion
from sojourn.scenarios.figures import Figures
from sojourn.scenarios.intervals import ALPHA, estimate_mean, survives_its_tail
from sojourn.scenarios.limits import Status
from sojourn.scenarios.outcomes import MEASURES, Outcome

_ROUNDING = 1e-10  # a difference this small, beside the figures themselves, is none


class Standing(Enum):
    """How one policy stands against another."""

    AHEAD = auto()
    LEVEL = auto()  # in every scenario
    NOT_AHEAD = auto()  # behind, or ahead by what could be chance
    # And the reasons why nobody can tell:
    FAILS = auto()
    ONE_SCENARIO = auto()
    TOO_FEW = auto()
    HEAVY_TAIL = auto()


class PairedResults:
    """Differences are taken scenario by scenario, so that the luck which policies share cancels."""

    def __init__(self, outcomes: Mapping[str, Sequence[Outcome]], criterion: Criterion) -> None:
        self.outcomes, self.criterion, self.policies = outcomes, criterion, list(outcomes)
        self.figures = Figures(list(outcomes.values()))
        self.scenarios = len(outcomes[self.policies[0]])
        asked = filter(self.figures.has, criterion.columns)
        self.columns = list(dict.fromkeys([*self.figures.columns, *asked]))
        # Bonferroni's: a verdict may speak of any pair, and is to hold as a whole.
        self.alpha = ALPHA / max(math.comb(len(outcomes), 2), 1)

    def mean(self, policy: str, measure: str | None = None) -> Estimate:
        """With its 95% interval. The default is the verdict's measure.

        A rate is total reward over total time. A scenario without the figure is left out.
        """
        return self._estimate(self.samples(policy, measure), [policy], ALPHA)

    def difference(self, a: str, b: str, measure: str | None = None) -> Estimate:
        """The mean of `a` less `b`, scenario by scenario, with a 95% interval for this one pair."""
        return self._estimate(self.gaps(a, b, measure), [a, b], ALPHA)

    def joint_difference(self, a: str, b: str, measure: str | None = None) -> Estimate:
        """With an interval so wide that those of all pairs hold together, 95 times in 100."""
        return self._estimate(self.gaps(a, b, measure), [a, b], self.alpha)

    @cached_property
    def ranking(self) -> list[str]:
        """The policies, best first. Limits come before the measure, and failures count against."""
        return [self.policies[index] for index in self.criterion.order(self.figures)]

    @cached_property
    def ranking_by_measure(self) -> list[str]:
        return [self.policies[i] for i in self.criterion._replace(limits=()).order(self.figures)]

    def status(self, policy: str) -> Status:
        """Whether it keeps all the limits: "kept", "broken" or "cannot tell"."""
        return self._statuses[self._index(policy)]

    def standing(self, a: str, b: str) -> Standing:
        """By the measure alone."""
        leads = self.criterion.sign * self.gaps(a, b)
        leads = leads[~np.isnan(leads)]
        if self.failures(a, b):
            return Standing.FAILS
        if len(leads) and not leads.any() and not self.failures(b, a):
            return Standing.LEVEL
        if self.are_one_scenario(a, b):
            return Standing.ONE_SCENARIO
        if len(leads) < 2:
            return Standing.TOO_FEW
        if not estimate_mean(leads, self.alpha).low > 0:
            return Standing.NOT_AHEAD
        # Leads that are all alike have no variance to go by, and leave only the sign test.
        if np.allclose(leads, leads[0], 1e-6, 0):
            return Standing.AHEAD if 2 * 0.5 ** len(leads) <= self.alpha else Standing.TOO_FEW
        return Standing.AHEAD if survives_its_tail(leads, self.alpha) else Standing.HEAVY_TAIL

    def is_ahead(self, a: str, b: str) -> bool:
        """It keeps the limits; and the other breaks one, or is clearly behind."""
        is_better = self.status(b) == "broken" or self.standing(a, b) is Standing.AHEAD
        return self.status(a) == "kept" and is_better

    def is_level(self, a: str, b: str) -> bool:
        gaps = (self.gaps(a, b, limit.column) for limit in self.criterion.limits)
        return self.standing(a, b) is Standing.LEVEL and not any(
            np.nan_to_num(g).any() for g in gaps
        )

    def is_surely_better(self, a: str, b: str) -> bool:
        """Ahead; or better in the one scenario there is, which is all that training can go by."""
        is_first = self.ranking.index(a) < self.ranking.index(b)
        is_ahead = self.is_ahead(a, b) or self.standing(a, b) is Standing.ONE_SCENARIO
        return is_first and (is_ahead or self.status(b) == "broken")

    def wins(self, a: str, b: str) -> int:
        """In how many scenarios `a` did better than `b`."""
        values = self.criterion.sign * self.figures.values(self.criterion.column)
        ours, theirs = values[self._index(a)], values[self._index(b)]
        return int(np.sum(ours - theirs > _ROUNDING * abs(ours)))

    def failures(self, a: str, b: str) -> int:
        """In how many scenarios `a` has no figure to its name, and `b` has."""
        fails = self.figures.failures(self.criterion.column)
        return int(np.sum(fails[self._index(a)] & ~fails[self._index(b)]))

    @property
    def recorded_columns(self) -> list[str]:
        """The KPIs that are means of records, and not levels."""
        return [
            name
            for name in self.figures.columns
            if name not in MEASURES.keys() | self.figures.levels
        ]

    def records(self, policy: str, column: str) -> int:
        """How many stand behind a KPI, in all scenarios."""
        each = (outcome.records.items() for outcome in self.outcomes[policy])
        return sum(count for own in each for name, count in own if column_name(name) == column)

    def are_one_scenario(self, *policies: str) -> bool:
        """Whether all scenarios, if there are several, showed each of these the very same."""
        return self.scenarios > 1 and self._repetitive.issuperset(policies)

    def samples(self, policy: str, measure: str | None = None) -> Array:
        column = self.criterion.column if measure is None else measure
        if column not in self.criterion.columns:  # which scenarios that were cut off may lack
            self.figures.refuse_unknown(column)
        return np.asarray(self.figures.samples(column)[self._index(policy)])

    def gaps(self, a: str, b: str, measure: str | None = None) -> Array:
        ours, theirs = self.samples(a, measure), self.samples(b, measure)
        return np.where(abs(ours - theirs) <= _ROUNDING * abs(ours), 0.0, ours - theirs)

    @cached_property
    def _statuses(self) -> list[Status]:
        return self.criterion.statuses(self.figures)

    @cached_property
    def _repetitive(self) -> set[str]:
        return {name for name, own in self.outcomes.items() if are_all_the_same(own)}

    def _estimate(self, samples: Array, policies: list[str], alpha: float) -> Estimate:
        is_one = self.are_one_scenario(*policies) and (len(policies) == 1 or samples.any())
        return estimate_mean(samples[:1] if is_one else samples, alpha)

    def _index(self, policy: str) -> int:
        if policy not in self.policies:
            raise unknown_name("policy", policy, self.policies)
        return self.policies.index(policy)


def are_all_the_same(outcomes: Sequence[Outcome]) -> bool:
    first = outcomes[0]
    return all(each.fingerprint == first.fingerprint and each.is_like(first) for each in outcomes)
