"""An evolution strategy (Salimans et al., 2017) whose every generation shares its scenarios.

It needs no critic and no credit assignment. All members meet the same arrivals and delays, so the
difference between two of them is due to their weights, and not to luck.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta
from torch import Tensor

from sojourn.core.actor import Actor, Requests
from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Nested
from sojourn.core.transitions import Transitions
from sojourn.learn.amounts import is_amount
from sojourn.learn.learner import Learner, Problem
from sojourn.learn.nets.mlp import MLP
from sojourn.learn.nets.networks import PolicyNetwork
from sojourn.learn.settings import Count, Positive, Settings
from sojourn.spaces.structure import Space

_MOMENTUM = 0.5
_LAST_STEP, _LAST_NOISE = 0.15, 0.35  # of the first
_AMOUNT_NOISE = 0.3  # of that on other weights, in half ranges
_MOST_STRETCH = 2.0
_GENERATIONS = 100  # in a million decisions
_FIRST_TRIAL, _LAST_TRIAL = 0.3, 3.3  # in proportion
_SHORTEST_TRIAL = 100


class SearchSettings(Settings):
    hidden: tuple[Count, ...] = (32,)
    learning_rate: Positive = 0.7
    anneal: bool = True
    noise: Positive = 0.15
    pairs: Annotated[int, Meta(ge=2, le=10_000)] = 12
    trial: Count | None = None
    amounts: bool | None = None
    measure: str | None = None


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

    def rescale(self, obs: Nested, *, keep_actions: bool) -> None:
        """Scale by these observations alone, so that noise weighs alike on every feature."""
        stretch, shift = self.scaling.start_again(self.tensors(obs))
        if keep_actions:
            # Within limits: a policy that lets a queue explode must not leave giant weights.
            most = _MOST_STRETCH
            self.head.absorb(stretch.clamp(1 / most, most), shift.clamp(-most, most))

    def last_layer_in(self, vectors: Array) -> tuple[Array, Array]:
        """Views of its weights and its biases, in each of `vectors`."""
        before, after = self.head.sizes[-2:]
        weights = vectors[:, -(before + 1) * after : -after]
        return weights.reshape(len(vectors), after, before), vectors[:, -after:]


class Population(Actor):
    """One network with many sets of weights. Streams take them in turn."""

    def __init__(self, network: SearchNetwork, vectors: Array) -> None:
        self._network, self._vectors = network, vectors

    def act(self, requests: Requests, rng: np.random.Generator | None) -> tuple[Nested, None]:
        members = requests.stream % len(self._vectors)
        return self._network.greedy_each(self._vectors, members, requests), None


class Search(Learner):
    """Training has the members of `generation` play, and brings their merits to `select`."""

    Settings = SearchSettings
    fixed_settings: ClassVar[tuple[str, ...]] = ("hidden", "pairs", "amounts", "measure")
    structural_settings = ("hidden", "amounts")
    actor: SearchNetwork
    settings: SearchSettings

    def __init__(self, problem: Problem, settings: SearchSettings, rng: np.random.Generator):
        super().__init__(problem, settings, rng)
        self.generations, self._velocity = 0, np.zeros(len(self.actor.vector))
        self._are_amounts = np.zeros(len(self.actor.codec.branches), bool)

    @classmethod
    def build_actor(cls, problem: Problem, settings: SearchSettings) -> SearchNetwork:
        network = SearchNetwork(problem.observation_space, problem.action_space, settings.hidden)
        if problem.encoder is not None or not network.place_on("cpu").is_compiled:
            raise InputError(
                "search is for a small network on plain numbers; "
                "for images, an encoder or a large hidden, use ppo"
            )
        return network

    def learn(self, batch: Transitions, progress: float) -> None:
        """Single decisions tell it only about the spaces. The very first should be random."""
        is_first = not self.generations
        self.actor.rescale(batch.obs, keep_actions=self.has_head_start or not is_first)
        if is_first and not self.has_head_start:
            self._find_amounts(batch)

    def trial_decisions(self, budget: float, progress: float) -> float:
        """For each member. Short trials find the way, and long ones tell fine differences."""
        generations = _GENERATIONS * (budget / 1e6) ** 0.35
        first, last = _FIRST_TRIAL, _LAST_TRIAL
        share = (first + (last - first) * progress) * math.log(last / first) / (last - first)
        trial: float = share * budget / generations / (2 * self.settings.pairs)
        return self.settings.trial or max(trial, _SHORTEST_TRIAL)

    def generation(self, progress: float) -> Array:
        """The weights of each member: the current ones plus noise, then minus the same noise."""
        settings, centre = self.settings, self.actor.vector
        self._noise = self.rng.standard_normal((settings.pairs, len(centre)))
        for weights, biases, sizes in self._amounts_in(self._noise):
            weights[:] = _AMOUNT_NOISE * sizes[:, None] * weights[:, :1]
            biases[:] = _AMOUNT_NOISE * sizes * biases[:, :1]
        self._spread = settings.noise * (_LAST_NOISE**progress if settings.anneal else 1)
        vectors: Array = centre + self._spread * np.concatenate([self._noise, -self._noise])
        return vectors.astype(np.float32)

    def select(self, merits: Array, progress: float) -> dict[str, float]:
        """Step toward the better of each pair, by rank. A member without a merit is the worst."""
        settings, merits = self.settings, np.nan_to_num(merits, nan=-np.inf)
        ranks = (merits[:, None] > merits).mean(axis=1) - (merits[:, None] < merits).mean(axis=1)
        plus, minus = ranks.reshape(2, -1)
        direction = (plus - minus) @ self._noise / settings.pairs
        self._velocity += (1 - _MOMENTUM) * (direction - self._velocity)
        fading = 1 - (1 - _LAST_STEP) * progress if settings.anneal else 1
        self.actor.vector[:] += settings.learning_rate * fading * self._spread * self._velocity
        self.generations += 1
        return {"noise": self._spread, "ties": float(np.mean(plus == minus))}

    def state(self) -> dict[str, Array]:
        counts = {"generations": np.array(self.generations)}
        return counts | {"velocity": self._velocity, "amounts": self._are_amounts}

    def load_state(self, state: dict[str, Array]) -> None:
        self._velocity, self._are_amounts = state["velocity"], state["amounts"]
        self.generations = int(state["generations"])

    def _find_amounts(self, batch: Transitions) -> None:
        """For an amount x, choices score x * f(obs) - x^2 / 2, which peaks at x = f(obs).

        Noise then moves the amount a little, where otherwise it would swap it for any other.
        """
        network, batch, stated = self.actor, batch[~batch.terminated], self.settings.amounts
        before, after = map(network.scaling.features_array, (batch.obs, batch.next_obs))
        effects = np.column_stack([after, after - before, batch.reward, batch.duration])
        by_branch = zip(
            network.codec.encode(batch.action)[0].T, network.codec.branches, strict=True
        )
        self._are_amounts[:] = [
            is_amount(*branch, effects) if stated is None else stated for branch in by_branch
        ]
        for weights, biases, sizes in self._amounts_in(network.vector[None]):
            weights[:], biases[:] = 0, -(sizes**2) / 2

    def _amounts_in(self, vectors: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For each amount, views of its last weights and biases, and its sizes from -1 to 1."""
        (weights, biases), branches = self.actor.last_layer_in(vectors), self.actor.codec.branches
        for end, count in zip(
            branches.cumsum()[self._are_amounts], branches[self._are_amounts], strict=True
        ):
            own = slice(end - count, end)
            yield weights[:, own], biases[:, own], np.linspace(-1, 1, count)
