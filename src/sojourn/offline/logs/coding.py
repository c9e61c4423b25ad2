"""Observations and actions, between named columns and the arrays of a Gymnasium space."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from gymnasium import spaces

from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Nested, leaves, map_leaves
from sojourn.oar.rules import listed
from sojourn.oar.signals import floats
from sojourn.offline.tables.table import MAX_CHOICES
from sojourn.spaces.candidates import refuse_candidates
from sojourn.spaces.structure import Space, choices_of, parts_of

MAX_LABELS = 1000


class Coding(NamedTuple):
    """A column for each number of a space's values, in order.

    A column with labels stands for each one's position among them. Without any column, the space
    is a single constant.
    """

    space: Space
    columns: dict[str, list[Any] | None]

    @classmethod
    def of_space(cls, space: Space, name: str) -> Self:
        refuse_candidates(space, "a table", "; read them with run.transitions() or in SQL")
        return cls(space, dict.fromkeys(_keys(parts_of(space), "", name)))

    @classmethod
    def of_observations(cls, values: Mapping[str, pd.Series]) -> Self:
        """One Box of all the columns if they are numbers, and else a Dict of them."""
        labels = {key: _labels(key, column) for key, column in values.items()}
        if not any(labels.values()):
            return cls(spaces.Box(-np.inf, np.inf, (len(values) or 1,), np.float64), labels)
        number = spaces.Box(-np.inf, np.inf, (), np.float64)
        parts = [
            (k, spaces.Discrete(len(known)) if known else number) for k, known in labels.items()
        ]
        return cls(spaces.Dict(parts), labels)

    @classmethod
    def of_actions(
        cls, values: Mapping[str, pd.Series], mask_width: int, amounts: Collection[str] = ()
    ) -> Self:
        """Labels and a few whole numbers are choices. `amounts` and others span their range."""
        parts, labels = {}, {}
        for key, column in values.items():
            width = mask_width * (len(values) == 1)
            parts[key], labels[key] = _action_part(key, column, width, key in amounts)
        boxes = [part for part in parts.values() if isinstance(part, spaces.Box)]
        if len(boxes) == len(parts) and len({box.dtype for box in boxes}) == 1:
            low, high = np.array([(box.low, box.high) for box in boxes]).T
            return cls(spaces.Box(low, high, dtype=low.dtype.type), labels)
        return cls(spaces.Dict(list(parts.items())) if len(parts) > 1 else parts[key], labels)

    def to_arrays(
        self, values: Mapping[str, pd.Series], rows: int, name: Callable[[int], str]
    ) -> Nested:
        """A batch of the space. A value that has no place in it is refused; `name` names rows."""
        batch, faults = self.to_arrays_and_faults(values, rows)
        for wrong, key, rule in faults:
            raise InputError(next(listed(wrong, name, f"{key!r} {rule}", values[key])))
        return batch

    def to_arrays_and_faults(
        self, values: Mapping[str, pd.Series], rows: int
    ) -> tuple[Nested, list[tuple[Array, str, str]]]:
        """A fault is the rows that have it, their column and its rule. They get a valid value."""
        pending, faults = iter(self.columns.items()), []

        def next_part(part: Any) -> Array:
            array = np.zeros((rows, math.prod(part.shape)), part.dtype)
            sizes, starts = choices_of(part)
            for i, (key, labels) in zip(range(array.shape[1]), pending, strict=False):
                numbers, rule = _numbers(values[key], labels)
                wrong = ~(abs(numbers) < np.finfo(np.float32).max)
                if len(sizes) and not labels:
                    wrong = ~np.isin(numbers - starts[i], np.arange(sizes[i]))
                    rule = f"a whole number from {starts[i]} to {starts[i] + sizes[i] - 1}"
                if wrong.any():
                    faults.append((wrong, key, f"must be {rule}"))
                array[:, i] = np.where(wrong, starts[i] if len(sizes) else 0, numbers)
            return array.reshape(rows, *part.shape)

        return map_leaves(next_part, parts_of(self.space)), faults

    def to_columns(self, batch: Nested) -> dict[str, Any]:
        arrays = (
            c
            for leaf in leaves(batch)
            for c in leaf.reshape(len(leaf), math.prod(leaf.shape[1:])).T
        )
        return {
            key: pd.Categorical.from_codes(array, pd.Index(labels)) if labels else array
            for (key, labels), array in zip(self.columns.items(), arrays, strict=False)
        }


def _keys(parts: Nested, path: str, name: str) -> Iterator[str]:
    if isinstance(parts, dict):
        for key, part in parts.items():
            yield from _keys(part, f"{path}.{key}" if path else str(key), name)
    elif isinstance(parts, tuple):
        for position, part in enumerate(parts):
            yield from _keys(part, f"{path or name}.{position}", name)
    else:
        for index in np.ndindex(parts.shape):
            yield (path or name) + "".join(f"[{i}]" for i in index)


def _labels(key: str, column: pd.Series) -> list[Any] | None:
    """The sorted labels of a column, or None if it holds numbers."""
    column = column.infer_objects()
    if column.dtype.kind in "biuf":
        return None
    if column.dtype.kind in "mMc" or pd.api.types.is_list_like(column.iloc[0]):
        raise InputError(f"{key!r} must hold numbers or labels, not such as {column.iloc[0]!r}")
    known = pd.Categorical(column).remove_unused_categories().categories
    if len(known) > MAX_LABELS:
        raise InputError(f"{key!r} has {len(known):,} labels; the limit is {MAX_LABELS:,}")
    labels = known.to_list() if known.dtype.kind in "biuf" else known.map(str).unique().to_list()
    return (
        [*labels, ""]
        if column.hasnans and isinstance(next(iter(labels), ""), str) and "" not in labels
        else labels
    )


def _action_part(
    key: str, column: pd.Series, mask_width: int, is_amount: bool
) -> tuple[Space, list[Any] | None]:
    labels = (
        [False, True]
        if column.dtype.kind == "b"
        else _labels(key, column.dropna())
        if column.count()
        else None
    )
    if labels:
        return spaces.Discrete(len(labels)), labels
    distinct = np.unique(floats(column))
    distinct = distinct[np.isfinite(distinct)]
    low, high = (distinct[0], distinct[-1]) if len(distinct) else (0, 0)
    if (distinct != distinct.round()).any() or max(-low, high) > 2**53:
        return spaces.Box(low, high, (), np.float64), None
    if (
        high - low < mask_width and not is_amount
    ):  # a mask also counts the actions that were never taken
        return spaces.Discrete(
            mask_width, start=0 if low >= 0 and high < mask_width else int(low)
        ), None
    if is_amount or len(distinct) > MAX_CHOICES:
        return spaces.Box(int(low), int(high), (), np.int64), None
    start = min(int(low), 0)
    if high - start < 2 * MAX_CHOICES:
        return spaces.Discrete(int(high) - start + 1, start=start), None
    return spaces.Discrete(len(distinct)), distinct.astype(np.int64).tolist()


def _numbers(column: pd.Series, labels: list[Any] | None) -> tuple[Array, str]:
    """The column as numbers, with NaN where it breaks the rule, and that rule."""
    if not labels:
        numbers = column if column.dtype.kind in "biuf" else pd.to_numeric(column, errors="coerce")
        return floats(numbers), "a finite number"
    codes, distinct = pd.factorize(column)
    as_text = isinstance(labels[0], str)
    positions = {label: position for position, label in enumerate(labels)}
    if as_text:  # a column of codes is written as 157 or as 157.0, as it has empty cells or not
        positions = {_other_spelling(label): i for label, i in positions.items()} | positions
    found = [positions.get(str(x) if as_text else x, np.nan) for x in [*distinct, ""]]
    known = ", ".join(map(repr, labels[:12])) + (", ..." if len(labels) > 12 else "")
    return np.array(found, np.float64)[codes], f"one of {known}"


def _other_spelling(label: str) -> str:
    return f"{label}.0" if label.isdigit() else label.removesuffix(".0")
