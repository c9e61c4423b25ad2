"""An agent inside one run of a SimPy model."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import simpy

from sojourn.core.errors import ContractError
from sojourn.sources.accounts import KpiAccount, RewardAccount, pay_within
from sojourn.sources.arrival_log import Event
from sojourn.sources.base import Window
from sojourn.sources.roles import NO_ROLE, RoleLogs
from sojourn.sources.simpy.environment import OWN_ENVIRONMENT, Environment, is_inside_a_step
from sojourn.sources.streams import StreamPool
from sojourn.spaces.candidates import Candidates
from sojourn.spaces.masks import offered_in

# ruff: noqa: SLF001 (SimPy's properties for its clock cost a call each, which shows)

_MOST_EVENTS = 2048  # of one action; more are merged, so that an idle agent cannot fill the memory


class RunState:
    """What the agents of one run share."""

    def __init__(
        self, horizon: float, logs: RoleLogs, streams: StreamPool, window: Window | None
    ) -> None:
        self.sim = Environment()
        self.horizon, self.logs, self.streams = horizon, logs, streams
        start, _, gamma, self.finishes_actions, _ = window or Window()
        self.kpis = KpiAccount(start, horizon)
        self.rewards = window and RewardAccount(start, horizon, gamma)  # training needs none
        self.team_rate = 0.0
        self.asking: dict[Any, Agent] = {}  # by stream, in the order of their rows in the log
        self.ending: list[Agent] = []  # they may still be paid until the clock moves on
        self.acting: dict[Agent, None] = {}
        self.paused = self.is_building = False
        self.last_end: float | None = None  # when `end` was last called
        self.has_truncated = False


class Agent:
    """One decision-maker in a simulation. Its action lasts until it next decides, or ends."""

    def __init__(self, name: Hashable, run: RunState, role: str = NO_ROLE) -> None:
        self.name, self._run, self._sim, self._log = name, run, run.sim, run.logs[role]
        self.stream: Any = None  # a number, while it has an episode
        self.is_acting = False  # it has an action under way that will be recorded
        self._question: simpy.Event | None = None
        self._asker: simpy.Process | None = None
        self._ends_once_answered = self._is_ending = False
        self._obs: Any = None
        self._since = self._rate_since = self._sim.now
        self._rate = self._earned = self._score = self._uncredited = 0.0
        self._events: list[Event] = []

    def decide(self, obs: Any, mask: Any = None) -> simpy.Event:
        """Ask the policy: `action = yield agent.decide(obs, mask)`. It takes no simulated time.

        `mask` is true for the allowed actions.
        """
        sim, run = self._sim, self._run
        now, process = sim._now, sim._active_proc
        if process is not self._asker or self._question or self._is_ending or run.is_building:
            self._admit(process)
        self._question = question = simpy.Event(sim)
        self._obs = obs
        if mask is None and type(obs) is dict:
            mask = offered_in(obs)
        try:
            if self.is_acting and now < run.horizon:
                if now > self._rate_since:
                    self.accrue()
                earned, events = self._earned, self._events
                self._log.add(self.stream, obs, mask, earned, now - self._since, events)
                self._score += earned
                self._earned, self._events = 0.0, []
            else:
                if self.is_acting:
                    self._end_episode(mask, terminated=False)
                if now >= run.horizon and not run.acting:
                    self._question = None
                    return question  # the run is over, so there is nobody left to answer for
                self._start(mask)
        except ContractError as error:
            raise ContractError(f"agent {self.name!r} at time {now:g}: {error}") from None
        self._since = self._rate_since = now
        run.asking[self.stream] = self
        run.paused = True
        return question

    def choose(self, rows: Any, context: Any = None, mask: Any = None) -> simpy.Event:
        """Ask which candidate to take: `index = yield agent.choose(rows)`.

        It needs a `Candidates` space. `rows` has the features of each candidate, and `mask` is
        true for those that are allowed.
        """
        space = self._log.observation_space
        if not isinstance(space, Candidates):
            fault = f"choose() needs a Candidates space, not {space}; for that, use decide()"
        elif context is None and space.context:
            fault = f"the space has a context of {len(space.context)}, and choose() was given none"
        elif context is not None and not space.context:
            fault = "choose() was given a context; declare it, as Candidates(features, context)"
        else:
            obs = (
                {"candidates": rows}
                if context is None
                else {"candidates": rows, "context": context}
            )
            return self.decide(obs, mask)
        raise ContractError(f"agent {self.name!r} at time {self._sim.now:g}: {fault}")

    def reward(self, amount: float) -> None:
        """Pay `amount` now. A cost is negative."""
        amount, now = finite(self, "reward", amount, self._sim), self._sim._now
        self.credit(now, amount)
        if self._run.rewards:
            self._run.rewards.add(now, now, amount)

    def set_reward_rate(self, rate: float) -> None:
        """From now on pay `rate` per unit of time, across decisions, until it is set again."""
        rate = finite(self, "reward rate", rate, self._sim)
        self.accrue()
        self._rate = rate

    def end(self) -> None:
        """Terminate this agent's episode. If it decides again, that starts another.

        What it is paid at the same instant, even after this call, still goes to its last action.
        """
        if self._question:
            self._ends_once_answered = True
            return
        self.accrue()
        self._asker, self._rate, self._run.last_end = None, 0.0, self._sim.now
        if self.is_acting and not self._is_ending:
            self._is_ending = True
            self._run.ending.append(self)
        elif not self.is_acting:
            self.release_stream()

    # The rest is for `Replication`, and no part of what a model may call.

    def __repr__(self) -> str:
        return f"agent {self.name!r}"

    def credit(self, now: float, amount: float) -> None:
        self._earned += amount
        self._events.append((now - self._since, now - self._since, amount))
        if len(self._events) > _MOST_EVENTS:
            self._merge_events()

    def accrue(self) -> None:
        """Book what the rates have paid since they were last looked at."""
        run, start, now = self._run, self._rate_since, self._sim._now
        rate = self._rate + run.team_rate if self.is_acting else self._rate
        if rate and now > start:
            amount = rate * (now - start)
            self._earned += amount
            self._events.append((start - self._since, now - self._since, amount))
            if len(self._events) > _MOST_EVENTS:
                self._merge_events()
        if run.rewards and self._rate:
            run.rewards.add(start, now, self._rate * (now - start))
        self._rate_since = now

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

    def receive(self, action: Any) -> None:
        """Resume those who wait, ahead of the event queue: nothing may outdate what they saw."""
        question: Any = self._question
        self._question = None
        if self._ends_once_answered:
            self._ends_once_answered = False
            self.end()
        question._ok, question._value = True, action
        callbacks, question.callbacks = question.callbacks, None
        if not callbacks:
            raise ContractError(
                f"agent {self.name!r} at time {self._sim.now:g}: nothing waits for the decision; "
                "write action = yield agent.decide(...), or index = yield agent.choose(...)"
            )
        for callback in callbacks:
            callback(question)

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

    def cut_short(self) -> None:
        self._end_episode(None, terminated=False)

    def _admit(self, process: simpy.Process | None) -> None:
        """Let `process` be the one that asks, if it may."""
        if self._run.is_building and process:
            raise ContractError(
                f"agent {self.name!r} asked for a decision while build was running the simulation; "
                "take sim.run(...) out of build, since Sojourn runs it to the horizon"
            )
        if self._run.is_building and is_inside_a_step():
            raise ContractError(f"agent {self.name!r} asked while build ran: {OWN_ENVIRONMENT}")
        if self._is_ending:
            self.finish_ending()
        if self._question or (process is not self._asker and self._has_just_asked(process)):
            raise ContractError(
                f"agent {self.name!r} asked for two decisions at once, at time {self._sim.now:g}; "
                "let one process yield each decision in turn, or give each process an agent of "
                "its own. If one process asks, write action = yield agent.decide(...)"
            )
        self._asker = process

    def _has_just_asked(self, process: simpy.Process | None) -> bool:
        """Whether another process decided at this instant, and is not just waiting for this one."""
        asker = self._asker
        is_busy = asker is not None and asker.is_alive and self._since == self._sim.now
        return is_busy and not _waits_for(asker, process)

    def _start(self, mask: Any) -> None:
        """Open an episode. Past the horizon it is never closed, and so never recorded."""
        run = self._run
        if self.stream is None:
            self.stream = run.streams.take()
        self._log.start(self.stream, self._obs, mask, self._sim.now)
        self.accrue()
        self._score = self._uncredited = self._earned
        self._earned, self._events = 0.0, []
        if self._sim.now < run.horizon:
            self.is_acting = True
            run.acting[self] = None

    def _end_episode(self, mask: Any, *, terminated: bool) -> None:
        run, now = self._run, self._sim.now
        self.accrue()
        outcome = self._earned, now - self._since, terminated, not terminated, self._events
        score = self._score + self._last_pay() if self._uncredited else None
        run.has_truncated |= not terminated
        self._log.arrive(self.stream, self._obs, mask, *outcome, score, run.kpis.means(now) or None)
        self._earned, self._events, self.is_acting = 0.0, [], False
        del run.acting[self]
        run.paused = True

    def _last_pay(self) -> float:
        """That of the action under way. In a scenario, what came after the horizon is left out."""
        if not self._run.rewards:
            return self._earned
        left = self._run.horizon - self._since
        return sum(pay_within(*event, 0.0, left, 0.0)[0] for event in self._events)

    def release_stream(self) -> None:
        if self.stream is not None:
            self._run.streams.give_back(self.stream)
            self.stream = None


def finite(who: object, what: str, value: Any, sim: simpy.Environment) -> float:
    try:
        if math.isfinite(value):
            return float(value)
    except TypeError:
        pass
    raise ContractError(
        f"{who!r} at time {sim.now:g}: the {what} must be a finite number, not {value!r}"
    )


def _waits_for(waiter: object, event: simpy.Event | None) -> bool:
    """Directly, or through conditions and other processes."""
    callbacks = (event and event.callbacks) or ()
    owners = [getattr(callback, "__self__", None) for callback in callbacks]
    owners = [owner for owner in owners if owner is not event]  # a condition listens to itself
    return any(
        owner is waiter or (isinstance(owner, simpy.Event) and _waits_for(waiter, owner))
        for owner in owners
    )
