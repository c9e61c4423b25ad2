"""Whatever a user offers as a policy, made into an actor for a given environment."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import gymnasium

from sojourn.core.actor import Actor
from sojourn.core.errors import InputError
from sojourn.core.nested import map_leaves
from sojourn.learn.policy import Policy
from sojourn.runs.run import Run, factory_of
from sojourn.sources.factory import EnvFactory
from sojourn.sources.loading import load_object
from sojourn.spaces.actors import Rule, RuleActor
from sojourn.spaces.structure import Space, branches_of, layout_of

AnyPolicy: TypeAlias = Rule | Policy | Run | str | os.PathLike[str]


class HasSpaces(Protocol):
    observation_space: Space
    action_space: Space


def as_run(value: object) -> Run | None:
    """The run that `value` is, or is the path of. "file.py:rule" and env ids are neither."""
    if isinstance(value, Run):
        return value
    is_path = isinstance(value, str) and (value.endswith(".db") or Path(value).is_file())
    return Run(value) if is_path or isinstance(value, os.PathLike) else None  # type: ignore[arg-type]


def as_callable(policy: AnyPolicy, order: str = "the env comes first") -> Rule | Policy:
    if run := as_run(policy):
        return run.policy(run.checkpoint)
    found: Any = load_object(policy) if isinstance(policy, str) and ":" in policy else policy
    if isinstance(found, type) and issubclass(found, gymnasium.Env):
        raise InputError(f"{found.__name__} is an env, where a policy is wanted; {order}")
    if not callable(found):
        raise InputError(
            f"policy must be callable as policy(obs, mask), or a run or its path, not {policy!r}"
        )
    return found  # type: ignore[no-any-return]


def name_of_policy(policy: AnyPolicy) -> str:
    """A rule goes by its own name, and a run by its file's."""
    if isinstance(policy, str) and ":" in policy and not Path(policy).exists():
        return policy.rpartition(":")[2]
    if isinstance(policy, str | os.PathLike):
        return Path(policy).stem
    name = str(getattr(getattr(policy, "func", policy), "__name__", "<unnamed>"))
    return "the given policy" if isinstance(policy, Policy) else "the rule" if "<" in name else name


def by_name(policies: Sequence[Any]) -> dict[str, Any]:
    """Each by its own NAME=, else by its rule or file, or in full where those are the same."""
    pairs = []
    for policy in policies:
        name, equals, rest = policy.partition("=") if isinstance(policy, str) else ("", "", "")
        is_named = equals and name and not Path(policy).exists()
        pairs.append((name, rest) if is_named else (name_of_policy(policy), policy))
    names = [name for name, _ in pairs]
    named = {str(policy) if names.count(name) > 1 else name: policy for name, policy in pairs}
    if len(named) < len(pairs):
        raise InputError("a policy is given twice; to tell the two apart, write NAME=POLICY")
    return named


def read_rivals(given: Any) -> dict[str, Any]:
    """The policies in `against`, which may be one, a list or a dict, each ready to be called."""
    if not isinstance(given, Mapping):
        given = by_name(given if isinstance(given, list | tuple) else [given] * (given is not None))
    return {
        str(name): policy if policy == "random" else as_callable(policy)
        for name, policy in given.items()
    }


def actor_for(policy: Rule | Policy, source: HasSpaces) -> Actor:
    if type(policy) is not Policy:  # a subclass may act otherwise when it is called
        return RuleActor(policy, source.action_space)
    for name in ("observation_space", "action_space"):
        trained, given = getattr(policy, name), getattr(source, name)
        if _form(trained) != _form(given):
            raise InputError(f"the policy's {name} is {trained}, but the env's is {given}")
    return policy.actor


def _form(space: Space) -> object:
    """What a network depends on. Bounds may differ, as they do between variants of a problem."""
    shapes = map_leaves(lambda leaf: getattr(leaf, "width", leaf.shape), layout_of(space).structure)
    return shapes, branches_of(space).tolist()


def problem_of(
    env: Any, runs: Sequence[Run], gamma: float | None, options: Mapping[str, Any]
) -> tuple[EnvFactory, float | None]:
    """The env to play, and gamma. A run lends its gamma, and for its own env its options too.

    `env` may be a run itself. Of several `runs` the first has the say, so that all play one env.
    """
    if isinstance(env, Policy):
        raise InputError("the env comes first, and the policy after it")
    own = as_run(env)
    lender = own or next((run for run in runs if run.env == EnvFactory(env).name), None)
    factory = (
        factory_of(lender, None if own else env, options) if lender else EnvFactory(env, **options)
    )
    lender = lender or next(iter(runs), None)
    return factory, lender.gamma if lender and gamma is None else gamma
