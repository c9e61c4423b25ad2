"""Many policies on common random numbers, for about a given number of decisions each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sojourn.core.actor import Actor
from sojourn.core.discount import log_of
from sojourn.core.nested import Array
from sojourn.core.statistics import Statistic
from sojourn.scenarios.criterion import Criterion
from sojourn.scenarios.figures import Figures
from sojourn.scenarios.intervals import estimate_mean
from sojourn.scenarios.jobs import ScenarioJob, Watch, scenario_seeds
from sojourn.scenarios.outcomes import MEASURES, Outcome
from sojourn.scenarios.pilot import SHORT_SCENARIO, Pilot, Play
from sojourn.scenarios.player import ScenarioPlayer
from sojourn.scenarios.prices import Prices

_WEIGHT_LEFT = 0.01  # where the discount has come to this, the rest of a scenario tells little
_PATIENCE = 5  # a scenario is cut off after this many times the decisions that it should take
_MOST_SCENARIOS = 1000


def count_scenarios(decisions: float, each: float, least: int = 1) -> int:
    """How many scenarios of `each` decisions make about `decisions`."""
    return int(np.clip(np.round(decisions / max(each, 1e-3)), least, max(least, _MOST_SCENARIOS)))


@dataclass(frozen=True)
class Batch:
    """One turn of several policies.

    Attributes:
        name: it sets the scenarios apart from those of an earlier sitting.
        decisions: about how many each policy gets.
        limit: the decisions in all after which the batch is cut off, fair or not.
        least_scenarios: how many to spread the decisions over, if scenarios can be cut.
        policy_name: what messages call a policy.
        is_watched_late: as in `ScenarioJob`.
    """

    name: str
    decisions: float
    limit: float = math.inf
    least_scenarios: int = 1
    policy_name: str = "the policy"
    watch: Watch | None = None
    is_watched_late: bool = False


class BatchPlayer:
    """Decides how many scenarios make up a batch, and whether they may be cut short.

    They are played whole, unless whole ones have shown that the later part is like the earlier.
    Then a stretch will do, and it is the same stretch for every policy.

    Attributes:
        ran_short: whether its limit has spoilt the last batch.
    """

    def __init__(
        self,
        play: Play,
        player: ScenarioPlayer,
        criterion: Criterion,
        probe: ScenarioJob,
        seed: int,
    ) -> None:
        """`probe` has an actor to look at the scenarios with, and the warm-up."""
        self._play, self._criterion, self._seed = play, criterion, seed
        self._probe, self._warmup = probe.actor, probe.warmup
        self.pilot = Pilot(play, player, replace(probe, warmup=0), seed)
        is_discounted = criterion.column == "discounted_return" and 0 < player.gamma < 1
        is_discounted &= not criterion.limits
        self._time_that_counts = (
            math.log(_WEIGHT_LEFT) / log_of(player.gamma) if is_discounted else math.inf
        )
        self._budget, self._batches, self._is_measure_known = 0.0, 0, False
        self._can_cut: bool | None = None
        self._last_cut, self.ran_short, self._has_looked_again = math.inf, False, False

    def begin(self, budget: float) -> None:
        """Before the first batch. `budget` is that of all of them."""
        self._budget = budget
        self.pilot.look(budget)

    def prepare(self, batch: Batch) -> None:
        """If `batch` would gain by cutting scenarios short, find out whether it may."""
        pilot = self.pilot
        if self._can_cut is None and self._cut_for(batch) < math.inf:
            depends = pilot.depends_on_time(self._budget)
            self._can_cut = not (depends or pilot.terminates) and self._survives_a_cut()
            if depends is None and self._can_cut:
                pilot.warn_of_unseen_times(self._budget)

    def look_again(self, actor: Actor) -> None:
        """Once a policy has learned, a drift that outlasts the cut is no longer its own fault."""
        if self._last_cut < math.inf and self.pilot.whole and not self._has_looked_again:
            self._has_looked_again = True
            budget, cut = self._budget / 4, self._last_cut
            self._can_cut = not (
                self.pilot.depends_on_time(budget, actor, cut) or self._kpi_drifts(actor)
            )

    def first_prices(self, decisions: float) -> Prices:
        """By the sizes of the figures under the probe."""
        self.prepare(batch := Batch("first prices", decisions))
        return Prices(self._criterion, Figures(self.play([self._probe], batch)), self._budget)

    def check(self, actor: Actor, prices: Prices, batch: Batch) -> Figures | None:
        """Play one policy, and calibrate the prices by it. None if the limit cuts it off."""
        figures = Figures(self.play([actor], batch))
        if self.ran_short:
            return None
        prices.calibrate(figures)
        return figures

    def cost_of(self, batch: Batch) -> float:
        """About how many decisions it takes for each policy."""
        count, _, each = self._size(batch)
        return count * each

    def play(self, actors: Sequence[Actor], batch: Batch, members: int = 1) -> list[list[Outcome]]:
        """The outcomes of each policy. Each of `actors` stands for so many `members`."""
        policies, (count, until, usual) = len(actors) * members, self._size(batch)
        count = int(max(min(count, batch.limit / policies), 1))
        share = np.floor(batch.limit / policies / count)
        most = max(math.ceil(min(_PATIENCE * max(usual, batch.decisions), share)), 1)
        self._batches += 1
        seeds = scenario_seeds(self._seed, range(count), f"{batch.name} {self._batches}")
        seeds = np.repeat(seeds, members).tolist()
        job = ScenarioJob(
            actors[0],
            seeds,
            name=batch.policy_name,
            members=members,
            warmup=self._warmup,
            until=until,
            most_decisions=most,
            is_final=False,
            is_watched_late=batch.is_watched_late,
        )
        played = self._play([replace(job, actor=actor) for actor in actors], batch.watch)
        every = [outcome for own in played for outcome in own]
        self.ran_short = any(o.decisions >= share and not o.has_reached(until) for o in every)
        if not self.ran_short:
            self._last_cut = until
        self.pilot.take_note(every)
        if self.pilot.whole:
            self._refuse_unknown_measure(every)
        return [own[i::members] for own in played for i in range(members)]

    @property
    def criterion(self) -> Criterion:
        """A total that is cut counts as a rate, which is fair even to a member that is cut off."""
        is_total = self._criterion.column in ("score", "plain_return")
        is_rate = is_total and self._last_cut < math.inf
        return self._criterion._replace(column="reward_rate") if is_rate else self._criterion

    def fitness(self, actor: Actor, members: int, batch: Batch, prices: Prices | None) -> Array:
        figures = Figures(played := self.play([actor], batch, members))
        if prices is None:
            return self.criterion.fitness(figures)
        return prices.fitness(figures, sum(each.decisions for own in played for each in own))

    def _size(self, batch: Batch) -> tuple[int, float, float]:
        """How many scenarios, the time at which each is cut, and the decisions that each takes."""
        pilot = self.pilot
        until = self._cut_for(batch) if self._can_cut else math.inf
        each = min(pilot.decisions, until * pilot.pace)
        each = batch.decisions / batch.least_scenarios if each == math.inf else each
        return count_scenarios(batch.decisions, each), until, each

    def _cut_for(self, batch: Batch) -> float:
        """Infinite if whole scenarios cost little more."""
        pilot = self.pilot
        until = min(self._time_that_counts, batch.decisions / batch.least_scenarios / pilot.pace)
        until = max(until, self._warmup) + self._warmup
        is_short = pilot.decisions <= max(SHORT_SCENARIO, 1.5 * until * pilot.pace)
        return math.inf if is_short or pilot.terminates else until

    def _survives_a_cut(self) -> bool:
        """A figure that comes only with the last step would be lost."""
        criterion, whole = self._criterion, self.pilot.whole
        is_total = {"score", "plain_return"} & {*criterion.columns} and criterion.limits
        if is_total or any(Statistic.of(each).grows_with_time for each in criterion.columns):
            return False
        is_own = (not math.isclose(each.score, each.plain_return) for each in whole)
        if criterion.column == "score" and any(is_own):
            return False
        if not (kpis := self._kpis):
            return True
        until = SHORT_SCENARIO / self.pilot.pace
        return all(
            map(Figures([self.pilot.play(self._probe, range(1), "cut", until=until)]).has, kpis)
        )

    @property
    def _kpis(self) -> list[str]:
        return [column for column in self._criterion.columns if column not in MEASURES]

    def _kpi_drifts(self, actor: Actor) -> bool:
        """A simulation gives its KPIs only as totals, so those of its halves are compared."""
        pilot = self.pilot
        if not self._kpis or 5 * pilot.decisions > self._budget / 8:
            return False
        whole = pilot.play(actor, range(3), "drift")
        figures = Figures(
            [whole, pilot.play(actor, range(3), "drift", until=whole[0].duration / 2)]
        )

        def drifts(samples: Array) -> bool:
            gap = estimate_mean(samples[0] - samples[1])
            is_small = abs(gap.mean) <= 0.1 * abs(samples[0].mean())
            return not gap.low * gap.high <= 0 and not is_small

        return any(drifts(figures.samples(column)) for column in self._kpis)

    def _refuse_unknown_measure(self, outcomes: list[Outcome]) -> None:
        if self._is_measure_known:
            return
        self._criterion.refuse_unknown(Figures([self.pilot.whole + outcomes]))
        self._is_measure_known = True
