"""Whatever a user offers as a policy, made into an actor for a given environment."""

import os
from pathlib import Path
from typing import Any, TypeAlias

from sojourn.core.actor import Actor
from sojourn.core.errors import InputError
from sojourn.core.nested import map_leaves
from sojourn.learn.policy import Policy
from sojourn.runs.run import Run
from sojourn.sources.base import Source
from sojourn.sources.loading import load_object
from sojourn.spaces.actors import Rule, RuleActor
from sojourn.spaces.structure import Space, branches_of, layout_of

AnyPolicy: TypeAlias = Rule | Policy | Run | str | os.PathLike[str]


def as_run(value: object) -> Run | None:
    """The run that `value` is, or is the path of. "file.py:rule" and env ids are neither."""
    if isinstance(value, Run):
        return value
    is_path = isinstance(value, str) and (value.endswith(".db") or Path(value).is_file())
    return Run(value) if is_path or isinstance(value, os.PathLike) else None  # type: ignore[arg-type]


def as_callable(policy: AnyPolicy) -> Rule | Policy:
    if run := as_run(policy):
        return run.policy()
    found: Any = load_object(policy) if isinstance(policy, str) and ":" in policy else policy
    if not callable(found):
        raise InputError(
            f"policy must be callable as policy(obs, mask), or a run or its path, not {policy!r}"
        )
    return found  # type: ignore[no-any-return]


def actor_for(policy: Rule | Policy, source: Source) -> Actor:
    if type(policy) is not Policy:  # a subclass may act otherwise when it is called
        return RuleActor(policy, source.action_space)
    for name in ("observation_space", "action_space"):
        trained, given = getattr(policy, name), getattr(source, name)
        if _form(trained) != _form(given):
            raise InputError(f"the policy's {name} is {trained}, but the env's is {given}")
    return policy.actor


def _form(space: Space) -> object:
    """What a network depends on. Bounds may differ, as they do between variants of a problem."""
    shapes = map_leaves(lambda leaf: leaf.shape, layout_of(space).structure)
    return shapes, branches_of(space).tolist()
