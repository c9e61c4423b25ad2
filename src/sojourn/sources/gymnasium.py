"""Gymnasium environments as sources. The quirks of autoreset end here."""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from sojourn.core.errors import ContractError, warn
from sojourn.core.nested import Array, Nested, leaves, map_leaves, put, take
from sojourn.sources.arrival_log import ArrivalLog, events_array, read_events
from sojourn.sources.base import Arrivals
from sojourn.spaces.masks import read_mask, stack_masks
from sojourn.spaces.structure import branches_of, layout_of
from sojourn.spaces.values import read_obs, unbatch


class EnvPool:
    """Single environments stepped in turn, so that each info is read before any batching."""

    def __init__(self, envs: Sequence[gymnasium.Env[Any, Any]]) -> None:
        self.observation_space = envs[0].observation_space
        self.action_space = envs[0].action_space
        self.metadata: Mapping[str, Any] = envs[0].metadata
        self.copies = len(envs)
        self._envs = envs
        self._mask_methods = [mask_method(env) for env in envs]
        self._log = ArrivalLog(self.observation_space, self.action_space)

    def reset(self, seed: int) -> Arrivals:
        for stream in range(self.copies):
            self._start(stream, seed + stream)
        return self._log.flush()

    def step(self, streams: Array, actions: Nested) -> Arrivals:
        for stream, action in zip(streams.tolist(), unbatch(actions, len(streams)), strict=True):
            result = self._envs[stream].step(action)
            if len(result) != 5:
                raise ContractError("step() must return (obs, reward, terminated, truncated, info)")
            obs, reward, terminated, truncated, info = result
            self._log.arrive(
                stream,
                obs,
                mask_of(info, self._mask_methods[stream]),
                reward,
                info.get("duration"),
                terminated,
                truncated,
                info.get("reward_events"),
                info.get("score"),
            )
            if terminated or truncated:
                self._start(stream, None)
        return self._log.flush()

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _start(self, stream: int, seed: int | None) -> None:
        result = self._envs[stream].reset(seed=seed)
        if not isinstance(result, tuple) or len(result) != 2:
            raise ContractError("reset() must return (obs, info)")
        self._log.start(stream, result[0], mask_of(result[1], self._mask_methods[stream]))


def mask_of(info: Any, method: Callable[[], Any] | None) -> Any:
    if not isinstance(info, dict):
        raise ContractError(f"info must be a dict, not {info!r}")
    return method() if method and "action_mask" not in info else info.get("action_mask")


def mask_method(env: gymnasium.Env[Any, Any]) -> Callable[[], Any] | None:
    return env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None


