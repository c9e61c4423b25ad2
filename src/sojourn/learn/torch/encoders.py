"""Encoders as torch modules: the default one, with a small CNN for images, or a user's own."""

import copy
import math
from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Nested, leaves, map_leaves, take
from sojourn.learn.runtime import UsersEncoder, seeded_torch
from sojourn.policy.network import Encoder
from sojourn.policy.scaling import (
    ObservationScaling,
    OneHot,
    Standardize,
    StandardizeChannels,
    has_channels_last,
    is_image,
    standardized,
)
from sojourn.spaces.roles import blank_of, repeated
from sojourn.spaces.structure import Space, parts_of

_ROWS_AT_ONCE = 1024  # so that a rollout of images fits in memory


class TorchEncoder(Encoder):
    """A module on scaled observations. It keeps its own weights, on its own device."""

    def __init__(
        self, given: UsersEncoder | None, device: str, seed: int, scaling: ObservationScaling
    ) -> None:
        self.device, self._scaling = device, scaling
        with seeded_torch(seed), torch.no_grad():
            self.module = _built(DefaultEncoder if given is None else given, scaling.space)
            self.module.to(device).eval()
            features = self.module(self.scaled(repeated(blank_of(scaling.space), 2)))
        if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
            found = tuple(features.shape) if isinstance(features, Tensor) else type(features)
            raise InputError(f"the encoder must return shape (batch, features); it gave {found}")
        self.width = features.shape[1]
        self.trained: list[Tensor] = [p for p in self.module.parameters() if p.requires_grad]

    @torch.inference_mode()
    def __call__(self, obs: Nested) -> Array:
        starts = range(0, len(next(leaves(obs))) or 1, _ROWS_AT_ONCE)
        some = (take(obs, slice(start, start + _ROWS_AT_ONCE)) for start in starts)
        features = [self.module(self.scaled(rows)).numpy(force=True) for rows in some]
        return np.ascontiguousarray(np.concatenate(features), np.float32)

    def in_training(self, obs: Nested) -> Tensor:
        """With a graph, and with dropout and batch norm at work. The latter needs two rows."""
        self.module.train(len(next(leaves(obs))) > 1)
        try:
            features: Tensor = self.module(self.scaled(obs))
        finally:
            self.module.eval()
        return features

    def scaled(self, obs: Nested) -> Nested:
        """What the module is given: numbers in their own shapes, and categories one-hot."""
        return map_leaves(self._scaled_part, self._scaling.nested, obs)

    def parts(self) -> dict[str, Array]:
        return {name: each.numpy(force=True) for name, each in self.module.state_dict().items()}

    def assign(self, saved: Mapping[str, Array]) -> None:
        self.module.load_state_dict({name: torch.tensor(array) for name, array in saved.items()})

    @torch.no_grad()
    def add_to_weights(self, change: Array) -> None:
        """`change` has a number for each of those in `trained`, end to end."""
        parts = self._tensor(change).split([weights.numel() for weights in self.trained])
        for weights, own in zip(self.trained, parts, strict=True):
            weights += own.view(weights.shape)

    @torch.no_grad()
    def follow(self, leader: Self, share: float) -> None:
        for own, theirs in zip(self.trained, leader.trained, strict=True):
            own.lerp_(theirs, share)
        for own, theirs in zip(self.module.buffers(), leader.module.buffers(), strict=True):
            own.copy_(theirs)

    def _scaled_part(self, part: Standardize | OneHot, batch: Array) -> Tensor:
        if isinstance(part, OneHot):
            return self._tensor(part(batch))
        if not isinstance(part, StandardizeChannels):
            return self._tensor(part(batch).reshape(batch.shape))
        # Images go to the device as they are, since as floats they may be four times the size.
        own = {name: self._tensor(array) for name, array in part.parts().items()}
        return standardized(self._tensor(batch).float(), own, torch)  # type: ignore[no-any-return]

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)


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


def _built(encoder: UsersEncoder, space: Space) -> nn.Module:
    # A copy, so that the same call gives the same run a second time.
    built = copy.deepcopy(encoder) if isinstance(encoder, nn.Module) else encoder
    if not isinstance(built, nn.Module) and callable(built):
        built = built(space)
    if not isinstance(built, nn.Module):
        raise InputError(f"encoder must be a torch module, or build one; it gave {built!r}")
    return built.float()
