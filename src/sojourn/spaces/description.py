"""Spaces as plain data, for the run file."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sojourn.core.errors import InputError
from sojourn.core.nested import Array
from sojourn.spaces.candidates import Candidates, RowIndex
from sojourn.spaces.roles import RoleObservations
from sojourn.spaces.structure import Space, layout_of


def describe_space(space: Space) -> dict[str, Any]:
    """`space` as data for JSON. `build_space` is the way back."""
    if isinstance(space, Candidates):
        return {"type": "Candidates", "features": space.features, "context": space.context}
    if isinstance(space, RowIndex):
        return {"type": "RowIndex"}
    if isinstance(space, RoleObservations):
        return describe_space(space["obs"]) | {"type": "Roles"}
    if isinstance(space, spaces.Dict):
        parts = [describe_space(part) for part in space.values()]
        return {"type": "Dict", "keys": list(space.keys()), "spaces": parts}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [describe_space(part) for part in space]}
    leaf = layout_of(space).structure
    common = {"dtype": leaf.dtype.name, "shape": [int(size) for size in leaf.shape]}
    if isinstance(space, spaces.Box):
        return {"type": "Box", **common, "low": _bound(space.low), "high": _bound(space.high)}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", **common, "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        sizes = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", **common, **sizes}
    return {"type": "MultiBinary", **common}


def build_space(data: dict[str, Any]) -> Space:
    if data["type"] == "Candidates":
        return Candidates(data["features"], data["context"])
    if data["type"] == "RowIndex":
        return RowIndex()
    if data["type"] in ("Dict", "Tuple", "Roles"):
        parts = [build_space(part) for part in data["spaces"]]
        if data["type"] == "Tuple":
            return spaces.Tuple(parts)
        if data["type"] == "Roles":
            return RoleObservations(dict(zip(data["keys"], parts, strict=True)))
        return spaces.Dict(list(zip(data["keys"], parts, strict=True)))  # pairs keep their order
    dtype, shape = np.dtype(data["dtype"]).type, tuple(data["shape"])
    match data["type"]:
        case "Box":
            low, high = (np.array(data[side], dtype) for side in ("low", "high"))
            low, high = (np.resize(bound, shape) for bound in (low, high))
            return spaces.Box(low, high, shape, dtype)
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"], dtype=dtype)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], dtype, start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    raise InputError(f"unknown kind of space {data['type']!r}")


def _bound(values: Array) -> list[Any]:
    """Flat, one value if all are equal, and infinities as text because JSON has none."""
    flat = values.ravel()
    distinct = flat[:1] if (flat == flat[:1]).all() else flat
    return [value if np.isfinite(value) else str(value) for value in distinct.tolist()]
