"""Whatever a user offers as a policy, made into an actor for a given environment."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias, cast

import gymnasium
from msgspec.structs import replace as replace_struct

from sojourn.core.actor import Actor
from sojourn.core.errors import InputError
from sojourn.core.nested import map_leaves
from sojourn.policy.policy import Policy, policies_by_role
from sojourn.runs.run import Run, as_run
from sojourn.sources.fixed_rules import NO_USUAL_HERE, random_rule
from sojourn.sources.loading import load_object
from sojourn.sources.model.answers import NamedRuleActor, OtherQuestionsActor, UsualActor
from sojourn.spaces.actors import RandomActor, Rule, RuleActor
from sojourn.spaces.questions import QUESTIONS_KEY, Question
from sojourn.spaces.roles import ROLES_KEY, RolesActor, RoleSpaces, roles_in
from sojourn.spaces.structure import Space, branches_of, layout_of

AnyPolicy: TypeAlias = Rule | Policy | Run | str | os.PathLike[str] | dict[str, Any]
# A dict is by role.
Playable: TypeAlias = Rule | Policy | Literal["random", "usual"] | dict[str, Any]

_NEEDS_ONE_FOR_EACH = (
    "the agents have the roles {}: give a policy for each, as a dict by role. For the command "
    'line, write mine = {{"ROLE": rule, ...}} in a file, and name it as FILE.py:mine. Or hold all '
    "roles but one to a rule under every policy, with --fixed or fixed="
)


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
    if isinstance(policy, str) and policy in ("random", "usual"):
        return "random" if policy == "random" else "usual"
    return as_callable(policy)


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
    if questions := source.metadata.get(QUESTIONS_KEY):
        return actor_for_model(policy, questions, spaces)
    if isinstance(policy, str) or not (roles or _is_by_role(policy)):
        return _actor_of_one(policy, spaces)
    if not names:
        raise InputError("the policy is one for each role, but these agents have no roles")
    if not _is_by_role(policy):
        raise InputError(_NEEDS_ONE_FOR_EACH.format(", ".join(names)))
    actors = {
        name: _actor_of_role(_part_for(name, policy), own)
        for name, own in ({role.name: role.spaces for role in roles} or {names[0]: spaces}).items()
    }
    return RolesActor(actors, spaces) if roles else actors[names[0]]


def actor_for_model(policy: Playable, questions: Sequence[Question], spaces: RoleSpaces) -> Actor:
    if isinstance(policy, str):
        return UsualActor() if policy == "usual" else RandomActor(spaces.action_space, 0)
    if type(policy) is Policy and policy.names.questions == questions:
        return policy.actor
    if len(questions) > 1 and _is_by_role(policy):
        actors = {
            q.role: actor_for_model(_part_for(q.role, policy), [q], RoleSpaces(*q.spaces))
            for q in questions
        }
        return RolesActor(actors, spaces)
    if len(questions) > 1:
        raise InputError(_NEEDS_ONE_FOR_EACH.format(", ".join(each.role for each in questions)))
    if _is_by_role(policy):
        return actor_for_model(_part_for(questions[0].role, policy), questions, spaces)
    if type(policy) is not Policy:
        return NamedRuleActor(cast(Rule, policy), questions[0])
    ours, theirs = (
        sorted(each[0].features) if each else None for each in (questions, policy.names.questions)
    )
    if ours != theirs:
        raise InputError(
            f"the policy was trained on the features {theirs}, but the model has {ours}"
        )
    known = [replace_struct(each, role=questions[0].role) for each in policy.names.questions]
    return OtherQuestionsActor(policy.actor, known)


def rule_actor(rules: Rule | list[Rule], source: HasSpaces, *, by_labels: bool = False) -> Actor:
    """For a model, `by_labels` is as for `NamedRuleActor`."""
    if questions := source.metadata.get(QUESTIONS_KEY):
        return NamedRuleActor(rules, questions[0], by_labels=by_labels)
    return RuleActor(rules, source.action_space)


def actor_of(policy: AnyPolicy, source: HasSpaces) -> Actor:
    return actor_for(as_playable(policy), source)


def refuse_several_roles(command: str, source: HasSpaces) -> None:
    if len(names := source.metadata.get(ROLES_KEY, [])) > 1:
        own = "name one with --role or role=, or " * (command == "explain")
        raise InputError(
            f"{command} takes one role at a time: {own}hold all but one of {', '.join(names)} to a "
            "rule or a run, with --fixed ROLE=POLICY or fixed="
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
    is_random = isinstance(policy, str) and policy == "random"
    return _actor_of_one(random_rule(spaces.action_space) if is_random else policy, spaces)


def _actor_of_one(policy: Any, spaces: RoleSpaces) -> Actor:
    if isinstance(policy, str):
        if policy == "usual":
            raise InputError(NO_USUAL_HERE)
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
