"""The actor: whatever chooses actions, in training and after it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Nested, concatenate, take


@dataclass(slots=True)
class Requests:
    """The streams that need a decision now, one a row.

    Attributes:
        obs: their observations: an array, or a dict or tuple of arrays.
        mask: true for the allowed actions, or None if the environment has no masks.
        stream: which agent in which environment asks.
        first: true where this decision opens an episode.
        duration: how long each stream's last action took, where `first` is false.
    """

    obs: Nested
    mask: Array | None
    stream: Array
    first: Array
    duration: Array | None = None

    def __len__(self) -> int:
        return len(self.stream)

    def select(self, rows: Array) -> "Requests":
        columns = self.obs, self.mask, self.stream, self.first, self.duration
        return Requests(*(take(column, rows) for column in columns))


class Actor:
    """Chooses actions for a batch of streams.

    The same class collects, is evaluated, runs on a cluster's workers, plays the lab's live game
    and stands behind a `Policy`. Each of those builds its own and gives it the learner's `weights`.
    """

    has_memory = False  # whether an action depends on the stream's earlier requests

    def act(
        self, requests: Requests, rng: np.random.Generator | None
    ) -> tuple[Nested, Array | None]:
        """An action for each row, and a memo for each or None.

        With `rng`, explore as training should. Without it, take the best allowed action. A memo is
        a row of numbers, such as a log-probability, that the learner gets back in `batch.memo`.
        """
        raise InputError(f"{type(self).__name__} must define act()")

    def weights(self) -> dict[str, Array]:
        """All that another actor of this class needs in order to act alike."""
        return {}

    def load_weights(self, weights: dict[str, Array]) -> None:
        """Take over what `weights` gave."""

    def values(self, obs: Nested, mask: Array | None) -> Array:
        """The return expected from each observation on. Optional: it serves `Policy.value`."""
        raise InputError(f"{type(self).__name__} does not define values()")

    def probabilities(self, obs: Nested, mask: Array | None) -> Array:
        """The chance of each choice when exploring. Optional: it serves `Policy.probabilities`."""
        raise InputError(f"{type(self).__name__} does not define probabilities()")


class Population(Sequence[Actor]):
    """The members of a generation.

    Attributes:
        together: one actor for them all, to which stream s is of member `s % len(population)`.
            It is given where that is faster than asking each member.
    """

    def __init__(self, members: Sequence[Actor], together: Actor | None = None) -> None:
        self._members, self.together = members, together or _InTurn(members)

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, number: Any) -> Any:
        return self._members[number]


class _InTurn(Actor):
    def __init__(self, members: Sequence[Actor]) -> None:
        self._members = members

    def act(self, requests: Requests, rng: np.random.Generator | None) -> tuple[Nested, None]:
        numbers = requests.stream % len(self._members)
        groups = {n: np.flatnonzero(numbers == n) for n in np.unique(numbers).tolist()}
        own = [self._members[n].act(requests.select(rows), rng)[0] for n, rows in groups.items()]
        return take(concatenate(own), np.concatenate([*groups.values()]).argsort()), None
