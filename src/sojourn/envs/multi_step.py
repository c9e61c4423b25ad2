"""Many steps of an environment, reported as one action that takes time."""

import copy
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, TypeAlias, get_args

import gymnasium
import numpy as np

from sojourn.core.discount import RewardTiming
from sojourn.core.errors import ContractError, unknown_name
from sojourn.core.kpis import KpiMeans, read_kpis
from sojourn.core.nested import Array, map_leaves
from sojourn.spaces.actions import ActionCodec
from sojourn.spaces.candidates import refuse_candidates
from sojourn.spaces.masks import MaskReader, find_mask, mask_method
from sojourn.spaces.structure import parts_of

Info: TypeAlias = dict[str, Any]
Step: TypeAlias = tuple[Any, float, bool, bool, Info]


class MergedSteps:
    """Consecutive steps: how long they took, what they paid, and when."""

    __slots__ = ("_timing", "duration", "events", "kpis", "reward")

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self._timing = metadata.get("reward_timing", "start")
        if self._timing not in (known := get_args(RewardTiming)):
            raise unknown_name('metadata["reward_timing"]', self._timing, known)
        self.duration = self.reward = 0.0
        self.kpis = KpiMeans()
        self.events: list[tuple[float, float, float]] = []

    def add(self, reward: Any, duration: Any, events: Any = None) -> None:
        """One more step. It is checked here, because a sum would hide what is wrong with it."""
        try:
            reward, duration = (float(np.asarray(value).item()) for value in (reward, duration))
        except (TypeError, ValueError):
            raise ContractError(
                f"a reward and a duration must be one number each, not {reward!r} and {duration!r}"
            ) from None
        if not 0 <= duration < math.inf:
            raise ContractError(f'info["duration"] is {duration}; it must be finite and 0 or more')
        before = self.duration
        self.duration += duration
        self.reward += reward
        if events is not None:
            try:
                self.events += [
                    (before + float(start), before + float(end), float(amount))
                    for start, end, amount in events
                ]
            except (TypeError, ValueError):
                raise ContractError(
                    f'info["reward_events"] must be a list of (start, end, amount), not {events!r}'
                ) from None
        elif reward:
            start = self.duration if self._timing == "end" else before
            end = before if self._timing == "start" else self.duration
            self.events.append((start, end, reward))


class MultiStepWrapper(
    gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs
):
    """Base of the wrappers whose one step is many ticks: `_tick` for each, and then `_report`."""

    def __init__(self, env: gymnasium.Env[Any, Any], **arguments: Any) -> None:
        refuse_candidates(env.action_space, type(self).__name__)
        # The arguments hold functions, which may be bound to something as large as the env.
        gymnasium.utils.RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **arguments)
        gymnasium.Wrapper.__init__(self, env)
        self._obs: Any = None
        self._info: Info = {}
        self._terminated = self._truncated = False
        self._timed: bool | None = None
        self._merged = MergedSteps(env.metadata)
        self._mask_method = mask_method(env)

    # Made on first use, because an env without masks may have actions of any kind.

    @cached_property
    def _masks(self) -> MaskReader:
        return MaskReader(self.env.action_space)

    @cached_property
    def _codec(self) -> ActionCodec:
        return ActionCodec(self.env.action_space)

    @property
    def _ended(self) -> bool:
        return self._terminated or self._truncated

    def _restart(self, seed: int | None, options: Info | None) -> None:
        self._obs, self._info = self.env.reset(seed=seed, options=options)
        self._terminated = self._truncated = False
        self._merged = MergedSteps(self.env.metadata)

    def _tick(self, action: Any) -> None:
        action = map_leaves(copy.copy, action)  # an env may clip its action in place
        self._obs, reward, self._terminated, self._truncated, self._info = self.env.step(action)
        duration = self._info.get("duration")
        if self._timed is None:
            self._timed = duration is not None
        if self._timed == (duration is None):
            raise ContractError(
                'info["duration"] is present on some steps and missing on others; '
                "report it on every step"
            )
        self._merged.add(reward, duration if self._timed else 1, self._info.get("reward_events"))
        if (kpis := self._info.get("kpis")) is not None:
            self._merged.kpis.add_all(read_kpis(kpis))

    def _report(self) -> Step:
        """The ticks since the last report, as one step."""
        merged, self._merged = self._merged, MergedSteps(self.env.metadata)
        info = self._info | {"duration": merged.duration, "reward_events": merged.events}
        if merged.kpis.sums:
            info["kpis"] = merged.kpis.means()
        return self._obs, merged.reward, self._terminated, self._truncated, info

    def _inner_mask(self) -> Array | None:
        """The flags of all the inner env's choices, end to end, if it has a mask."""
        mask = find_mask(self._obs, self._info, self._mask_method)
        return None if mask is None else self._masks.read(mask)

    def _forbids(self, action: Any) -> bool:
        if (mask := self._inner_mask()) is None:
            return False
        parts = parts_of(self.env.action_space)
        batch = map_leaves(lambda _, value: np.asarray(value)[None], parts, action)
        return self._codec.fault_in(batch, mask[None]) is not None
