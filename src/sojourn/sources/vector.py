"""Gymnasium's vector environments as sources. The quirks of autoreset end here."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from sojourn.core.errors import ContractError, warn
from sojourn.core.kpis import read_kpis
from sojourn.core.nested import Array, Nested, leaves, put, take
from sojourn.sources.arrival_log import events_array, read_events
from sojourn.sources.audit import StepAudit, lost_time, warn_of_wrappers
from sojourn.sources.base import Arrivals, Window
from sojourn.sources.gymnasium import reset_env
from sojourn.spaces.actions import codec_of
from sojourn.spaces.candidates import is_choice
from sojourn.spaces.choices import check_choices
from sojourn.spaces.masks import MASK_KEYS, mask_method, mask_reader, offered_in
from sojourn.spaces.structure import layout_of
from sojourn.spaces.values import read_obs


class VectorSource:
    """A vector environment, native or not, in any of the three autoreset modes."""

    stops_at_window_end = False

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self.metadata: Mapping[str, Any] = env.metadata
        self.copies = env.num_envs
        self._env = env
        self._structure = layout_of(self.observation_space).structure
        self._is_choice = is_choice(self.observation_space, self.action_space)
        self._mask_reader = mask_reader(self.action_space)
        self._masks_are_observed = False
        self._streams = np.arange(self.copies)
        # Columns that most steps share. Nothing writes to them.
        self._shape, self._ones = (self.copies,), np.ones(self.copies)
        self._none, self._all = np.zeros(self.copies, bool), np.ones(self.copies, bool)
        self._restarting, self._has_ended = self._none, False
        self._actions: Nested = None
        self._codec = codec_of(self.action_space)
        self._is_running: Array | None = None  # for each copy, while scenarios are played
        self.running, self.has_time_limit = 0, False
        inner: Any = env.unwrapped
        # The attribute comes first: vector envs over one class overwrite each other's metadata.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(inner, "autoreset_mode", declared))
        self._suspect_ends = 0 if isinstance(inner, AsyncVectorEnv) else -math.inf
        self._mask_method = mask_method(env)
        if isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
            _protect_infos(inner)
            if not self._mask_method and all(inner.call("has_wrapper_attr", "action_masks")):
                self._mask_method = lambda: inner.call("action_masks")
        self._audit = StepAudit(inner.envs[0]) if isinstance(inner, SyncVectorEnv) else None
        self._skips_frames = warn_of_wrappers(env)

    def reset(self, seed: int | list[int]) -> Arrivals:
        self._restarting = self._none
        self._actions = self._is_running = None
        return self._checked(self._starts(self._streams, *reset_env(self._env, seed=seed)))

    def start(self, seeds: Sequence[int], window: Window) -> Arrivals:
        """A vector env that takes only one seed gets the first, and makes the others from it."""
        padded = [*seeds, *[seeds[0]] * (self.copies - len(seeds))]
        arrivals = self.reset(padded if seeds_each_copy(self._env.unwrapped) else seeds[0])
        self._is_running, self.running = self._streams < len(seeds), len(seeds)
        self._actions = self._codec.any_allowed(self.copies, arrivals.mask)
        return arrivals.select(self._is_running)

    def stagger(self, interval: float) -> None:
        pass

    def totals(self) -> None:
        return None

    def step(self, streams: Array, actions: Nested) -> Arrivals:
        arrivals = self._checked(self._step_all(streams, actions))
        if self._is_running is None:
            return arrivals
        if self.running == self.copies and not self._has_ended:
            return arrivals
        ended = arrivals.terminated | arrivals.truncated
        # The env steps every copy. Those whose scenario is over get any action, and no hearing.
        counts = self._is_running[arrivals.stream] & ~arrivals.first
        self._is_running[arrivals.stream[ended]] = False
        self.running = int(self._is_running.sum())
        if (idle := ~(counts | ended)).any():
            spare = self._codec.any_allowed(int(idle.sum()), take(arrivals.mask, idle))
            put(self._actions, arrivals.stream[idle], spare)
        return arrivals.select(counts)

    def _checked(self, arrivals: Arrivals) -> Arrivals:
        if self._is_choice:
            check_choices(arrivals.obs, arrivals.mask, arrivals.terminated | arrivals.truncated)
        return arrivals

    def _step_all(self, streams: Array, actions: Nested) -> Arrivals:
        if streams is self._streams or self._actions is None:
            self._actions = actions
        else:
            put(self._actions, streams, actions)  # a restarting copy ignores its stale action
        obs, reward, terminated, truncated, info = self._env.step(self._actions)
        info = _by_key(info)
        if self._skips_frames and "duration" in info:
            raise lost_time(self._skips_frames)
        arrivals = Arrivals(
            self._streams,
            read_obs(self._structure, obs, "the observation", self._shape),
            self._restarting,
            self._column("the reward", reward, float),
            self._ones,
            self._none,
            self._column("terminated", terminated, bool),
            self._column("truncated", truncated, bool),
            self._masks(obs, info) if self._mask_reader.has_choices else None,
        )
        ended = arrivals.terminated | arrivals.truncated
        self._has_ended = bool(np.count_nonzero(ended))
        if self._mode is AutoresetMode.NEXT_STEP:
            self._restarting = ended
        if self._mode is AutoresetMode.NEXT_STEP or not self._has_ended:
            self._read_outcomes(arrivals, info, None)
            return arrivals

        rows = np.flatnonzero(ended)
        if self._mode is AutoresetMode.DISABLED:
            self._read_outcomes(arrivals, info, None)
            starts = self._starts(rows, *self._env.reset(options={"reset_mask": ended}))
        else:
            starts = self._starts(rows, obs, info)
            self._read_outcomes(arrivals, info, ~ended)
            self._read_outcomes(arrivals, _by_key(info.get("final_info", {})), ended)
            self._restore_final_obs(arrivals, rows, info)
            if self._suspect_ends >= 0:
                self._watch_for_overwritten_finals(take(arrivals.obs, rows), starts.obs)
        return Arrivals.join([arrivals, starts])

    def close(self) -> None:
        if self._audit:
            self._audit.end()
        self._env.close()

    def _starts(self, rows: Array, obs: Any, info: Any) -> Arrivals:
        info = _by_key(info)
        zeros, no = np.zeros(len(rows)), np.zeros(len(rows), bool)
        obs, mask = take(self._read_obs(obs), rows), take(self._masks(obs, info), rows)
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
        masks = self._masks_in(_by_key(info.get("final_info", {})))
        if masks is None and self._masks_are_observed:
            masks = self._mask_reader.read_batch(offered_in(arrivals.obs), self.copies)
        if masks is not None and arrivals.mask is None:
            arrivals.mask = np.ones_like(masks)
        if arrivals.mask is not None:
            arrivals.mask[rows] = True if masks is None else masks[rows]

    def _watch_for_overwritten_finals(self, finals: Nested, firsts: Nested) -> None:
        """A subprocess resets before it sends `final_obs`, so a reused array is lost by then."""
        same = not self._is_choice and all(map(np.array_equal, leaves(finals), leaves(firsts)))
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
            present: Array = info.get(f"_{key}", self._all)
            return present if rows is None else present & rows

        if "duration" in info:
            duration = self._column('info["duration"]', info["duration"], float)
            if np.count_nonzero(timed := reporting("duration")) == self.copies:
                arrivals.duration, arrivals.timed = duration, self._all
            else:
                arrivals.duration = np.where(timed, duration, arrivals.duration)
                arrivals.timed = arrivals.timed | timed
        if "score" in info:
            known = np.nan if arrivals.score is None else arrivals.score
            score = self._column('info["score"]', info["score"], float)
            arrivals.score = np.where(reporting("score"), score, known)
        if "kpis" in info:
            arrivals.kpis = np.full(self.copies, None) if arrivals.kpis is None else arrivals.kpis
            for row in np.flatnonzero(reporting("kpis") & ~arrivals.first).tolist():
                arrivals.kpis[row] = read_kpis(_kpis_of(info["kpis"], row))
        if "reward_events" in info:
            lines = [] if arrivals.events is None else arrivals.events.ravel().tolist()
            for row in np.flatnonzero(reporting("reward_events") & ~arrivals.first).tolist():
                lines += read_events(row, info["reward_events"][row])
            arrivals.events = events_array(lines)

    def _masks(self, obs: Any, info: dict[str, Any]) -> Array | None:
        if (masks := self._masks_in(info)) is not None or not self._mask_reader.has_choices:
            return masks
        if self._mask_method:
            offered = self._mask_method()
            by_copy = list(offered) if isinstance(offered, tuple) else offered
            return self._mask_reader.read_batch(by_copy, self.copies)
        self._masks_are_observed = True
        return self._mask_reader.read_batch(offered_in(obs), self.copies)

    def _masks_in(self, info: dict[str, Any]) -> Array | None:
        for key in MASK_KEYS:
            if key in info:
                masks = list(info[key]) if isinstance(info[key], tuple) else info[key]
                return self._mask_reader.read_batch(masks, self.copies, info.get(f"_{key}"))
        return None

    def _read_obs(self, obs: Any) -> Nested:
        return read_obs(self._structure, obs, rows=(self.copies,))

    def _column(self, name: str, values: Any, dtype: type) -> Array:
        column: Array = np.array(values, dtype)
        if column.shape != self._shape:
            raise ContractError(f"{name} has shape {column.shape}, for {self.copies} environments")
        return column


def seeds_each_copy(env: object) -> bool:
    """Whether this vector env, or its entry point, is known to take a list of seeds."""
    name = env if isinstance(env, str) else type(env).__module__
    return isinstance(env, SyncVectorEnv | AsyncVectorEnv) or name.startswith("sojourn.")


def _kpis_of(kpis: Any, row: int) -> Any:
    if not isinstance(kpis, dict):
        return kpis[row]
    names = (name for name in kpis if f"_{name}" in kpis or name[1:] not in kpis)
    return {
        name: kpis[name][row] for name in names if f"_{name}" not in kpis or kpis[f"_{name}"][row]
    }


def _by_key(info: Any) -> dict[str, Any]:
    """Gymnasium's usual batched info, also from a dict for each copy, as `DictInfoToList` gives."""
    if isinstance(info, dict):
        return info
    batched: dict[str, Any] = {}
    for row, own in enumerate(info):
        for key, value in (own or {}).items():
            batched.setdefault(key, np.full(len(info), None))[row] = value
            batched.setdefault(f"_{key}", np.zeros(len(info), bool))[row] = value is not None
    return batched


def _protect_infos(env: Any) -> None:
    """Cast and copy each info before Gymnasium batches it.

    It takes the dtype of the first env to report, so that durations 0 and 2.75 become 0 and 2,
    and it keeps `final_obs` by reference while the env resets.
    """
    add_info = env._add_info  # noqa: SLF001 (Gymnasium has no public hook here)
    masks = mask_reader(env.single_action_space)
    casts: dict[str, Any] = {
        "duration": float,
        "score": float,
        "reward_events": list,
        "kpis": read_kpis,
        "final_obs": deepcopy,
        **dict.fromkeys(MASK_KEYS, masks.read),
    }
    if is_choice(env.single_observation_space, env.single_action_space):
        casts |= dict.fromkeys(MASK_KEYS, list)  # arrays would have to be of one length

    def add_cast_info(infos: dict[str, Any], info: dict[str, Any], index: int) -> Any:
        cast = {key: to(info[key]) for key, to in casts.items() if info.get(key) is not None}
        return add_info(infos, {k: v for k, v in info.items() if k not in casts} | cast, index)

    env._add_info = add_cast_info  # noqa: SLF001
