"""Unity ML-Agents as a source. Its messages carry no clock, so one is read or stated here."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from sojourn.core.errors import (
    ContractError,
    InputError,
    WarnOnce,
    unknown_name,
    whole_number,
)
from sojourn.core.nested import Array, Nested
from sojourn.sources.base import Arrivals
from sojourn.sources.contract import unclaimed_reward
from sojourn.sources.fixed_rules import FixedRule
from sojourn.sources.roles import NO_ROLE, RoleLogs
from sojourn.sources.streams import StreamPool
from sojourn.sources.unity.scene import UnityScene
from sojourn.spaces.actions import ActionCodec
from sojourn.spaces.roles import RoleSpaces
from sojourn.spaces.structure import Space
from sojourn.spaces.values import stack

DEFAULT_CLOCK = "StepCount"
_MAX_STEPS_WITHOUT_BEHAVIOR = 1000


@dataclass(slots=True)
class _Decision:
    stream: int
    count: float  # the agent's step count when it was made
    score: float
    uncredited: float


class _Behavior:
    """How to read the observations of its agents, and to write their actions."""

    def __init__(self, spec: Any, clock: int | None) -> None:
        self.clock = clock
        self.shown = [i for i in range(len(spec.observation_specs)) if i != clock]
        sensors = [spec.observation_specs[i] for i in self.shown]
        self.spaces = RoleSpaces(_observation_space(sensors), _action_space(spec.action_spec))
        self.codec = ActionCodec(self.spaces.action_space)

    def read_row(self, steps: Any, row: int) -> tuple[Any, float, float]:
        """An agent's observation, its reward and its count of steps."""
        parts = tuple(steps.obs[sensor][row] for sensor in self.shown)
        reward = float(steps.reward[row]) + float(steps.group_reward[row])
        count = 0.0 if self.clock is None else float(steps.obs[self.clock][row, 0])
        return parts[0] if len(parts) == 1 else parts, reward, count


