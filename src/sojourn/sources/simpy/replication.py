"""One run of a SimPy model, and the loop that pauses it when an agent asks."""

import math
from collections.abc import Callable, Hashable, Mapping
from itertools import repeat
from typing import Any, Self, TypeAlias

import numpy as np
import simpy
from simpy.core import EmptySchedule

from sojourn.core.errors import ContractError, WarnOnce, unknown_name
from sojourn.sources.accounts import KpiAccount, Totals
from sojourn.sources.base import Window
from sojourn.sources.contract import unclaimed_reward
from sojourn.sources.roles import NO_ROLE, RoleLogs
from sojourn.sources.simpy.agents import Agent, RunState, finite
from sojourn.sources.streams import StreamPool

# ruff: noqa: SLF001 (SimPy's property for its clock costs a call, which shows)

Build: TypeAlias = Callable[[simpy.Environment, Any, np.random.Generator], object]

MAX_INSTANT_EVENTS = 1_000_000
_USUAL_EVENTS = range(1000)


class Agents(dict[Hashable, Agent]):
    """What `build` gets: `agents[name]` is an `Agent`, made when it is first named.

    Its own methods are for the team as a whole.
    """

    def __init__(self, run: RunState) -> None:
        self._run, self._sim, self._rate_since = run, run.sim, 0.0
        self._roles = {role: _Role(role, self, run) for role in run.logs.by_role.keys() - {NO_ROLE}}

    def __missing__(self, name: Hashable) -> Agent:
        if self._roles:
            raise ContractError(
                f"the simulation has the roles {', '.join(self._run.logs.by_role)}, so say which "
                f"is that of agent {name!r}: agents.role(...)[{name!r}]"
            )
        return self.setdefault(name, Agent(name, self._run))

    def __repr__(self) -> str:
        return "the team"

    def role(self, name: str) -> Mapping[Hashable, Agent]:
        """`agents.role("crane")["north"]` is an agent of that role, made when it is first named."""
        if not self._roles:
            raise ContractError(
                f"agents.role({name!r}) needs the Simulation's spaces as dicts by role, "
                f"such as observation_space={{{name!r}: ...}}"
            )
        if name not in self._roles:
            raise ContractError(str(unknown_name("role", name, self._run.logs.by_role)))
        return self._roles[name]

    def reward(self, amount: float) -> None:
        """Pay the team now. Every agent learns from all of it, and totals count it once."""
        run, amount, now = self._run, finite(self, "reward", amount, self._sim), self._sim._now
        for agent in run.acting:
            agent.credit(now, amount)
        if run.rewards:
            run.rewards.add(now, now, amount)

    def set_reward_rate(self, rate: float) -> None:
        """From now on pay the team `rate` per unit of time, until it is set again."""
        run, rate, now = self._run, finite(self, "reward rate", rate, self._sim), self._sim._now
        for agent in run.acting:
            agent.accrue()
        if run.rewards:
            run.rewards.add(self._rate_since, now, run.team_rate * (now - self._rate_since))
        run.team_rate, self._rate_since = rate, now

    def record(self, name: str, value: float) -> None:
        """Note one case of a KPI that is averaged over its records, such as a job's cost."""
        self._run.kpis.record(name, value, self._sim._now)

    def timer(self, name: str) -> "Timer":
        """Start timing one case of a KPI, such as a job's wait, until `stop()` on the result.

        One that is still running at the end counts with its time so far.
        """
        return Timer(name, self._run.kpis, self._sim)

    def set_level(self, name: str, value: float) -> None:
        """Set a KPI that is averaged over time, such as a queue's length. It is 0 until then."""
        self._run.kpis.set_level(name, value, self._sim._now)


class Timer:
    """What `agents.timer` gives. As the subject of a `with`, it stops at the end of the block."""

    __slots__ = ("_account", "_elapsed", "_name", "_sim", "_started")

    def __init__(self, name: str, account: KpiAccount, sim: simpy.Environment) -> None:
        self._name, self._account, self._sim, self._started = name, account, sim, sim._now
        self._elapsed: float | None = None
        account.start_timer(name, self._started)

    def stop(self) -> float:
        """Record the time since the start, and return it. A second call records nothing more."""
        if self._elapsed is None:
            self._elapsed = self._sim._now - self._started
            self._account.stop_timer(self._name, self._started, self._sim._now)
        return self._elapsed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not GeneratorExit:  # the run is being thrown away, with this work unfinished
            self.stop()


