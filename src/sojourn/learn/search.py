"""An evolution strategy (Salimans et al., 2017) whose every generation shares its scenarios.

It needs no critic and no credit assignment. All members meet the same arrivals and delays, so the
difference between two of them is due to their weights, and not to luck.
"""

import math
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta

from sojourn.core.actor import Population
from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Nested
from sojourn.core.transitions import Transitions
from sojourn.learn.learner import FEW_FEATURES, Learner, Problem
from sojourn.learn.ordinal_actions import is_amount
from sojourn.learn.settings import Count, Positive, Settings
from sojourn.policy.network import NetworkSpec
from sojourn.policy.scaling import has_images
from sojourn.policy.scoring import ScoringNetwork
from sojourn.policy.searched import ScoringSearchNetwork, SearchNetwork, perturbations
from sojourn.spaces.candidates import Candidates, is_choice

_MOST_WEIGHTS, _FEW_WEIGHTS = 200_000, 3000
_LAST_STEP = 0.15  # of the first
_AMOUNT_NOISE = 0.25  # of that on other weights, in half ranges
_MOST_TIES, _SHRINKAGE = 0.5, 0.75
_LEAST_TRIAL = 100


class _Defaults(NamedTuple):
    hidden: tuple[int, ...] = (16,)
    pairs: int = 12
    learning_rate: float = 0.9
    last_noise: float = 0.45  # of the first
    generations: int = 120  # in a million decisions
    trials: tuple[float, float] = 0.3, 2.3  # the first and the last, in proportion
    decay: float = 0  # of the first layer in a generation, against the drift of useless weights
    loosens: bool = True


# Priority rules differ only once queues have grown, so a few members get long trials, and a tie
# shows only that the scenario was calm.
_FOR_CANDIDATES = _Defaults(
    hidden=(8,),
    pairs=4,
    learning_rate=1.2,
    last_noise=1,
    generations=65,
    trials=(0.3, 1.5),
    decay=0.04,
    loosens=False,
)


def _defaults_for(problem: Problem) -> _Defaults:
    return _FOR_CANDIDATES if isinstance(problem.observation_space, Candidates) else _Defaults()


class SearchSettings(Settings):
    hidden: tuple[Count, ...] | None = None
    learning_rate: Positive | None = None
    anneal: bool = True
    noise: Positive = 0.15
    pairs: Annotated[int, Meta(ge=2, le=10_000)] | None = None
    trial: Count | None = None
    amounts: bool | None = None


