"""Whatever a user offers as a policy, made into an actor for a given environment."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias

import gymnasium

from sojourn.core.actor import Actor
from sojourn.core.errors import InputError
from sojourn.core.nested import map_leaves
from sojourn.policy.policy import Policy, policies_by_role
from sojourn.runs.run import Run, as_run
from sojourn.sources.fixed_rules import random_rule
from sojourn.sources.loading import load_object
from sojourn.spaces.actors import RandomActor, Rule, RuleActor
from sojourn.spaces.roles import ROLES_KEY, RolesActor, RoleSpaces, roles_in
from sojourn.spaces.structure import Space, branches_of, layout_of

AnyPolicy: TypeAlias = Rule | Policy | Run | str | os.PathLike[str] | dict[str, Any]
Playable: TypeAlias = Rule | Policy | Literal["random"] | dict[str, Any]  # a dict is by role


class HasSpaces(Protocol):
    observation_space: Space
    action_space: Space
    metadata: Mapping[str, Any]


def as_callable(policy: AnyPolicy, order: str = "the env comes first") -> Playable:
    if run := as_run(policy):
        return run.whole_policy(run.checkpoint)
    found: Any = load_object(policy) if isinstance(policy, str) and ":" in policy else policy
    if isinstance(found, dict) and found:
        return {role: as_playable(each) for role, each in found.items()}
    if isinstance(found, type) and issubclass(found, gymnasium.Env):
        raise InputError(f"{found.__name__} is an env, where a policy is wanted; {order}")
    if not callable(found):
        raise InputError(
            f"policy must be callable as policy(obs, mask), or a run or its path, not {policy!r}"
        )
    return found  # type: ignore[no-any-return]


def as_playable(policy: AnyPolicy) -> Playable:
    return "random" if isinstance(policy, str) and policy == "random" else as_callable(policy)


def name_of_policy(policy: AnyPolicy) -> str:
    """A rule goes by its own name, and a run by its file's."""
    if isinstance(policy, str) and ":" in policy and not Path(policy).exists():
        return policy.rpartition(":")[2]
    if isinstance(policy, str | os.PathLike):
        return Path(policy).stem
    name = str(getattr(getattr(policy, "func", policy), "__name__", "<unnamed>"))
    if isinstance(policy, dict):
        return "the given policies"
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


def read_baselines(given: Any) -> dict[str, Any]:
    """The policies in `against`, which may be one, a list or a dict, each ready to be called."""
    if not isinstance(given, Mapping):
        given = by_name(given if isinstance(given, list | tuple) else [given] * (given is not None))
    return {str(name): as_playable(policy) for name, policy in given.items()}


def actor_for(policy: Playable, source: HasSpaces) -> Actor:
    spaces = RoleSpaces(source.observation_space, source.action_space)
    names, roles = source.metadata.get(ROLES_KEY, []), roles_in(*spaces)
    if isinstance(policy, str) or not (roles or _is_by_role(policy)):
        return _actor_of_one(policy, spaces)
    if not names:
        raise InputError("the policy is one for each role, but these agents have no roles")
    if not _is_by_role(policy):
        raise InputError(
            f"the agents have the roles {', '.join(names)}: give a policy for each, as a dict by "
            "role, or hold all but one to a rule with --fixed or fixed="
        )
    actors = {
        name: _actor_of_role(_part_for(name, policy), own)
        for name, own in ({role.name: role.spaces for role in roles} or {names[0]: spaces}).items()
    }
    return RolesActor(actors, spaces) if roles else actors[names[0]]


def actor_of(policy: AnyPolicy, source: HasSpaces) -> Actor:
    return actor_for(as_playable(policy), source)


def refuse_several_roles(command: str, source: HasSpaces) -> None:
    if len(names := source.metadata.get(ROLES_KEY, [])) > 1:
        raise InputError(
            f"{command} takes one role at a time: hold all but one of {', '.join(names)} to a rule "
            "or a run, with --fixed ROLE=POLICY or fixed="
        )


def _is_by_role(policy: Any) -> bool:
    return isinstance(policy, dict) or isinstance(getattr(policy, "actor", None), RolesActor)


def _part_for(role: str, policy: Any) -> Any:
    while _is_by_role(policy):
        parts = policy if isinstance(policy, dict) else policies_by_role(policy)
        if role not in parts:
            raise InputError(f"there is no policy for the role {role!r}, only for {list(parts)}")
        policy = parts[role]
    return policy


def _actor_of_role(policy: Any, spaces: RoleSpaces) -> Actor:
    """Beside other roles, chance is a rule, which gets a generator for each scenario."""
    is_random = isinstance(policy, str)
    return _actor_of_one(random_rule(spaces.action_space) if is_random else policy, spaces)


def _actor_of_one(policy: Any, spaces: RoleSpaces) -> Actor:
    if isinstance(policy, str):
        return RandomActor(spaces.action_space, 0)
    if type(policy) is not Policy:  # a subclass may act otherwise when it is called
        return RuleActor(policy, spaces.action_space)
    for name, given in spaces._asdict().items():
        trained = getattr(policy, name)
        if _form(trained) != _form(given):
            raise InputError(f"the policy's {name} is {trained}, but the env's is {given}")
    return policy.actor


def _form(space: Space) -> object:
    """What a network depends on. Bounds may differ, as they do between variants of a problem."""
    shapes = map_leaves(lambda leaf: getattr(leaf, "width", leaf.shape), layout_of(space).structure)
    return shapes, branches_of(space).tolist()