class VectorSource:
    """A vector environment, native or not, in any of the three autoreset modes."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self.metadata: Mapping[str, Any] = env.metadata
        self.copies = env.num_envs
        self._env = env
        self._structure = layout_of(self.observation_space).structure
        self._mask_width = int(branches_of(self.action_space).sum())
        self._streams = np.arange(self.copies)
        self._restarting = np.zeros(self.copies, bool)
        self._actions: Nested = None
        inner: Any = env.unwrapped
        # The attribute comes first: vector envs over one class overwrite each other's metadata.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(inner, "autoreset_mode", declared))
        self._suspect_ends = 0 if isinstance(inner, AsyncVectorEnv) else -math.inf
        self._mask_method = getattr(inner, "action_masks", None)
        if isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
            _protect_infos(inner)
            if all(inner.call("has_wrapper_attr", "action_masks")):
                self._mask_method = lambda: inner.call("action_masks")

    def reset(self, seed: int) -> Arrivals:
        self._restarting = np.zeros(self.copies, bool)
        self._actions = None
        return self._starts(self._streams, *self._env.reset(seed=seed))

    def step(self, streams: Array, actions: Nested) -> Arrivals:
        if self._actions is None:
            self._actions = map_leaves(np.copy, actions)
        put(self._actions, streams, actions)  # a copy that is restarting ignores its stale action
        obs, reward, terminated, truncated, info = self._env.step(
            take(self._actions, self._streams)
        )
        arrivals = Arrivals(
            stream=self._streams,
            obs=self._read_obs(obs),
            first=self._restarting,
            reward=self._column("the reward", reward, float),
            duration=np.ones(self.copies),
            timed=np.zeros(self.copies, bool),
            terminated=self._column("terminated", terminated, bool),
            truncated=self._column("truncated", truncated, bool),
            mask=self._masks(info),
        )
        ended = arrivals.terminated | arrivals.truncated
        if self._mode is AutoresetMode.NEXT_STEP:
            self._restarting = ended
        if self._mode is AutoresetMode.NEXT_STEP or not ended.any():
            self._read_outcomes(arrivals, info, None)
            return arrivals

        rows = np.flatnonzero(ended)
        if self._mode is AutoresetMode.DISABLED:
            self._read_outcomes(arrivals, info, None)
            starts = self._starts(rows, *self._env.reset(options={"reset_mask": ended}))
        else:
            starts = self._starts(rows, obs, info)
            self._read_outcomes(arrivals, info, ~ended)
            self._read_outcomes(arrivals, info.get("final_info", {}), ended)
            self._restore_final_obs(arrivals, rows, info)
            if self._suspect_ends >= 0:
                self._watch_for_overwritten_finals(take(arrivals.obs, rows), starts.obs)
        return Arrivals.join([arrivals, starts])

    def close(self) -> None:
        self._env.close()

    def _starts(self, rows: Array, obs: Any, info: dict[str, Any]) -> Arrivals:
        zeros, no = np.zeros(len(rows)), np.zeros(len(rows), bool)
        obs, mask = take(self._read_obs(obs), rows), take(self._masks(info), rows)
        return Arrivals(rows, obs, ~no, zeros, zeros, no, no, no, mask)

    def _restore_final_obs(self, arrivals: Arrivals, rows: Array, info: dict[str, Any]) -> None:
        if "final_obs" not in info:
            raise ContractError('same-step autoreset needs info["final_obs"] when an episode ends')
        final = info["final_obs"]
        if isinstance(final, np.ndarray) and final.dtype == object:
            for row in rows:
                put(arrivals.obs, row, read_obs(self._structure, final[row]))
        else:
            put(arrivals.obs, rows, take(self._read_obs(final), rows))
        masks = self._masks_in(info.get("final_info", {}))
        if masks is not None and arrivals.mask is None:
            arrivals.mask = np.ones_like(masks)
        if arrivals.mask is not None:
            arrivals.mask[rows] = True if masks is None else masks[rows]

    def _watch_for_overwritten_finals(self, finals: Nested, firsts: Nested) -> None:
        """A subprocess resets before it sends `final_obs`, so a reused array is lost by then."""
        same = all(map(np.array_equal, leaves(finals), leaves(firsts)))
        self._suspect_ends = self._suspect_ends + 1 if same else -math.inf
        if self._suspect_ends == 20:
            warn(
                "every final observation so far equals the next episode's first. If the env reuses "
                "its observation array, AsyncVectorEnv loses it under same-step autoreset; "
                "return a copy, or use next-step autoreset"
            )

    def _read_outcomes(self, arrivals: Arrivals, info: dict[str, Any], rows: Array | None) -> None:
        """Copy the durations, scores and events that `info` holds for `rows`, or for all."""

        def reporting(key: str) -> Array:
            present: Array = info.get(f"_{key}", np.ones(self.copies, bool))
            return present if rows is None else present & rows

        if "duration" in info:
            duration = self._column('info["duration"]', info["duration"], float)
            np.copyto(arrivals.duration, duration, where=reporting("duration"))
            arrivals.timed |= reporting("duration")
        if "score" in info:
            known = np.nan if arrivals.score is None else arrivals.score
            score = self._column('info["score"]', info["score"], float)
            arrivals.score = np.where(reporting("score"), score, known)
        if "reward_events" in info:
            lines = [] if arrivals.events is None else arrivals.events.tolist()
            for row in np.flatnonzero(reporting("reward_events") & ~arrivals.first).tolist():
                lines += read_events(row, info["reward_events"][row])
            arrivals.events = events_array(lines)

    def _masks(self, info: dict[str, Any]) -> Array | None:
        if self._mask_method and "action_mask" not in info:
            return self._masks_in({"action_mask": self._mask_method()})
        return self._masks_in(info)

    def _masks_in(self, info: dict[str, Any]) -> Array | None:
        if "action_mask" not in info:
            return None
        masks, width = info["action_mask"], self._mask_width
        present = info.get("_action_mask", np.ones(self.copies, bool))
        if getattr(masks, "shape", None) == (self.copies, width):
            allowed: Array = masks.astype(bool) | ~present[:, None]
            return allowed
        pairs = zip(masks, present, strict=True)
        return stack_masks([read_mask(m, width) if given else None for m, given in pairs], width)

    def _read_obs(self, obs: Any) -> Nested:
        return read_obs(self._structure, obs, rows=(self.copies,))

    def _column(self, name: str, values: Any, dtype: type) -> Array:
        column: Array = np.array(values, dtype)
        if column.shape != (self.copies,):
            raise ContractError(f"{name} has shape {column.shape}, for {self.copies} environments")
        return column


def _protect_infos(env: Any) -> None:
    """Cast and copy each info before Gymnasium batches it.

    It takes the dtype of the first env to report, so that durations 0 and 2.75 become 0 and 2,
    and it keeps `final_obs` by reference while the env resets.
    """
    add_info = env._add_info  # noqa: SLF001 (Gymnasium has no public hook here)
    casts: dict[str, Any] = {
        "duration": float,
        "score": float,
        "reward_events": list,
        "final_obs": deepcopy,
    }

    def add_cast_info(infos: dict[str, Any], info: dict[str, Any], index: int) -> Any:
        cast = {key: to(info[key]) for key, to in casts.items() if info.get(key) is not None}
        return add_info(infos, {k: v for k, v in info.items() if k not in casts} | cast, index)

    env._add_info = add_cast_info  # noqa: SLF001
