"""Actors that learn nothing: a random one, a user's rule, and a check around a user's actor."""

from collections.abc import Callable
from contextlib import suppress
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from sojourn.core.actor import Actor, Requests
from sojourn.core.errors import ContractError, place_of
from sojourn.core.nested import Array, Leaf, Nested
from sojourn.spaces.actions import codec_of
from sojourn.spaces.candidates import RowIndex
from sojourn.spaces.packed import Columns
from sojourn.spaces.singly import RowAnswer, in_batches_of_one
from sojourn.spaces.structure import Space, branches_of, layout_of
from sojourn.spaces.values import copy_of, read_obs, stack, unbatch

Rule: TypeAlias = Callable[[Any, Any], Any]


class RandomActor(Actor):
    """Picks evenly among the allowed actions."""

    def __init__(self, action_space: Space, seed: int) -> None:
        # Roles are drawn for one by one only where some choose among candidates.
        by_role = action_space.spaces if isinstance(action_space, spaces.Dict) else {}
        if not any(isinstance(each, RowIndex) for each in by_role.values()):
            by_role = {}
        self._space, self._rng, self._roles = (
            action_space,
            np.random.default_rng(seed),
            list(by_role),
        )
        self._codecs = [codec_of(each) for each in by_role.values() or [action_space]]
        self._flags = np.cumsum([branches_of(each).sum() for each in by_role.values()])

    def act(self, requests: Requests, rng: np.random.Generator | None) -> tuple[Nested, None]:
        rows, mask, obs, rng = len(requests), requests.mask, requests.obs, rng or self._rng
        if not self._roles:
            return self._codecs[0].random(rows, mask, rng, obs), None
        masks = np.hsplit(np.zeros((rows, 0)) if mask is None else mask, self._flags[:-1])
        return {
            role: codec.random(rows, own if own.size else None, rng, obs["obs"][role])
            for role, codec, own in zip(self._roles, self._codecs, masks, strict=True)
        }, None

    def drawing_from(self, rng: np.random.Generator, columns: Columns) -> RowAnswer:
        if type(space := self._space) is not spaces.Discrete:
            return in_batches_of_one(self, columns, rng)
        every = range(space.start, space.start + space.n)

        def answer(obs: Any, mask: Any) -> int:
            allowed = list(compress(every, mask or ())) or every
            return allowed[int(rng.random() * len(allowed))]

        return answer


class RuleError(ContractError):
    """A rule has raised, or has given an action that cannot be taken, for this row of a batch."""

    def __init__(self, row: int, fault: str, message: str | None = None) -> None:
        super().__init__(row, fault, message)  # SimPy and pickle both rebuild it from its `args`
        self.row, self.fault, self._message = row, fault, message

    def __str__(self) -> str:
        return self._message or f"the policy {self.fault}"


