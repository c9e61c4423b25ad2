"""A first look at an env's scenarios: how long they are, and whether time matters in them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from sojourn.core.actor import Actor
from sojourn.core.errors import InputError, warn
from sojourn.envs.horizon import HORIZON_KEY
from sojourn.scenarios.jobs import ScenarioJob, Watch, scenario_seeds
from sojourn.scenarios.outcomes import Outcome
from sojourn.scenarios.player import ScenarioPlayer
from sojourn.scenarios.stationarity import TimeProfile

# `ScenarioPool.play`, or a caller's own wrapper that counts and records the decisions.
Play: TypeAlias = Callable[[Sequence[ScenarioJob], Watch | None], list[list[Outcome]]]

SHORT_SCENARIO = 256  # decisions; such a one is never cut, nor are its copies staggered
_LEAST_DECISIONS, _MOST_SCENARIOS = 16, 1024  # of the first look
_WHOLE_SCENARIOS = 3, 12  # more than the first only where they take the usual share
_USUAL_SHARE, _MOST_SHARE = 0.025, 0.5  # of a budget, for whole scenarios
_SHARE_WITHOUT_LIMIT, _MOST_WITHOUT_LIMIT = 0.15, 60_000  # where they may never end


class Pilot:
    """It goes on learning from every whole scenario that it is told of.

    Attributes:
        decisions: how many a whole scenario has; infinite until one has ended.
        pace: decisions per unit of time.
        terminates: whether any has come to an end of its own, and not to a time limit.
        whole: the first whole ones.
    """

    def __init__(self, play: Play, player: ScenarioPlayer, probe: ScenarioJob, seed: int) -> None:
        """`probe` has the actor that plays, and its name."""
        self._play, self._player, self._seed = play, player, seed
        self._probe = replace(probe, is_final=False)
        self.decisions, self.pace, self.terminates = math.inf, 1.0, False
        self.whole: list[Outcome] = []

    def look(self, limit: float) -> None:
        """Play briefly, and on until someone has had to decide."""
        most, outcomes = int(np.clip(limit / 4, 1, SHORT_SCENARIO)), list[Outcome]()
        while sum(each.decisions for each in outcomes) < min(_LEAST_DECISIONS, most):
            if len(outcomes) >= _MOST_SCENARIOS:
                break
            numbers = range(len(outcomes), 2 * len(outcomes) or 1)
            outcomes += self.play(self._probe.actor, numbers, "first", most_decisions=most)
        if not any(each.decisions for each in outcomes):
            raise InputError(
                f"nobody was asked for a decision in {len(outcomes):,} scenarios of "
                f"{self._player.name}; sojourn check says what may be amiss"
            )
        self.take_note(outcomes)

    def depends_on_time(
        self, budget: float, actor: Actor | None = None, settling: float = math.inf
    ) -> bool | None:
        """As `TimeProfile` has it. None if whole scenarios take too much of `budget` to tell."""
        horizon = self._player.metadata.get(HORIZON_KEY, math.inf)
        expected, limit = min(self.decisions, horizon * self.pace), _MOST_SHARE * budget
        if expected == math.inf and not self._player.has_time_limit:
            limit = min(_SHARE_WITHOUT_LIMIT * budget, _MOST_WITHOUT_LIMIT)
        wanted = np.clip(_USUAL_SHARE * budget // expected, *_WHOLE_SCENARIOS)
        count = wanted if expected == math.inf else min(limit // expected, wanted)
        if count < 2:
            return None
        profile, numbers = TimeProfile(), range(int(count))
        actor, most = actor or self._probe.actor, max(limit // count, 1)
        outcomes = self.play(actor, numbers, f"whole {settling}", profile, most_decisions=most)
        self.take_note(outcomes)
        if not all(each.is_whole for each in outcomes):
            return None
        return profile.depends_on_time(min(each.duration for each in outcomes), settling)

    def warn_of_unseen_times(self, budget: float) -> None:
        if self._player.has_time_limit or HORIZON_KEY in self._player.metadata:
            warn(
                f"{budget:,.0f} decisions are too few to play whole scenarios, so only their "
                "beginnings are learned from. If later times differ, as an evening does, raise "
                "the decisions or shorten the horizon"
            )

    def play(
        self, actor: Actor, numbers: range, name: str, watch: Watch | None = None, **cuts: float
    ) -> list[Outcome]:
        seeds = scenario_seeds(self._seed, numbers, f"pilot {name}")
        job = replace(self._probe, actor=actor, seeds=seeds, first=numbers.start, **cuts)  # type: ignore[arg-type]
        return self._play([job], watch)[0]

    def take_note(self, outcomes: Sequence[Outcome]) -> None:
        timed = [each for each in outcomes if each.decisions and each.clock]
        if timed:
            self.pace = float(np.median([each.decisions / each.clock for each in timed]))
        self.terminates |= any(each.has_terminated for each in outcomes)
        whole = [each for each in outcomes if each.is_whole]
        if 2 * len(whole) > len(outcomes) and any(each.decisions for each in whole):
            self.decisions = float(np.mean([each.decisions for each in whole]))
            self.whole = self.whole or whole
