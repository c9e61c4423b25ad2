"""Checkpoints: named arrays, as the bytes of safetensors.

One holds the actor's weights under "network.", the name of its "algo", and what its learner needs
in order to resume.
"""

from collections.abc import Mapping

import numpy as np
import safetensors.numpy

from sojourn.core.errors import InputError
from sojourn.core.nested import Array

ACTOR = "network."


def write_checkpoint(arrays: Mapping[str, Array]) -> bytes:
    return safetensors.numpy.save({k: np.asarray(v, order="C") for k, v in arrays.items()})


def read_checkpoint(checkpoint: bytes) -> dict[str, Array]:
    try:
        return {name: array.copy() for name, array in safetensors.numpy.load(checkpoint).items()}
    except safetensors.SafetensorError as error:
        raise InputError(f"the saved weights are damaged: {error}") from None


def algo_in(arrays: dict[str, Array]) -> str:
    """The algorithm that made a checkpoint. Under "auto" it is one of several."""
    return bytes(arrays.get("algo", b"")).decode(errors="replace")


def actor_weights(arrays: dict[str, Array]) -> dict[str, Array]:
    return {k.removeprefix(ACTOR): v for k, v in arrays.items() if k.startswith(ACTOR)}
