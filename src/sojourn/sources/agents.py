"""The accounts of the agents in one replication, whatever simulator it runs in."""

import math
from collections.abc import Hashable, Mapping, Sequence
from operator import sub
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np

from sojourn.core.errors import ContractError
from sojourn.core.tallies import Tally
from sojourn.sources.accounts import RewardAccount, Totals, pay_within
from sojourn.sources.arrival_log import ArrivalLog, Event
from sojourn.sources.base import Window
from sojourn.sources.kpi_account import KpiAccount
from sojourn.sources.streams import StreamPool

# ruff: noqa: SLF001 (SimPy's properties for its clock cost a call each, which shows)

_MOST_EVENTS = 2048  # of one action; more are merged, so that an idle agent cannot fill the memory


class Clock(Protocol):
    """As a `simpy.Environment` has it."""

    @property
    def _now(self) -> float: ...


class RunState:
    """What the agents of one replication share."""

    def __init__(
        self,
        clock: Clock,
        horizon: float,
        streams: StreamPool,
        window: Window | None,
        tallies: Sequence[Tally],
    ) -> None:
        """With a `window` it is a scenario to judge by, and else one to learn from."""
        self.clock, self.horizon, self.streams = clock, horizon, streams
        start, _, gamma, self.finishes_actions, _, self.times_rewards = window or Window()
        self.kpis = KpiAccount(
            start, horizon, is_sketched=bool(window), tallies=() if window else tallies
        )
        self.rewards = window and RewardAccount(start, horizon, gamma)  # training needs none
        self.team_rate = 0.0
        self.ending: list[AgentAccount] = []  # they may still be paid until the clock moves on
        self.acting: dict[AgentAccount, None] = {}
        self.last_end: float | None = None  # when `end` was last called
        self.paused = self.has_truncated = self.is_paid = False


class AgentAccount:
    """What one agent earns, action by action."""

    _log: ArrivalLog

    def __init__(self, name: Hashable, run: RunState) -> None:
        self.name, self._run, self._clock = name, run, run.clock
        self.stream: Any = None  # a number, while it has an episode
        self.is_acting = False  # it has an action under way that will be recorded
        self._is_ending = False
        self._obs: Any = None
        self._since = self._rate_since = self._clock._now
        self._rate = self._earned = self._score = self._uncredited = 0.0
        self._events: list[Event] = []
        self._tallied: list[float] = []  # up to its last decision

    def reward(self, amount: float) -> None:
        """Pay `amount` now. A cost is negative."""
        amount, now = _payment(self, "reward", amount, self._run), self._clock._now
        self.credit(now, amount)
        if self._run.rewards:
            self._run.rewards.add(now, now, amount)

    def set_reward_rate(self, rate: float) -> None:
        """From now on pay `rate` per unit of time, across decisions, until it is set again."""
        rate = _payment(self, "reward rate", rate, self._run)
        self.accrue()
        self._rate = rate

    def end(self) -> None:
        """Terminate this agent's episode. If it decides again, that starts another.

        What it is paid at the same instant, even after this call, still goes to its last action.
        """
        self.accrue()
        self._rate, self._run.last_end = 0.0, self._clock._now
        if self.is_acting and not self._is_ending:
            self._is_ending = True
            self._run.ending.append(self)
        elif not self.is_acting:
            self.release_stream()

    # The rest is for the replication, and no part of what a model may call.

    def __repr__(self) -> str:
        return f"agent {self.name!r}"

    def credit(self, now: float, amount: float) -> None:
        self._earned += amount
        if self._run.times_rewards or not self.is_acting:
            self._events.append((now - self._since, now - self._since, amount))
            if len(self._events) > _MOST_EVENTS:
                self._merge_events()

    def accrue(self) -> None:
        """Book what the rates have paid since they were last looked at."""
        run, start, now = self._run, self._rate_since, self._clock._now
        if now <= start:
            return
        self._rate_since = now
        if rate := self._rate + run.team_rate if self.is_acting else self._rate:
            self._earned += (amount := rate * (now - start))
            if run.times_rewards or not self.is_acting:
                self._events.append((start - self._since, now - self._since, amount))
                if len(self._events) > _MOST_EVENTS:
                    self._merge_events()
        if self._rate and run.rewards:
            run.rewards.add(start, now, self._rate * (now - start))

    def _merge_events(self) -> None:
        """Those that start within the same small part of the time so far become one."""
        start, end, amount = np.array(self._events).T
        part = np.unique(
            (start * (_MOST_EVENTS / 4 / (end.max() or 1))).astype(int), return_inverse=True
        )[1]
        first, last = np.full(part.max() + 1, np.inf), np.zeros(part.max() + 1)
        np.minimum.at(first, part, start)
        np.maximum.at(last, part, end)
        self._events = list(
            zip(*(x.tolist() for x in (first, last, np.bincount(part, amount))), strict=True)
        )

    def finish_ending(self) -> None:
        self._is_ending = False
        self._run.ending.remove(self)
        self._end_episode(None, terminated=True)
        self.release_stream()

    def unclaimed(self) -> float:
        """What it was paid before the horizon while it had no episode, if none has begun since."""
        if self.is_acting or self.stream is not None:
            return 0.0
        before = self._run.horizon - self._since
        return sum(amount for start, _, amount in self._events if start < before)

    def close_episode(self, *, terminated: bool = False) -> None:
        self._end_episode(None, terminated=terminated)

    def _complete_action(self, mask: Any, now: float) -> None:
        """It asks again, with `_obs`."""
        if now > self._rate_since:
            self.accrue()
        self._log.add(self.stream, self._obs, mask, self._earned, now - self._since, self._events)
        if self._tallied:
            self._log_tallies(now)
        self._score += self._earned
        self._earned, self._events = 0.0, []

    def _start(self, mask: Any) -> None:
        """Open an episode. Past the horizon it is never closed, and so never recorded."""
        run = self._run
        if self.stream is None:
            self.stream = run.streams.take()
        self._log.start(self.stream, self._obs, mask, self._clock._now)
        self.accrue()
        self._tallied = run.kpis.tallied(self._clock._now)
        self._score = self._uncredited = self._earned
        self._earned, self._events = 0.0, []
        if self._clock._now < run.horizon:
            self.is_acting = True
            run.acting[self] = None

    def _end_episode(self, mask: Any, *, terminated: bool) -> None:
        run, now = self._run, self._clock._now
        self.accrue()
        outcome = self._earned, now - self._since, terminated, not terminated, self._events or None
        score = self._score + self._last_pay() if self._uncredited else None
        run.has_truncated |= not terminated
        self._log.arrive(self.stream, self._obs, mask, *outcome, score, run.kpis.means(now) or None)
        if self._tallied:
            self._log_tallies(now)
        self._earned, self._events, self.is_acting = 0.0, [], False
        del run.acting[self]
        run.paused = True

    def _log_tallies(self, now: float) -> None:
        before, self._tallied = self._tallied, self._run.kpis.tallied(now)
        self._log.add_tallies(list(map(sub, self._tallied, before)))

    def _last_pay(self) -> float:
        """That of the action under way. In a scenario, what came after the horizon is left out."""
        if not (self._run.rewards and self._run.times_rewards):
            return self._earned
        left = self._run.horizon - self._since
        return sum(pay_within(*event, 0.0, left, 0.0)[0] for event in self._events)

    def release_stream(self) -> None:
        if self.stream is not None:
            self._run.streams.give_back(self.stream)
            self.stream = None


