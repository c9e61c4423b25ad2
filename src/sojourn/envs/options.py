"""Options (Sutton, Precup and Singh, 1999): choosing among whole behaviours."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from sojourn.core.errors import ContractError, InputError, whole_number
from sojourn.core.nested import Array
from sojourn.envs.multi_step import Info, MultiStepWrapper, Step


class Option(NamedTuple):
    """A way to behave for a while.

    Attributes:
        policy: `policy(obs, mask)` gives the action for each tick. A trained policy will do.
        stop: `stop(obs, info)` says after each tick whether the option is over.
        available: `available(obs, info)` says whether it may be chosen. Default: always.
    """

    policy: Callable[[Any, Any], Any]
    stop: Callable[[Any, Info], bool]
    available: Callable[[Any, Info], bool] | None = None


class Options(MultiStepWrapper):
    """The agent picks one of `options`, which runs until it stops or the episode ends.

    An option runs for at least one tick. One that runs for `max_ticks` is an error.
    """

    def __init__(
        self, env: gymnasium.Env[Any, Any], options: Iterable[Option], *, max_ticks: int = 100_000
    ) -> None:
        self._options = tuple(options)
        super().__init__(env, options=self._options, max_ticks=max_ticks)
        if not self._options:
            raise InputError("options must hold at least one Option")
        for index, option in enumerate(self._options):
            if not isinstance(option, Option) or not all(
                map(callable, option[:2] if option.available is None else option)
            ):
                raise InputError(f"options[{index}] must be an Option of functions, not {option!r}")
        self._max_ticks = whole_number("max_ticks", max_ticks)
        self.action_space = gymnasium.spaces.Discrete(len(self._options))
        self.metadata = {**env.metadata, "action_names": None}  # those name the inner actions

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self._restart(seed, options)
        return self._obs, self._info | {"action_mask": self.action_masks()}

    def step(self, action: Any) -> Step:
        option = self._options[action]
        for _ in range(self._max_ticks):
            inner = option.policy(self._obs, self._inner_mask())
            if self._forbids(inner):
                raise ContractError(f"option {action} chose {inner}, which the env's mask forbids")
            self._tick(inner)
            if self._ended or option.stop(self._obs, self._info):
                obs, reward, terminated, truncated, info = self._report()
                info["action_mask"] = self.action_masks()
                return obs, reward, terminated, truncated, info
        raise InputError(
            f"option {action} has not stopped after {self._max_ticks:,} ticks; "
            "if so long a run is expected, raise max_ticks"
        )

    def action_masks(self) -> Array:
        tests = (option.available for option in self._options)
        return np.array([test is None or test(self._obs, self._info) for test in tests], bool)
