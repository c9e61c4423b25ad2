"""Lazy iterators over single steps, for those who write their own training loop.

They chain: `FirstLastMerger(NStepper(GymStepper(["CartPole-v1"]), n=3), gamma=0.99)`.
"""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from sojourn.core.discount import discounted_rewards, discounts
from sojourn.core.errors import InputError, fraction, whole_number
from sojourn.core.nested import take
from sojourn.sources.arrival_log import events_array, read_events
from sojourn.sources.contract import OutcomeReader
from sojourn.sources.factory import EnvFactory
from sojourn.sources.gymnasium import reset_env
from sojourn.spaces.actions import ActionCodec
from sojourn.spaces.candidates import RowIndex
from sojourn.spaces.masks import MaskReader, find_mask, mask_method

__all__ = [
    "FirstLastMerger",
    "GymStepper",
    "NStepFlattener",
    "NStepper",
    "SimpleStep",
    "TimedStep",
    "n_steps_expected",
]


class SimpleStep(NamedTuple):
    """One decision that lasted 1. `step_n` and `episode_n` count from 1 for each env."""

    state: Any = None
    action: Any = None
    next_state: Any = None
    terminated: bool = False
    truncated: bool = False
    reward: float = 0.0
    total_reward: float = 0.0
    env_id: int = 0
    proc_id: int = 0
    step_n: int = 1
    episode_n: int = 1
    image: Any = None


class TimedStep(NamedTuple):
    """A `SimpleStep` with its duration, and with when the reward came unless all at the start."""

    state: Any = None
    action: Any = None
    next_state: Any = None
    terminated: bool = False
    truncated: bool = False
    reward: float = 0.0
    total_reward: float = 0.0
    env_id: int = 0
    proc_id: int = 0
    step_n: int = 1
    episode_n: int = 1
    image: Any = None
    duration: float = 1.0
    reward_events: Sequence[tuple[float, float, float]] | None = None


class GymStepper:
    """Steps each of `envs` in turn, without end.

    It yields a `TimedStep` where the env reports a duration or a reward's timing, and otherwise
    a `SimpleStep`. `image` is filled for envs whose `render_mode` is "rgb_array".

    Args:
        envs: Gymnasium ids or environments. `env_id` is the position in this list.
        agent: `agent(obs, mask)` gives the action. Without one, allowed actions are random.
        seed: for each env and its action space.
        reseed: use that seed at every reset, so that all episodes start alike. If false, each env
            is seeded once, with `seed + env_id`, which is what learning needs.
    """

    def __init__(
        self,
        envs: Iterable[str | gymnasium.Env[Any, Any]],
        agent: Callable[[Any, Any], Any] | None = None,
        seed: int | None = None,
        *,
        reseed: bool = True,
    ) -> None:
        listed = [envs] if isinstance(envs, str | gymnasium.Env) else list(envs)
        if not listed:
            raise InputError("envs is empty: give at least one id or environment")
        self._agent, self._seed, self._reseed = agent, seed, reseed
        each = [self._steps_of(EnvFactory(env).make(), env_id) for env_id, env in enumerate(listed)]
        self._steps: Iterator[SimpleStep | TimedStep] = map(next, itertools.cycle(each))

    def __iter__(self) -> Iterator[SimpleStep | TimedStep]:
        return self

    def __next__(self) -> SimpleStep | TimedStep:
        return next(self._steps)

    def _steps_of(self, env: gymnasium.Env[Any, Any], env_id: int) -> Iterator[Any]:
        outcomes, masks = OutcomeReader(env.metadata), mask_method(env)
        seed = self._seed if self._reseed or self._seed is None else self._seed + env_id
        for episode_n in itertools.count(1):
            obs, info = reset_env(env, seed=seed)
            if seed is not None:
                env.action_space.seed(seed)
            seed = seed if self._reseed else None
            state, total = deepcopy(obs), 0.0  # a copy, since envs may reuse their arrays
            for step_n in itertools.count(1):
                mask = find_mask(obs, info, masks)
                action = self._agent(state, mask) if self._agent else _random_action(env, obs, mask)
                obs, reward, terminated, truncated, info = env.step(action)
                outcome = outcomes.read([reward], [info])
                reward, duration = outcome.reward.item(), outcome.duration.item()
                total += reward
                step = SimpleStep(
                    state=state,
                    action=action,
                    next_state=deepcopy(obs),
                    terminated=bool(terminated),
                    truncated=bool(truncated),
                    reward=reward,
                    total_reward=total,
                    env_id=env_id,
                    proc_id=os.getpid(),
                    step_n=step_n,
                    episode_n=episode_n,
                    image=deepcopy(env.render()) if env.render_mode == "rgb_array" else None,
                )
                by_timing = {
                    "end": [(duration, duration, reward)],
                    "spread": [(0, duration, reward)],
                }
                events = deepcopy(info.get("reward_events", by_timing.get(outcomes.timing)))
                is_timed = outcome.timed.item() or events is not None
                yield TimedStep(*step, duration, events) if is_timed else step
                if terminated or truncated:
                    break
                state = step.next_state


