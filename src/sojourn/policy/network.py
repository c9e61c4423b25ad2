"""The building blocks that every learner's network shares."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from sojourn.core.actor import Actor, Requests
from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Nested, leaves, map_leaves, take
from sojourn.learn.runtime import is_small
from sojourn.policy.mlp import MLP
from sojourn.policy.scaling import ObservationScaling, has_channels_last, is_image
from sojourn.spaces.actions import ActionCodec
from sojourn.spaces.structure import Space, layout_of, parts_of

# A module, or a function that builds one for an observation space.
Encoder: TypeAlias = nn.Module | Callable[[Space], nn.Module]

_ROWS_AT_ONCE = 1024  # so that a rollout of images fits in memory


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
        self.make_quick("scaling")
        self._is_plain = encoder is None and not any(
            map(is_image, leaves(parts_of(observation_space)))
        )
        self.is_compiled = False  # whether it runs without torch, which `place_on` settles

    def make_quick(self, *names: str) -> None:
        """torch looks its modules up so slowly that it shows, when done for every decision."""
        vars(self).update({name: getattr(self, name) for name in names})

    def place_on(self, device: str) -> Self:
        self.device = torch.device(device)
        if is_small(self):
            torch.set_num_threads(1)
            self.is_compiled = self._is_plain and self.device.type == "cpu"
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
        own = arrays_of(self) if self.is_compiled else {}
        if own and _shapes_in(own) == _shapes_in(weights):  # far quicker, which workers feel
            for name, array in own.items():
                array[...] = weights[name]
        else:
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

    def observe(self, obs: Nested, kept: float = 1.0) -> None:
        """Bring the scaling up to date with a batch."""
        self.scaling.observe(self.tensors(obs), kept)

    def novelty(self, obs: Nested) -> Array:
        return self.scaling.novelty(self.tensors(obs))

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
        scores = self.outputs(obs)
        chances = np.zeros((len(scores), branches.sum()))
        best = self.codec.best(scores, mask) + (branches.cumsum() - branches)
        np.put_along_axis(chances, best, 1, axis=1)
        return chances

    def outputs(self, obs: Nested) -> Array:
        """`forward`, from arrays to an array."""
        with torch.inference_mode():
            return self.forward(self.tensors(obs)).numpy(force=True)

    def features_array(self, obs: Nested) -> Array:
        """`features`, for a network that is compiled."""
        return self.scaling.features_array(obs)

    def run(self, head: MLP, obs: Nested, controls: Array | None = None) -> Array:
        """`head` on the features and any `controls`, from arrays to an array, the quickest way."""
        if self.is_compiled:
            inputs = self.features_array(obs)
            if controls is not None:
                inputs = np.concatenate([inputs, controls], axis=1)
            return head.compiled().forward(inputs)
        parts = []
        with torch.inference_mode():
            for start in range(0, len(next(leaves(obs))) or 1, _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                features = self.features(self.tensors(take(obs, rows)))
                if controls is not None:
                    features = torch.cat([features, self.tensors(controls[rows])], dim=1)
                parts.append(head(features))
            return torch.cat(parts).numpy(force=True)

    def greedy(self, obs: Nested, mask: Array | None) -> Nested:
        """The best allowed action for each of a batch of observations."""
        return self.best_actions(self.outputs(obs), mask)

    def best_actions(self, outputs: Array, mask: Array | None) -> Nested:
        codec = self.codec
        controls = outputs[:, -codec.controls :] if codec.controls else None
        return codec.decode(codec.best(outputs, mask), controls)

    def _count_features(self) -> int:
        row = layout_of(self.observation_space).structure
        first_valid = map_leaves(
            lambda leaf, part: np.zeros((2, *leaf.shape), leaf.dtype) + getattr(part, "start", 0),
            row,
            parts_of(self.observation_space),
        )
        with torch.no_grad():
            features = self.encoder(self.scaling.forward(self.tensors(first_valid)))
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


def _shapes_in(arrays: dict[str, Array]) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items()}


def _build_encoder(encoder: Encoder, space: Space) -> nn.Module:
    # A copy, so that the same call gives the same run a second time.
    built = copy.deepcopy(encoder) if isinstance(encoder, nn.Module) else encoder
    if not isinstance(built, nn.Module) and callable(built):
        built = built(space)
    if not isinstance(built, nn.Module):
        raise InputError(f"encoder must be a torch module, or build one; it gave {built!r}")
    return built.float()
