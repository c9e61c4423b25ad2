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
_LAST_STEP, _LAST_NOISE = 0.15, 0.45  # of the first
_AMOUNT_NOISE = 0.25  # of that on other weights, in half ranges
_MOST_STRETCH = 2.0
_MOST_TIES, _SHRINKAGE = 0.5, 0.75
_GENERATIONS = 120  # in a million decisions, with the shortest trials
_FIRST_TRIAL, _LAST_TRIAL = 0.3, 2.3  # in proportion
_LEAST_TRIAL = 100
_MEMORIES_A_TRIAL, _MOST_LENGTHENING = 30, 2.4


class SearchSettings(Settings):
    hidden: tuple[Count, ...] = (16,)
    learning_rate: Positive = 0.9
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
        self._usual_gap = 0.0  # between the merits of a pair
        self._memory = 0.0  # for how many decisions the slowest feature stays much the same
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
        """Single decisions only tell it about the problem. The very first should be random."""
        network, is_random = self.actor, not (self.generations or self.has_head_start)
        network.rescale(batch.obs, keep_actions=not is_random)
        before, after = map(network.scaling.features_array, (batch.obs, batch.next_obs))
        if is_random:
            effects = np.column_stack([after, after - before, batch.reward, batch.duration])
            self._find_amounts(batch.action, effects)
        else:
            steps = np.square(after - before).mean(axis=0)
            self._memory = float((4 * before.var(axis=0) / np.where(steps, steps, np.inf)).max())

    def trial_decisions(self, budget: float, progress: float) -> float:
        """For each member. Short trials find the way, and long ones tell fine differences.

        A problem that is slow to forget, as a busy queue is, needs them longer throughout.
        """
        generations = _GENERATIONS * (budget / 1e6) ** 0.35
        first, last = _FIRST_TRIAL, _LAST_TRIAL
        share = (first + (last - first) * progress) * math.log(last / first) / (last - first)
        least = max(share * budget / generations / (2 * self.settings.pairs), _LEAST_TRIAL)
        trial: float = min(max(_MEMORIES_A_TRIAL * self._memory, least), _MOST_LENGTHENING * least)
        return self.settings.trial or trial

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
        settings, merits = self.settings, np.nan_to_num(merits, nan=-np.inf, neginf=-np.inf)
        ranks = (merits[:, None] > merits).mean(axis=1) - (merits[:, None] < merits).mean(axis=1)
        plus, minus = ranks.reshape(2, -1)
        direction = self._weight_of(merits) * (plus - minus) @ self._noise / settings.pairs
        self._velocity += (1 - _MOMENTUM) * (direction - self._velocity)
        fading = 1 - (1 - _LAST_STEP) * progress if settings.anneal else 1
        self.actor.vector[:] += settings.learning_rate * fading * self._spread * self._velocity
        self.generations += 1
        if (ties := float(np.mean(plus == minus))) > _MOST_TIES:
            self._loosen()
        return {"noise": self._spread, "ties": ties}

    def state(self) -> dict[str, Array]:
        numbers = np.array([self.generations, self._memory, self._usual_gap])
        return {"numbers": numbers, "velocity": self._velocity, "amounts": self._are_amounts}

    def load_state(self, state: dict[str, Array]) -> None:
        self._velocity, self._are_amounts = state["velocity"], state["amounts"]
        generations, self._memory, self._usual_gap = state["numbers"].tolist()
        self.generations = int(generations)

    def _weight_of(self, merits: Array) -> float:
        """By ranks alone, a calm scenario would count as much as one where much was at stake."""
        pairs = merits.reshape(2, -1)
        gaps = np.abs(np.subtract(*pairs[:, np.isfinite(pairs).all(axis=0)]))
        if not gaps.any():
            return 1.0
        gap = float(np.median(gaps[gaps > 0]))
        self._usual_gap = 0.8 * min(self._usual_gap or gap, 4 * gap) + 0.2 * gap
        return min(gap / self._usual_gap, 3)

    def _loosen(self) -> None:
        """Bring the choices' scores closer together, once noise no longer changes the choice."""
        vector = self.actor.vector[None]
        self._curve_amounts(1)
        for part in self.actor.last_layer_in(vector):
            part[:, : self.actor.codec.branches.sum()] *= _SHRINKAGE
        self._curve_amounts(-1)

    def _find_amounts(self, actions: Nested, effects: Array) -> None:
        """For an amount x, choices score x * f(obs) - x^2 / 2, which peaks at x = f(obs).

        Noise then moves the amount a little, where otherwise it would swap it for any other.
        """
        codec, stated = self.actor.codec, self.settings.amounts
        by_branch = zip(codec.encode(actions)[0].T, codec.branches, strict=True)
        self._are_amounts[:] = [
            is_amount(*branch, effects) if stated is None else stated for branch in by_branch
        ]
        for weights, biases, _ in self._amounts_in(self.actor.vector[None]):
            weights[:] = biases[:] = 0
        self._curve_amounts(-1)

    def _curve_amounts(self, sign: int) -> None:
        for _, biases, sizes in self._amounts_in(self.actor.vector[None]):
            biases += sign * sizes**2 / 2

    def _amounts_in(self, vectors: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For each amount, views of its last weights and biases, and its sizes from -1 to 1."""
        (weights, biases), branches = self.actor.last_layer_in(vectors), self.actor.codec.branches
        for end, count in zip(
            branches.cumsum()[self._are_amounts], branches[self._are_amounts], strict=True
        ):
            own = slice(end - count, end)
            yield weights[:, own], biases[:, own], np.linspace(-1, 1, count)
