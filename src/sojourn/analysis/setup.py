"""All that a result was measured on, for whoever reads it later."""

import inspect
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, Self

from gymnasium.envs.registration import EnvSpec, load_env_creator

from sojourn.envs.horizon import HORIZON_KEY
from sojourn.scenarios.jobs import ScenarioJob
from sojourn.scenarios.pool import ScenarioPool
from sojourn.sources.factory import EnvFactory
from sojourn.sources.model.source import SURVEY_KEY
from sojourn.sources.variation import is_range


@dataclass(frozen=True)
class Setup:
    """`settings` are the env's, as text, by name. `returned` KPIs come whole, at a model's end."""

    env: str
    settings: dict[str, str]
    gamma: float
    seed: int
    warmup: float
    opponent: str | None
    seat: str | None
    returned: tuple[str, ...] = ()

    @classmethod
    def of(cls, pool: ScenarioPool, job: ScenarioJob, seed: int) -> Self:
        player, seats = pool.local, set(job.seats)
        settings = settings_of(pool.factory, player.metadata)
        seat = str(player.seats[seats.pop()]) if len(seats) == 1 else None
        survey = player.metadata.get(SURVEY_KEY)
        returned = tuple(sorted(survey.only_returned)) if survey else ()
        game = job.opponent_name, seat
        return cls(player.name, settings, player.gamma, seed, job.warmup, *game, returned)

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.settings.items())
        return self.env.strip("<>") + f" ({settings})" * bool(settings)


def settings_of(factory: EnvFactory, metadata: Mapping[str, Any]) -> dict[str, str]:
    """Those that were given, the numbers that were left at their defaults, and the horizon."""
    target, preset = factory.target, {}
    if isinstance(target, EnvSpec):
        preset = target.kwargs | {"max_episode_steps": target.max_episode_steps}
        target = target.entry_point or target.vector_entry_point
        target = load_env_creator(target) if isinstance(target, str) else target
    elif isinstance(inner := getattr(target, "build", target), partial):
        preset = inner.keywords
    options = {
        name: value
        for name, value in factory.stored_options.items()
        if name not in ("env_args", "vary")
    }
    options["horizon"] = metadata.get(HORIZON_KEY)
    settings = _numeric_defaults(target) | preset | factory.env_args
    for name, levels in (factory.options["vary"] or {}).items():
        settings[name] = (" to " if is_range(levels) else " or ").join(map(as_text, levels))
    settings |= {name: value for name, value in options.items() if value is not None}
    return {name: as_text(value) for name, value in settings.items() if value is not None}


def _numeric_defaults(creator: Any) -> dict[str, Any]:
    with suppress(TypeError, ValueError):  # it is built already, or has no signature
        parameters = inspect.signature(creator).parameters.values()
        return {
            each.name: each.default
            for each in parameters
            if isinstance(each.default, Real) and each.name != "seed"
        }
    return {}


def as_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else getattr(value, "__name__", reprlib.repr(value))
