"""What a model asks, in its own words, and the spaces that stand for that."""

import math
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import cached_property
from numbers import Real
from operator import itemgetter
from typing import Any, TypeAlias

import msgspec
import numpy as np
from gymnasium import spaces

from sojourn.core.errors import ContractError, InputError
from sojourn.core.nested import Array, Nested
from sojourn.spaces import packed
from sojourn.spaces.candidates import Candidates
from sojourn.spaces.structure import Space

QUESTIONS_KEY = "sojourn.questions"  # of a source's metadata

BOOLS = bool, np.bool_
OWN_LABELS = {str, int, float, bool}  # the types whose values stand for themselves

Label: TypeAlias = str | bool | int | float | None
Columns: TypeAlias = dict[str, list[str] | None]  # for each feature its labels; None for a number


class Unfamiliar(InputError):
    """A question or a label that was not among those that the policy was built for."""


def is_number(value: object) -> bool:
    return type(value) in (int, float, bool) or isinstance(value, Real | np.bool_)


def are_flags(allowed: Sequence[Any], answers: Sequence[Label]) -> bool:
    return len(allowed) == len(answers) and all(type(each) in BOOLS for each in allowed)


def label_of(value: Any, place: int = 0) -> Label:
    """What stands for an answer in a file. An object without a name goes by its place."""
    if type(value) in OWN_LABELS or value is None:
        return value  # type: ignore[no-any-return]
    if isinstance(value, np.generic):
        return label_of(value.item(), place)
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, tuple):
        return ", ".join(str(label_of(each, place)) for each in value)
    name = getattr(value, "name", None)
    return name if isinstance(name, str) else place


class Question(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, dict=True):
    """With neither `answers` nor `bounds`, it is a pick, and `features` are each candidate's.

    Attributes:
        role: that of the agents who ask it.
        answers: the labels of those that it chooses among.
        bounds: of an amount, which is whole if both are `int`.
        lists_amounts: whether `answers` are the few values of a whole amount.
    """

    role: str = ""
    features: Columns
    context: Columns = {}
    answers: list[Label] | None = None
    bounds: tuple[int | float, int | float] | None = None
    lists_amounts: bool = False

    @cached_property
    def is_pick(self) -> bool:
        return self.answers is None and self.bounds is None

    @cached_property
    def feature_names(self) -> list[str]:
        """One for each number: a label has a flag of its own. No feature at all is one of 0."""
        return (_names_of(self.features) or ["nothing"]) + _names_of(self.context)

    @cached_property
    def action_names(self) -> list[str] | None:
        return None if self.is_pick else list(map(str, self.answers or ["amount"]))

    @cached_property
    def spaces(self) -> tuple[Space, Space]:
        if self.is_pick:
            width = len(self.feature_names) - len(_names_of(self.context))
            space = Candidates(self.feature_names[:width], self.feature_names[width:])
            return space, space.action_space
        is_flag = [bool(own) for own in self.features.values() for _ in own or [""]] or [False]
        low, high = np.where(is_flag, 0, -np.inf), np.where(is_flag, 1, np.inf)
        seen = spaces.Box(low.astype(np.float32), high.astype(np.float32))
        if self.bounds:
            return seen, spaces.Box(float(self.bounds[0]), float(self.bounds[1]), (1,))
        return seen, spaces.Discrete(len(self.answers or ()))

    @cached_property
    def columns(self) -> packed.Columns:
        return packed.Columns(*self.spaces)

    @cached_property
    def index_of(self) -> dict[Label, int]:
        return {label: index for index, label in enumerate(self.answers or ())}

    def observation(self, features: Any, context: Mapping[str, Any] | None = None) -> Any:
        """From a dict, or for a pick a list of them. A context may stand in the first of those."""
        if not self.is_pick:
            return self._rows([features])[0]
        if context is None and self.context:
            context = {name: features[0][name] for name in self.context if name in features[0]}
            features = [{k: v for k, v in row.items() if k not in context} for row in features]
        rows = self._rows(features)
        own = {"context": _numbers(self.context, context or {})} if self.context else {}
        return {"candidates": rows} | own

    def _rows(self, given: Sequence[Any]) -> list[Any]:
        """Plain numbers under just the right names take a short way."""
        if read := self._read_numbers:
            try:
                rows, count = list(map(read, given)), len(given) * len(self.features)
                if sum(map(len, given)) == count and math.isfinite(sum(map(sum, rows))):
                    return rows
            except (LookupError, TypeError):
                pass
        return [_numbers(self.features, row) or [0.0] for row in given]

    @cached_property
    def _read_numbers(self) -> Callable[[Any], Any] | None:
        if not self.features or any(labels is not None for labels in self.features.values()):
            return None
        read = itemgetter(*self.features)
        return read if len(self.features) > 1 else lambda row: (read(row),)

    def named(self, obs: Nested) -> Any:
        """The way back from `observation`, to within float32."""
        if not self.is_pick:
            return _values(self.features, obs)
        context = _values(self.context, obs["context"]) if self.context else {}
        return [_values(self.features, row) | context for row in obs["candidates"]]

    def mask(self, allowed: Sequence[Any] | None) -> list[bool] | None:
        """From labels, or from an amount's bounds. Labels that it does not know are left out."""
        if allowed is None or not self.answers or allowed == self.answers:
            return None
        answers: list[Any] = self.answers
        if self.lists_amounts:
            flags = [allowed[0] <= amount <= allowed[-1] for amount in answers]
        else:
            flags = [label in allowed for label in answers]
        if not any(flags):
            raise Unfamiliar(f"none of the answers {list(allowed)[:9]} is among {answers[:20]}")
        return flags

    def answer_for(self, action: Any) -> Any:
        """A label, an amount, or the index of a candidate."""
        if not self.bounds:
            return self.answers[action] if self.answers else int(action)
        return amount_within(float(action[0]), self.bounds)

    def code_of_features(self, columns: Columns, owner: str) -> list[str]:
        """For each number, the Python that gets it from the dict `owner`."""
        return [
            f"({owner}[{name!r}] == {label!r})" if labels else f"{owner}[{name!r}]"
            for name, labels in columns.items()
            for label in labels or [""]
        ]


