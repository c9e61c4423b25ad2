"""The options that say how to build an environment."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, cast

from sojourn.core.errors import InputError, unknown_name
from sojourn.sources.fixed_rules import FixedRule
from sojourn.sources.named_wrappers import NamedWrapper
from sojourn.sources.variation import read_ranges


class EnvOptions(TypedDict, total=False):
    """How to build an environment. Every function that takes one takes these keywords too.

    Attributes:
        horizon: truncate episodes after this much time on the environment's clock.
        decision_period: decide only every so many steps of the environment, and repeat between.
            For Unity, it states the scene's own fixed period.
        env_args: keyword arguments for building the environment.
        vary: such arguments to draw anew for each scenario. Two numbers are a range, as in
            `{"demand": (0.8, 1.3)}`, which is of whole numbers if both are `int`. Any other list
            has the values to draw from.
        duration_key: the key of `info` that holds each action's time, if it is not "duration".
        obs_keys: the parts of a Dict observation to keep.
        wrappers: functions or classes to wrap the env in, innermost first. A name will do, such
            as "FrameStackObservation(4)" or "file.py:Class".
        roles: for PettingZoo, the agents of each role, as `{"hunter": ["wolf_*", "fox"]}`.
        fixed: for some roles, the policy that they are held to, as `{"truck": rule}`.
    """

    horizon: float | None
    decision_period: int | None
    env_args: dict[str, Any] | None
    vary: Mapping[str, Sequence[Any]] | None
    duration_key: str | None
    obs_keys: Sequence[str] | None
    wrappers: Sequence[Any] | None
    roles: Mapping[str, str | Sequence[str]] | None
    fixed: Mapping[str, Any] | None


def env_options(given: Mapping[str, Any], stored: Mapping[str, Any] | None = None) -> EnvOptions:
    """The options that a run has `stored`, but for those that are `given` anew."""
    for name in given.keys() - EnvOptions.__annotations__:
        raise unknown_name("option", name, EnvOptions.__annotations__)
    env_args = _table("env_args", given)
    stored = {name: (stored or {}).get(name) for name in EnvOptions.__annotations__}
    stored["wrappers"] = [
        NamedWrapper(each, is_from_file=True) if isinstance(each, str) else each
        for each in _as_list(stored["wrappers"])
    ]
    merged = stored | {name: value for name, value in given.items() if value is not None}
    keys = [key.strip() for keys in _as_list(merged["obs_keys"]) for key in str(keys).split(",")]
    merged["env_args"], merged["obs_keys"] = (stored["env_args"] or {}) | env_args, keys or None
    ranges = read_ranges(_table("vary", given))
    for name in ranges.keys() & env_args.keys():
        raise InputError(f"{name} is both given as an env argument and varied; leave one out")
    ranges = {k: v for k, v in _table("vary", stored).items() if k not in env_args} | ranges
    merged["env_args"] = {k: v for k, v in merged["env_args"].items() if k not in ranges}
    merged["vary"] = ranges or None
    merged["wrappers"] = list(map(NamedWrapper.of, _as_list(merged["wrappers"])))
    merged["roles"] = {
        str(role): list(map(str, _as_list(agents)))
        for role, agents in _table("roles", merged).items()
    } or None
    fixed = {
        role: rule if isinstance(rule, FixedRule) else FixedRule(str(rule), is_from_file=True)
        for role, rule in _table("fixed", stored).items()
    }
    fixed |= {role: FixedRule.of(rule) for role, rule in _table("fixed", given).items()}
    merged["fixed"] = fixed or None
    return cast(EnvOptions, merged)


def _table(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(table := options.get(name) or {}, dict):
        raise InputError(f"{name} must be a table of names and values, not {table!r}")
    return table


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
