"""Action masks: wherever and however they are offered, to one flag for each choice, end to end."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from sojourn.core.errors import ContractError
from sojourn.core.nested import Array, Nested, leaves
from sojourn.core.ragged import ragged
from sojourn.spaces.candidates import RowIndex
from sojourn.spaces.structure import Space, branches_of, choices_of, parts_of

MASK_KEYS = ("action_mask", "action_masks")


class MaskReader:
    """A mask is flat, or nested as the action space is: by key for a Dict, by place otherwise.

    None, for the whole or for a part, allows everything there.
    """

    def __init__(self, action_space: Space) -> None:
        self._parts = parts_of(action_space)
        self.branches = branches_of(action_space)
        self.width = int(self.branches.sum())
        self._shape = (self.width,)
        self.has_choices = self.width > 0

    def read(self, mask: Any) -> Array | None:
        """A copy, since environments may reuse their arrays."""
        if mask is None or not self.width:
            return None
        if type(mask) is np.ndarray and mask.dtype == bool and mask.shape == self._shape:
            return mask.copy()
        if type(mask) is list and len(mask) == self.width and set(map(type, mask)) == {bool}:
            return np.array(mask)
        return _flags(self._parts, mask, "the action mask")

    def read_batch(self, masks: Any, rows: int, present: Array | None = None) -> Array | None:
        """Masks with the rows on axis 0: of an array, of a list, or of each part of a nesting."""
        if masks is None:
            return None
        if isinstance(masks, np.ndarray) and masks.dtype == bool and masks.shape[1:] == self._shape:
            flags = masks.copy()
        else:
            lengths = set(_lengths(masks))
            if lengths != {rows}:
                raise ContractError(f"there are {max(lengths)} masks for {rows} observations")
            given = range(rows) if present is None else np.flatnonzero(present).tolist()
            flags = np.ones((rows, self.width), bool)
            for row in given:
                if (mask := self.read(_row_of(masks, row))) is not None:
                    flags[row] = mask
        if len(flags) != rows:
            raise ContractError(f"there are {len(flags)} masks for {rows} observations")
        if present is None or np.count_nonzero(present) == rows:
            return flags
        return flags | ~present[:, None]

    def stack(self, masks: Sequence[Array | None]) -> Array | None:
        if all(mask is None for mask in masks):
            return None
        return np.array([np.ones(self.width, bool) if mask is None else mask for mask in masks])


class RowMaskReader(MaskReader):
    """A flag for each candidate. A batch is ragged, with `True` where no mask was given."""

    def __init__(self, action_space: Space) -> None:
        super().__init__(action_space)
        self.has_choices = True

    def read(self, mask: Any) -> Array | None:
        if mask is None or mask is True:
            return None
        if not hasattr(mask, "__len__") or getattr(mask, "ndim", 1) != 1:
            raise ContractError(f"the mask must hold true or false for each row, not {mask!r}")
        return _flat_flags(mask, len(mask), "the mask")

    def read_batch(self, masks: Any, rows: int, present: Array | None = None) -> Array | None:
        if masks is None:
            return None
        if len(masks) != rows:
            raise ContractError(f"there are {len(masks)} masks for {rows} observations")
        given = (
            mask if present is None or present[row] else None for row, mask in enumerate(masks)
        )
        return self.stack(list(map(self.read, given)))

    def stack(self, masks: Sequence[Array | None]) -> Array | None:
        if all(mask is None for mask in masks):
            return None
        return ragged(True if mask is None else mask for mask in masks)


def mask_reader(action_space: Space) -> MaskReader:
    return (RowMaskReader if isinstance(action_space, RowIndex) else MaskReader)(action_space)


def find_mask(obs: Any, info: Any, method: Callable[[], Any] | None = None) -> Any:
    """The mask as it is offered: in `info`, else by `method`, else in the observation.

    A wrapper that changes the actions can replace the first two, and so they come first.
    """
    if (mask := offered_in(info)) is None and method is not None:
        mask = method()
    return offered_in(obs) if mask is None and type(obs) is not np.ndarray else mask


def offered_in(holder: Any) -> Any:
    if type(holder) is dict or isinstance(holder, Mapping):
        mask = holder.get("action_mask")
        return holder.get("action_masks") if mask is None else mask
    return None


def mask_method(env: Any) -> Callable[[], Any] | None:
    """The `action_masks` of the outermost layer that has one, be it a method or an attribute."""
    while not hasattr(type(env), "action_masks") and "action_masks" not in vars(env):
        if not isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
            return None
        env = env.env
    return partial(_current_mask, env)


def _current_mask(env: Any) -> Any:
    offered = env.action_masks
    return offered() if callable(offered) else offered


def _flags(parts: Nested, mask: Any, name: str) -> Array:
    if isinstance(mask, Mapping) and isinstance(parts, dict):
        for key in mask.keys() - parts.keys():
            raise ContractError(f"{name} has the key {key!r}, but the actions are {list(parts)}")
        for key in (key for key in parts.keys() - mask.keys() if _width(parts[key])):
            raise ContractError(f"{name} lacks the key {key!r}; give None to allow all of it")
        return _joined([_flags(parts[k], mask.get(k), f"{name}[{k!r}]") for k in parts])
    width = _width(parts)
    if mask is None:
        return np.ones(width, bool)
    if isinstance(mask, Mapping):
        raise ContractError(f"{name} is a dict, but the action space has no keys to match it by")
    if isinstance(mask, list | tuple) and _has_groups(mask[:1]):
        return _joined(_flags_by_place(parts, mask, name))
    return _flat_flags(mask, width, name)


def _has_groups(entries: Sequence[Any]) -> bool:
    """Whether these are masks of parts, and not single flags."""
    return any(
        entry is None or isinstance(entry, list | tuple | Mapping) or getattr(entry, "ndim", 0)
        for entry in entries
    )


def _flags_by_place(parts: Nested, mask: Sequence[Any], name: str) -> list[Array]:
    """One entry for each part, for each part that has choices, or for each choice."""
    if isinstance(parts, dict | tuple):
        members = list(parts.values() if isinstance(parts, dict) else parts)
        for wanted in (members, list(filter(_width, members))):
            if len(wanted) == len(mask) and not any(map(_masks_no_choice, wanted, mask)):
                pairs = enumerate(zip(wanted, mask, strict=True))
                return [_flags(part, entry, f"{name}[{i}]") for i, (part, entry) in pairs]
    sizes = np.concatenate([choices_of(part)[0] for part in leaves(parts)]).tolist()
    groups = list(_innermost(mask))
    if len(groups) != len(sizes):
        return [_flat_flags(_joined(list(map(np.ravel, groups))), sum(sizes), name)]
    pairs = enumerate(zip(sizes, groups, strict=True))
    return [_flags(spaces.Discrete(size), group, f"{name}[{i}]") for i, (size, group) in pairs]


def _masks_no_choice(part: Nested, entry: Any) -> bool:
    return not _width(part) and entry is not None and bool(np.size(entry))


def _innermost(mask: Any) -> Iterator[Any]:
    if isinstance(mask, list | tuple) and _has_groups(mask):
        for entry in mask:
            yield from _innermost(entry)
    else:
        yield mask


def _flat_flags(mask: Any, width: int, name: str) -> Array:
    try:
        values = np.asarray(mask).ravel()
        values = values if values.dtype.kind in "biuf" else np.array(values.tolist())
    except (TypeError, ValueError):
        values = np.array([None])
    if values.dtype.kind not in "biuf":
        raise ContractError(f"{name} must hold true or false for each choice, not {mask!r}")
    if len(values) != width:
        raise ContractError(
            f"{name} has {len(values)} entries, but the action space has {width} choices"
        )
    if values.dtype != bool and width and not 0 <= values.min() <= values.max() <= 1:
        if not values.min() >= 0:
            raise ContractError(f"{name} holds {values.min()}; it must be true for allowed, or 1")
        if sorted(values.tolist()) == list(range(width)):
            raise ContractError(f"{name} lists actions; it must be true or false for each one")
    return values.astype(bool)


def _width(parts: Nested) -> int:
    if type(parts) is spaces.Discrete:
        return int(parts.n)
    return sum(int(choices_of(part)[0].sum()) for part in leaves(parts))


def _joined(flags: list[Array]) -> Array:
    return np.concatenate([np.zeros(0, bool), *flags])


def _lengths(masks: Any) -> Iterator[int]:
    parts = leaves(dict(masks) if isinstance(masks, Mapping) else masks)
    return (len(part) for part in parts if part is not None)


def _row_of(masks: Any, row: int) -> Any:
    if isinstance(masks, Mapping):
        # A vector env's info marks with "_key" which of its copies reported the key.
        keys = (key for key in masks if not (str(key)[0] == "_" and key[1:] in masks))
        return {key: _row_of(masks[key], row) for key in keys}
    if isinstance(masks, tuple):
        return tuple(_row_of(part, row) for part in masks)
    return None if masks is None else masks[row]
