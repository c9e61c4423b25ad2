"""Many policies on the same scenarios, for about a given number of decisions each."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from sojourn.core.actor import Actor
from sojourn.core.discount import log_of
from sojourn.core.nested import Array
from sojourn.evaluation.outcomes import Goal, Outcome
from sojourn.evaluation.scenarios import Play, scenario_seeds

# One actor for these members: it acts for `members[stream % len(members)]`.
ActorFor: TypeAlias = Callable[[Array], Actor]
PlayAll: TypeAlias = Callable[[Sequence[Play]], list[list[Outcome]]]

_FIRST_SCENARIO_DECISIONS = 2000, 20_000  # the bounds on how long to wait for its end
_WEIGHT_LEFT = 0.01  # where the discount has come to this, the rest of a scenario is not played
_PATIENCE = 5  # a scenario is cut off after this many times the decisions that it should take


class Contest:
    """Decides how many scenarios make up a round, and where to cut one that would go on.

    A scenario that ends by itself is played whole. One that runs to a time limit is a sample of
    an endless process, so a shorter stretch will do, and it is the same stretch for every member.
    """

    def __init__(self, play_all: PlayAll, goal: Goal, gamma: float, seed: int) -> None:
        self._play_all, self._goal, self._seed = play_all, goal, seed
        is_discounted = goal.column == "discounted_return" and 0 < gamma < 1
        self._time_that_counts = (
            math.log(_WEIGHT_LEFT) / log_of(gamma) if is_discounted else math.inf
        )
        self._is_endless: bool | None = None
        self.ran_short = False  # whether `most_in_all` has spoilt the last round
        self._decisions_per_time, self._whole_decisions = 1.0, math.inf

    @property
    def goal(self) -> Goal:
        """An endless total counts as a rate, which is fair even to a member that is cut off."""
        is_rate = self._is_endless and self._goal.column in ("score", "plain_return")
        return self._goal._replace(column="reward_rate") if is_rate else self._goal

    def merits(
        self,
        actor_for: ActorFor,
        members: int,
        decisions: float,
        name: str,
        *,
        parts: int = 1,
        most_in_all: float = math.inf,
    ) -> Array:
        """How well each member does: higher is better, and NaN where it lacks the figure.

        Args:
            decisions: about how many each member gets.
            name: of the round. Rounds of different names have no scenario in common.
            parts: into how many plays to split the members, to be played at the same time.
            most_in_all: the decisions after which the round is cut short, fair or not.
        """
        if self._is_endless is None:
            wait = np.clip(decisions * members / 2, *_FIRST_SCENARIO_DECISIONS)
            most_in_all -= self._sound_out(actor_for, min(wait, most_in_all / 2))
        count, until, usual = self._scenarios_for(decisions)
        share = most_in_all / members / count
        most = min(_PATIENCE * max(usual, decisions), share)
        seeds = scenario_seeds(self._seed, range(count), name)
        groups = np.array_split(np.arange(members), min(parts, members))
        plays = [
            Play(
                actor_for(group),
                np.repeat(seeds, len(group)).tolist(),
                until=until,
                most_decisions=max(math.ceil(most), 1),
            )
            for group in groups
        ]
        results = zip(groups, self._play_all(plays), strict=True)
        outcomes = [each[i :: len(group)] for group, each in results for i in range(len(group))]
        everything = [outcome for each in outcomes for outcome in each]
        self.ran_short = any(outcome.decisions >= share for outcome in everything)
        self._take_note(everything, until)
        return np.array([self._merit(each) for each in outcomes])

    def _sound_out(self, actor_for: ActorFor, most: float) -> int:
        """Play one scenario, to learn how time passes and whether it may be cut."""
        seeds = scenario_seeds(self._seed, range(1), "first")
        play = Play(actor_for(np.arange(1)), seeds, most_decisions=max(math.ceil(most), 1))
        ((whole,),) = self._play_all([play])
        if whole.by_agents["episodes"]:
            self._goal.merits([whole])  # which refuses a misspelt measure
        self._is_endless = bool(whole.duration) and not whole.has_terminated
        self._take_note([whole], math.inf)
        if self._is_endless and whole.decisions > 2:
            # A figure that comes only with the last step would be lost by a cut.
            most, column = min(whole.decisions // 2, 1000), self._goal.column
            ((part,),) = self._play_all([Play(play.actor, seeds, most_decisions=most)])
            is_own_score = column == "score" and not math.isclose(whole.score, whole.plain_return)
            self._is_endless = bool(part.figures().get(column)) and not is_own_score
            return whole.decisions + part.decisions
        return whole.decisions

    def _scenarios_for(self, decisions: float) -> tuple[int, float, float]:
        """How many, the time at which each is cut, and the decisions that each should take."""
        until = min(self._time_that_counts, decisions / self._decisions_per_time)
        if not self._is_endless:
            until = self._time_that_counts
        usual = min(self._whole_decisions, until * self._decisions_per_time)
        until = until if usual < self._whole_decisions else math.inf
        usual = decisions if usual == math.inf else max(usual, 1)
        return max(round(decisions / usual), 1), until, usual

    def _take_note(self, outcomes: Sequence[Outcome], until: float) -> None:
        clocks = [(each.decisions, each.by_agents["clock"]) for each in outcomes]
        if paces := [decisions / clock for decisions, clock in clocks if clock]:
            self._decisions_per_time = float(np.median(paces)) or self._decisions_per_time
        is_whole = [each.has_terminated or until == math.inf for each in outcomes]
        if all(is_whole) and any(each.by_agents["episodes"] for each in outcomes):
            self._whole_decisions = float(np.mean([each.decisions for each in outcomes]))
        if self._goal.column != "reward_rate" and any(each.has_terminated for each in outcomes):
            self._is_endless = False

    def _merit(self, outcomes: Sequence[Outcome]) -> float:
        column, sign = self.goal
        if column == "reward_rate":
            time = sum(each.duration for each in outcomes)
            return sign * sum(each.plain_return for each in outcomes) / time if time else math.nan
        return sign * float(np.mean([each.figures().get(column, np.nan) for each in outcomes]))
