"""What a model's function is given: agents that answer at once, and a clock to be set."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from sojourn.core.errors import ContractError
from sojourn.sources.agents import AgentAccount, RunState, Team
from sojourn.sources.arrival_log import ArrivalLog
from sojourn.sources.model.asked import NO_USUAL, Asked
from sojourn.sources.model.clock import ModelClock

if TYPE_CHECKING:
    import simpy

    from sojourn.sources.model.resource import Resource

# ruff: noqa: SLF001 (a clock's `_now`, as SimPy has it)

T = TypeVar("T")


class ModelRun(RunState, ABC):
    clock: ModelClock

    @abstractmethod
    def decide(self, agent: "Agent", asked: Asked) -> Any:
        """The answer to what `agent` has asked."""


class Agent(AgentAccount):
    """One decision-maker in a model. Its action lasts until it next decides, or ends."""

    _run: ModelRun

    def __init__(self, name: Hashable, team: "Agents", run: ModelRun, role: str | None) -> None:
        super().__init__(name, run)
        self._team, self._role, self._number = team, role, len(team)
        self._asked_at: float | None = None

    def ask(
        self,
        features: Mapping[str, Any],
        *,
        among: Iterable[Any] | None = None,
        between: tuple[float, float] | None = None,
        allowed: Iterable[Any] | None = None,
        usual: Any = NO_USUAL,
    ) -> Any:
        """The policy's answer: one of `among`, or an amount `between` two bounds.

        Args:
            features: what the policy may go by: numbers, booleans or labels, by name.
            among: the possible answers, as the model's own values.
            between: the lowest and the highest amount. It is whole if both are `int`.
            allowed: those of `among` that may be chosen now, or a boolean for each.
            usual: the answer of today's rule.
        """
        try:
            if (among is None) == (between is None) or not (allowed is None or between is None):
                raise ContractError("ask() takes either among, with allowed if need be, or between")
            if between is not None:
                return self._decide(Asked.between(features, between, usual))
            asked = Asked.among(features, among, allowed, usual)
            return (asked.options or {})[self._decide(asked)]
        except ContractError as error:
            self._blame(error)

    def pick(
        self,
        items: Iterable[T],
        describe: Callable[[T], Mapping[str, Any]] | None = None,
        *,
        context: Mapping[str, Any] | None = None,
        usual: T = NO_USUAL,
    ) -> T:
        """The policy's choice among any number of items. If there is only one, nobody is asked.

        Args:
            items: such as the jobs in a queue.
            describe: gives an item's features, by name. Leave it out if the items are such dicts.
            context: features of the decision as a whole.
            usual: the item that today's rule takes.
        """
        items = list(items)
        try:
            if not items:
                raise ContractError("pick() was given no items")
            index = usual if usual is NO_USUAL else _index_of(usual, items)
            if len(items) == 1:
                return items[0]
            rows = items if describe is None else list(map(describe, items))
            chosen: int = self._decide(Asked(rows, context, usual=index))
        except ContractError as error:
            self._blame(error)
        return items[chosen]

    def resource(
        self,
        env: "simpy.Environment",
        capacity: int = 1,
        *,
        usual: str | Callable[[Mapping[str, Any]], Any] | None = None,
    ) -> "Resource":
        """A `simpy.Resource` whose queue this agent orders. It sets the clock, if none is set.

        Args:
            env: the model's SimPy environment.
            capacity: the number of places.
            usual: today's order, lowest first: the name of a feature, such as "priority", or a
                function of a request's features. Ties, and by default all, go by arrival.
        """
        from sojourn.sources.model.resource import Resource

        if self._team.clock is None:
            self._team.clock = lambda: env.now
        return Resource(env, capacity, str(self.name), self.pick, self._team, usual)

    def end(self) -> None:
        """Terminate this agent's episode. If it decides again, that starts another."""
        self._asked_at = None
        self._run.clock.end_decision()
        super().end()

    # The rest is for the replication, and no part of what a model may call.

    def _refuse_yielding(self, *_: object, **__: object) -> NoReturn:
        raise ContractError(
            "decide and choose are for a Simulation with spaces; here, call agent.ask or agent.pick"
        )

    decide = choose = _refuse_yielding

    def log_question(self, log: ArrivalLog, obs: Any, mask: Any) -> None:
        """For a learner: complete the last action, if there is one, and ask for the next."""
        now = self._clock._now
        if self._is_ending:
            self.finish_ending()
        self._log, self._obs = log, obs
        if self.is_acting:
            self._complete_action(mask, now)
        else:
            self._start(mask)
        self._since = self._rate_since = now

    def _decide(self, asked: Asked) -> Any:
        self._run.clock.begin_decision()
        now, before = self._clock._now, self._asked_at
        asked.agent, asked.role, asked.stream = self.name, self._role, self._number
        asked.is_first, asked.duration = before is None, 0.0 if before is None else now - before
        self._asked_at = now
        return self._run.decide(self, asked)

    def _blame(self, error: ContractError) -> NoReturn:
        if type(error) is not ContractError or str(error).startswith("agent "):
            raise error
        where = f"agent {self.name!r} at time {self._run.clock.last:g}"
        raise ContractError(f"{where}: {error}") from None


def _index_of(usual: object, items: list[Any]) -> int:
    for index, item in enumerate(items):
        if item is usual:
            return index
    if usual not in items:
        raise ContractError(f"usual is {usual!r}, which is none of the items")
    return items.index(usual)


class Agents(Team[Agent]):
    """What a model's function gets: `agents[name]` is an `Agent`, made when it is first named.

    Its own methods are for the team as a whole.
    """

    _run: ModelRun

    def __missing__(self, name: Hashable) -> Agent:
        return self.setdefault(name, Agent(name, self, self._run, None))

    @property
    def clock(self) -> Callable[[], float] | None:
        """Set it to a function that gives the simulator's time. Without one, a decision takes 1."""
        return self._run.clock.function

    @clock.setter
    def clock(self, function: Callable[[], float]) -> None:
        self._run.clock.follow(function)

    def role(self, name: str) -> Mapping[Hashable, Agent]:
        """`agents.role("crane")["north"]` shares its policy only with others of that role."""
        if not isinstance(name, str) or not name:
            raise ContractError(f"a role's name must be a text, not {name!r}")
        return _Role(name, self, self._run)


class _Role(dict[Hashable, Agent]):
    def __init__(self, role: str, team: Agents, run: ModelRun) -> None:
        self._role, self._team, self._run = role, team, run

    def __missing__(self, name: Hashable) -> Agent:
        if (key := (self._role, name)) not in self._team:
            self._team[key] = Agent(f"{self._role} {name}", self._team, self._run, self._role)
        return self._team[key]
