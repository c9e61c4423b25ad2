"""The Workshop: a small problem whose best policy depends on discounting by the clock."""

import math
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray


class Job(NamedTuple):
    name: str
    mean_hours: float
    pay: float
    wear_chance: float | None  # None restores the machine


JOBS = (Job("short job", 1, 3, 0.15), Job("long job", 8, 12, 0.5), Job("service", 2, -2, None))
REPAIR = Job("repair", 10, -10, None)
BROKEN = 4
RUNNING_COST = 0.5  # an hour
EPISODE_HOURS = 200


class Workshop(gymnasium.Env[NDArray[np.float32], np.int64]):
    """One machine that wears out, and a choice of a short job, a long job or a service.

    The long job pays more a decision and less an hour. The best policy takes short jobs and
    services at wear 3, and is worth 45.023. Discounting once a decision prefers long jobs, which
    are worth 19.077. A broken machine can only be repaired, whichever action is sent.
    """

    metadata = {  # noqa: RUF012
        "gamma": math.exp(-0.05),
        "feature_names": [*(f"wear {wear}" for wear in range(BROKEN)), "broken"],
        "action_names": [job.name for job in JOBS],
        "render_modes": ["ansi"],
        "render_fps": 4,
    }

    def __init__(self, render_mode: str | None = None) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 1, (BROKEN + 1,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(len(JOBS))
        self.render_mode = render_mode
        self._wear = 0
        self._clock = 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        super().reset(seed=seed)
        self._wear, self._clock = 0, 0.0
        return self._observe(), {"action_mask": self.action_masks()}

    def step(
        self, action: np.int64
    ) -> tuple[NDArray[np.float32], float, bool, bool, dict[str, Any]]:
        job = REPAIR if self._wear == BROKEN else JOBS[action]
        hours = self.np_random.exponential(job.mean_hours)
        if job.wear_chance is None:
            self._wear = 0
        elif self.np_random.random() < job.wear_chance:
            self._wear += 1
        self._clock += hours
        cost = RUNNING_COST * hours
        info = {
            "duration": hours,
            "reward_events": [(0.0, hours, -cost), (hours, hours, job.pay)],
            "action_mask": self.action_masks(),
        }
        return self._observe(), job.pay - cost, False, self._clock >= EPISODE_HOURS, info

    def action_masks(self) -> NDArray[np.bool_]:
        working = self._wear < BROKEN
        return np.array([working, working, True])

    def render(self) -> Any:
        if self.render_mode != "ansi":
            return None
        state = "broken" if self._wear == BROKEN else f"wear {self._wear}"
        return f"hour {self._clock:5.1f}  [{'#' * self._wear:.<{BROKEN}}] {state}"

    def _observe(self) -> NDArray[np.float32]:
        one_hot = np.zeros(BROKEN + 1, np.float32)
        one_hot[self._wear] = 1
        return one_hot