class Search(Learner):
    """Training has the members that `ask` gives play, and brings their fitness to `tell`."""

    Settings = SearchSettings
    fixed_settings: ClassVar[tuple[str, ...]] = ("hidden", "pairs", "amounts")
    structural_settings = ("hidden", "amounts")
    gains_by_a_start = True
    actor: SearchNetwork
    settings: SearchSettings

    def __init__(self, problem: Problem, settings: SearchSettings, rng: np.random.Generator):
        super().__init__(problem, settings, rng)
        self._defaults = _defaults_for(problem)
        full_waves = math.ceil(2 * self._defaults.pairs / problem.workers) * problem.workers
        self.pairs = settings.pairs or full_waves // 2  # so that no worker of a cluster stands idle
        self._are_amounts = np.zeros(len(self.actor.codec.branches), bool)

    @classmethod
    def build_actor(cls, problem: Problem, settings: SearchSettings) -> SearchNetwork:
        spaces = problem.observation_space, problem.action_space
        hidden = _defaults_for(problem).hidden if settings.hidden is None else settings.hidden
        kind = ScoringSearchNetwork if is_choice(*spaces) else SearchNetwork
        if problem.encoder is None and not has_images(problem.observation_space):
            network = kind(NetworkSpec(*spaces, hidden, np.random.default_rng(problem.seed)))
            if len(network.vector) < _MOST_WEIGHTS:
                return network
        raise InputError(
            "search is for a small network on plain numbers; "
            "for images, an encoder or a large hidden, use ppo"
        )

    @classmethod
    def variants(cls, problem: Problem, decisions: float) -> dict[str, dict[str, Any]]:
        if problem.plain_features > FEW_FEATURES:
            return {}
        is_small = len(cls.build_actor(problem, SearchSettings()).vector) <= _FEW_WEIGHTS
        return {"": {}} if is_small else {}

    def learn(self, batch: Transitions, progress: float) -> None:
        """Single decisions only tell it about the problem. The very first should be random."""
        network, is_random = self.actor, not (self.generations or self.has_head_start)
        network.rescale(batch.obs, keep_actions=not is_random)
        if is_random and not isinstance(network, ScoringNetwork):
            before, after = map(network.scaling, (batch.obs, batch.next_obs))
            effects = np.column_stack([after, after - before, batch.reward, batch.duration])
            self._find_amounts(batch.action, effects)

    def trial_decisions(self, budget: float, members: int, progress: float) -> float:
        """Short trials find the way, and long ones tell fine differences."""
        generations = self._defaults.generations * (budget / 1e6) ** 0.35
        first, last = self._defaults.trials
        share = (first + (last - first) * progress) * math.log(last / first) / (last - first)
        trial: float = max(share * budget / generations / members, _LEAST_TRIAL)
        return self.settings.trial or trial

    def ask(self, progress: float) -> Population:
        """Its members have the current weights plus noise, and then minus the same noise."""
        settings, centre = self.settings, self.actor.vector
        self._noise = self.actor.noise(self.pairs, self.rng)
        for weights, biases, sizes in self._amounts_in(self._noise):
            weights[:] = _AMOUNT_NOISE * sizes[:, None] * weights[:, :1]
            biases[:] = _AMOUNT_NOISE * sizes * biases[:, :1]
        fading = self._defaults.last_noise**progress if settings.anneal else 1
        self._spread = settings.noise * fading
        if self._tries_all_amounts:
            self._noise[:] = 0
            for _, biases, sizes in self._amounts_in(self._noise):
                levels = (self.rng.permutation(self.pairs) + 0.5) / self.pairs
                levels *= self.rng.choice([-1, 1], self.pairs)
                biases[:] = levels[:, None] * sizes / self._spread
        steps = self._spread * np.concatenate([self._noise, -self._noise])
        return perturbations(self.actor, centre + steps)

    def tell(self, fitness: Array, progress: float) -> dict[str, float]:
        """Step toward the better of each pair, by rank."""
        settings = self.settings
        if self._tries_all_amounts:
            side, pair = divmod(fitness.argmax(), self.pairs)
            self.actor.vector[:] += (-1) ** side * self._spread * self._noise[pair]
            return {"noise": self._spread}
        plus, minus = np.sign(fitness[:, None] - fitness).mean(axis=1).reshape(2, -1)
        direction = (plus - minus) @ self._noise / self.pairs
        fading = 1 - (1 - _LAST_STEP) * progress if settings.anneal else 1
        rate = settings.learning_rate or self._defaults.learning_rate
        self.actor.vector[:] += rate * fading * self._spread * direction
        if not self.has_head_start:
            first_layer = self.actor.first_layer_in(self.actor.vector[None])
            first_layer *= 1 - fading * self._defaults.decay
        if (ties := float(np.mean(plus == minus))) > _MOST_TIES and self._defaults.loosens:
            self._loosen()
        return {"noise": self._spread, "ties": ties}

    def state(self) -> dict[str, Array]:
        return {"numbers": np.array([self.generations]), "amounts": self._are_amounts}

    def load_state(self, state: dict[str, Array]) -> None:
        self.generations, self._are_amounts = int(state["numbers"][0]), state["amounts"]

    @property
    def _tries_all_amounts(self) -> bool:
        """The first generation tries each amount across its range, and the best is kept."""
        return bool(self._are_amounts.any()) and not (self.generations or self.has_head_start)

    def _loosen(self) -> None:
        """Bring the choices' scores closer together, once noise no longer changes the choice."""
        are_plain = np.flatnonzero(~self._are_amounts.repeat(self.actor.codec.branches))
        for part in self.actor.last_layer_in(self.actor.vector[None]):
            part[:, are_plain] *= _SHRINKAGE

    def _find_amounts(self, actions: Nested, effects: Array) -> None:
        """For an amount x, choices score x * f(obs) - x^2 / 2, which peaks at x = f(obs).

        Noise then moves the amount a little, where otherwise it would swap it for any other.
        """
        codec, stated = self.actor.codec, self.settings.amounts
        by_branch = zip(codec.encode(actions)[0].T, codec.branches, strict=True)
        self._are_amounts[:] = [
            is_amount(*branch, effects) if stated is None else stated for branch in by_branch
        ]
        for weights, biases, sizes in self._amounts_in(self.actor.vector[None]):
            weights[:], biases[:] = 0, -(sizes**2) / 2

    def _amounts_in(self, vectors: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For each amount, views of its last weights and biases, and its sizes from -1 to 1."""
        (weights, biases), branches = self.actor.last_layer_in(vectors), self.actor.codec.branches
        for end, count in zip(
            branches.cumsum()[self._are_amounts], branches[self._are_amounts], strict=True
        ):
            own = slice(end - count, end)
            yield weights[:, own], biases[:, own], np.linspace(-1, 1, count)
