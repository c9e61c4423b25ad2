"""One call of a model's function, from its start until it returns or is abandoned."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from sojourn.core.errors import ContractError
from sojourn.core.kpis import read_kpis
from sojourn.core.tallies import Tally
from sojourn.sources.accounts import Totals
from sojourn.sources.base import Window
from sojourn.sources.model.agents import Agent, Agents, ModelRun
from sojourn.sources.model.asked import Asked
from sojourn.sources.model.clock import ModelClock
from sojourn.sources.model.function import ModelFunction
from sojourn.sources.streams import StreamPool

# ruff: noqa: SLF001 (a clock's `_now`, as SimPy has it)

Decide: TypeAlias = Callable[[Agent, Asked], Any]

MAX_DECISIONS = 1_000_000  # of a replication without a horizon


class Abandoned(BaseException):
    """Unwinds a model whose replication is no longer needed. No `except Exception` stops it."""


class Replication(ModelRun):
    """Its `answer` may answer in place, or pause the model until a learner has.

    Attributes:
        has_returned: whether the function ran to its own end.
    """

    def __init__(
        self,
        model: ModelFunction,
        answer: Decide,
        window: Window | None,
        streams: StreamPool | None = None,
        tallies: Sequence[Tally] = (),
    ) -> None:
        horizon = min(model.horizon, window.end) if window else model.horizon
        super().__init__(
            ModelClock(self._before_moving), horizon, streams or StreamPool(), window, tallies
        )
        self._model, self._answer = model, answer
        self.agents, self.decisions = Agents(self), 0
        self.is_over = self.has_returned = False
        self._totals: Totals | None = None

    def run(self, seed: int) -> None:
        try:
            result = self._model.function(self.agents, seed)
            self.clock.end_decision()
            self.clock._now  # noqa: B018 (the last reading)
        except Abandoned:
            return
        finally:
            self.clock.is_stopped = True  # what is cleaned up later must not move it
        if self.is_over:  # it has caught what was to end it
            return
        self.has_returned = True
        if isinstance(result, Mapping):
            self.kpis.record_final(read_kpis(result))
        self._stop()

    def decide(self, agent: Agent, asked: Asked) -> Any:
        if self.is_over or self.clock.last >= self.horizon:
            self.abandon()
        if self.decisions >= MAX_DECISIONS and self.horizon == math.inf:
            raise ContractError(
                f"the model has not ended after {MAX_DECISIONS:,} decisions; let it return, as "
                "with env.run(until=...), or give it a time limit with --horizon or horizon="
            )
        self.decisions += 1
        return self._answer(agent, asked)

    def abandon(self) -> None:
        """From inside the model. Its `finally` blocks run, and no longer count."""
        self._stop()
        raise Abandoned

    def totals(self) -> Totals:
        if self._totals:
            return self._totals
        totals = self.agents.totals()
        warmup = self.rewards.start if self.rewards else 0
        totals.ended_in_warmup = self.has_returned and 0 < warmup >= self.clock.last
        return totals

    def _stop(self) -> None:
        if not self.is_over:
            self.is_over = self.clock.is_stopped = True
            self._totals = self.totals() if self.rewards else None

    def _before_moving(self, time: float) -> None:
        for agent in self.ending[:]:
            agent.finish_ending()
        if time > self.horizon:
            self.clock.last = self.horizon
            self.abandon()
