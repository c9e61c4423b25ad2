"""SimPy models as sources: any number of agents, each deciding on its own clock."""

import copy
import inspect
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from sojourn.core.errors import ContractError, InputError, WarnOnce, positive_number
from sojourn.core.nested import Array, Nested, take
from sojourn.core.tallies import Tally
from sojourn.envs.horizon import HORIZON_KEY
from sojourn.sources.accounts import Totals
from sojourn.sources.arrival_log import ArrivalLog
from sojourn.sources.base import Arrivals, StaggeredStarts, Window
from sojourn.sources.fixed_rules import FixedRule
from sojourn.sources.model.function import ModelFunction, objective_metadata
from sojourn.sources.roles import NO_ROLE, RoleLogs, names_of
from sojourn.sources.simpy.environment import OWN_ENVIRONMENT, Environment
from sojourn.sources.simpy.replication import Build, Replication, in_float64
from sojourn.sources.streams import StreamPool
from sojourn.spaces.candidates import is_choice
from sojourn.spaces.names import read_names
from sojourn.spaces.roles import RoleSpaces
from sojourn.spaces.singly import RowAnswer
from sojourn.spaces.structure import Space, parts_of

_MAX_RUNS_WITHOUT_DECISION = 100


class Simulation:
    """A SimPy model that `train` and `evaluate` take as an environment.

    Args:
        build: `build(sim, agents, rng)` starts the model's processes on a new `simpy.Environment`.
            `agents[name]` is an `Agent`, made when it is first named; all of a role share one
            policy. `rng` is a NumPy generator, seeded anew for each run.
        observation_space: that of one agent; or a dict of them by role, for `agents.role`. Leave
            both spaces out to use `ask`, `pick` and `resource`, as in a `Model`.
        action_space: likewise.
        horizon: required. Each agent's episode is truncated at its first decision from this time
            on. An action that is running then goes on to its end, and is learned from whole. When
            policies are judged, only what happens before this time counts.
        gamma: the problem's own discount per unit of time.
        half_life: instead of gamma, the time after which a reward counts half.
        objective: "average" for the reward per unit of time in the long run, with no gamma.
        feature_names: a name for each number in an observation, for pictures and explanations.
        action_names: a name for each action. With roles, both can be dicts by role.
    """

    def __init__(
        self,
        build: Build,
        observation_space: Space | Mapping[str, Space] | None = None,
        action_space: Space | Mapping[str, Space] | None = None,
        horizon: float | None = None,
        *,
        gamma: float | None = None,
        half_life: float | None = None,
        objective: str | None = None,
        feature_names: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
        action_names: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        if not callable(build):
            raise InputError(f"build must be a function of (sim, agents, rng), not {build!r}")
        if inspect.isgeneratorfunction(build):
            raise InputError(
                "build must not yield: move that part to a function of its own, "
                "and start it from build with sim.process(...)"
            )
        if horizon is None:
            raise InputError("a Simulation needs a horizon: the time at which each run ends")
        has_spaces = not (observation_space is action_space is None)
        self.by_role = _spaces_by_role(observation_space, action_space) if has_spaces else {}
        self.build, self.horizon = build, positive_number("horizon", horizon)
        self.observation_space, self.action_space = observation_space, action_space
        self.metadata = objective_metadata(objective, gamma, half_life)
        names = {"feature_names": feature_names, "action_names": action_names}
        self.metadata |= {key: value for key, value in names.items() if value is not None}
        for role, own in self.by_role.items():
            read_names(self.metadata if role == NO_ROLE else names_of(role, self.metadata), *own)

    def as_env(self) -> gymnasium.Env[Any, Any]:
        """The model as a plain Gymnasium env. It must have one agent."""
        if not self.by_role:
            raise InputError("a Gymnasium env needs spaces, but this simulation declares none")
        if NO_ROLE not in self.by_role:
            raise InputError("a Gymnasium env has one agent, but this simulation has roles")
        return _SimulationEnv(self)

    def as_model(self) -> ModelFunction:
        model = ModelFunction(partial(_run_as_model, self.build, self.horizon))
        model.metadata = self.metadata
        return model.with_horizon(self.horizon)

    def with_horizon(self, horizon: float) -> "Simulation":
        changed = copy.copy(self)
        changed.horizon = positive_number("horizon", horizon)
        return changed


def _run_as_model(build: Build, horizon: float, agents: Any, seed: int) -> None:
    sim = Environment()
    agents.clock = lambda: sim.now
    build(sim, agents, np.random.default_rng(seed))
    sim.run(until=horizon)
    sim.refuse_foreign_events()


def _spaces_by_role(observation_space: Any, action_space: Any) -> dict[str, RoleSpaces]:
    """Where only one of the two is a dict, all roles share the other."""
    given = {"observation_space": observation_space, "action_space": action_space}
    dicts = [each for each in given.values() if isinstance(each, dict)]
    if dicts and dicts[0].keys() != dicts[-1].keys():
        raise InputError(
            f"observation_space has the roles {list(dicts[0])}, but action_space {list(dicts[1])}"
        )
    if dicts and not (dicts[0] and all(isinstance(role, str) and role for role in dicts[0])):
        raise InputError(f"spaces by role need a name for each role, not {list(dicts[0])}")
    by_role = {}
    for role in dicts[0] if dicts else [NO_ROLE]:
        own = {name: each[role] if isinstance(each, dict) else each for name, each in given.items()}
        for name, space in own.items():
            if not isinstance(space, gymnasium.Space):
                raise InputError(f"{name} must be a Gymnasium space, not {space!r}")
            parts_of(space)
        is_choice(*own.values())
        by_role[role] = RoleSpaces(**own)
    return by_role


class _Replicator:
    """Starts run after run of a model, all writing to the same logs."""

    def __init__(
        self,
        simulation: Simulation,
        fixed: Mapping[str, FixedRule] | None = None,
        tallies: Sequence[Tally] = (),
    ) -> None:
        self._simulation, self.logs = simulation, RoleLogs(simulation.by_role, fixed)
        self._warn_once, self._tallies = WarnOnce(), tallies
        self.clear()

    def clear(self) -> None:
        self.logs.clear()
        self._streams = StreamPool()

    def start(
        self,
        rng: np.random.Generator,
        streams: StreamPool | None = None,
        window: Window | None = None,
    ) -> Replication:
        """A new run, brought to its first decision or its end."""
        build, horizon = self._simulation.build, self._simulation.horizon
        horizon, streams = min(horizon, window.end) if window else horizon, streams or self._streams
        run = Replication(
            build, horizon, rng, self.logs, streams, self._warn_once, window, self._tallies
        )
        run.run_to_decision()
        return run

    def start_episode(self, rng: np.random.Generator) -> Replication:
        """For learning, which has no use for a run without a decision."""
        for _ in range(_MAX_RUNS_WITHOUT_DECISION):
            if (run := self.start(rng)).asking:
                return run
        ending = "ran out of events" if run.sim.peek() == math.inf else "reached its horizon"
        raise ContractError(
            f"the simulation {ending} before any agent asked for a decision, "
            f"{_MAX_RUNS_WITHOUT_DECISION} times in a row; build must start a process, with "
            "sim.process(...), that yields agent.decide(obs)"
            + f". {OWN_ENVIRONMENT[0].upper()}{OWN_ENVIRONMENT[1:]}"
            * run.is_empty
        )


class SimulationSource:
    """Copies of a model. Each step takes every copy to its next decision."""

    stops_at_window_end = True

    def __init__(
        self,
        simulation: Simulation,
        copies: int,
        fixed: Mapping[str, FixedRule] | None = None,
        tallies: Sequence[Tally] = (),
    ) -> None:
        self._replicator, self.build = _Replicator(simulation, fixed, tallies), simulation.build
        self._logs = logs = self._replicator.logs
        self.observation_space, self.action_space = logs.observation_space, logs.action_space
        self.metadata = logs.metadata_from(simulation.metadata | {HORIZON_KEY: simulation.horizon})
        self.copies, self.running, self.has_time_limit = copies, 0, True
        self._starts, self._steps = StaggeredStarts(copies), 0
        self._rngs: list[np.random.Generator] = []
        self._runs: list[Replication] = []

    def stagger(self, interval: float) -> None:
        self._starts.interval = interval

    def reset(self, seed: int) -> Arrivals:
        self._replicator.clear()
        self.running = 0
        self._rngs = [np.random.default_rng(seed + index) for index in range(self.copies)]
        self._runs = [self._start(index) for index in self._starts.at_reset()]
        return self._logs.first_flush(self.step)

    def start(self, seeds: Sequence[int], window: Window) -> Arrivals:
        self._replicator.clear()
        self._runs = [
            self._replicator.start(np.random.default_rng(seed), StreamPool(i, self.copies), window)
            for i, seed in enumerate(seeds)
        ]
        self.running = sum(not run.over for run in self._runs)
        return self._logs.flush()

    @property
    def log(self) -> ArrivalLog | None:
        return self._logs[NO_ROLE] if NO_ROLE in self._logs.by_role else None

    def begin(self, copy: int, seed: int, window: Window) -> None:
        if not copy:
            self._logs.flush()
            self._runs = []
        rng, streams = np.random.default_rng(seed), StreamPool(copy, self.copies)
        self._runs.append(run := self._replicator.start(rng, streams, window))
        self.running = not run.over

    def answer(self, policy: RowAnswer, most: int, notes: list[Any] | None) -> int:
        run = self._runs[-1]
        made = run.answer_in_place(policy, most, notes)
        self.running = not run.over
        self._look_for_foreign_events(run)
        return made

    def totals(self) -> list[Totals]:
        return [run.totals() for run in self._runs]

    def step(self, streams: Array, actions: Nested) -> Arrivals:
        answers = self._logs.answers(streams, in_float64(actions))
        for index, run in enumerate(self._runs):
            if run.over:
                continue
            run.answer(answers)
            run.run_to_decision()
            if not run.over:
                continue
            if self.running:
                self.running -= 1
            else:
                self._runs[index] = self._start(index)
        if (due := self._starts.after(len(streams))) is not None:
            self._runs.append(self._start(due))
        self._look_for_foreign_events(self._runs[0])
        return self._logs.flush()

    def close(self) -> None:
        self._runs = []

    def _look_for_foreign_events(self, run: Replication) -> None:
        """Now and then: a run may take long to reach its end, which checks too."""
        self._steps += 1
        if self._steps.bit_count() == 1:
            run.sim.refuse_foreign_events()

    def _start(self, index: int) -> Replication:
        # A generator for each run, so that what a policy did in one cannot change the next.
        return self._replicator.start_episode(self._rngs[index].spawn(1)[0])


class _SimulationEnv(gymnasium.Env[Any, Any]):
    def __init__(self, simulation: Simulation) -> None:
        self.observation_space, self.action_space = simulation.by_role[NO_ROLE]
        self.metadata = {"render_modes": [], HORIZON_KEY: simulation.horizon, **simulation.metadata}
        self._replicator = _Replicator(simulation)
        self._run: Replication | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._replicator.clear()
        self._run = self._replicator.start_episode(self.np_random.spawn(1)[0])
        arrivals = self._arrivals(self._run)
        return take(arrivals.obs, 0), _mask_info(arrivals)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if (run := self._run) is None:
            raise InputError("call reset() before step(), and again when an episode has ended")
        run.answer({0: in_float64(action)})
        while not len(run.logs):
            run.advance()
        arrivals = self._arrivals(run)
        terminated, truncated = bool(arrivals.terminated[0]), bool(arrivals.truncated[0])
        if terminated or truncated:
            self._run = None
        lines = [] if arrivals.events is None else arrivals.events.tolist()
        events = [tuple(line[1:]) for line in lines if line[3]]
        info = {"duration": float(arrivals.duration[0]), "reward_events": events}
        if arrivals.kpis is not None:
            info["kpis"] = arrivals.kpis[0]
        if arrivals.score is not None:
            info["score"] = float(arrivals.score[0])
        reward = float(arrivals.reward[0])
        return take(arrivals.obs, 0), reward, terminated, truncated, info | _mask_info(arrivals)

    @staticmethod
    def _arrivals(run: Replication) -> Arrivals:
        if len(run.agents) > 1:
            first, second, *_ = run.agents
            raise InputError(
                f"a Gymnasium env has one agent, but this simulation has {first!r} and {second!r}; "
                "give the Simulation itself to train or evaluate"
            )
        return run.logs.flush()


def _mask_info(arrivals: Arrivals) -> dict[str, Any]:
    return {} if arrivals.mask is None else {"action_mask": arrivals.mask[0]}
