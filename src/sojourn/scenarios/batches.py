"""Many policies on the same scenarios, for about a given number of decisions each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from sojourn.core.actor import Actor
from sojourn.core.discount import log_of
from sojourn.core.nested import Array
from sojourn.core.transitions import Transitions
from sojourn.scenarios.outcomes import Criterion, Outcome
from sojourn.scenarios.player import ScenarioJob, scenario_seeds

# One actor for these members: it acts for `members[stream % len(members)]`.
ActorFor: TypeAlias = Callable[[Array], Actor]
Watch: TypeAlias = Callable[[Transitions], None]
PlayAll: TypeAlias = Callable[[Sequence[ScenarioJob], Watch | None], list[list[Outcome]]]

_FIRST_SCENARIO_DECISIONS = 2000, 20_000  # the bounds on how long to wait for its end
_WEIGHT_LEFT = 0.01  # where the discount has come to this, the rest of a scenario is not played
_PATIENCE = 5  # a scenario is cut off after this many times the decisions that it should take


@dataclass(frozen=True)
class Round:
    """One turn of all the members.

    Attributes:
        name: rounds of different names have no scenario in common.
        decisions: about how many each member gets.
        most_in_all: the decisions after which the round is cut short, fair or not.
        parts: into how many plays to split the members, to be played at the same time.
        least_scenarios: how many to spread the decisions over, if they can be cut.
        player: what messages call a member.
        watch: gets every decision.
        heats: member i shares its scenarios only with the others of heat `i % heats`.
    """

    name: str
    decisions: float
    most_in_all: float
    parts: int = 1
    least_scenarios: int = 1
    player: str = "the policy"
    watch: Watch | None = None
    heats: int = 1


class Contest:
    """Decides how many scenarios make up a round, and where to cut one that would go on.

    A scenario that ends by itself is played whole. One that runs to a time limit is a sample of
    an endless process, so a shorter stretch will do, and it is the same stretch for every member.
    """

    def __init__(self, play_all: PlayAll, criterion: Criterion, gamma: float, seed: int) -> None:
        self._play_all, self._criterion, self._seed = play_all, criterion, seed
        is_discounted = criterion.column == "discounted_return" and 0 < gamma < 1
        self._time_that_counts = (
            math.log(_WEIGHT_LEFT) / log_of(gamma) if is_discounted else math.inf
        )
        self._is_endless: bool | None = None
        self.ran_short = False  # whether `most_in_all` has spoilt the last round
        self._decisions_per_time, self._whole_decisions = 1.0, math.inf

    @property
    def criterion(self) -> Criterion:
        """An endless total counts as a rate, which is fair even to a member that is cut off."""
        is_rate = self._is_endless and self._criterion.column in ("score", "plain_return")
        return self._criterion._replace(column="reward_rate") if is_rate else self._criterion

    def merits(self, actor_for: ActorFor, members: int, round_: Round) -> Array:
        """How well each member does: higher is better, and NaN where it lacks the figure."""
        return np.array(list(map(self.merit_of, self.play(actor_for, members, round_))))

    def play(self, actor_for: ActorFor, members: int, round_: Round) -> list[list[Outcome]]:
        """The outcomes of each member, scenario by scenario."""
        decisions, most_in_all = round_.decisions, round_.most_in_all
        if self._is_endless is None:
            shortest, longest = _FIRST_SCENARIO_DECISIONS
            is_rate = self._criterion.column == "reward_rate"  # which any stretch will do for
            wait = shortest if is_rate else np.clip(decisions * members / 2, shortest, longest)
            most_in_all -= self._sound_out(actor_for, min(wait, most_in_all / 2), round_)
        count, until, usual = self._scenarios_for(decisions, round_.least_scenarios)
        count = int(max(min(count, most_in_all / members), 1))
        share = np.floor(most_in_all / members / count)
        most = max(math.ceil(min(_PATIENCE * max(usual, decisions), share)), 1)
        seeds = np.array(scenario_seeds(self._seed, range(count * round_.heats), round_.name))
        groups = np.array_split(np.arange(members), min(round_.parts, members))
        plays = [
            ScenarioJob(
                actor_for(group),
                seeds.reshape(count, -1)[:, group % round_.heats].ravel().tolist(),
                name=round_.player,
                until=until,
                most_decisions=most,
            )
            for group in groups
        ]
        results = zip(groups, self._play_all(plays, round_.watch), strict=True)
        outcomes = [each[i :: len(group)] for group, each in results for i in range(len(group))]
        everything = [outcome for each in outcomes for outcome in each]
        self.ran_short = any(each.decisions >= share for each in everything)
        self._take_note(everything, until)
        return outcomes

    def merit_of(self, outcomes: Sequence[Outcome]) -> float:
        column, sign = self.criterion
        if column == "reward_rate":
            time = sum(each.duration for each in outcomes)
            return sign * sum(each.plain_return for each in outcomes) / time if time else math.nan
        return sign * float(np.mean([each.figures().get(column, np.nan) for each in outcomes]))

    def _sound_out(self, actor_for: ActorFor, most: float, round_: Round) -> int:
        """Play one scenario, to learn how time passes and whether it may be cut."""
        play = ScenarioJob(actor_for(np.arange(1)), scenario_seeds(self._seed, range(1), "first"))

        def first(decisions: float) -> Outcome:
            cut = replace(play, name=round_.player, most_decisions=max(math.ceil(decisions), 1))
            return self._play_all([cut], round_.watch)[0][0]

        whole, column = first(most), self._criterion.column
        if whole.by_agents["episodes"]:
            self._criterion.merits([whole])  # which refuses a misspelt measure
        self._is_endless = bool(whole.duration) and not whole.has_terminated
        self._take_note([whole], math.inf)
        if not self._is_endless or whole.decisions < 3 or column == "reward_rate":
            return whole.decisions
        # A figure that comes only with the last step would be lost by a cut.
        part = first(min(whole.decisions // 2, 1000))
        is_own_score = column == "score" and not math.isclose(whole.score, whole.plain_return)
        self._is_endless = bool(part.figures().get(column)) and not is_own_score
        return whole.decisions + part.decisions

    def _scenarios_for(self, decisions: float, least: int) -> tuple[int, float, float]:
        """How many, the time at which each is cut, and the decisions that each should take."""
        until = min(self._time_that_counts, decisions / least / self._decisions_per_time)
        if not self._is_endless:
            until = self._time_that_counts
        usual = min(self._whole_decisions, until * self._decisions_per_time)
        until = until if usual < self._whole_decisions else math.inf
        usual = decisions / least if usual == math.inf else max(usual, 1)
        return max(round(decisions / usual), 1), until, usual

    def _take_note(self, outcomes: Sequence[Outcome], until: float) -> None:
        clocks = [(each.decisions, each.by_agents["clock"]) for each in outcomes]
        if paces := [decisions / clock for decisions, clock in clocks if clock]:
            self._decisions_per_time = float(np.median(paces)) or self._decisions_per_time
        ended = [each for each in outcomes if each.by_agents["episodes"]]
        if len(ended) > len(outcomes) / 2 and all(each.duration < 0.999 * until for each in ended):
            self._whole_decisions = float(np.mean([each.decisions for each in ended]))
        if self._criterion.column != "reward_rate" and any(
            each.has_terminated for each in outcomes
        ):
            self._is_endless = False
