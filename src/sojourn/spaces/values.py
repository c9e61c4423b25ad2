"""Between single observations or actions, as environments give and take them, and batches."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sojourn.core.errors import ContractError
from sojourn.core.nested import Array, Leaf, Nested, map_leaves, take
from sojourn.core.ragged import Ragged, ragged
from sojourn.spaces.choices import read_rows, read_sets


def read_obs(structure: Nested, obs: Any, name: str = "the observation", rows: Any = ()) -> Nested:
    """A copy of `obs` in the dtypes of its space: environments may reuse their arrays."""
    try:
        if type(structure) is Leaf:
            whole = structure.dtype.kind != "f"
            array = _whole(obs, structure.dtype, name) if whole else np.array(obs, structure.dtype)
        elif type(structure) is Ragged:
            width = structure.width
            return read_sets(obs, width, *rows) if rows else read_rows(obs, width)
        elif isinstance(structure, dict):
            return {k: read_obs(v, obs[k], f"{name}[{k!r}]", rows) for k, v in structure.items()}
        else:
            parts = enumerate(zip(structure, obs, strict=True))
            return tuple(read_obs(v, part, f"{name}[{i}]", rows) for i, (v, part) in parts)
    except ContractError:
        raise
    except KeyError as error:
        raise ContractError(f"{name} lacks the key {error}, which its space has") from None
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        raise ContractError(f"{name} does not fit its space: {error}") from None
    if array.shape != (shape := rows + structure.shape):
        each = f" for {rows[0]} rows of {structure.shape}" if rows else ""
        raise ContractError(f"{name} has shape {array.shape}, but its space says {shape}{each}")
    return array


def _whole(values: Any, dtype: np.dtype[Any], name: str) -> Array:
    """A cast alone would round 0.7 down to 0, and wrap 300 around to 44."""
    given = np.array(values)
    if given.dtype == dtype:
        return given
    with np.errstate(invalid="ignore"):
        cast = given.astype(dtype)
    if (changed := cast != given).any():
        raise ContractError(
            f"{name} holds {given[changed].flat[0]}, which its space's dtype {dtype} cannot; "
            "round it yourself, or declare a dtype that holds it"
        )
    return cast


def stack(values: Sequence[Nested]) -> Nested:
    return map_leaves(lambda *parts: np.array(parts), *values)


def stack_obs(structure: Nested, values: Sequence[Nested]) -> Nested:
    """A batch of what `read_obs` gave."""

    def column(leaf: Leaf, *parts: Array) -> Array:
        return ragged(parts) if type(leaf) is Ragged else np.array(parts)

    return map_leaves(column, structure, *values)


def copy_of(batch: Nested) -> Nested:
    def copy(leaf: Array) -> Array:
        return ragged(map(np.copy, leaf)) if leaf.dtype.hasobject else leaf.copy()

    return map_leaves(copy, batch)


def unbatch(batch: Nested, rows: int) -> Iterable[Any]:
    """Each row in turn, as a single environment takes or gives it."""
    return batch if type(batch) is np.ndarray else (take(batch, row) for row in range(rows))
