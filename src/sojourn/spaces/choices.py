"""Reading and checking sets of candidates, their masks, and the choices among them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sojourn.core.errors import ContractError
from sojourn.core.nested import Array, Nested
from sojourn.core.ragged import flat_mask, offsets_of, ragged, split
from sojourn.spaces.candidates import MAX_CANDIDATES


def read_rows(given: Any, width: int) -> Array:
    """A checked copy of one set of candidates. It may be empty, as at an episode's end."""
    try:
        count = len(given)
    except TypeError:
        raise ContractError(f"the candidates must be a list of rows, not {given!r}") from None
    if count > MAX_CANDIDATES:
        raise ContractError(f"there are {count:,} candidates, and the limit is {MAX_CANDIDATES:,}")
    if not count:
        return np.zeros((0, width), np.float32)
    try:
        rows = np.array(given, np.float32, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise ContractError(
            _misfit(given, width) or f"a candidate is not numbers: {error}"
        ) from None
    if rows.shape[1:] != (width,):
        raise ContractError(
            _misfit(rows, width) or f"the candidates have shape {rows.shape}, not (n, {width})"
        )
    if not is_finite(rows):
        row, feature = np.argwhere(~np.isfinite(rows))[0]
        found = "NaN" if np.isnan(rows[row, feature]) else "infinite, or too large for float32"
        raise ContractError(f"feature {feature} of candidate {row} is {found}")
    return rows


def read_sets(given: Any, width: int, count: int) -> Array:
    """A checked copy of `count` sets, as a ragged batch."""
    sets = list(given)
    if len(sets) != count:
        raise ContractError(f"there are {len(sets)} sets of candidates for {count} observations")
    try:
        offsets, rows = offsets_of(sets), np.concatenate(sets, dtype=np.float32)
        is_within_limit = len(rows) <= MAX_CANDIDATES or np.diff(offsets).max() <= MAX_CANDIDATES
        if rows.shape[1:] == (width,) and is_within_limit and is_finite(rows):
            return split(rows, offsets)
    except (TypeError, ValueError):
        pass  # one by one then, to say what is wrong
    return ragged(read_rows(each, width) for each in sets)


def check_choice(obs: Nested, mask: Any, is_final: bool = False) -> None:
    """One observation and its mask must leave something to choose, unless the episode is over."""
    count = len(obs["candidates"])
    if not (count or is_final):
        raise ContractError("there are no candidates to choose from; wait until there is one")
    if "context" in obs and not is_finite(obs["context"]):
        found = "NaN" if np.isnan(obs["context"]).any() else "an infinity"
        raise ContractError(f"the context holds {found}")
    if type(mask) is np.ndarray:
        if len(mask) != count:
            raise ContractError(f"the mask has {len(mask)} entries, for {count} candidates")
        if not (is_final or mask.any()):
            raise ContractError("the mask is all false: no candidate is allowed")


def check_choices(obs: Nested, masks: Array | None, is_final: Array | None = None) -> None:
    """The same for a batch, whose context is checked elsewhere."""
    sets = obs["candidates"].tolist()
    if masks is None and all(map(len, sets)):
        return
    for row, rows in enumerate(sets):
        mask = None if masks is None else masks[row]
        check_choice({"candidates": rows}, mask, is_final is not None and is_final[row])


class RowCodec:
    """What `ActionCodec` does for other actions. It needs the observations, to count the rows."""

    def random(
        self, rows: int, mask: Array | None, rng: np.random.Generator, obs: Nested = None
    ) -> Array:
        """Rows drawn evenly from those allowed."""
        offsets = offsets_of(obs["candidates"])
        allowed = np.flatnonzero(flat_mask(mask, offsets))
        bounds = allowed.searchsorted(offsets)
        chosen: Array = allowed[rng.integers(bounds[:-1], bounds[1:])] - offsets[:-1]
        return chosen

    def any_allowed(self, rows: int, mask: Array | None) -> Array:
        masks: Sequence[Any] = [True] * rows if mask is None else mask.tolist()
        return np.array([np.argmax(each) for each in masks], np.int64)

    def fault_in(
        self, actions: Array, mask: Array | None, obs: Nested = None
    ) -> tuple[int, str] | None:
        """The first decision whose row is not there or is forbidden, and what it does wrong."""
        for row, (action, rows) in enumerate(zip(actions.tolist(), obs["candidates"], strict=True)):
            if not 0 <= action < len(rows):
                return row, f"chose row {action}, but the candidates are 0 to {len(rows) - 1}"
            if mask is not None and type(mask[row]) is np.ndarray and not mask[row][action]:
                return row, f"chose row {action}, which the mask forbids"
        return None


def is_finite(values: Array) -> bool:
    """A sum is the quickest test of a few numbers, unless it overflows."""
    if values.size < 64 and math.isfinite(sum(values.ravel().tolist())):
        return True
    return bool(np.isfinite(values).all())


def _misfit(rows: Any, width: int) -> str | None:
    for index, row in enumerate(rows):
        if isinstance(row, str | dict) or not hasattr(row, "__len__"):
            return f"candidate {index} must be a row of {width} numbers, not {row}"
        if len(row) != width:
            return f"candidate {index} has {len(row)} features, but the space has {width}"
    return None
