"""Deciding every few ticks, and only when it matters."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from sojourn.core.errors import InputError, whole_number
from sojourn.core.nested import map_leaves
from sojourn.envs.multi_step import Info, MultiStepWrapper, Step
from sojourn.spaces.structure import Space, parts_of


class DecisionRequester(MultiStepWrapper):
    """Step `env` every tick and ask for a decision on some, as Unity ML-Agents does.

    A decision is due when `tick % period == offset` and the condition holds; ticks count from 0
    at each reset. One `step` runs to the next decision or the episode's end, and reports
    `duration` and `reward_events`, so that discounting it gives what the ticks would have given.

    Ticks before the first decision run idle inside `reset`. Their reward counts in
    `info["score"]` and is credited to no action. An episode that ends there is passed over.

    Args:
        period: ticks from one chance to decide to the next.
        offset: the first such tick, from 0 to `period - 1`.
        take_actions_between_decisions: repeat the action until the next decision; else idle.
        idle_action: applied when no other is, and wherever the condition fails. Default: zero.
        condition: `condition(obs, info)` says whether the agent can act. Called once a tick.
        max_ticks: a condition that keeps a decision off for this many ticks is an error.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        period: int = 5,
        offset: int = 0,
        take_actions_between_decisions: bool = True,
        idle_action: Any = None,
        condition: Callable[[Any, Info], bool] | None = None,
        *,
        max_ticks: int = 100_000,
    ) -> None:
        super().__init__(
            env,
            period=period,
            offset=offset,
            take_actions_between_decisions=take_actions_between_decisions,
            idle_action=idle_action,
            condition=condition,
            max_ticks=max_ticks,
        )
        self._period = whole_number("period", period)
        self._offset = whole_number("offset", offset, minimum=0)
        if self._offset >= self._period:
            raise InputError(f"offset must be less than the period, {period}, not {offset}")
        if condition is not None and not callable(condition):
            raise InputError(f"condition must be a function of (obs, info), not {condition!r}")
        self._repeats, self._condition = take_actions_between_decisions, condition
        self._max_ticks = whole_number("max_ticks", max_ticks)
        ever_idles = self._offset > 0 or condition is not None or not self._repeats
        if idle_action is None and ever_idles:
            idle_action = _zero_of(env.action_space)
        self._idle_action = idle_action
        self._ticks = self._waited = 0
        self._score = self._uncredited = 0.0

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self._waited = 0
        while True:
            self._restart(seed, options)
            self._ticks = 0
            self._run_to_decision(self._idle_action)
            if not self._ended:
                break
            self._check_wait()
            seed = None  # the same seed would give the same episode again
        self._score = self._uncredited = self._report()[1]
        outcome = ("duration", "reward_events") if self._ticks else ()
        return self._obs, {key: self._info[key] for key in self._info if key not in outcome}

    def step(self, action: Any) -> Step:
        self._waited = 0
        self._advance(action)
        self._run_to_decision(action if self._repeats else self._idle_action)
        obs, reward, terminated, truncated, info = self._report()
        self._score += reward
        if self._ended and self._uncredited:
            info.setdefault("score", self._score)
        return obs, reward, terminated, truncated, info

    def _run_to_decision(self, action: Any) -> None:
        while not self._ended:
            if self._condition is not None and not self._condition(self._obs, self._info):
                self._check_wait()
                self._advance(self._idle_action)
            elif self._ticks % self._period == self._offset:
                return
            else:
                self._advance(action)

    def _advance(self, action: Any) -> None:
        self._tick(action)
        self._ticks += 1
        self._waited += 1

    def _check_wait(self) -> None:
        if self._waited >= self._max_ticks:
            cause = (
                "the condition never held on a tick that was due"
                if self._condition
                else f"every episode ended before tick {self._offset}, the offset"
            )
            raise InputError(
                f"no decision came in {self._waited:,} ticks: {cause}; "
                "if so long a wait is expected, raise max_ticks"
            )


def _zero_of(space: Space) -> Any:
    zero = map_leaves(lambda part: np.zeros(part.shape, part.dtype)[()], parts_of(space))
    if not space.contains(zero):
        raise InputError(f"the action space {space} holds no zero, so idle_action must be given")
    return zero
