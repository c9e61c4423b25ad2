"""The one driver of population methods: ask, play on common random numbers, and tell."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from sojourn.core.actor import Actor, Population
from sojourn.core.nested import Array
from sojourn.scenarios.batches import Batch, BatchPlayer
from sojourn.scenarios.prices import Prices

_SECOND_LOOK = 0.3  # of the budget, when the policy should have its queues in hand
_SLACK = 0.85  # the last generation aims short of the budget, so that it is not cut off


class Method(Protocol):
    """As in `Learner`."""

    @property
    def actor(self) -> Actor: ...
    def ask(self, progress: float) -> Population: ...
    def tell(self, fitness: Array, progress: float) -> Any: ...
    def trial_decisions(self, budget: float, members: int, progress: float) -> float: ...


class Allowance(Protocol):
    @property
    def decisions(self) -> float: ...
    @property
    def decisions_left(self) -> float: ...
    @property
    def progress(self) -> float: ...
    @property
    def is_over(self) -> bool: ...


class Generation(NamedTuple):
    """`ranking` has the members' numbers, best first, and `figures` are what `tell` gave."""

    members: Population
    ranking: list[int]
    figures: Any


def generations(
    batches: BatchPlayer,
    method: Method,
    budget: Allowance,
    name: str,
    spare: int = 0,
    prices: Prices | None = None,
) -> Iterator[Generation]:
    """Until too little is left for one of half the trial, and for `spare` members more.

    `name` is what messages call a member.
    """
    number = 0
    while not budget.is_over:
        if budget.progress >= _SECOND_LOOK:
            batches.look_again(method.actor)
        members = method.ask(budget.progress)
        trial = method.trial_decisions(budget.decisions, len(members), budget.progress)
        batches.prepare(Batch("", trial))
        left, size = budget.decisions_left, len(members)
        if (size + spare * bool(number)) * batches.cost_of(Batch("", trial / 2)) > left:
            return
        if left < 1.5 * size * trial:
            trial = max(_SLACK * left / size, trial / 2)
        batch = Batch(f"generation {budget.progress}", trial, left, policy_name=name)
        fitness = batches.fitness(members.together, size, batch, prices)
        if batches.ran_short:
            continue
        figures = method.tell(np.nan_to_num(fitness), budget.progress)
        number += 1
        yield Generation(members, np.argsort(-fitness, kind="stable").tolist(), figures)
