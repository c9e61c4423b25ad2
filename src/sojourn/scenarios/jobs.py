"""What to play: an actor, on which scenarios, and for how long."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from sojourn.core.actor import Actor
from sojourn.core.nested import Array
from sojourn.core.transitions import Transitions


def scenario_seeds(seed: int, numbers: range, purpose: str = "") -> list[int]:
    """The environment's seed for each of these scenarios. Purposes have none in common."""
    key = int.from_bytes(f"scenario {purpose}".encode())
    sequences = (np.random.SeedSequence([seed, key, number]) for number in numbers)
    return [int(sequence.generate_state(1)[0] >> 1) for sequence in sequences]


@dataclass(frozen=True)
class ScenarioJob:
    """One actor on some scenarios.

    Attributes:
        first: the number of the first scenario.
        name: the policy's, for messages.
        members: how many policies the actor stands for. Scenario k is that of member
            `k % members`, whom the actor knows by `stream % members`.
        until: the time at which to cut each scenario short.
        most_decisions: cut each scenario short after about this many.
        is_final: whether the outcomes go to the user, and do not only steer a search. Every
            scenario is then checked for state that it shares with others, and not just a few.
        is_watched_late: whether a watcher can wait for a scenario's decisions until it is over, so
            that workers may play it.
        by_episodes: whether the outcomes' sums by episode are to be discounted and cut exactly.
        opponent: in a game, it takes every seat but the one in `seats`, which alone counts.
        seats: for each scenario, the place in `possible_agents` that `actor` takes.
    """

    actor: Actor
    seeds: Sequence[int]
    first: int = 0
    name: str = "the policy"
    members: int = 1
    sample: bool = False
    warmup: float = 0.0
    until: float = math.inf
    most_decisions: float = math.inf
    is_final: bool = True
    is_watched_late: bool = False
    by_episodes: bool = False
    opponent: Actor | None = None
    opponent_name: str | None = None
    seats: Sequence[int] = ()

    def part(self, start: int, count: int) -> Self:
        rows = slice(start, start + count)
        return replace(
            self, seeds=self.seeds[rows], seats=self.seats[rows], first=self.first + start
        )


class Watched(NamedTuple):
    """Some completed decisions of a job. The arrays have an entry for each.

    Attributes:
        scenario: its number.
        start: when it was made, on that scenario's clock.
        is_ours: false where the opponent made it.
        opens: the scenarios that begin with this batch, anew if they were played before. Any
            episode that is still open by then has been cut short.
    """

    batch: Transitions
    scenario: Array
    start: Array
    is_ours: Array
    opens: range


Watch: TypeAlias = Callable[[Watched], None]
