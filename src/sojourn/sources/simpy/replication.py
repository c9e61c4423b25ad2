"""One run of a SimPy model, and the loop that pauses it when an agent asks."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np
import simpy
from simpy.core import EmptySchedule

from sojourn.core.errors import ContractError, WarnOnce, unknown_name
from sojourn.core.nested import Nested, map_leaves
from sojourn.core.tallies import Tally
from sojourn.sources.accounts import Totals
from sojourn.sources.agents import Team
from sojourn.sources.base import Window
from sojourn.sources.contract import unclaimed_reward
from sojourn.sources.roles import NO_ROLE, RoleLogs
from sojourn.sources.simpy.agents import Agent, SimPyRun
from sojourn.sources.streams import StreamPool
from sojourn.spaces.singly import RowAnswer

# ruff: noqa: SLF001 (SimPy's property for its clock costs a call, which shows)

Build: TypeAlias = Callable[[simpy.Environment, Any, np.random.Generator], object]

MAX_INSTANT_EVENTS = 1_000_000
_USUAL_EVENTS = range(1000)


class Agents(Team[Agent]):
    """What `build` gets: `agents[name]` is an `Agent`, made when it is first named.

    Its own methods are for the team as a whole.
    """

    _run: SimPyRun

    def __init__(self, run: SimPyRun) -> None:
        super().__init__(run)
        self._roles = {role: _Role(role, self, run) for role in run.logs.by_role.keys() - {NO_ROLE}}

    def __missing__(self, name: Hashable) -> Agent:
        if self._roles:
            raise ContractError(
                f"the simulation has the roles {', '.join(self._run.logs.by_role)}, so say which "
                f"is that of agent {name!r}: agents.role(...)[{name!r}]"
            )
        return self.setdefault(name, Agent(name, self._run))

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


class _Role(dict[Hashable, Agent]):
    def __init__(self, role: str, team: Agents, run: SimPyRun) -> None:
        self._role, self._team, self._run = role, team, run

    def __missing__(self, name: Hashable) -> Agent:
        agent = self[name] = Agent(f"{self._role} {name}", self._run, self._role)
        self._team[self._role, name] = agent
        return agent


class Replication(SimPyRun):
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
        tallies: Sequence[Tally],
    ) -> None:
        super().__init__(horizon, logs, streams, window, tallies)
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

    def answer_in_place(self, policy: RowAnswer, most: int, notes: list[Any] | None) -> int:
        """As `InPlaceSource.answer`."""
        made, asking = 0, self.asking
        while made < most and not self.over:
            due, made = [*asking.values()], made + len(asking)
            asking.clear()
            for agent in due:
                row = agent.asked
                action = policy(row[1], row[2])
                if notes is not None:
                    notes += *row[:3], action, len(self.logs)
                agent.receive(action if type(action) is int else _as_python(action))
            if not asking:
                self.run_to_decision()
        return made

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
        # If the events have run out, work that is unfinished waits until the horizon.
        totals = self.agents.totals(timers_until=self.horizon if self.over else None)
        warmup = self.rewards.start if self.rewards else 0
        has_ended = self.last_end is not None and 0 < warmup >= self.last_end
        totals.agents, totals.ended_in_warmup = (
            len(self.agents),
            has_ended and not self.has_truncated,
        )
        return totals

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
            agent.close_episode()
        for agent in self.agents.values():
            if amount := agent.unclaimed():
                self._warn("unclaimed", unclaimed_reward(agent.name, amount))
            agent.release_stream()
        self.over = True


def in_float64(actions: Nested) -> Nested:
    """A float32 would pass its coarseness on to any time that the model adds it to."""
    if type(actions) is np.ndarray:
        return actions.astype(float) if actions.dtype.kind == "f" else actions
    return map_leaves(in_float64, actions) if isinstance(actions, dict | tuple) else actions


def _as_python(action: Nested) -> Any:
    """One action, as a model gets it from a batch."""
    if isinstance(action, np.generic):
        return action.item()
    return map_leaves(lambda leaf: in_float64(np.array(leaf))[()], action)