class RuleActor(Actor):
    """Asks `rule(obs, mask)` for one row at a time. Streams take a list of rules in turn."""

    def __init__(self, rule: Rule | list[Rule], action_space: Space) -> None:
        self.rules = rule if isinstance(rule, list) else [rule]
        self._structure = layout_of(action_space).structure
        self._codec, self._space = codec_of(action_space), action_space

    def act(self, requests: Requests, rng: np.random.Generator | None) -> tuple[Nested, None]:
        # Copies, since a rule may work in place on what it is given.
        obs, mask = copy_of(requests.obs), requests.mask
        masks = [None] * len(requests) if mask is None else map(_own_mask, mask)
        rules = [self.rules[turn] for turn in (requests.stream % len(self.rules)).tolist()]
        actions: list[Any] = []
        try:
            for row, own_mask in zip(unbatch(obs, len(requests)), masks, strict=True):
                actions.append(rules[len(actions)](row, own_mask))
        except (Exception, SystemExit) as error:
            raise rule_raised(error, len(actions)) from error
        return self._checked(actions, requests.obs, mask), None

    def singly(self, columns: Columns, member: int) -> RowAnswer | None:
        """For a single choice, which is quick to check."""
        space, rule = self._space, self.rules[member % len(self.rules)]
        if not isinstance(space, spaces.Discrete) or space.start:
            return None
        obs_column, stack_masks, is_pick = columns.obs, columns.masks.stack, type(space) is RowIndex

        def answer(obs: Any, mask: Any) -> Any:
            flags = None if mask is None else np.frombuffer(bytearray(mask), bool)
            try:
                action = rule(obs_column.own_copy(obs), flags)
            except (Exception, SystemExit) as error:
                raise rule_raised(error, 0) from error
            count = len(obs["candidates"]) if is_pick else space.n
            is_choice = type(action) in (int, np.int64) and 0 <= action < count
            if is_choice and (mask is None or mask[action]):
                return action
            return self._checked([action], obs_column.stack([obs]), stack_masks([mask]))[0]

        return answer

    def _checked(self, actions: list[Any], obs: Nested, mask: Array | None) -> Nested:
        batch = self._as_batch(actions)
        if found := self._codec.fault_in(batch, mask, obs):
            raise RuleError(*found)
        return batch

    def _as_batch(self, actions: list[Any]) -> Nested:
        if type(self._structure) is Leaf:
            with suppress(ContractError):  # row by row then, to say which
                return read_obs(self._structure, actions, rows=(len(actions),))
        arrays = []
        for row, action in enumerate(actions):
            try:
                arrays.append(read_obs(self._structure, action, "the policy's action"))
            except ContractError as error:
                raise RuleError(row, f"gave {action!r}: {error}") from None
        return stack(arrays)


def rule_raised(error: BaseException, row: int) -> RuleError:
    file, line = place_of(error)
    where = f" at {file}, line {line}" * (file != __file__)
    return RuleError(row, f"raised {type(error).__name__}: {error}{where}")


def _own_mask(mask: Any) -> Array | None:
    return mask.copy() if type(mask) is np.ndarray else None


class CheckedActor(Actor):
    """Holds a user's actor to the interface, so that a slip is named where it is made."""

    def __init__(self, actor: Actor, action_space: Space) -> None:
        self._actor, self._name = actor, type(actor).__name__
        self._structure, self._codec = layout_of(action_space).structure, codec_of(action_space)

    def act(
        self, requests: Requests, rng: np.random.Generator | None
    ) -> tuple[Nested, Array | None]:
        result, method = self._actor.act(requests, rng), f"{self._name}.act()"
        if not isinstance(result, tuple) or len(result) != 2:
            raise ContractError(f"{method} must return (actions, memo); the memo may be None")
        rows, memo = len(requests), result[1]
        actions = read_obs(self._structure, result[0], f"the actions of {method}", (rows,))
        if fault := self._codec.fault_in(actions, requests.mask, requests.obs):
            raise ContractError(f"{method} {fault[1]}")
        if memo is not None and (not isinstance(memo, np.ndarray) or memo.shape[:1] != (rows,)):
            raise ContractError(f"the memo of {method} must be None or an array of {rows} rows")
        return actions, None if memo is None else memo.copy()

    def weights(self) -> dict[str, Array]:
        weights = named_arrays(self._actor.weights(), f"{self._name}.weights()")
        if weights and type(self._actor).load_weights is Actor.load_weights:
            raise ContractError(f"{self._name} has weights(), so it needs load_weights() too")
        return weights

    def load_weights(self, weights: dict[str, Array]) -> None:
        self._actor.load_weights(weights)

    def values(self, obs: Nested, mask: Array | None) -> Array:
        return self._actor.values(obs, mask)

    def probabilities(self, obs: Nested, mask: Array | None) -> Array:
        return self._actor.probabilities(obs, mask)


def named_arrays(result: object, method: str) -> dict[str, Array]:
    """What a user's `method` gave, if that is a dict of NumPy arrays of numbers."""
    if isinstance(result, dict) and all(
        isinstance(name, str) and isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        for name, value in result.items()
    ):
        return result
    raise ContractError(f"{method} must return a dict from names to NumPy arrays of numbers")
