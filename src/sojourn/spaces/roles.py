"""Agents of several roles, seen as agents of one kind, so that all else can treat them alike.

An observation is {"role": its index, "obs": {name: ...}}, and an action is {name: ...}. Only the
parts under the agent's own role mean anything. A mask has the roles' flags end to end.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sojourn.core.actor import Actor, Requests
from sojourn.core.nested import Array, Nested, map_leaves, put, take
from sojourn.core.ragged import ragged
from sojourn.core.transitions import Transitions
from sojourn.spaces.actors import RuleError
from sojourn.spaces.candidates import Rows
from sojourn.spaces.names import Names, count_actions, describe_action
from sojourn.spaces.structure import Space, branches_of, parts_of

ROLES_KEY = "sojourn_roles"  # of a source's metadata: the names of the roles that are not fixed


class RoleSpaces(NamedTuple):
    observation_space: Space
    action_space: Space


class RoleObservations(spaces.Dict):
    def __init__(self, by_role: Mapping[str, Space]) -> None:
        own = spaces.Dict(list(by_role.items()))  # pairs keep their order
        super().__init__([("role", spaces.Discrete(len(by_role))), ("obs", own)])

    def __repr__(self) -> str:
        return f"by role, {self['obs']}"


class Role:
    """One role's part of the joint observations, actions and masks."""

    def __init__(self, name: str, index: int, own: RoleSpaces, first_flag: int) -> None:
        self.name, self.index, self.spaces = name, index, own
        self.flags = slice(first_flag, first_flag + int(branches_of(own.action_space).sum()))

    def rows_in(self, obs: Nested) -> Array:
        return np.flatnonzero(obs["role"] == self.index)

    def own_mask(self, mask: Array | None) -> Array | None:
        has_choices = self.flags.stop > self.flags.start
        return mask[:, self.flags].copy() if mask is not None and has_choices else None

    def own_decisions(self, batch: Transitions) -> Transitions:
        own = batch[self.rows_in(batch.obs)]
        own.obs, own.next_obs = own.obs["obs"][self.name], own.next_obs["obs"][self.name]
        own.action, own.mask = own.action[self.name], self.own_mask(own.mask)
        own.next_mask = self.own_mask(own.next_mask)
        if own.memo is not None:
            own.memo = np.stack(own.memo.tolist()) if len(own) and own.memo[0] is not None else None
        return own

    def own_names(self, names: Names) -> Names:
        prefix = f"{self.name}: "
        features, actions = (
            each and [name.removeprefix(prefix) for name in each if name.startswith(prefix)]
            for each in (names.features, names.actions)
        )
        return Names(features, actions or None, [q for q in names.questions if q.role == self.name])


def joint_spaces(by_role: Mapping[str, RoleSpaces]) -> RoleSpaces:
    observations = RoleObservations({name: own.observation_space for name, own in by_role.items()})
    actions = spaces.Dict([(name, own.action_space) for name, own in by_role.items()])
    return RoleSpaces(observations, actions)


def roles_in(observation_space: Any, action_space: Any) -> list[Role]:
    """Empty unless these are joint spaces."""
    roles: list[Role] = []
    for name in action_space if isinstance(observation_space, RoleObservations) else ():
        own = RoleSpaces(observation_space["obs"][name], action_space[name])
        roles.append(Role(name, len(roles), own, roles[-1].flags.stop if roles else 0))
    return roles


def joint_names(roles: list[Role], names: list[Names]) -> Names:
    """Features or actions have names only if those of every role do."""
    features, choices, controls = ["role"], [], []
    has_choices = [count_actions(role.spaces.action_space) > 0 for role in roles]
    for role, own in zip(roles, names, strict=True):
        features += (f"{role.name}: {name}" for name in own.features or ())
        actions = [f"{role.name}: {name}" for name in own.actions or ()]
        choices += actions[: role.flags.stop - role.flags.start]
        controls += actions[role.flags.stop - role.flags.start :]
    return Names(
        features if all(own.features for own in names) else None,
        choices + controls if all(own.actions for own in compress(names, has_choices)) else None,
    )


def blank_of(space: Space) -> Nested:
    """A batch of one value that lies within `space`."""

    def blank(part: Any) -> Array:
        if isinstance(part, Rows):
            return ragged([np.zeros((1, part.width), np.float32)])
        zeros = np.zeros((1, *part.shape), part.dtype)
        is_box = isinstance(part, spaces.Box)
        values = zeros.clip(part.low, part.high) if is_box else zeros + getattr(part, "start", 0)
        return values.astype(part.dtype)

    return map_leaves(blank, parts_of(space))


def repeated(blank: Nested, rows: int) -> Nested:
    return map_leaves(lambda leaf: leaf.repeat(rows, axis=0), blank)


def describe_decisions(batch: Transitions, own: RoleSpaces, names: Names) -> Iterator[str]:
    """Each action in a few words, after its role if there are several."""
    roles = roles_in(*own)
    for row in range(len(batch)):
        action = take(batch.action, row)
        if not roles:
            yield describe_action(action, own.action_space, names.actions)
            continue
        role = roles[batch.obs["role"][row]]
        naming = role.spaces.action_space, role.own_names(names).actions
        yield f"{role.name}: {describe_action(action[role.name], *naming)}"


class RolesActor(Actor):
    """Hands each request to the actor of its role. A memo holds that actor's own, as an object."""

    def __init__(self, actors: Mapping[str, Actor], joint: RoleSpaces) -> None:
        self.actors, self.roles = dict(actors), roles_in(*joint)
        self.has_memory = any(actor.has_memory for actor in actors.values())
        self._blank = blank_of(joint.action_space)

    def act(self, requests: Requests, rng: np.random.Generator | None) -> tuple[Nested, Array]:
        actions, memos = repeated(self._blank, len(requests)), np.full(len(requests), None)
        for role in self.roles:
            if not len(rows := role.rows_in(requests.obs)):
                continue
            own = replace(requests, obs=requests.obs["obs"][role.name]).select(rows)
            own.mask = role.own_mask(own.mask)
            try:
                own_actions, memo = self.actors[role.name].act(own, rng)
            except RuleError as error:
                fault = f"for the role {role.name!r} {error.fault}"
                raise RuleError(rows[error.row], fault) from error.__cause__
            put(actions[role.name], rows, own_actions)
            if memo is not None:
                memos[rows] = np.fromiter(memo, object, len(rows))
        return actions, memos

    def weights(self) -> dict[str, Array]:
        return numbered([self.actors[role.name].weights() for role in self.roles])

    def load_weights(self, weights: dict[str, Array]) -> None:
        for role in self.roles:
            self.actors[role.name].load_weights(under_number(role.index, weights))


def actors_within(actor: Actor | None) -> list[Actor | None]:
    return list(actor.actors.values()) if isinstance(actor, RolesActor) else [actor]


def numbered(by_role: list[dict[str, Array]]) -> dict[str, Array]:
    return {f"{i}.{name}": array for i, own in enumerate(by_role) for name, array in own.items()}


def under_number(index: int, arrays: dict[str, Array]) -> dict[str, Array]:
    prefix = f"{index}."
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