class _Role(dict[Hashable, Agent]):
    def __init__(self, role: str, team: Agents, run: RunState) -> None:
        self._role, self._team, self._run = role, team, run

    def __missing__(self, name: Hashable) -> Agent:
        agent = self[name] = Agent(f"{self._role} {name}", self._run, self._role)
        self._team[self._role, name] = agent
        return agent


class Replication(RunState):
    """One run of a model, from time 0 until the last recorded action is over."""

    def __init__(
        self,
        build: Build,
        horizon: float,
        rng: np.random.Generator,
        logs: RoleLogs,
        streams: StreamPool,
        warn_once: WarnOnce,
        window: Window | None,
    ) -> None:
        super().__init__(horizon, logs, streams, window)
        self.agents, self._warn, self.over = Agents(self), warn_once, False
        self.is_building = True
        build(self.sim, self.agents, rng)
        self.is_building = False
        self.is_empty = self.sim.peek() == math.inf  # build has started nothing on it

    def answer(self, actions: Mapping[Any, Any]) -> None:
        """Give each agent that asked the action for its stream, in the order of asking."""
        asking, self.asking = self.asking, {}
        for stream, agent in asking.items():
            agent.receive(actions[stream])

    def run_to_decision(self) -> None:
        """Run until an agent asks, or the run is over."""
        sim = self.sim
        try:
            for _ in _USUAL_EVENTS:  # for as long as nothing but the next question can happen
                if self.asking or self.ending or sim._now >= self.horizon:
                    break
                sim.step()
                if self.asking:
                    if self.ending:
                        self.advance()
                    return
        except EmptySchedule:
            pass  # `advance` meets it too, and explains it
        while not (self.asking or self.over):
            self.advance()

    def advance(self) -> None:
        """Run until an agent asks or ends, or the run is over."""
        sim = self.sim
        # Time past the horizon serves only to finish actions, and has a limit of its own.
        limit = 2 * self.horizon if self.acting and self.finishes_actions else self.horizon
        self.paused = bool(self.asking)
        try:
            while not self._run_events(limit):
                pass
        except EmptySchedule:
            sim.refuse_foreign_events()
            if self.acting:
                raise ContractError(
                    f"the simulation ran out of events at time {sim.now:g}, while the action of "
                    f"{next(iter(self.acting))!r} was under way; keep its process going, "
                    "or call agent.end() when its work is done"
                ) from None
            if self.last_end is None:  # nothing has ended it, so it lasts, as under run(until=...)
                sim._now = max(sim._now, self.horizon)
        if not self.paused:
            self._finish()

    def _run_events(self, limit: float) -> bool:
        """Whether it is time to pause. False after many events, if they did take time."""
        sim, began = self.sim, self.sim._now
        for _ in repeat(None, MAX_INSTANT_EVENTS):
            if self.ending and sim.peek() > sim.now:
                for agent in self.ending[:]:
                    agent.finish_ending()
            if self.paused or (sim._now >= limit and sim.peek() > limit):
                return True
            sim.step()
        if sim.now == began:
            raise ContractError(
                f"the simulation is stuck at time {began:g}: {MAX_INSTANT_EVENTS:,} events in a "
                "row took no time; look for a loop around a timeout of 0"
            )
        return False

    def totals(self) -> Totals:
        rewards = self.rewards
        assert rewards
        self.agents.set_reward_rate(self.team_rate)  # which books it up to now
        for agent in self.agents.values():
            agent.accrue()
        now, last_end = self.sim.now, math.inf if self.last_end is None else self.last_end
        return Totals(
            duration=max(min(now, self.horizon) - rewards.start, 0),
            plain_return=rewards.total,
            discounted_return=rewards.discounted,
            score=rewards.total,
            # If the events have run out, work that is unfinished waits until the horizon.
            kpis=self.kpis.means(now, timers_until=self.horizon if self.over else None),
            records=self.kpis.counts(),
            agents=len(self.agents),
            ended_in_warmup=0 < rewards.start >= last_end and not self.has_truncated,
        )

    def _finish(self) -> None:
        self.sim.refuse_foreign_events()
        if (unfinished := list(self.acting)) and self.finishes_actions:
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
