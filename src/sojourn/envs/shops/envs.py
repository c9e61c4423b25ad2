"""The static job shop, as a Gymnasium env and as a native vector env."""

import os
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from sojourn.core.errors import InputError, whole_number
from sojourn.core.nested import Array, take
from sojourn.envs.copies import flagged, seed_for_each
from sojourn.envs.shops.features import STATIC
from sojourn.envs.shops.instances import check_size, find_instance, random_instance
from sojourn.envs.shops.schedules import Operation
from sojourn.envs.shops.static import Shops
from sojourn.spaces.candidates import Candidates

_Path = str | os.PathLike[str]
_METADATA = {"gamma": 1.0, "render_modes": []}


class _Problem:
    """Copies of the shop, each of which starts on the given instance or on a new random one."""

    def __init__(
        self, count: int, jobs: int, machines: int, instance: _Path | None, name: str | None
    ) -> None:
        if instance is None and name is not None:
            raise InputError("name picks an instance from a file; give that file as instance")
        self._instance = None if instance is None else find_instance(instance, name)
        self._size = whole_number("jobs", jobs), whole_number("machines", machines)
        self._size = self._instance.times.shape if self._instance else self._size
        check_size(*self._size)
        self.shops, self.space = Shops(count, *self._size), Candidates(STATIC, ["share_placed"])

    def start(self, copy: int, rng: np.random.Generator) -> None:
        self.shops.start(copy, self._instance or random_instance(*self._size, rng))


class JobShop(gymnasium.Env[Any, Any]):
    """Order the operations on each machine, so that the last job is done soonest."""

    def __init__(
        self,
        jobs: int = 15,
        machines: int = 15,
        instance: _Path | None = None,
        name: str | None = None,
    ) -> None:
        self._problem = problem = _Problem(1, jobs, machines, instance, name)
        self.observation_space, self.action_space = problem.space, problem.space.action_space
        self.metadata = dict(_METADATA)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._problem.start(0, self.np_random)
        return take(self._problem.shops.observe(), 0), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        shops = self._problem.shops
        reward, is_done = shops.choose(np.asarray(action)[None]).item(), not shops.counts.item()
        makespan = shops.makespans().item()
        info = {"score": -makespan, "kpis": {"makespan": makespan}} if is_done else {}
        return take(shops.observe(), 0), reward, is_done, False, info

    def operations(self) -> list[Operation]:
        """Those that are placed so far."""
        times, routes, starts, placed, *_ = (each[0].tolist() for each in self._problem.shops.state)
        return [
            Operation(job, routes[job][i], starts[job][i], starts[job][i] + times[job][i])
            for job, count in enumerate(placed)
            for i in range(count)
        ]


class VectorJobShop(VectorEnv[Any, Array, Array]):
    """Many copies in one call. One that ends starts again in the same step."""

    def __init__(
        self,
        num_envs: int = 1,
        jobs: int = 15,
        machines: int = 15,
        instance: _Path | None = None,
        name: str | None = None,
    ) -> None:
        self.num_envs = count = whole_number("num_envs", num_envs)
        self._problem = problem = _Problem(count, jobs, machines, instance, name)
        self.metadata = _METADATA | {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = problem.space
        self.single_action_space = problem.space.action_space
        self.observation_space = batch_space(problem.space, count)
        self.action_space = batch_space(problem.space.action_space, count)
        self._rngs = np.random.default_rng().spawn(count)

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Copy i starts from `seed + i`, or from `seed[i]`. Equal seeds give equal instances."""
        if seeds := seed_for_each(seed, self.num_envs):
            super().reset(seed=seeds[0])
            self._rngs = list(map(np.random.default_rng, seeds))
        for copy, rng in enumerate(self._rngs):
            self._problem.start(copy, rng)
        return self._problem.shops.observe(), {}

    def step(self, actions: Array) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        shops, info = self._problem.shops, {}
        rewards, ended = shops.choose(np.asarray(actions)), shops.counts == 0
        if ended.any():
            makespans = shops.makespans()
            last = {"score": -makespans, "kpis": flagged({"makespan": makespans}, ended)}
            finals = np.full(self.num_envs, None)
            finals[ended] = {
                "candidates": np.zeros((0, len(STATIC)), np.float32),
                "context": np.ones(1, np.float32),
            }
            info = flagged({"final_obs": finals, "final_info": flagged(last, ended)}, ended)
            for copy in np.flatnonzero(ended).tolist():
                self._problem.start(copy, self._rngs[copy])
        return shops.observe(), rewards, ended, np.zeros(self.num_envs, bool), info
