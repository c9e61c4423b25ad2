"""An agent inside one run of a Simulation, whose processes yield its decisions."""

from collections.abc import Hashable, Sequence
from typing import Any, NoReturn

import simpy

from sojourn.core.errors import ContractError
from sojourn.core.tallies import Tally
from sojourn.sources.agents import AgentAccount, RunState
from sojourn.sources.base import Window
from sojourn.sources.roles import NO_ROLE, RoleLogs
from sojourn.sources.simpy.environment import OWN_ENVIRONMENT, Environment, is_inside_a_step
from sojourn.sources.streams import StreamPool
from sojourn.spaces.candidates import Candidates
from sojourn.spaces.masks import offered_in

# ruff: noqa: SLF001 (SimPy's properties for its clock cost a call each, which shows)


class SimPyRun(RunState):
    def __init__(
        self,
        horizon: float,
        logs: RoleLogs,
        streams: StreamPool,
        window: Window | None,
        tallies: Sequence[Tally],
    ) -> None:
        self.sim, self.logs, self.is_building = Environment(), logs, False
        super().__init__(self.sim, horizon, streams, window, tallies)
        self.asking: dict[Any, Agent] = {}  # by stream, in the order of their rows in the log


class Agent(AgentAccount):
    """One decision-maker in a simulation. Its action lasts until it next decides, or ends."""

    _run: SimPyRun
    asked: tuple[Any, ...]  # its row of the log

    def __init__(self, name: Hashable, run: SimPyRun, role: str = NO_ROLE) -> None:
        super().__init__(name, run)
        self._sim, self._log = run.sim, run.logs[role]
        self._question: simpy.Event | None = None
        self._asker: simpy.Process | None = None
        self._ends_once_answered = False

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
                self._complete_action(mask, now)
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
        self.asked = self._log.last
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

    def end(self) -> None:
        """Terminate this agent's episode. If it decides again, that starts another.

        What it is paid at the same instant, even after this call, still goes to its last action.
        """
        if self._question:
            self._ends_once_answered = True
        else:
            self._asker = None
            super().end()

    # The rest is for `Replication`, and no part of what a model may call.

    def _refuse_plain_calls(self, *_: object, **__: object) -> NoReturn:
        raise ContractError(
            "ask, pick and resource find their own spaces: write Simulation(build, horizon=...), "
            "with no spaces. With spaces, use yield agent.decide(...) or agent.choose(...)"
        )

    ask = pick = resource = _refuse_plain_calls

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
            asker: Any = self._asker
            if asker and asker.triggered and not asker.ok:
                raise asker.value  # it has failed before it could yield
            raise ContractError(
                f"agent {self.name!r} at time {self._sim.now:g}: nothing waits for the decision; "
                "write action = yield agent.decide(...), or index = yield agent.choose(...)"
            )
        for callback in callbacks:
            callback(question)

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


def _waits_for(waiter: object, event: simpy.Event | None) -> bool:
    """Directly, or through conditions and other processes."""
    callbacks = (event and event.callbacks) or ()
    owners = [getattr(callback, "__self__", None) for callback in callbacks]
    owners = [owner for owner in owners if owner is not event]  # a condition listens to itself
    return any(
        owner is waiter or (isinstance(owner, simpy.Event) and _waits_for(waiter, owner))
        for owner in owners
    )
