"""The small networks that a search perturbs, and an actor for a whole generation of them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sojourn.core.actor import Actor, Requests
from sojourn.core.nested import Array, Nested
from sojourn.policy.mlp import MLP
from sojourn.policy.network import PolicyNetwork
from sojourn.policy.scoring import ScoringNetwork, choose, row_inputs
from sojourn.spaces.structure import Space

_MOST_STRETCH = 2.0
_MOST_TO_WHITEN, _RIDGE = 256, 0.1


class SearchNetwork(PolicyNetwork):
    def __init__(self, observation_space: Space, action_space: Space, hidden: Sequence[int]):
        super().__init__(observation_space, action_space, None)
        outputs = int(self.codec.branches.sum()) + self.codec.controls
        self.head = MLP([self.feature_count, *hidden, outputs], last_gain=0.01)
        self.make_quick("head")

    @property
    def vector(self) -> Array:
        """The weights that are searched, end to end. Changing them changes the network."""
        return self.head.compiled().weights

    def forward(self, obs: Nested) -> Tensor:
        return self.head.forward(self.features(obs))

    def outputs(self, obs: Nested) -> Array:
        return self.run(self.head, obs)

    def greedy_each(self, vectors: Array, members: Array, requests: Requests) -> Nested:
        """The best action for each request, by the row of `vectors` that `members` names."""
        features = self.scaling.features_array(requests.obs)
        outputs = self.head.compiled().forward_each(vectors, members, features)
        return self.best_actions(outputs, requests.mask)

    def rescale(self, obs: Nested, *, keep_actions: bool, share: float = 1.0) -> None:
        """Scale by these observations, so that noise weighs alike on every feature."""
        stretch, shift = self.scaling.start_again(self.tensors(obs), share)
        if keep_actions:
            # Within limits: a policy that lets a queue explode must not leave giant weights.
            most = _MOST_STRETCH
            self.head.absorb(stretch.clamp(max=most), shift.clamp(-most, most))

    def noise(self, count: int, rng: np.random.Generator) -> Array:
        return rng.standard_normal((count, len(self.vector)))

    def first_layer_in(self, vectors: Array) -> Array:
        before, after = self.head.sizes[:2]
        return vectors[:, : before * after].reshape(len(vectors), after, before)

    def last_layer_in(self, vectors: Array) -> tuple[Array, Array]:
        """Views of its weights and its biases, in each of `vectors`."""
        before, after = self.head.sizes[-2:]
        weights = vectors[:, -(before + 1) * after : -after]
        return weights.reshape(len(vectors), after, before), vectors[:, -after:]


class ScoringSearchNetwork(ScoringNetwork, SearchNetwork):
    """Its noise is whitened: what counts is often a small difference between related features,
    such as the slack between the work left and the time left, which plain noise would barely try.
    """

    whitening: Tensor

    def __init__(self, observation_space: Space, action_space: Space, hidden: Sequence[int]):
        super().__init__(observation_space, action_space, hidden)
        self.register_buffer("whitening", torch.eye(min(self.feature_count, _MOST_TO_WHITEN)))
        # From small weights under fixed signs, the first generations search linear rules.
        self.first_layer_in(self.vector[None])[:] *= 0.07
        if hidden:
            self.last_layer_in(self.vector[None])[0][:] = 0.5 * (-1) ** np.arange(hidden[-1])

    @property
    def scorer(self) -> MLP:
        return self.head

    def greedy_each(self, vectors: Array, members: Array, requests: Requests) -> Nested:
        def scores(rows: Array, decisions: Array) -> Array:
            features = self.scaling.features_array(rows)
            return self.head.compiled().forward_each(vectors, members[decisions], features)

        return choose(scores, requests.obs, requests.mask)

    def rescale(self, obs: Nested, *, keep_actions: bool, share: float = 1.0) -> None:
        super().rescale(rows := row_inputs(obs).rows, keep_actions=keep_actions, share=share)
        own = self.scaling.features_array(rows)[:, : len(self.whitening)].astype(float)
        variances, axes = np.linalg.eigh(own.T @ own / len(own))
        self.whitening[:] = torch.from_numpy(axes / np.sqrt(variances + _RIDGE) @ axes.T)

    def noise(self, count: int, rng: np.random.Generator) -> Array:
        noise, whitening = super().noise(count, rng), self.whitening.numpy()
        first = self.first_layer_in(noise)
        first[..., : len(whitening)] = first[..., : len(whitening)] @ whitening
        return noise


class Population(Actor):
    """One network with many sets of weights. Streams take them in turn."""

    def __init__(self, network: SearchNetwork, vectors: Array) -> None:
        self._network, self._vectors = network, vectors

    def act(self, requests: Requests, rng: np.random.Generator | None) -> tuple[Nested, None]:
        members = requests.stream % len(self._vectors)
        return self._network.greedy_each(self._vectors, members, requests), None
