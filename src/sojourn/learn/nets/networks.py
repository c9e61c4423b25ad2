"""The building blocks that every learner's network shares."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from sojourn.core.actor import Actor, Requests
from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Nested, leaves, map_leaves
from sojourn.learn.nets.runtime import suit_threads_to
from sojourn.learn.nets.scaling import ArrayViews, ObservationScaling, has_channels_last, is_image
from sojourn.spaces.actions import ActionCodec
from sojourn.spaces.structure import Space, layout_of, parts_of

# A module, or a function that builds one for an observation space.
Encoder: TypeAlias = nn.Module | Callable[[Space], nn.Module]


# Up to this many rows, torch spends longer on starting an operation than NumPy does on all of it.
_FEW_ROWS = 64
MAX_WEIGHTS = 200_000_000


class MLP(nn.Module):
    def __init__(self, sizes: Sequence[int], last_gain: float) -> None:
        super().__init__()
        if (count := sum(before * after for before, after in pairwise(sizes))) > MAX_WEIGHTS:
            raise InputError(
                f"layers of {', '.join(map(str, sizes))} units need {count:,} weights, and a "
                f"network can have {MAX_WEIGHTS:,}; choose a smaller hidden"
            )
        self._layers = [nn.Linear(before, after) for before, after in pairwise(sizes)]
        self.layers = nn.ModuleList(self._layers)
        self._weights = [(layer.weight, layer.bias) for layer in self._layers]
        self._views = ArrayViews()
        for layer in self._layers:
            nn.init.orthogonal_(layer.weight, last_gain if layer is self.last else math.sqrt(2))
            # With no bias, an input of zeros, which is any constant one once scaled, would leave
            # every ReLU without a gradient.
            nn.init.constant_(layer.bias, 0 if layer is self.last else 0.05)

    @property
    def last(self) -> nn.Linear:
        return self._layers[-1]

    def forward(self, x: Tensor) -> Tensor:
        # At these sizes, calling each layer as a module would cost more than its arithmetic.
        for weight, bias in self._weights[:-1]:
            x = nn.functional.linear(x, weight, bias).relu_()
        return nn.functional.linear(x, *self._weights[-1])

    def forward_array(self, x: Array) -> Array:
        """`forward` in NumPy, for a network on the CPU."""
        *hidden, (last_weight, last_bias) = self._views.of(self._weights)
        for weight, bias in hidden:
            x = np.maximum(x.dot(weight.T) + bias, 0)
        outputs: Array = x.dot(last_weight.T) + last_bias
        return outputs


def duel(outputs: Any) -> Any:
    """Q-values from a state's value and then its advantages, as tensors or as arrays."""
    value, advantages = outputs[:, :1], outputs[:, 1:]
    return advantages + (value - advantages.sum(1)[:, None] / advantages.shape[1])


