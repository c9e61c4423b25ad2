"""`gae` in float32, through its public checks, against peers that each get their best layout."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import rlax
import torch
from gymnasium.spaces import Discrete
from stable_baselines3.common.buffers import RolloutBuffer
from tianshou.algorithm.algorithm_base import _gae as tianshou_gae

import sojourn
from benchmarks.timing import medians, report

GAMMA, LAM = 0.99, 0.95


def with_rlax(rewards: Any, values: Any, ends: Any) -> Callable[[], Any]:
    @jax.jit
    @partial(jax.vmap, in_axes=1, out_axes=1)
    def advantages(rewards: Any, values: Any, ends: Any) -> Any:
        discounts = GAMMA * (1 - ends.astype("float32"))
        return rlax.truncated_generalized_advantage_estimation(rewards, discounts, LAM, values)

    arrays = jax.device_put((rewards, values, ends))
    return lambda: advantages(*arrays).block_until_ready()


def with_tianshou(rewards: Any, values: Any, ends: Any) -> Callable[[], Any]:
    cut = ends.copy()
    cut[-1] = True
    flat = [array.T.ravel() for array in (values[:-1], values[1:] * ~ends, rewards, cut)]
    return lambda: tianshou_gae(*flat, GAMMA, LAM).reshape(rewards.T.shape).T


def with_sb3(rewards: Any, values: Any, ends: Any) -> Callable[[], Any]:
    steps, envs = rewards.shape
    buffer = RolloutBuffer(steps, Discrete(2), Discrete(2), "cpu", LAM, GAMMA, envs)
    buffer.rewards, buffer.values, buffer.episode_starts[1:] = rewards, values[:-1], ends[:-1]
    last = torch.from_numpy(values[-1])
    return lambda: buffer.compute_returns_and_advantage(last, ends[-1]) or buffer.advantages


for shape in [(2048, 64), (1024, 4096), (1_000_000, 1), (128, 8)]:
    rng = np.random.default_rng(0)
    rewards, ends = rng.standard_normal(shape, np.float32), rng.random(shape) < 0.01
    values = rng.standard_normal((shape[0] + 1, shape[1]), np.float32)
    durations = rng.standard_exponential(shape, np.float32)
    ours = partial(
        sojourn.gae, rewards, values[:-1], values[1:], ends, ends & False, gamma=GAMMA, lam=LAM
    )
    makers = {"rlax": with_rlax, "Tianshou": with_tianshou, "SB3": with_sb3}
    peers = {name: make(rewards, values, ends) for name, make in makers.items()}
    for peer in peers.values():
        np.testing.assert_allclose(peer(), ours()[0], atol=1e-4)
    np.testing.assert_allclose(ours(durations=np.ones_like(durations))[0], ours()[0], atol=1e-4)

    costs = medians(
        {"plain": ours, "timed": partial(ours, durations=durations), **peers}, patience=3
    )
    theirs = {name: costs[name] for name in (["SB3"] if shape == (128, 8) else peers)}
    for job, key in [("no durations", "plain"), ("real durations", "timed")]:
        name = f"gae {shape[0]}x{shape[1]}, {job}"
        report(name, {"Sojourn": costs[key], **theirs}, "ns an element", 1e9 / rewards.size)
