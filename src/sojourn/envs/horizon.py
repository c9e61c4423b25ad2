"""A time limit on the environment's own clock."""

from typing import Any, SupportsFloat

import gymnasium

from sojourn.core.errors import positive_number

HORIZON_KEY = "sojourn.horizon"  # of an env's metadata: the time from which nothing counts
# Ten durations of 0.1 add up to a hair under 1, and should still reach a horizon of 1.
ROUNDING = 1 - 1e-12


class Horizon(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """Truncate each episode at the first decision at or after `horizon` units of time.

    Gymnasium's `TimeLimit` counts decisions, which gives a policy of long actions more time to
    earn in. The action that crosses the horizon runs to its end, and is learned from whole. When
    policies are judged, only what it pays before the horizon counts.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], horizon: float) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, horizon=horizon)
        gymnasium.Wrapper.__init__(self, env)
        horizon = positive_number("horizon", horizon)
        self._limit, inner = horizon * ROUNDING, env.metadata.get(HORIZON_KEY, horizon)
        self.metadata = {**env.metadata, HORIZON_KEY: min(horizon, inner)}
        self._elapsed = 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._elapsed = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._elapsed += float(info.get("duration", 1.0))
        out_of_time = self._elapsed >= self._limit and not terminated
        return obs, reward, terminated, truncated or out_of_time, info
