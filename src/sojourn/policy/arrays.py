"""What has arrays to save, and how they are named: "actor.layers.0.bias"."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.nested import Array


class Stored:
    """It lists its `parts`, each of which is an array or is `Stored` itself."""

    def parts(self) -> Mapping[str, Any]:
        return {}

    def arrays(self) -> dict[str, Array]:
        """Not copies: they change as it learns."""
        found: dict[str, Array] = {}
        for name, part in self.parts().items():
            own = part.arrays() if isinstance(part, Stored) else {"": part}
            found |= {f"{name}.{key}" if key else name: array for key, array in own.items()}
        return found

    def load_arrays(self, saved: Mapping[str, Array]) -> None:
        """Copy in what `arrays` gave, once all of it is seen to fit."""
        saved, own = self.defaults() | dict(saved), self.arrays()
        for name in sorted(own.keys() | saved.keys()):
            there, here = (_described(arrays.get(name)) for arrays in (saved, own))
            if there != here:
                raise InputError(
                    "the saved weights do not fit this network or encoder: "
                    f"{name} {there} in the file, and {here} here"
                )
        self.assign(saved)

    def assign(self, saved: Mapping[str, Array]) -> None:
        """`load_arrays`, for arrays that are known to fit."""
        for name, part in self.parts().items():
            if isinstance(part, Stored):
                part.assign(under(name, saved))
            else:
                part[...] = saved[name]

    def defaults(self) -> dict[str, Array]:
        """What stands in for arrays that a checkpoint of format 1 lacks."""
        parts = ((name, part) for name, part in self.parts().items() if isinstance(part, Stored))
        return {f"{name}.{k}": v for name, part in parts for k, v in part.defaults().items()}


def under(name: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The arrays of the part with this name."""
    start, prefix = len(name) + 1, f"{name}."
    return {key[start:]: array for key, array in arrays.items() if f"{key}.".startswith(prefix)}


def _described(array: Array | None) -> str:
    return "is missing" if array is None else f"has shape {np.shape(array)}"
