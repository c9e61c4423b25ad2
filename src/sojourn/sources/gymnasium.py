"""Single Gymnasium environments as a source."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.wrappers import TimeLimit

from sojourn.core.errors import ContractError
from sojourn.core.nested import Array, Nested
from sojourn.envs.horizon import Horizon
from sojourn.sources.arrival_log import ArrivalLog
from sojourn.sources.audit import SpaceAudit, StepAudit, layers_of, warn_of_wrappers
from sojourn.sources.base import Arrivals, StaggeredStarts, Window
from sojourn.spaces.candidates import RowIndex
from sojourn.spaces.masks import find_mask, mask_method
from sojourn.spaces.singly import RowAnswer
from sojourn.spaces.values import copy_of, unbatch

_SEQUENCES = tuple, list


class EnvPool:
    """Single environments stepped in turn, so that each info is read before any batching."""

    stops_at_window_end = False

    def __init__(self, envs: Sequence[gymnasium.Env[Any, Any]]) -> None:
        self.observation_space = envs[0].observation_space
        self.action_space = envs[0].action_space
        self.metadata: Mapping[str, Any] = envs[0].metadata
        self.has_time_limit = any(
            isinstance(each, TimeLimit | Horizon) for each in layers_of(envs[0])
        )
        self.copies = len(envs)
        self.running = 0
        self._envs = envs
        self._mask_methods = [mask_method(env) for env in envs]
        self.log = ArrivalLog(self.observation_space, self.action_space)
        self._audit, self._spaces = StepAudit(envs[0]), SpaceAudit(envs[0].unwrapped)
        self._starts, self._seed = StaggeredStarts(self.copies), 0
        is_one_choice = isinstance(self.action_space, Discrete | RowIndex)
        self._choice_type = np.dtype(self.action_space.dtype).type if is_one_choice else None
        warn_of_wrappers(envs[0])

    def stagger(self, interval: float) -> None:
        self._starts.interval = interval

    def reset(self, seed: int) -> Arrivals:
        arrivals = self.start([seed + copy for copy in self._starts.at_reset()], Window())
        self.running, self._seed = 0, seed
        return arrivals

    def totals(self) -> None:
        return None

    def start(self, seeds: Sequence[int], window: Window) -> Arrivals:
        self.log.flush()  # an error may have left rows behind
        self.running = len(seeds)
        for stream, seed in enumerate(seeds):
            self._start(stream, seed)
        return self.log.flush()

    def step(self, streams: Array, actions: Nested) -> Arrivals:
        for stream, action in zip(streams.tolist(), unbatch(actions, len(streams)), strict=True):
            has_ended = self._step(stream, action)
            if has_ended and self.running:
                self.running -= 1
            elif has_ended:
                self._start(stream, None)
        if (due := self._starts.after(len(streams))) is not None:
            self._start(due, self._seed + due)
        self._spaces.check()
        return self.log.flush()

    def begin(self, copy: int, seed: int, window: Window) -> None:
        if not copy:
            self.log.flush()
        self._copy, self._clock, self._end, self.running = copy, 0.0, window.end, 1
        self._start(copy, seed)

    def answer(self, policy: RowAnswer, most: int, notes: list[Any] | None) -> int:
        log, step, copy, made = self.log, self._step, self._copy, 0
        clock, end, as_given, row = self._clock, self._end, self._choice_type, log.last
        while made < most:
            action, made = policy(row[1], row[2]), made + 1
            if notes is not None:
                notes += *row[:3], copy_of(action) if not as_given else action, len(log)
            has_ended = step(copy, as_given(action) if as_given else action)
            clock += (row := log.last)[4]
            if has_ended or clock >= end:
                self.running = 0
                break
        self._clock = clock
        self._spaces.check()
        return made

    def close(self) -> None:
        self._audit.end()
        for env in self._envs:
            env.close()

    def _step(self, stream: int, action: Any) -> Any:
        """Whether its episode has ended."""
        result = self._envs[stream].step(action)
        if not isinstance(result, _SEQUENCES) or len(result) != 5:
            raise ContractError("step() must return (obs, reward, terminated, truncated, info)")
        obs, reward, terminated, truncated, info = result
        self.log.arrive(
            stream,
            obs,
            find_mask(obs, _checked(info), self._mask_methods[stream]),
            reward,
            info.get("duration"),
            terminated,
            truncated,
            info.get("reward_events"),
            info.get("score"),
            info.get("kpis"),
        )
        return terminated or truncated

    def _start(self, stream: int, seed: int | None) -> None:
        result = reset_env(self._envs[stream], seed=seed)
        if not isinstance(result, tuple) or len(result) != 2:
            raise ContractError("reset() must return (obs, info)")
        obs, info = result
        mask = find_mask(obs, _checked(info), self._mask_methods[stream])
        self._audit.note_reset(has_mask=mask is not None)
        self.log.start(stream, obs, mask)


def reset_env(env: Any, **arguments: Any) -> Any:
    try:
        return env.reset(**arguments)
    except TypeError as error:
        if not re.search(r"reset\(\) got an unexpected keyword argument", str(error)):
            raise
        raise ContractError(
            f"{error}; write it as reset(self, *, seed=None, options=None), and use the seed"
        ) from None


def _checked(info: Any) -> Any:
    if not isinstance(info, dict):
        raise ContractError(f"info must be a dict, not {info!r}")
    return info
