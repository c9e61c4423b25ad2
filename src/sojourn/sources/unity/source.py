"""Unity ML-Agents as a source. Its messages carry no clock, so one is read or stated here."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
from gymnasium import spaces

from sojourn.core.discount import RewardTiming
from sojourn.core.errors import (
    ContractError,
    InputError,
    WarnOnce,
    positive_number,
    unknown_name,
    whole_number,
)
from sojourn.core.nested import Array, Nested
from sojourn.sources.arrival_log import ArrivalLog
from sojourn.sources.base import Arrivals
from sojourn.sources.contract import unclaimed_reward
from sojourn.sources.streams import StreamPool
from sojourn.spaces.actions import ActionCodec
from sojourn.spaces.structure import Space

DEFAULT_CLOCK = "StepCount"
_MAX_STEPS_WITHOUT_BEHAVIOR = 1000


@dataclass(frozen=True)
class UnityScene:
    """What "unity:PATH" names. The keywords are its env arguments; docs/unity.md describes each."""

    path: str
    behavior: str | None = None
    clock: str | None = None
    reward_timing: str = "spread"
    time_scale: float = 20
    graphics: bool = False
    port: int | None = None
    timeout: float = 60

    def __post_init__(self) -> None:
        if self.reward_timing not in get_args(RewardTiming):
            raise unknown_name("reward_timing", self.reward_timing, get_args(RewardTiming))
        positive_number("time_scale", self.time_scale)
        positive_number("timeout", self.timeout)
        if self.port is not None and whole_number("port", self.port) > 65535:
            raise InputError(f"port must be 65535 at most, not {self.port}")


@dataclass(slots=True)
class _Decision:
    stream: int
    count: float  # the agent's step count when it was made
    score: float
    uncredited: float


class UnitySource:
    """The agents of one behavior, of whichever team, in one running scene."""

    copies = 1

    def __init__(self, scene: UnityScene, period: int | None) -> None:
        if period is not None and scene.clock is not None:
            raise InputError("give Unity a clock sensor or a decision period, not both")
        self.metadata: Mapping[str, Any] = {"reward_timing": scene.reward_timing}
        self._scene, self._warn_once = scene, WarnOnce()
        self._period = None if period is None else whole_number("decision_period", period)
        self._launch(seed=0)
        try:
            self._restart()
            spec = self._connection.behavior_specs[self._teams()[0]]
            self._clock = self._find_clock(spec.observation_specs)
            self._shown = [i for i in range(len(spec.observation_specs)) if i != self._clock]
            sensors = [spec.observation_specs[i] for i in self._shown]
            self.observation_space = _observation_space(sensors)
            self.action_space = _action_space(spec.action_spec)
        except BaseException:
            self.close()
            raise
        self._codec = ActionCodec(self.action_space)
        time = f"the sensor {scene.clock or DEFAULT_CLOCK!r}"
        time = time if period is None else f"a fixed decision period of {period}"
        print(f"Unity: time is counted in ticks, from {time}.", file=sys.stderr)

    def reset(self, seed: int) -> Arrivals:
        if self._scene.path:  # Unity takes a seed only when it connects
            self.close()
            self._launch(seed)
        self._log = ArrivalLog(self.observation_space, self.action_space)
        self._streams = StreamPool()
        self._open: dict[int, _Decision] = {}
        self._restart()
        return self._arrivals()

    def step(self, streams: Array, actions: Nested) -> Arrivals:
        from mlagents_envs.base_env import ActionTuple

        with self._connection.explaining():
            if len(streams):
                choices, controls = self._codec.encode(actions)
                row_of = {stream: row for row, stream in enumerate(streams.tolist())}
                for team in self._teams():
                    asking = self._connection.get_steps(team)[0].agent_id.tolist()
                    rows = [row_of[self._open[agent].stream] for agent in asking]
                    self._connection.set_actions(team, ActionTuple(controls[rows], choices[rows]))
            self._connection.step()
        return self._arrivals()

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
                if self._teams():
                    return
                self._connection.step()
        if self._scene.behavior is None:
            raise InputError("no agent in the Unity scene asks for decisions")
        raise unknown_name(
            "behavior", self._scene.behavior, map(_stem, self._connection.behavior_specs)
        )

    def _teams(self) -> list[str]:
        names, wanted = list(self._connection.behavior_specs), self._scene.behavior
        if wanted is not None:
            return [name for name in names if wanted in (name, _stem(name))]
        if len(stems := sorted(set(map(_stem, names)))) > 1:
            raise InputError(
                f"the Unity scene has several behaviors ({', '.join(stems)}); "
                "choose one with --env-arg behavior=NAME"
            )
        return names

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

    def _arrivals(self) -> Arrivals:
        """A step of Unity may hold nothing for these agents, so this goes on until one does."""
        with self._connection.explaining():
            while True:
                steps = [self._connection.get_steps(team) for team in self._teams()]
                for _, ending in steps:  # first, since an agent may end and decide in one step
                    self._read_endings(ending)
                for deciding, _ in steps:
                    self._read_decisions(deciding)
                if len(self._log):
                    return self._log.flush()
                self._connection.step()

    def _read_endings(self, steps: Any) -> None:
        for row, agent in enumerate(steps.agent_id.tolist()):
            if (last := self._open.pop(agent, None)) is None:
                if reward := self._read_row(steps, row)[1]:  # it ended before it ever decided
                    self._warn_once("unclaimed", unclaimed_reward(agent, reward))
                continue
            obs, reward, count = self._read_row(steps, row)
            # A decision reads the count before its tick's action, and an ending after it.
            duration = self._ticks(agent, last, count) + (self._period is None)
            cut = bool(steps.interrupted[row])
            score = last.score + reward if last.uncredited else None
            self._log.arrive(last.stream, obs, None, reward, duration, not cut, cut, score=score)
            self._streams.give_back(last.stream)

    def _read_decisions(self, steps: Any) -> None:
        forbidden = None if steps.action_mask is None else np.concatenate(steps.action_mask, axis=1)
        for row, agent in enumerate(steps.agent_id.tolist()):
            obs, reward, count = self._read_row(steps, row)
            mask = None if forbidden is None else ~forbidden[row]
            if last := self._open.get(agent):
                self._log.arrive(last.stream, obs, mask, reward, self._ticks(agent, last, count))
                last.count, last.score = count, last.score + reward
            else:
                self._open[agent] = _Decision(self._streams.take(), count, reward, reward)
                self._log.start(self._open[agent].stream, obs, mask)

    def _read_row(self, steps: Any, row: int) -> tuple[Any, float, float]:
        parts = tuple(steps.obs[sensor][row] for sensor in self._shown)
        reward = float(steps.reward[row]) + float(steps.group_reward[row])
        count = 0.0 if self._clock is None else float(steps.obs[self._clock][row, 0])
        return parts[0] if len(parts) == 1 else parts, reward, count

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
