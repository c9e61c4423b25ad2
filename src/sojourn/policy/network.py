"""What every network shares: scaled observations in, and actions out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box, Discrete

from sojourn.core.actor import Actor, Requests
from sojourn.core.nested import Array, Nested
from sojourn.policy.arrays import Stored
from sojourn.policy.mlp import MLP
from sojourn.policy.scaling import ObservationScaling
from sojourn.policy.single_choice import single_choice, single_controls
from sojourn.spaces.actions import ActionCodec
from sojourn.spaces.packed import Columns
from sojourn.spaces.singly import RowAnswer, in_batches_of_one, remembered
from sojourn.spaces.structure import Space


class Encoder(Stored, ABC):
    """Turns observations into `width` features, where scaling them is not enough."""

    width: int

    @abstractmethod
    def __call__(self, obs: Nested) -> Array: ...

    @abstractmethod
    def follow(self, leader: Self, share: float) -> None:
        """Move its weights this share of the way to the leader's."""


@dataclass(frozen=True)
class NetworkSpec:
    """What a network is built from. `rng` draws its first weights."""

    observation_space: Space
    action_space: Space
    hidden: Sequence[int] = ()
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    build_encoder: Callable[[ObservationScaling], Encoder] | None = None

    def mlp(self, inputs: int, outputs: int, last_gain: float) -> MLP:
        return MLP([inputs, *self.hidden, outputs], last_gain, self.rng)


class Network(Stored):
    """Scaling and perhaps an encoder, which give the features. Subclasses add the heads."""

    def __init__(self, spec: NetworkSpec) -> None:
        self.observation_space, self.action_space = spec.observation_space, spec.action_space
        self.codec = ActionCodec(spec.action_space)
        self.scaling = ObservationScaling(spec.observation_space)
        self.encoder = spec.build_encoder(self.scaling) if spec.build_encoder else None
        self.feature_count = (self.encoder or self.scaling).width
        seen = spec.observation_space
        is_row = isinstance(seen, Box) and len(seen.shape) == 1 and seen.dtype == np.float32
        self._has_plain_inputs = is_row and not self.encoder

    def parts(self) -> dict[str, Any]:
        """Their order is that of a stored optimiser's moments."""
        return {"scaling": self.scaling} | ({"encoder": self.encoder} if self.encoder else {})

    def features(self, obs: Nested) -> Array:
        return (self.encoder or self.scaling)(obs)

    def observe(self, obs: Nested) -> None:
        """Bring the scaling up to date with a batch."""
        self.scaling.observe(obs)


class PolicyNetwork(Network, Actor):
    """Its `outputs` are a score for every discrete choice, and then the best controls."""

    head: MLP
    head_name = "head"  # in a checkpoint
    head_gives_outputs = False  # whether its `outputs` are simply those of the head

    def parts(self) -> dict[str, Any]:
        return super().parts() | {self.head_name: self.head}

    def weights(self) -> dict[str, Array]:
        ranges = {"control_range": np.array([self.codec.centre, self.codec.radius])}
        return self.arrays() | (ranges if self.codec.controls else {})

    def load_weights(self, weights: dict[str, Array]) -> None:
        weights = dict(weights)
        ranges = weights.pop("control_range", self.codec.declared_range())  # as format 1 had it
        self.codec.centre, self.codec.radius = ranges
        self.load_arrays(weights)

    def outputs(self, obs: Nested) -> Array:
        outputs: Array = self.from_features(self.features(obs))
        return outputs

    def from_features(self, features: Any) -> Any:
        """`outputs`. Like `from_head`, it must work on the symbols of an ONNX export too."""
        return self.from_head(self.head(features))

    def from_head(self, raw: Any) -> Any:
        """`outputs`, from those of the head."""
        return raw

    def gradient_for_head(self, raw: Array, gradient: Array) -> Array:
        """The way back through `from_head`, for a gradient."""
        return gradient

    def act(
        self, requests: Requests, rng: np.random.Generator | None
    ) -> tuple[Nested, Array | None]:
        if rng is None:
            return self.greedy(requests.obs, requests.mask), None
        return self.explore(requests.obs, requests.mask, rng)

    def greedy(self, obs: Nested, mask: Array | None) -> Nested:
        """The best allowed action for each of a batch of observations."""
        return self.codec.best_actions(self.outputs(obs), mask)

    def singly(self, columns: Columns, member: int) -> RowAnswer | None:
        if self.encoder or self.has_memory:
            return None
        scaling, space = self.scaling.nested, self.action_space
        if self.head_gives_outputs and self._has_plain_inputs:
            if isinstance(space, Discrete) and not space.start:
                return remembered(single_choice(scaling, self.head), columns)
            if isinstance(space, Box) and space.dtype == np.float32 and space.shape:
                return single_controls(scaling, self.head, self.codec, space.shape)
        return in_batches_of_one(self, columns)

    def explore(
        self, obs: Nested, mask: Array | None, rng: np.random.Generator
    ) -> tuple[Nested, Array | None]:
        """Actions to learn from, and a memo for each. By default, the greedy ones."""
        return self.greedy(obs, mask), None

    def probabilities(self, obs: Nested, mask: Array | None) -> Array:
        branches, scores = self.codec.branches, self.outputs(obs)
        chances = np.zeros((len(scores), branches.sum()))
        best = self.codec.best(scores, mask) + (branches.cumsum() - branches)
        np.put_along_axis(chances, best, 1, axis=1)
        return chances

    def novelty(self, obs: Nested) -> Array:
        return self.scaling.novelty(obs)