def _random_action(env: gymnasium.Env[Any, Any], obs: Any, mask: Any) -> Any:
    if isinstance(env.action_space, RowIndex):
        return env.action_space.sample(np.ones(len(obs["candidates"])) if mask is None else mask)
    if mask is None:
        return env.action_space.sample()
    codec = ActionCodec(env.action_space)
    allowed = MaskReader(env.action_space).read_batch([mask], 1)
    return take(codec.random(1, allowed, env.action_space.np_random), 0)


class NStepper:
    """Windows of at most `n` consecutive steps of one env, sliding by one.

    Steps need `env_id` and `terminated`, and may be interleaved in any order. At either kind of
    end, and when `source` runs out, the window unravels: (5, 6, 7), (6, 7), (7,).
    """

    def __init__(self, source: Iterable[Any], n: int = 1) -> None:
        self.source, self.n = source, whole_number("n", n)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        windows: dict[object, deque[Any]] = {}
        for step in self.source:
            key = (_plain(step, "proc_id"), _plain(step, "env_id", required=True))
            window = windows.setdefault(key, deque())
            if window and _plain(window[-1], "episode_n") != _plain(step, "episode_n"):
                yield from _unravel(window)  # a reset that had no end flag
            window.append(step)
            if _plain(step, "terminated", required=True) or _plain(step, "truncated"):
                yield from _unravel(windows.pop(key))
            elif len(window) == self.n:
                yield tuple(window)
                window.popleft()
        for window in windows.values():
            yield from _unravel(window)


def _unravel(window: deque[Any]) -> Iterator[tuple[Any, ...]]:
    while window:
        yield tuple(window)
        window.popleft()


def _plain(step: Any, name: str, *, required: bool = False) -> Any:
    """A field as a Python value. Tensors hash by identity, and so would make poor keys."""
    if required and not hasattr(step, name):
        raise InputError(f"each step needs the field {name!r}, which {type(step).__name__} lacks")
    value: Any = getattr(step, name, None)
    return value.item() if hasattr(value, "item") else value


def _as_window(item: Any) -> Sequence[Any]:
    is_window = isinstance(item, tuple | list) and not hasattr(item, "_fields")
    return item if is_window else (item,)


class NStepFlattener:
    """The steps of each window, one by one. Single steps pass through."""

    def __init__(self, source: Iterable[Any]) -> None:
        self.source = source

    def __iter__(self) -> Iterator[Any]:
        for item in self.source:
            yield from _as_window(item)


class FirstLastMerger:
    """Folds each window into one `TimedStep`, from the first state and action to the last outcome.

    Its reward is the window's, discounted to its start, and its duration is the window's. So its
    target is `reward + gamma ** duration * V(next_state) * (1 - terminated)`.
    """

    def __init__(self, source: Iterable[Any], gamma: float) -> None:
        self.source, self.gamma = source, fraction("gamma", gamma)

    def __iter__(self) -> Iterator[TimedStep]:
        for item in self.source:
            window = _as_window(item)
            durations = np.array([float(getattr(step, "duration", 1.0)) for step in window])
            kept = discounts(self.gamma, durations.cumsum() - durations)
            reward, elapsed = float(kept @ list(map(self._worth, window))), float(durations.sum())
            outcome = _fields(window[-1], "next_state", "terminated", "truncated", "total_reward")
            start = _fields(window[0], *SimpleStep._fields)
            yield TimedStep(**start | outcome)._replace(reward=reward, duration=elapsed)

    def _worth(self, step: Any) -> float:
        if (events := getattr(step, "reward_events", None)) is None:
            return float(step.reward)
        unused, lines = np.zeros(1), events_array(read_events(0, events))
        return float(discounted_rewards(self.gamma, unused, unused, "start", lines)[0])


def _fields(step: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(step, name) for name in names if hasattr(step, name)}


def n_steps_expected(default_steps: int, n: int) -> int:
    """How many rows an episode of `default_steps` steps gives, windowed by `n` and flattened."""
    length = whole_number("default_steps", default_steps, minimum=0)
    longest = min(whole_number("n", n), length)
    return length * longest - longest * (longest - 1) // 2
