"""The live game: the current policy on an environment of its own, apart from training."""

import io
import math
import time
from typing import Any

import gymnasium

from sojourn.core.errors import InputError
from sojourn.envs.snake.envs import Snake
from sojourn.lab.protocol import Frame, Step
from sojourn.lab.run_view import label_of
from sojourn.policy.policy import Policy
from sojourn.sources.factory import EnvFactory
from sojourn.spaces.masks import find_mask, mask_method

FRAME_SECONDS = 0.05  # a shorter move delay puts several moves in a frame
_BURST_SECONDS = 0.6
_SECONDS_AFTER_GAME = 1.0
_MAX_TEXT = 20_000


class LiveGame:
    def __init__(self, factory: EnvFactory) -> None:
        self._env = env = _own_env(factory)
        self._snake = env.unwrapped if isinstance(env.unwrapped, Snake) else None
        self._mask_method = mask_method(env)
        self._game = 0
        self._memory: Any = None
        self._is_over = True

    def play(self, policy: Policy, move_delay: float, share: float) -> list[Frame]:
        """The next frames, to be shown for so long that playing takes only `share` of a core.

        They come in bursts, because a lone move and a lone message cost several times as much.
        """
        deadline = time.monotonic() + 2 * FRAME_SECONDS
        frames = [self._play(policy, move_delay, share)]
        while sum(f.seconds for f in frames) < _BURST_SECONDS and time.monotonic() < deadline:
            frames.append(self._play(policy, move_delay, share))
        return frames

    def close(self) -> None:
        self._env.close()

    def _play(self, policy: Policy, move_delay: float, share: float) -> Frame:
        if self._is_over:
            self._game, self._score, self._is_over = self._game + 1, 0.0, False
            self._memory, self._duration = None, 0.0
            self._obs, self._info = self._env.reset(seed=self._game)
            return self._frame([], FRAME_SECONDS)
        began, cpu_began = time.monotonic(), time.thread_time()
        steps = [self._step(policy)]
        while (
            not self._is_over
            and len(steps) * move_delay < FRAME_SECONDS
            and time.thread_time() < cpu_began + share * FRAME_SECONDS
            and time.monotonic() < began + FRAME_SECONDS
        ):
            steps.append(self._step(policy))
        least = _SECONDS_AFTER_GAME if self._is_over else FRAME_SECONDS
        earned = (time.thread_time() - cpu_began) / share
        return self._frame(steps, max(len(steps) * move_delay, least, earned))

    def _frame(self, steps: list[Step], seconds: float) -> Frame:
        score = self._info.get("score")
        score = _finite(self._score if score is None else score)
        frame = Frame(self._game, score, steps, seconds)
        if self._snake:
            frame.board = self._snake.games.board(0)
        elif (text := self._env.render()) is not None:
            whole = text.getvalue() if isinstance(text, io.StringIO) else str(text)
            frame.text = whole[:_MAX_TEXT].encode(errors="replace").decode()
        return frame

    def _step(self, policy: Policy) -> Step:
        mask, duration = find_mask(self._obs, self._info, self._mask_method), self._duration
        action, self._memory = policy.step(self._obs, mask, memory=self._memory, duration=duration)
        self._obs, reward, terminated, truncated, self._info = self._env.step(action)
        self._score += float(reward)
        self._is_over = bool(terminated or truncated)
        label = label_of(action, policy.action_space, policy.names.actions, self._snake is not None)
        self._duration = _finite(self._info.get("duration", 1))
        return Step(label, self._duration, _finite(reward))


def _own_env(factory: EnvFactory) -> gymnasium.Env[Any, Any]:
    try:
        build = factory.changed(env_args={"render_mode": "ansi"}).make
        env = build()
    except InputError:  # a factory that takes no render_mode
        build = factory.make
        env = build()
    if not isinstance(env, gymnasium.Env):
        raise InputError("only a single Gymnasium env can be played")
    spare = build()
    if spare.unwrapped is env.unwrapped:
        raise InputError("there is only one copy of this env, and training needs it")
    spare.close()
    env.unwrapped.render_mode = "ansi"
    return env


def _finite(value: Any) -> float:
    return float(value) if math.isfinite(value) else 0.0
