"""Policies that always do the same, as the least that a learned one must beat."""

import numpy as np

from sojourn.core.actor import Actor, Requests
from sojourn.core.nested import Array, Nested, take
from sojourn.spaces.actions import ActionCodec
from sojourn.spaces.candidates import RowIndex
from sojourn.spaces.choices import RowCodec
from sojourn.spaces.names import Names, describe_action
from sojourn.spaces.packed import Columns
from sojourn.spaces.roles import RolesActor, RoleSpaces, roles_in
from sojourn.spaces.singly import RowAnswer, in_batches_of_one
from sojourn.spaces.structure import Space, branches_of

_MOST_LEVELS = 11


class ConstantActor(Actor):
    """Every part of the action is at `level` of its range, from 0 to 1, or as near as is allowed.

    Among candidates, it takes the first.
    """

    def __init__(self, action_space: Space, level: float) -> None:
        self._codec = None if isinstance(action_space, RowIndex) else ActionCodec(action_space)
        self._outputs: Array = np.zeros(0)
        if codec := self._codec:
            nearness = (-abs(np.linspace(0, 1, count) - level) for count in codec.branches)
            self._outputs = np.concatenate([*nearness, np.full(codec.controls, 2 * level - 1)])

    def act(self, requests: Requests, rng: np.random.Generator | None) -> tuple[Nested, None]:
        return self.actions(len(requests), requests.mask), None

    def singly(self, columns: Columns, member: int) -> RowAnswer:
        return in_batches_of_one(self, columns)

    def actions(self, rows: int, mask: Array | None) -> Nested:
        if not self._codec:
            return RowCodec().any_allowed(rows, mask)
        return self._codec.best_actions(np.tile(np.float32(self._outputs), (rows, 1)), mask)


def constant_actors(spaces: RoleSpaces, names: Names) -> dict[str, Actor]:
    """Across the range of the actions, each under a name for reports."""
    space, roles = spaces.action_space, roles_in(*spaces)
    if isinstance(space, RowIndex):
        return {"always the first": ConstantActor(space, 0)}
    if roles:
        return {
            f"always the {word} choice": RolesActor(
                {role.name: ConstantActor(role.spaces.action_space, level) for role in roles},
                spaces,
            )
            for word, level in (("first", 0), ("middle", 0.5), ("last", 1))
        }
    count = _MOST_LEVELS if ActionCodec(space).controls else branches_of(space).max()
    actors = [ConstantActor(space, x) for x in np.linspace(0, 1, min(count, _MOST_LEVELS))]
    return {
        f"always {describe_action(take(each.actions(1, None), 0), space, names.actions)}": each
        for each in actors
    }
