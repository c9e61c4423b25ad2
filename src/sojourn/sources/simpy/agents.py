"""Agents inside one run of a SimPy model, and the loop that pauses it when they ask."""

import math
from collections.abc import Callable, Hashable, Mapping
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np
import simpy
from simpy.core import EmptySchedule

from sojourn.core.errors import ContractError, WarnOnce
from sojourn.sources.arrival_log import ArrivalLog
from sojourn.sources.contract import unclaimed_reward
from sojourn.sources.streams import StreamPool
from sojourn.spaces.masks import offered_in

Build: TypeAlias = Callable[[simpy.Environment, Any, np.random.Generator], object]

MAX_INSTANT_EVENTS = 1_000_000


class _Decision(simpy.Event):
    def deliver(self, action: Any) -> None:
        """Resume those who wait, ahead of the event queue: nothing may outdate what they saw."""
        self._ok, self._value = True, action
        callbacks, self.callbacks = self.callbacks, None  # type: ignore[assignment]
        for callback in callbacks:
            callback(self)


class Agent:
    """One decision-maker in a simulation. Its action lasts until it next decides, or ends."""

    def __init__(self, name: Hashable, run: "Replication") -> None:
        self.name, self._run, self._sim = name, run, run.sim
        self.stream: int | None = None
        self.is_acting = False  # it has an action under way that will be recorded
        self._question: _Decision | None = None
        self._asker: simpy.Process | None = None
        self._ends_once_answered = self._is_ending = False
        self._obs: Any = None
        self._since = self._rate_since = self._sim.now
        self._rate = self._earned = self._score = self._uncredited = 0.0
        self._events: list[tuple[float, float, float]] = []

    def decide(self, obs: Any, mask: Any = None) -> simpy.Event:
        """Ask the policy: `action = yield agent.decide(obs, mask)`. It takes no simulated time.

        `mask` is true for the allowed actions.
        """
        sim, run = self._sim, self._run
        now, process = sim.now, sim.active_process
        if run.is_building and process:
            raise ContractError(
                f"agent {self.name!r} asked for a decision while build was running the simulation; "
                "take sim.run(...) out of build, since Sojourn runs it to the horizon"
            )
        if self._is_ending:
            self.finish_ending()
        if self._question or (process is not self._asker and self._has_just_asked(process)):
            raise ContractError(
                f"agent {self.name!r} asked for two decisions at once, at time {now:g}; let one "
                "process yield each decision in turn, or give each process an agent of its own"
            )
        self._question, self._asker, self._obs = _Decision(sim), process, obs
        mask = offered_in(obs) if mask is None and type(obs) is dict else mask
        try:
            if self.is_acting:
                self._close_action(mask, truncated=now >= run.horizon)
            if not self.is_acting:
                if now >= run.horizon and not run.acting:
                    question, self._question = self._question, None
                    return question  # the run is over, so there is nobody left to answer for
                self._start(mask)
        except ContractError as error:
            raise ContractError(f"agent {self.name!r} at time {now:g}: {error}") from None
        self._since = self._rate_since = now
        run.asking.append(self)
        run.paused = True
        return self._question

    def reward(self, amount: float) -> None:
        """Pay `amount` now. A cost is negative."""
        amount, offset = self._finite("reward", amount), self._sim.now - self._since
        self._earned += amount
        self._events.append((offset, offset, amount))

    def set_reward_rate(self, rate: float) -> None:
        """From now on pay `rate` per unit of time, across decisions, until it is set again."""
        rate = self._finite("reward rate", rate)
        self._accrue()
        self._rate = rate

    def end(self) -> None:
        """Terminate this agent's episode. If it decides again, that starts another.

        What it is paid at the same instant, even after this call, still goes to its last action.
        """
        if self._question:
            self._ends_once_answered = True
            return
        self._accrue()
        self._asker, self._rate = None, 0.0
        if self.is_acting and not self._is_ending:
            self._is_ending = True
            self._run.ending.append(self)
        elif not self.is_acting:
            self.release_stream()

    # The rest is for `Replication`, and no part of what a model may call.

    def receive(self, action: Any) -> None:
        question, self._question = self._question, None
        assert question
        if self._ends_once_answered:
            self._ends_once_answered = False
            self.end()
        question.deliver(action)

    def finish_ending(self) -> None:
        self._is_ending = False
        self._run.ending.remove(self)
        self._close_action(None, terminated=True)
        self.release_stream()

    def unclaimed(self) -> float:
        """What it was paid before the horizon while it had no episode, if none has begun since."""
        if self.is_acting or self.stream is not None:
            return 0.0
        before = self._run.horizon - self._since
        return sum(amount for start, _, amount in self._events if start < before)

    def cut_short(self) -> None:
        self._close_action(None, truncated=True)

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
        run.log.start(self.stream, self._obs, mask)
        self._accrue()
        self._score = self._uncredited = self._earned
        self._earned, self._events = 0.0, []
        if self._sim.now < run.horizon:
            self.is_acting = True
            run.acting += 1

    def _close_action(self, mask: Any, terminated: bool = False, truncated: bool = False) -> None:
        assert self.stream is not None
        self._accrue()
        self._score += self._earned
        self._run.log.arrive(
            self.stream,
            self._obs,
            mask,
            self._earned,
            self._sim.now - self._since,
            terminated,
            truncated,
            self._events,
            self._score if self._uncredited else None,
        )
        self._earned, self._events = 0.0, []
        if terminated or truncated:
            self.is_acting = False
            self._run.acting -= 1
            self._run.paused = True

    def _accrue(self) -> None:
        start, now = self._rate_since, self._sim.now
        if self._rate and now > start:
            amount = self._rate * (now - start)
            self._earned += amount
            self._events.append((start - self._since, now - self._since, amount))
        self._rate_since = now

    def release_stream(self) -> None:
        if self.stream is not None:
            self._run.streams.give_back(self.stream)
            self.stream = None

    def _finite(self, what: str, value: Any) -> float:
        try:
            if math.isfinite(value):
                return float(value)
        except TypeError:
            pass
        raise ContractError(
            f"agent {self.name!r} at time {self._sim.now:g}: "
            f"the {what} must be a finite number, not {value!r}"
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


class _Agents(dict[Hashable, Agent]):
    """An agent comes into being when it is first named."""

    def __init__(self, run: "Replication") -> None:
        self._run = run

    def __missing__(self, name: Hashable) -> Agent:
        return self.setdefault(name, Agent(name, self._run))


class Replication:
    """One run of a model, from time 0 until the last recorded action is over."""

    def __init__(
        self,
        build: Build,
        horizon: float,
        rng: np.random.Generator,
        log: ArrivalLog,
        streams: StreamPool,
        warn_once: WarnOnce,
    ) -> None:
        self.horizon, self.log, self.streams, self._warn = horizon, log, streams, warn_once
        self.sim = simpy.Environment()
        self.agents = _Agents(self)
        self.asking: list[Agent] = []  # in the order of their rows in the log
        self.ending: list[Agent] = []  # they may still be paid until the clock moves on
        self.acting = 0
        self.paused = self.over = False
        self.is_building = True
        build(self.sim, self.agents, rng)
        self.is_building = False

    def answer(self, actions: Mapping[Any, Any]) -> None:
        """Give each agent that asked the action for its stream, in the order of asking."""
        asking, self.asking = self.asking, []
        for agent, action in [(agent, actions[agent.stream]) for agent in asking]:
            agent.receive(action)

    def advance(self) -> None:
        """Run until an agent asks or ends, or the run is over."""
        sim = self.sim
        # Time past the horizon serves only to finish actions, and has a limit of its own.
        limit = 2 * self.horizon if self.acting else self.horizon
        self.paused = bool(self.asking)
        try:
            while not self._run_events(limit):
                pass
        except EmptySchedule:
            if self.acting:
                raise ContractError(
                    f"the simulation ran out of events at time {sim.now:g}, while the action of "
                    f"agent {self._unfinished()[0].name!r} was under way; keep its process going, "
                    "or call agent.end() when its work is done"
                ) from None
        if not self.paused:
            self._finish()

    def _run_events(self, limit: float) -> bool:
        """Whether it is time to pause. False after many events, if they did take time."""
        sim, began = self.sim, self.sim.now
        for _ in repeat(None, MAX_INSTANT_EVENTS):
            if self.ending and sim.peek() > sim.now:
                for agent in self.ending[:]:
                    agent.finish_ending()
            if self.paused or (sim.now >= limit and not self.ending):
                return True
            sim.step()
        if sim.now == began:
            raise ContractError(
                f"the simulation is stuck at time {began:g}: {MAX_INSTANT_EVENTS:,} events in a "
                "row took no time; look for a loop around a timeout of 0"
            )
        return False

    def _unfinished(self) -> list[Agent]:
        return [agent for agent in self.agents.values() if agent.is_acting]

    def _finish(self) -> None:
        if unfinished := self._unfinished():
            self._warn(
                "cut",
                f"agent {unfinished[0].name!r} had neither decided nor ended by twice the horizon, "
                "so its action was cut there; call agent.end() when its work is done, or lengthen "
                "the horizon",
            )
        for agent in unfinished:
            agent.cut_short()
        for agent in self.agents.values():
            if amount := agent.unclaimed():
                self._warn("unclaimed", unclaimed_reward(agent.name, amount))
            agent.release_stream()
        self.over = True
