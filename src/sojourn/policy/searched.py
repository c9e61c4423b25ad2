"""The small networks that a search perturbs, and an actor for a whole generation of them."""

from collections.abc import Sequence
from copy import copy, deepcopy
from typing import Any

import numpy as np

from sojourn.core.actor import Actor, Population, Requests
from sojourn.core.jit import without_compiling
from sojourn.core.nested import Array, Nested
from sojourn.policy.network import NetworkSpec, PolicyNetwork
from sojourn.policy.scoring import ScoringNetwork, choose, row_inputs
from sojourn.spaces.packed import Columns
from sojourn.spaces.singly import RowAnswer

_MOST_STRETCH = 2.0
_MOST_TO_WHITEN, _RIDGE = 256, 0.1


class SearchNetwork(PolicyNetwork):
    head_gives_outputs = True

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        self.head = spec.mlp(self.feature_count, self.codec.width, last_gain=0.01)

    @property
    def vector(self) -> Array:
        """The weights that are searched, end to end. Changing them changes the network."""
        return self.head.vector

    def greedy_each(self, vectors: Array, members: Array, requests: Requests) -> Nested:
        """The best action for each request, by the row of `vectors` that `members` names."""
        outputs = self.head.with_vectors(vectors, members, self.scaling(requests.obs))
        return self.codec.best_actions(self.from_head(outputs), requests.mask)

    @without_compiling  # it is seldom called
    def rescale(self, obs: Nested, *, keep_actions: bool) -> None:
        """Scale by these observations, so that noise weighs alike on every feature."""
        stretch, shift = self.scaling.start_again(obs)
        if keep_actions:
            # Within limits: a policy that lets a queue explode must not leave giant weights.
            most = _MOST_STRETCH
            self.head.absorb(stretch.clip(max=most), shift.clip(-most, most))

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

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        self.whitening = np.eye(min(self.feature_count, _MOST_TO_WHITEN), dtype=np.float32)
        # From small weights under fixed signs, the first generations search linear rules.
        self.first_layer_in(self.vector[None])[:] *= 0.07
        if spec.hidden:
            self.last_layer_in(self.vector[None])[0][:] = 0.5 * (-1) ** np.arange(spec.hidden[-1])

    def shrink(self) -> None:
        """To the size of a search's first steps. No choice changes: ReLUs pass a factor on."""
        factor = 1.0
        for depth, (weight, bias) in enumerate(self.head.layers):
            step = min((0.5 if depth else 0.1) / np.sqrt(np.square(weight).mean()), 1)
            weight *= step
            bias *= (factor := factor * step)

    def parts(self) -> dict[str, Any]:
        return super().parts() | {"whitening": self.whitening}

    def greedy_each(self, vectors: Array, members: Array, requests: Requests) -> Nested:
        def scores(rows: Array, decisions: Array) -> Array:
            return self.head.with_vectors(vectors, members[decisions], self.scaling(rows))

        return choose(scores, requests.obs, requests.mask)

    @without_compiling  # it is seldom called
    def rescale(self, obs: Nested, *, keep_actions: bool) -> None:
        super().rescale(rows := row_inputs(obs).rows, keep_actions=keep_actions)
        own = self.scaling(rows)[:, : len(self.whitening)].astype(float)
        variances, axes = np.linalg.eigh(own.T @ own / len(own))
        self.whitening[:] = axes / np.sqrt(variances + _RIDGE) @ axes.T

    def noise(self, count: int, rng: np.random.Generator) -> Array:
        noise, whitening = super().noise(count, rng), self.whitening
        first = self.first_layer_in(noise)
        first[..., : len(whitening)] = first[..., : len(whitening)] @ whitening
        return noise


class LinearNetwork(SearchNetwork):
    """One output for each part of the action. A discrete part is taken for an amount.

    Its choice x, from -1 to 1, scores x * output - x^2 / 2, which peaks at the nearest one.
    """

    def __init__(self, spec: NetworkSpec) -> None:
        PolicyNetwork.__init__(self, spec)
        branches, controls = self.codec.branches.tolist(), self.codec.controls
        self.head = spec.mlp(self.feature_count, len(branches) + controls, last_gain=0)
        sizes = np.concatenate([*(np.linspace(-1, 1, n) for n in branches), np.ones(controls)])
        parts = np.arange(len(branches) + controls).repeat(branches + [1] * controls)
        self.head_gives_outputs = not branches
        self._slopes = np.float32((parts == np.unique(parts)[:, None]) * sizes)
        self._offsets = np.float32((parts < len(branches)) * -(sizes**2) / 2)

    def from_head(self, raw: Any) -> Any:
        return raw @ self._slopes + self._offsets


def perturbations(network: SearchNetwork, vectors: Array) -> Population:
    """Copies of the network, one for each row of weights."""
    members = _Perturbations(network, vectors)
    return Population(members, members)


class _Perturbations(Actor, Sequence[Actor]):
    def __init__(self, network: SearchNetwork, vectors: Array) -> None:
        self._network, self._vectors = deepcopy(network), vectors.astype(np.float32)

    def __len__(self) -> int:
        return len(self._vectors)

    def __getitem__(self, number: Any) -> Any:
        member = copy(self._network)  # the rest is shared, and never changes
        member.head = member.head.with_vector(self._vectors[number])
        return member

    def singly(self, columns: Columns, member: int) -> RowAnswer | None:
        return self[member % len(self)].singly(columns, 0)  # type: ignore[no-any-return]

    def act(self, requests: Requests, rng: np.random.Generator | None) -> tuple[Nested, None]:
        members = requests.stream % len(self._vectors)
        return self._network.greedy_each(self._vectors, members, requests), None
