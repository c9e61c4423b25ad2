"""Copies of a compiled model that never terminates, as a Gymnasium env and as a vector env."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from sojourn.core.errors import InputError, positive_number, whole_number
from sojourn.core.nested import Array
from sojourn.envs.horizon import HORIZON_KEY


class Copies(ABC):
    """The state of each copy is a row of counts, which starts at zero and is observed whole."""

    observation_space: Box
    action_space: Discrete | MultiDiscrete

    def __init__(
        self,
        count: int,
        length: float,
        feature_names: list[str],
        action_names: list[str],
        kpi_names: list[str],
    ) -> None:
        self.count = count = whole_number("num_envs", count)
        self.length, self._kpi_names = positive_number("length", length), kpi_names
        self.metadata: dict[str, Any] = {
            "objective": "average",
            HORIZON_KEY: length,
            "feature_names": feature_names,
            "action_names": action_names,
            "render_modes": [],
        }
        self.state = np.zeros((count, len(feature_names)), np.int64)
        self.clocks = np.zeros(count)
        self.totals = np.zeros((count, len(kpi_names)))  # each KPI's integral over time
        self.streams = np.zeros(count, np.uint64)
        self._seeds = np.random.default_rng().integers(2**64, size=count, dtype=np.uint64)
        self._started = False

    @abstractmethod
    def advance(self, actions: Array) -> tuple[Array, dict[str, Array]] | None:
        """The rewards and info of one step. None, with no step made, for an action out of range."""

    def first_info(self) -> dict[str, Array]:
        """One copy's info at the start of an episode."""
        return {}

    def start(self, rows: Array | slice, seeds: Sequence[int] | None = None) -> None:
        """Without seeds, each follows from the seed before it, and so not from what was played."""
        if seeds is None:  # Knuth's linear congruential generator, modulo 2^64
            self._seeds[rows] = self._seeds[rows] * 6364136223846793005 + 1442695040888963407
        else:
            self._seeds[rows] = np.array([seed % 2**64 for seed in seeds], np.uint64)
        self.streams[rows] = self._seeds[rows]
        self.state[rows] = self.clocks[rows] = self.totals[rows] = 0
        self._started = True

    def play(self, actions: Array) -> tuple[Array, dict[str, Array]]:
        if not self._started:
            raise InputError("call reset() before step()")
        shape = (self.count, *(self.action_space.shape or ()))
        is_whole = actions.shape == shape and actions.dtype.kind in "iu"
        outcome = self.advance(np.ascontiguousarray(actions, np.int64)) if is_whole else None
        if outcome is None:
            given = np.array2string(actions.squeeze(), threshold=12).replace("\n", "")
            raise InputError(f"each copy needs one action from {self.action_space}, not {given}")
        return outcome

    def observe(self) -> Array:
        return self.state.astype(np.float32)

    def kpis(self) -> dict[str, Array]:
        return dict(zip(self._kpi_names, self.totals.T / self.clocks, strict=True))


class SingleForm(gymnasium.Env[Array, Any]):
    def __init__(self, copies: Copies) -> None:
        self._copies, self.metadata = copies, copies.metadata
        self.observation_space, self.action_space = copies.observation_space, copies.action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._copies.start(slice(None), None if seed is None else [seed])
        return self._copies.observe()[0], self._copies.first_info()

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        copies = self._copies
        rewards, columns = copies.play(np.asarray(action)[None])
        info = {key: c.item() if c.ndim == 1 else c[0] for key, c in columns.items()}
        if truncated := copies.clocks.item() >= copies.length:
            info["kpis"] = {name: column.item() for name, column in copies.kpis().items()}
        return copies.observe()[0], rewards.item(), False, truncated, info


class VectorForm(VectorEnv[Array, Array, Array]):
    """Many copies in one call. One that ends starts again in the same step."""

    def __init__(self, copies: Copies) -> None:
        self._copies, self.num_envs = copies, copies.count
        self.metadata = copies.metadata | {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = copies.observation_space
        self.single_action_space = copies.action_space
        self.observation_space = batch_space(copies.observation_space, copies.count)
        self.action_space = batch_space(copies.action_space, copies.count)

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Copy i starts from `seed + i`, or from `seed[i]`. Equal seeds give equal scenarios."""
        copies, count = self._copies, self.num_envs
        seeds = seed_for_each(seed, count)
        super().reset(seed=seeds[0] if seeds else None)
        copies.start(slice(None), seeds)
        first = {key: np.tile(row, (count, 1)) for key, row in copies.first_info().items()}
        return copies.observe(), flagged(first, np.ones(count, bool))

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        copies = self._copies
        rewards, columns = copies.play(np.asarray(actions))
        truncated = copies.clocks >= copies.length
        info = flagged(columns, ~truncated)
        if np.count_nonzero(truncated):
            self._start_again(truncated, columns, info)
        return copies.observe(), rewards, np.zeros(self.num_envs, bool), truncated, info

    def _start_again(self, ended: Array, columns: dict[str, Array], info: dict[str, Any]) -> None:
        copies = self._copies
        last = flagged(columns | {"kpis": flagged(copies.kpis(), ended)}, ended)
        info |= flagged({"final_obs": copies.observe(), "final_info": last}, ended)
        copies.start(ended)
        for key, row in copies.first_info().items():
            info[key] = np.where(ended[:, None], row, columns[key])
            info[f"_{key}"] = np.ones(self.num_envs, bool)


def seed_for_each(seed: int | Sequence[int] | None, count: int) -> list[int] | None:
    if seed is None:
        return None
    if not isinstance(seed, Sequence | np.ndarray):
        return [whole_number("seed", seed, minimum=0) + row for row in range(count)]
    if len(seed) != count:
        raise InputError(f"seed has {len(seed)} entries, for {count} copies")
    return [whole_number("seed", each, minimum=0) for each in seed]


def flagged(columns: dict[str, Any], rows: Array) -> dict[str, Any]:
    """Gymnasium's form for a vector's info: beside each key, the rows that hold it."""
    return columns | {f"_{key}": rows for key in columns}
