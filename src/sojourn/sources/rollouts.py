"""Collecting away from the learner, with a copy of its policy: in a subprocess or on a cluster."""

import math
import time
from collections.abc import Callable

import numpy as np

from sojourn.core.actor import Actor
from sojourn.core.nested import Array
from sojourn.core.objective import Objective
from sojourn.core.transitions import Transitions
from sojourn.sources.base import Source
from sojourn.sources.collector import Collector


class Rollouts:
    """A source with an actor and a collector of its own."""

    def __init__(
        self, source: Source, objective: Objective, build_actor: Callable[[], Actor], seed: int
    ) -> None:
        self._actor, self.close = build_actor(), source.close
        self._collector = Collector(source, objective, seed)
        self._rng = np.random.default_rng([seed, 1])  # not the stream of an env with this seed
        self._error: Exception | None = None

    def collect(
        self,
        weights: dict[str, Array] | None,
        seconds: float,
        steps: float = math.inf,
        decisions: float = math.inf,
    ) -> tuple[Transitions, Array]:
        """Step until any limit is reached. Returns the decisions, and how many each step completed.

        If a later step fails, the earlier ones are returned, and the next call raises.
        """
        if self._error:
            raise self._error
        if weights is not None:
            self._actor.load_weights(weights)
        collector, taken, deadline = self._collector, 0, time.monotonic() + seconds
        try:
            while taken < steps and collector.completed < decisions:
                collector.advance(self._actor, self._rng)
                taken += 1
                if time.monotonic() > deadline:
                    break
        except Exception as error:
            if not taken:
                raise
            self._error = error
        return collector.flush_by_step()