class UnitySource:
    """The agents of one running scene. Each behavior is a role, across its teams."""

    copies = 1

    def __init__(
        self, scene: UnityScene, period: int | None, fixed: Mapping[str, FixedRule] | None = None
    ) -> None:
        if period is not None and scene.clock is not None:
            raise InputError("give Unity a clock sensor or a decision period, not both")
        self._scene, self._warn_once = scene, WarnOnce()
        self._period = None if period is None else whole_number("decision_period", period)
        named = scene.behavior or []
        self._wanted = named if isinstance(named, list) else str(named).split(",")
        self._behaviors: dict[str, _Behavior] = {}
        self._launch(seed=0)
        try:
            self._restart()
            for team in sorted(self._teams()):
                spec = self._connection.behavior_specs[team]
                clock = self._find_clock(spec.observation_specs)
                self._behaviors[_stem(team)] = _Behavior(spec, clock)
            by_role = {self._role(name): each.spaces for name, each in self._behaviors.items()}
            self._logs = logs = RoleLogs(by_role, fixed)
        except BaseException:
            self.close()
            raise
        self.observation_space, self.action_space = logs.observation_space, logs.action_space
        self.metadata = logs.metadata_from({"reward_timing": scene.reward_timing})
        time = f"the sensor {scene.clock or DEFAULT_CLOCK!r}"
        time = time if period is None else f"a fixed decision period of {period}"
        print(f"Unity: time is counted in ticks, from {time}.", file=sys.stderr)

    def reset(self, seed: int) -> Arrivals:
        if self._scene.path:  # Unity takes a seed only when it connects
            self.close()
            self._launch(seed)
        self._logs.clear()
        self._streams = StreamPool()
        self._open: dict[int, _Decision] = {}
        self._restart()
        self._read_arrivals()
        return self._logs.first_flush(self.step)

    def step(self, streams: Array, actions: Nested) -> Arrivals:
        from mlagents_envs.base_env import ActionTuple

        with self._connection.explaining():
            answers = self._logs.answers(streams, actions)
            for team in self._teams():
                if asking := self._connection.get_steps(team)[0].agent_id.tolist():
                    own = stack([answers[self._open[agent].stream] for agent in asking])
                    choices, controls = self._behaviors[_stem(team)].codec.encode(own)
                    self._connection.set_actions(team, ActionTuple(controls, choices))
            self._connection.step()
        self._read_arrivals()
        return self._logs.flush()

    def stagger(self, interval: float) -> None:
        pass

    def close(self) -> None:
        self._connection.hang_up()

    def _launch(self, seed: int) -> None:
        from sojourn.sources.unity.connection import UnityConnection

        scene = self._scene
        self._connection = UnityConnection(
            str(Path(scene.path).expanduser().absolute()) if scene.path else None,
            seed,
            port=scene.port and int(scene.port),
            timeout=scene.timeout,
            time_scale=scene.time_scale,
            graphics=scene.graphics,
        )

    def _restart(self) -> None:
        """Reset the scene. Unity describes a behavior only once one of its agents has asked."""
        with self._connection.explaining():
            self._connection.reset()
            for _ in range(_MAX_STEPS_WITHOUT_BEHAVIOR):
                teams = self._teams()
                seen = {*teams, *map(_stem, teams)}
                missing = [name for name in self._wanted or self._behaviors if name not in seen]
                if teams and not missing:
                    return
                self._connection.step()
        if not missing:
            raise InputError("no agent in the Unity scene asks for decisions")
        raise unknown_name("behavior", missing[0], map(_stem, self._connection.behavior_specs))

    def _teams(self) -> list[str]:
        names = list(self._connection.behavior_specs)
        if self._wanted:
            return [name for name in names if {name, _stem(name)} & set(self._wanted)]
        stems = set(map(_stem, names))
        if self._behaviors and (late := sorted(stems - self._behaviors.keys())):
            raise InputError(
                f"the behavior {late[0]} joined the Unity scene late; name those to train, as in "
                f"--env-arg behavior={','.join(sorted(stems))}"
            )
        return names

    def _role(self, team: str) -> str:
        return _stem(team) if len(self._behaviors) > 1 else NO_ROLE

    def _find_clock(self, sensors: list[Any]) -> int | None:
        """The place of the sensor that counts steps. The policy never sees it."""
        names, wanted = [sensor.name for sensor in sensors], self._scene.clock or DEFAULT_CLOCK
        if wanted in names:
            if (shape := sensors[names.index(wanted)].shape) != (1,):
                raise InputError(f"the sensor {wanted!r} must hold one number, not shape {shape}")
            return names.index(wanted)
        if self._scene.clock is not None:
            raise unknown_name("sensor", wanted, names)
        if self._period is None:
            raise InputError(
                f"Unity sends no clock, and the agent has no sensor named {wanted!r}: add one, "
                "name another with --env-arg clock=NAME, or state the scene's fixed period "
                "with --decision-period"
            )
        return None

    def _read_arrivals(self) -> None:
        """A step of Unity may hold nothing for these agents, so this goes on until one does."""
        with self._connection.explaining():
            while True:
                steps = {team: self._connection.get_steps(team) for team in self._teams()}
                for team, (_, ending) in steps.items():  # an agent may end, and then decide
                    self._read_endings(team, ending)
                for team, (deciding, _) in steps.items():
                    self._read_decisions(team, deciding)
                if len(self._logs):
                    return
                self._connection.step()

    def _read_endings(self, team: str, steps: Any) -> None:
        behavior, log = self._behaviors[_stem(team)], self._logs[self._role(team)]
        for row, agent in enumerate(steps.agent_id.tolist()):
            if (last := self._open.pop(agent, None)) is None:
                if reward := behavior.read_row(steps, row)[1]:  # it ended before it ever decided
                    self._warn_once("unclaimed", unclaimed_reward(agent, reward))
                continue
            obs, reward, count = behavior.read_row(steps, row)
            # A decision reads the count before its tick's action, and an ending after it.
            duration = self._ticks(agent, last, count) + (self._period is None)
            cut = bool(steps.interrupted[row])
            score = last.score + reward if last.uncredited else None
            log.arrive(last.stream, obs, None, reward, duration, not cut, cut, score=score)
            self._streams.give_back(last.stream)

    def _read_decisions(self, team: str, steps: Any) -> None:
        behavior, log = self._behaviors[_stem(team)], self._logs[self._role(team)]
        forbidden = None if steps.action_mask is None else np.concatenate(steps.action_mask, axis=1)
        for row, agent in enumerate(steps.agent_id.tolist()):
            obs, reward, count = behavior.read_row(steps, row)
            mask = None if forbidden is None else ~forbidden[row]
            if last := self._open.get(agent):
                log.arrive(last.stream, obs, mask, reward, self._ticks(agent, last, count))
                last.count, last.score = count, last.score + reward
            else:
                self._open[agent] = _Decision(self._streams.take(), count, reward, reward)
                log.start(self._open[agent].stream, obs, mask)

    def _ticks(self, agent: int, last: _Decision, count: float) -> float:
        if self._period is not None:
            return self._period
        if not last.count <= count <= 2**24:
            raise ContractError(
                f"the clock sensor of Unity agent {agent} went from {last.count:g} to {count:g} "
                "within an episode; it must count the agent's steps, and stay under 2^24, "
                "beyond which a float loses ticks"
            )
        return count - last.count


def _stem(behavior: str) -> str:
    return behavior.partition("?")[0]  # Unity appends "?team=0"


def _observation_space(sensors: list[Any]) -> Space:
    if not sensors:
        raise InputError("the Unity agent has no sensor for the policy to see")
    # Three axes make a picture, which Unity scales to run from 0 to 1.
    boxes = [
        spaces.Box(0, 1, sensor.shape) if len(sensor.shape) == 3 else _unbounded(sensor.shape)
        for sensor in sensors
    ]
    return boxes[0] if len(boxes) == 1 else spaces.Tuple(boxes)


def _unbounded(shape: tuple[int, ...]) -> Space:
    return spaces.Box(-np.inf, np.inf, shape)


def _action_space(spec: Any) -> Space:
    parts: list[Space] = []
    if spec.continuous_size:
        parts.append(spaces.Box(-1, 1, (spec.continuous_size,)))
    if spec.discrete_size == 1:
        parts.append(spaces.Discrete(spec.discrete_branches[0]))
    elif spec.discrete_size:
        parts.append(spaces.MultiDiscrete(spec.discrete_branches))
    if not parts:
        raise InputError("the Unity agent has no actions: set them in its Behavior Parameters")
    return parts[0] if len(parts) == 1 else spaces.Tuple(parts)
