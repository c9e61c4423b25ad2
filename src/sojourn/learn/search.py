"""An evolution strategy (Salimans et al., 2017) whose every generation shares its scenarios.

It needs no critic and no credit assignment. All members meet the same arrivals and delays, so the
difference between two of them is due to their weights, and not to luck.
"""

import json
import math
import os
from collections.abc import Sequence
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta
from torch import Tensor

from sojourn.core.actor import Actor, Requests
from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Nested
from sojourn.core.transitions import Transitions
from sojourn.learn.learner import Learner, Problem
from sojourn.learn.nets.mlp import MLP
from sojourn.learn.nets.networks import PolicyNetwork
from sojourn.learn.settings import Count, Positive, Settings
from sojourn.spaces.structure import Space

X = json.loads(os.environ.get("X", "{}"))

_MOMENTUM = X.get("mom", 0.6)
_LAST_STEP = X.get("last", 0.1)  # of the first


class SearchSettings(Settings):
    hidden: tuple[Count, ...] = (16,)
    learning_rate: Positive = 1.0
    anneal: bool = True
    noise: Positive = 0.15
    pairs: Annotated[int, Meta(ge=2, le=10_000)] = 12
    trial: Count | None = None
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
            self.head.absorb(stretch, shift)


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
    fixed_settings: ClassVar[tuple[str, ...]] = ("hidden", "pairs", "measure")
    structural_settings = ("hidden",)
    actor: SearchNetwork
    settings: SearchSettings

    def __init__(self, problem: Problem, settings: SearchSettings, rng: np.random.Generator):
        super().__init__(problem, settings, rng)
        self.generations, self._spread = 0, 0.0
        self._velocity = np.zeros(len(self.actor.vector))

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
        """Single decisions tell it only how to scale the observations."""
        keep = self.has_head_start or self.generations > X.get("keep", 0)
        self.actor.rescale(batch.obs, keep_actions=keep)

    def trial_decisions(self, budget: float, progress: float) -> float:
        """For each member. Short trials find the way, and long ones tell fine differences."""
        if self.settings.trial:
            return self.settings.trial
        generations = X.get("G", 100) * (budget / 1e6) ** X.get("Gp", 0.35)
        growth = X.get("grow", 3.0)
        usual = budget / generations / (2 * self.settings.pairs)
        return max(usual * (0.3 + growth * progress) / (growth / math.log(1 + growth / 0.3)), 100)

    def generation(self) -> Array:
        """The weights of each member: the current ones plus noise, then minus the same noise."""
        settings, centre = self.settings, self.actor.vector
        self._noise = self.rng.standard_normal((settings.pairs, len(centre)))
        offsets = settings.noise * np.concatenate([self._noise, -self._noise])
        vectors: Array = (centre + offsets).astype(np.float32)
        return vectors

    def select(self, merits: Array, progress: float) -> dict[str, float]:
        """Step toward the better of each pair. A member without a merit counts as the worst."""
        settings, known = self.settings, merits[np.isfinite(merits)]
        merits = np.where(
            np.isfinite(merits), merits, known.min() - known.std() if len(known) else 0
        )
        if X.get("mode", "rank") == "rank":
            scores = np.sign(merits[:, None] - merits).mean(axis=1)
            ahead, behind = scores.reshape(2, -1)
            leads = ahead - behind
        else:
            ahead, behind = merits.reshape(2, -1)
            leads = ahead - behind
            own = np.sqrt(np.mean(leads**2))
            if X["mode"] == "run":
                usual = np.abs(leads).mean()
                self._spread = (
                    min(self._spread, 4 * usual) * 0.7 + 0.3 * usual if self._spread else usual
                )
                leads = np.clip(leads / (1.5 * self._spread or 1), -2.5, 2.5)
            else:
                leads = leads / (own or 1)
        direction = leads @ self._noise / settings.pairs
        self._velocity += (1 - _MOMENTUM) * (direction - self._velocity)
        fading = 1 - (1 - _LAST_STEP) * progress if settings.anneal else 1
        self.actor.vector[:] += settings.learning_rate * settings.noise * fading * self._velocity
        self.generations += 1
        return {"ties": float(np.mean(ahead == behind))}

    def state(self) -> dict[str, Array]:
        return {"velocity": self._velocity, "generations": np.array(self.generations)}

    def load_state(self, state: dict[str, Array]) -> None:
        self._velocity, self.generations = state["velocity"], int(state["generations"])