A = TypeVar("A", bound=AgentAccount)


class Team(dict[Hashable, A], Generic[A]):
    """The agents by name. Its own methods are for the team as a whole."""

    def __init__(self, run: RunState) -> None:
        self._run, self._clock, self._rate_since = run, run.clock, 0.0

    def __repr__(self) -> str:
        return "the team"

    def reward(self, amount: float) -> None:
        """Pay the team now. Every agent learns from all of it, and totals count it once."""
        run, amount, now = self._run, _payment(self, "reward", amount, self._run), self._clock._now
        for agent in run.acting:
            agent.credit(now, amount)
        if run.rewards:
            run.rewards.add(now, now, amount)

    def set_reward_rate(self, rate: float) -> None:
        """From now on pay the team `rate` per unit of time, until it is set again."""
        run, rate, now = self._run, _payment(self, "reward rate", rate, self._run), self._clock._now
        for agent in run.acting:
            agent.accrue()
        if run.rewards:
            run.rewards.add(self._rate_since, now, run.team_rate * (now - self._rate_since))
        run.team_rate, self._rate_since = rate, now

    def record(self, name: str, value: float, by: Mapping[str, Any] | None = None) -> None:
        """Note one case of a KPI that is averaged over its records, such as a job's cost.

        With `by={"class": "urgent"}` it also counts in the KPI "NAME[class=urgent]".
        """
        self._run.kpis.record(name, value, self._clock._now, by)

    def timer(self, name: str, by: Mapping[str, Any] | None = None) -> "Timer":
        """Start timing one case of a KPI, such as a job's wait, until `stop()` on the result.

        One that is still running at the end counts with its time so far. `by` is as for `record`.
        """
        return Timer(name, self._run.kpis, self._clock, by)

    def set_level(self, name: str, value: float) -> None:
        """Set a KPI that is averaged over time, such as a queue's length. It is 0 until then."""
        self._run.kpis.set_level(name, value, self._clock._now)

    def totals(self, timers_until: float | None = None) -> Totals:
        """Within the window. This is no part of what a model may call."""
        run, rewards, now = self._run, self._run.rewards, self._clock._now
        assert rewards
        rewards.add(self._rate_since, now, run.team_rate * (now - self._rate_since))
        self._rate_since = now
        for agent in self.values():
            agent.accrue()
        return Totals(
            duration=max(min(now, run.horizon) - rewards.start, 0),
            plain_return=rewards.total,
            discounted_return=rewards.discounted,
            score=rewards.total,
            kpis=run.kpis.means(now, timers_until),
            records=run.kpis.counts(),
            sketches=run.kpis.sketches(now if timers_until is None else timers_until),
        )


class Timer:
    """What `agents.timer` gives. As the subject of a `with`, it stops at the end of the block."""

    __slots__ = ("_account", "_clock", "_elapsed", "_groups", "_name", "_started")

    def __init__(self, name: str, account: KpiAccount, clock: Clock, by: Any = None) -> None:
        self._name, self._account, self._clock, self._started = name, account, clock, clock._now
        self._elapsed: float | None = None
        self._groups = account.start_timer(name, self._started, by)

    def stop(self) -> float:
        """Record the time since the start, and return it. A second call records nothing more."""
        if self._elapsed is None:
            self._elapsed = self._clock._now - self._started
            self._account.stop_timer(self._name, self._groups, self._started, self._clock._now)
        return self._elapsed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not GeneratorExit:  # the run is being thrown away, with this work unfinished
            self.stop()


def _payment(who: object, what: str, value: Any, run: RunState) -> float:
    run.is_paid = True
    try:
        if math.isfinite(value):
            return float(value)
    except TypeError:
        pass
    raise ContractError(
        f"{who!r} at time {run.clock._now:g}: the {what} must be a finite number, not {value!r}"
    )
