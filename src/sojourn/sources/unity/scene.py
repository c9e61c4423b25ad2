"""A Unity scene, as the user names it."""

from dataclasses import dataclass
from typing import get_args

from sojourn.core.discount import RewardTiming
from sojourn.core.errors import InputError, positive_number, unknown_name, whole_number


@dataclass(frozen=True)
class UnityScene:
    """What "unity:PATH" names. The keywords are its env arguments; docs/unity.md describes each."""

    path: str
    behavior: str | list[str] | None = None
    clock: str | None = None
    reward_timing: str = "spread"
    time_scale: float = 20
    graphics: bool = False
    port: int | None = None
    timeout: float = 60

    def __post_init__(self) -> None:
        if self.reward_timing not in get_args(RewardTiming):
            raise unknown_name("reward_timing", self.reward_timing, get_args(RewardTiming))
        positive_number("time_scale", self.time_scale)
        positive_number("timeout", self.timeout)
        if self.port is not None and whole_number("port", self.port) > 65535:
            raise InputError(f"port must be 65535 at most, not {self.port}")
