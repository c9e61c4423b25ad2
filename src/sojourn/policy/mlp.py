"""The multilayer perceptron that every default network is made of."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.jit import compiled_as
from sojourn.core.nested import Array, aligned_zeros
from sojourn.policy import mlp_kernels
from sojourn.policy.arrays import Stored

MAX_WEIGHTS = 200_000_000

_ROWS_IN_CACHE = 1024
_ZERO = np.zeros((), np.float32)  # quicker than a Python number


class Parameters(Stored):
    """Numbers that gradient steps change, as one float32 vector."""

    def __init__(self, vector: Array) -> None:
        self.vector = vector

    def parts(self) -> dict[str, Array]:
        return {"": self.vector}

    def move_to(self, vector: Array) -> None:
        """From now on keep them there."""
        vector[:] = self.vector
        self.vector = vector


class MLP(Parameters):
    """Linear layers with ReLUs between them, on C-ordered float32 rows.

    `vector` has for each layer a matrix of (outputs, inputs), and then a bias.
    """

    def __init__(self, sizes: Sequence[int], last_gain: float, rng: np.random.Generator) -> None:
        if (count := sum(before * after for before, after in pairwise(sizes))) > MAX_WEIGHTS:
            raise InputError(
                f"layers of {', '.join(map(str, sizes))} units need {count:,} weights, and a "
                f"network can have {MAX_WEIGHTS:,}; choose a smaller hidden"
            )
        super().__init__(np.zeros(count + sum(sizes[1:]), np.float32))
        self.sizes = np.array(sizes, np.int64)
        *hidden, (last_weight, _) = self.layers
        for weight, bias in hidden:
            # With no bias, an input of zeros, which is any constant one once scaled, would leave
            # every ReLU without a gradient.
            weight[:], bias[:] = math.sqrt(2) * _orthogonal(weight.shape, rng), 0.05
        last_weight[:] = last_gain * _orthogonal(last_weight.shape, rng)

    def __getstate__(self) -> dict[str, Any]:
        return {"vector": self.vector, "sizes": self.sizes}  # a copy of a view views nothing

    def with_vector(self, vector: Array) -> "MLP":
        """One of the same sizes, for use in turn with this one."""
        other = MLP.__new__(MLP)
        other.vector, other.sizes, other.scratch = vector, self.sizes, self.scratch
        return other

    @property
    def layers(self) -> list[tuple[Array, Array]]:
        """Each a weight and a bias, within `vector`."""
        layers, start, vector = [], 0, self.vector
        for before, after in pairwise(self.sizes.tolist()):
            weight = vector[start : (start := start + before * after)].reshape(after, before)
            layers.append((weight, vector[start : (start := start + after)]))
        return layers

    @cached_property
    def scratch(self) -> Array:
        """Room for the units of one block of rows."""
        return aligned_zeros(mlp_kernels.block_size(self.sizes), np.float32)

    def parts(self) -> dict[str, Array]:
        return {
            f"layers.{i}.{name}": array
            for i, layer in enumerate(self.layers)
            for name, array in zip(("weight", "bias"), layer, strict=True)
        }

    def _compiled(self, inputs: Array) -> Array:
        starts = mlp_kernels.SAME_NETWORK
        return mlp_kernels.forward(self.vector, starts, self.sizes, inputs, self.scratch, 0)

    @compiled_as(_compiled)
    def __call__(self, inputs: Any) -> Any:
        if inputs.shape[0] <= _ROWS_IN_CACHE:
            return self._through_layers(inputs)
        parts = np.array_split(inputs, math.ceil(len(inputs) / _ROWS_IN_CACHE))
        return np.concatenate(list(map(self._through_layers, parts)))

    def _through_layers(self, inputs: Any) -> Any:
        for depth, (weight, bias) in enumerate(self.layers):
            # Unlike a matrix product, `matvec` gives equal rows equal results, so ties stay ties.
            inputs = np.matvec(weight, np.maximum(inputs, _ZERO) if depth else inputs) + bias
        return inputs

    def with_vectors(self, vectors: Array, members: Array, inputs: Array) -> Array:
        """With other weights: those in the row of `vectors` that `members` names for each input."""
        starts = members * vectors.shape[1]
        return mlp_kernels.forward(vectors.ravel(), starts, self.sizes, inputs, self.scratch, 0)

    def absorb(self, stretch: Array, shift: Array) -> None:
        """From now on give for inputs x what it has given for `stretch * x + shift`."""
        weight, bias = self.layers[0]
        bias += weight @ shift
        weight *= stretch


def _orthogonal(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Orthonormal rows or columns, whichever are fewer, drawn evenly (Mezzadri, 2007)."""
    q, r = np.linalg.qr(rng.standard_normal((max(shape), min(shape)), np.float32))
    matrix: Array = q * np.sign(r.diagonal())
    return matrix.T if shape[0] < shape[1] else matrix