def amount_within(amount: float, bounds: tuple[float, float]) -> float:
    low, high = bounds
    return min(max(round(amount) if type(low) is type(high) is int else amount, low), high)


def _names_of(columns: Columns) -> list[str]:
    return [
        f"{name} is {label}" if labels else name
        for name, labels in columns.items()
        for label in labels or [""]
    ]


def _numbers(columns: Columns, given: Any) -> list[float]:
    if not isinstance(given, Mapping):
        raise ContractError(f"features must be a dict from names to values, not {given!r}")
    if given.keys() != columns.keys():
        if missing := columns.keys() - given.keys():
            raise ContractError(
                f"the feature {min(missing)!r} has vanished; give every one of {list(columns)} "
                "each time, with a stand-in such as 0 where it does not apply"
            )
        raise Unfamiliar(f"the feature {min(given.keys() - columns.keys(), key=str)!r} is new")
    numbers: list[float] = []
    for name, labels in columns.items():
        value = given[name]
        if labels is None:
            if not (is_number(value) and math.isfinite(value)):
                raise ContractError(f"the feature {name!r} must be a finite number, not {value!r}")
            numbers.append(value)
        elif (label := str(label_of(value))) in labels:
            numbers += [label == each for each in labels]
        else:
            raise Unfamiliar(f"the feature {name!r} is {label!r}, and not one of {labels}")
    return numbers


def _values(columns: Columns, numbers: Array) -> dict[str, Any]:
    values, start = {}, 0
    for name, labels in columns.items():
        own = numbers[start : (start := start + len(labels or [""]))]
        values[name] = labels[int(own.argmax())] if labels else float(own[0])
    return values
