"""States that some actor visits in the simulator, with what the policy does in each."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np

from sojourn.analysis.explaining.features import ActionParts, feature_values
from sojourn.core.actor import Actor, Requests
from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Nested, concatenate, take
from sojourn.core.transitions import Transitions
from sojourn.scenarios.jobs import ScenarioJob
from sojourn.scenarios.pool import ScenarioPool

_ROWS_AT_ONCE = 1024
_LEAST_WEIGHT = 1e-6  # a forced decision teaches only what to do when the favourite is forbidden


class _Visits(NamedTuple):
    keys: Array
    obs: Nested
    mask: Array
    has_mask: Array


class StateSample:
    """An even draw of at most `size` of the states visited, however long the scenarios are."""

    def __init__(self, size: int, parts: ActionParts, rng: np.random.Generator) -> None:
        self.size, self.seen, self._rng = size, 0, rng
        self._parts = parts
        self._times, self._uses = np.zeros((2, parts.width))
        self._kept: list[tuple[Nested, ...]] = []
        self._count, self._highest_key = 0, 1.0

    def visit(self, pool: ScenarioPool, job: ScenarioJob) -> None:
        pool.play([job], watch=lambda watched: self._add(watched.batch[watched.is_ours]))

    def requests(self) -> Requests:
        if not self._kept:
            raise InputError("the policy made no decision, so there is nothing to explain")
        visits = self._thinned()
        rows, mask = len(visits.keys), visits.mask if visits.has_mask.any() else None
        return Requests(visits.obs, mask, np.arange(rows), np.ones(rows, bool))

    def relative_durations(self) -> Array:
        """How long each option lasted beside the average action, in the order of a mask."""
        if not self._times.any():
            return np.ones(self._parts.width)
        usual = self._times.sum() / self._uses.sum()
        # One more use of the usual length, for options that were seldom or never taken.
        return np.asarray((self._times / usual + 1) / (self._uses + 1))

    def _add(self, batch: Transitions) -> None:
        """The rows with the lowest random keys are an even draw."""
        if not len(batch):
            return
        self.seen += len(batch)
        flags = self._parts.split(batch.action)[0] + self._parts.offsets
        np.add.at(self._times, flags, batch.duration[:, None])
        np.add.at(self._uses, flags, 1)
        keys = self._rng.random(len(batch))
        if not (count := int((kept := keys < self._highest_key).sum())):
            return
        mask = np.ones((count, self._parts.width), bool) if batch.mask is None else batch.mask[kept]
        has_mask = np.full(count, batch.mask is not None)
        self._kept.append((keys[kept], take(batch.obs, kept), mask, has_mask))
        self._count += count
        if self._count > 2 * self.size or len(self._kept) > 500:
            self._thinned()

    def _thinned(self) -> _Visits:
        columns = concatenate(self._kept)
        visits = _Visits(*take(columns, np.argsort(columns[0])[: self.size]))
        self._kept, self._count = [tuple(visits)], len(visits.keys)
        if self._count == self.size:
            self._highest_key = visits.keys[-1]
        return visits


@dataclass(frozen=True)
class Examples:
    """A row for each decision."""

    features: Array
    mask: Array
    choices: Array
    controls: Array
    weights: Array  # how much the policy minds, from almost 0 to 1

    @classmethod
    def of(cls, policy: Actor, requests: Requests, parts: ActionParts) -> Self:
        starts = range(0, len(requests), _ROWS_AT_ONCE)
        columns = requests.obs, requests.mask, requests.stream, requests.first
        batches = (
            Requests(*(take(c, slice(i, i + _ROWS_AT_ONCE)) for c in columns)) for i in starts
        )
        return cls.join([cls._of_batch(policy, batch, parts) for batch in batches])

    @classmethod
    def join(cls, several: Sequence[Self]) -> Self:
        names = (field.name for field in fields(cls))
        return cls(*(np.concatenate([getattr(each, name) for each in several]) for name in names))

    @classmethod
    def _of_batch(cls, policy: Actor, requests: Requests, parts: ActionParts) -> Self:
        choices, controls = parts.split(policy.act(requests, None)[0])
        mask = requests.mask
        mask = np.ones((len(requests), parts.width), bool) if mask is None else mask
        offsets, weights = parts.offsets, np.ones(len(requests))
        if not parts.controls:
            # As in VIPER (Bastani et al., 2018), a near tie matters less than a firm preference.
            options = np.add.reduceat(mask, offsets, axis=1, dtype=int)
            chance = np.ones(choices.shape)
            with suppress(InputError):  # a rule has no probabilities
                chances = policy.probabilities(requests.obs, requests.mask)
                chance = np.take_along_axis(chances, choices + offsets, axis=1)
            weights = ((chance * options - 1) / np.maximum(options - 1, 1)).mean(axis=1)
        values = feature_values(requests.obs)
        return cls(values, mask, choices, controls, np.maximum(weights, _LEAST_WEIGHT))

    def __len__(self) -> int:
        return len(self.weights)

    def weighted_by(self, factors: Array, parts: ActionParts) -> Self:
        """`factors` has one for each option, in the order of a mask."""
        return replace(
            self, weights=self.weights * factors[self.choices + parts.offsets].mean(axis=1)
        )

    def is_free(self, parts: ActionParts) -> Array:
        """Where more than one action is allowed."""
        return np.asarray((self.mask.sum(axis=1) > len(parts.choices)) | bool(parts.controls))