class ImageEncoder(nn.Module):
    """Halves the picture until it is small, then sums it up in 256 features."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self._channels_last = has_channels_last(shape)
        self._shape = (1, *shape) if len(shape) == 2 else shape
        channels, height, width = np.roll(self._shape, int(self._channels_last)).tolist()
        layers: list[nn.Module] = []
        while not layers or max(height, width) > 8:
            stride, filters = 4 if max(height, width) > 64 else 2, 32 if layers else 16
            layers += [nn.Conv2d(channels, filters, stride + 1, stride, stride // 2), nn.ReLU()]
            channels, height, width = filters, -(-height // stride), -(-width // stride)
        summary = nn.Linear(channels * height * width, 256)
        self.layers = nn.Sequential(*layers, nn.Flatten(), summary, nn.ReLU())
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.orthogonal_(layer.weight, math.sqrt(2))
                nn.init.zeros_(layer.bias)

    def forward(self, images: Tensor) -> Tensor:
        images = images.reshape(-1, *self._shape)
        features: Tensor = self.layers(
            images.permute(0, 3, 1, 2) if self._channels_last else images
        )
        return features


class DefaultEncoder(nn.Module):
    """All parts of the observation side by side, with images first through a small CNN."""

    def __init__(self, space: Space) -> None:
        super().__init__()
        self._parts = [
            ImageEncoder(part.shape) if is_image(part) else None for part in leaves(parts_of(space))
        ]
        self.images = nn.ModuleList(filter(None, self._parts))

    def forward(self, obs: Nested) -> Tensor:
        features: list[Tensor] = [
            encode(part) if encode else part if part.ndim == 2 else part.unsqueeze(-1).flatten(1)
            for encode, part in zip(self._parts, leaves(obs), strict=True)
        ]
        return features[0] if len(features) == 1 else torch.cat(features, dim=1)


class PolicyNetwork(nn.Module, Actor):
    """Scaling, an encoder and a way to act. Subclasses add the heads."""

    def __init__(self, observation_space: Space, action_space: Space, encoder: Encoder | None):
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        self.codec = ActionCodec(action_space)
        self.scaling = ObservationScaling(observation_space)
        self.encoder = _build_encoder(encoder or DefaultEncoder, observation_space)
        self._has_own_encoder, self.device = encoder is not None, torch.device("cpu")
        self.eval()  # learners switch to training mode only while they take gradient steps
        self.feature_count = self._count_features()
        is_box = isinstance(observation_space, spaces.Box)
        self._takes_vectors = is_box and encoder is None and not is_image(observation_space)

    def place_on(self, device: str) -> Self:
        self.device = torch.device(device)
        suit_threads_to(self)
        return self.to(self.device)

    def act(
        self, requests: Requests, rng: np.random.Generator | None
    ) -> tuple[Nested, Array | None]:
        if rng is None:
            return self.greedy(requests.obs, requests.mask), None
        return self.explore(requests.obs, requests.mask, rng)

    def weights(self) -> dict[str, Array]:
        ranges = {"control_range": np.array([self.codec.centre, self.codec.radius])}
        return arrays_of(self) | (ranges if self.codec.controls else {})

    def load_weights(self, weights: dict[str, Array]) -> None:
        weights = dict(weights)
        ranges = weights.pop("control_range", self.codec.declared_range())  # as format 1 had it
        self.codec.centre, self.codec.radius = ranges
        load_arrays(self, weights)

    @contextmanager
    def learning(self, rows: int) -> Iterator[None]:
        """Training mode, for an encoder's dropout and batch norm. The latter needs two rows."""
        if self._has_own_encoder:
            self.encoder.train(rows > 1)
        try:
            yield
        finally:
            if self._has_own_encoder:
                self.encoder.eval()

    def tensors(self, batch: Nested) -> Nested:
        """A batch of arrays, on this network's device."""
        return map_leaves(lambda leaf: torch.from_numpy(leaf).to(self.device), batch)

    def features(self, obs: Nested) -> Tensor:
        features: Tensor = self.encoder(self.scaling.forward(obs))
        return features

    def forward(self, obs: Nested) -> Tensor:
        """For each row, a score for every discrete choice, and then the best controls."""
        raise NotImplementedError

    def explore(
        self, obs: Nested, mask: Array | None, rng: np.random.Generator
    ) -> tuple[Nested, Array | None]:
        """Actions to learn from, and a memo for each. By default, the greedy ones."""
        return self.greedy(obs, mask), None

    def probabilities(self, obs: Nested, mask: Array | None) -> Array:
        branches = self.codec.branches
        scores = self.outputs(obs)[:, : branches.sum()]
        chances = np.zeros(scores.shape)
        best = self.codec.best(scores, mask) + (branches.cumsum() - branches)
        np.put_along_axis(chances, best, 1, axis=1)
        return chances

    def outputs(self, obs: Nested) -> Array:
        """`forward`, from arrays to an array."""
        with torch.inference_mode():
            return self.forward(self.tensors(obs)).numpy(force=True)

    def few_features(self, obs: Nested) -> Array | None:
        """`features` in NumPy, if this is a small batch of plain vectors on the CPU."""
        if self._takes_vectors and len(obs) <= _FEW_ROWS and self.device.type == "cpu":
            scaled: Array = self.scaling.nested.forward_array(obs)
            return scaled.reshape(len(obs), self.feature_count)
        return None

    def greedy(self, obs: Nested, mask: Array | None) -> Nested:
        """The best allowed action for each of a batch of observations."""
        outputs = self.outputs(obs)
        choices = outputs.shape[1] - self.codec.controls
        return self.codec.decode(self.codec.best(outputs[:, :choices], mask), outputs[:, choices:])

    def _count_features(self) -> int:
        row = layout_of(self.observation_space).structure
        first_valid = map_leaves(
            lambda leaf, part: np.zeros((2, *leaf.shape), leaf.dtype) + getattr(part, "start", 0),
            row,
            parts_of(self.observation_space),
        )
        with torch.no_grad():
            features = self.features(self.tensors(first_valid))
        if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
            found = tuple(features.shape) if isinstance(features, Tensor) else type(features)
            raise InputError(f"the encoder must return shape (batch, features); it gave {found}")
        return features.shape[1]


def arrays_of(module: nn.Module) -> dict[str, Array]:
    return {name: tensor.numpy(force=True) for name, tensor in module.state_dict().items()}


def load_arrays(module: nn.Module, arrays: dict[str, Array]) -> None:
    try:
        module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()
        raise InputError(
            f"the saved weights do not fit this network or encoder: {detail}"
        ) from None


def _build_encoder(encoder: Encoder, space: Space) -> nn.Module:
    # A copy, so that the same call gives the same run a second time.
    built = copy.deepcopy(encoder) if isinstance(encoder, nn.Module) else encoder
    if not isinstance(built, nn.Module) and callable(built):
        built = built(space)
    if not isinstance(built, nn.Module):
        raise InputError(f"encoder must be a torch module, or build one; it gave {built!r}")
    return built.float()
