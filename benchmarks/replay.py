"""A full replay of 1M rows of 16 floats. Only Sojourn's rows have real durations."""

from itertools import pairwise
from typing import Any

import cpprb
import numpy as np
import tianshou.data
from gymnasium.spaces import Box, Discrete
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

from benchmarks.timing import medians, report
from sojourn import Replay, Transitions

ROWS, ENVS, BATCH, GAMMA = 1_000_000, 64, 256, 0.99

rng = np.random.default_rng(0)
states = rng.random((ROWS + ENVS, 16), np.float32)
states[:, 0] = np.arange(len(states))  # so that a sampled row says which it is
rewards, ends = rng.random(ROWS, np.float32), rng.random(ROWS) < 0.005
actions, durations = rng.integers(4, size=ROWS), rng.exponential(size=ROWS)
priorities = rng.random(BATCH) + 0.01


def transitions(envs: int, timed: bool = True) -> Transitions:
    return Transitions(
        obs=states[:ROWS],
        next_obs=states[envs : ROWS + envs],
        action=actions,
        reward=rewards,
        terminated=ends,
        duration=durations if timed else None,
        stream=np.arange(ROWS) % envs,
    )


def ours(timed: bool = True, **options: Any) -> Replay:
    replay, data = Replay(ROWS, gamma=GAMMA, seed=0, **options), transitions(ENVS, timed)
    for start in range(0, ROWS, 4096):
        replay.add(data[start : start + 4096])
    return replay


def cpprb_columns(rows: slice) -> dict[str, Any]:
    columns = {
        "obs": states,
        "next_obs": states[ENVS:],
        "act": actions,
        "rew": rewards,
        "done": ends,
    }
    return {name: column[rows].copy() for name, column in columns.items()}  # cpprb writes to them


def with_cpprb(kind: Any = cpprb.ReplayBuffer, **options: Any) -> Any:
    layout = {
        "obs": {"shape": 16},
        "next_obs": {"shape": 16},
        "act": {"dtype": int},
        "rew": {},
        "done": {},
    }
    buffer = kind(ROWS, layout, **options)
    for start, stop in pairwise([0, *np.flatnonzero(ends[:-1]) + 1, ROWS]):
        buffer.add(**cpprb_columns(slice(start, stop)))
        buffer.on_episode_end()
    return buffer


def sb3_step(start: int) -> tuple[Any, ...]:
    return (*cpprb_columns(slice(start, start + ENVS)).values(), [{}] * ENVS)


def with_sb3(kind: Any = ReplayBuffer, **options: Any) -> Any:
    buffer = kind(ROWS, Box(0, np.inf, (16,)), Discrete(4), "cpu", n_envs=ENVS, **options)
    for start in range(0, ROWS, ENVS):
        buffer.add(*sb3_step(start))
    return buffer


def with_tianshou() -> Any:
    buffer = tianshou.data.PrioritizedReplayBuffer(ROWS, alpha=0.6, beta=0.4)
    columns = states[:ROWS], actions, rewards, ends, ends & False, ends, states[ENVS:]
    plain = tianshou.data.ReplayBuffer.from_data(*columns)
    buffer.update(plain)
    return buffer


def check(obs: Any, returns: Any, n: int = 1, stride: int = ENVS) -> None:
    """Sampled returns are the right ones for their rows, summed naively."""
    for row, found in zip(np.asarray(obs)[:, 0].astype(int), np.ravel(returns), strict=True):
        window = np.arange(row, min(row + n * stride, ROWS), stride)
        alive = np.append(1, np.cumprod(~ends[window[:-1]]))
        expected = (alive * GAMMA ** np.arange(len(window))) @ rewards[window]
        assert abs(found - expected) < 1e-5 or row > ROWS - n * ENVS


def compare_sampling(job: str, n: int, cpp: Any, sb3: Any) -> None:
    mine, theirs, sb3s = ours(timed=False, n=n).sample(BATCH), cpp.sample(BATCH), sb3.sample(BATCH)
    check(mine.obs, mine.returns, n)
    check(sb3s.observations, sb3s.rewards.numpy(), n)
    check(theirs["obs"], theirs["rew"], n, stride=1)  # cpprb's n-step knows only one stream
    buffers = {"Sojourn": ours(n=n), "cpprb": cpp, "SB3": sb3}
    report(job, medians({k: lambda b=b: b.sample(BATCH) for k, b in buffers.items()}), "us", 1e6)


def compare_adding() -> None:
    replay, cpp, sb3, data = ours(), with_cpprb(), with_sb3(), transitions(ENVS)
    starts = range(0, 200 * ENVS, ENVS)
    batches = [data[start : start + ENVS] for start in starts]
    columns, steps = (
        [cpprb_columns(slice(s, s + ENVS)) for s in starts],
        list(map(sb3_step, starts)),
    )
    rivals = {
        "Sojourn": lambda: [replay.add(batch) for batch in batches],
        "cpprb": lambda: [cpp.add(**batch) for batch in columns],
        "SB3": lambda: [sb3.add(*step) for step in steps],
    }
    costs = medians(rivals)
    for peer in ("cpprb", "SB3"):
        report("add 64", {name: costs[name] for name in ("Sojourn", peer)}, "us", 1e6 / len(starts))


def compare_prioritized() -> None:
    replay, cpp, shou = ours(alpha=0.6), with_cpprb(cpprb.PrioritizedReplayBuffer), with_tianshou()
    mine, theirs, (shous, _) = replay.sample(BATCH), cpp.sample(BATCH), shou.sample(BATCH)
    for obs, returns in [
        (mine.obs, mine.returns),
        (theirs["obs"], theirs["rew"]),
        (shous.obs, shous.rew),
    ]:
        check(obs, returns)
    rivals = {
        "Sojourn": lambda: replay.update_priorities(replay.sample(BATCH).ids, priorities),
        "cpprb": lambda: cpp.update_priorities(cpp.sample(BATCH)["indexes"], priorities),
        "Tianshou": lambda: shou.update_weight(shou.sample(BATCH)[1], priorities),
    }
    report("prioritized sample and update of 256", medians(rivals), "us", 1e6)


compare_sampling("uniform sample of 256", 1, with_cpprb(), with_sb3())
compare_sampling(
    "3-step sample of 256",
    3,
    with_cpprb(Nstep={"size": 3, "gamma": GAMMA, "rew": "rew", "next": "next_obs"}),
    with_sb3(NStepReplayBuffer, n_steps=3, gamma=GAMMA),
)
compare_prioritized()
compare_adding()
