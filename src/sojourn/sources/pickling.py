"""Pickles of the user's code, in which the global generators stay the global generators."""

import io
import random
from typing import Any

import cloudpickle
import numpy as np


def dumps(value: object) -> bytes:
    with io.BytesIO() as file:
        _Pickler(file).dump(value)
        return file.getvalue()


def global_generators() -> tuple[random.Random, np.random.RandomState]:
    """The objects of which `random.expovariate` and `np.random.exponential` are methods."""
    return random.seed.__self__, np.random.rand.__self__  # type: ignore[attr-defined]


def _global_generator(index: int) -> object:
    return global_generators()[index]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """Else `from random import expovariate` would bring a copy, which nobody seeds."""
        for index, generator in enumerate(global_generators()):
            if value is generator:
                return _global_generator, (index,)
        return super().reducer_override(value)
