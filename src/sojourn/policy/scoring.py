"""Choosing among candidates: one network scores each row, whatever their number and order.

The network is an ordinary one with a single choice. Its input for a row is

    [the row, the row relative to its set, log(number of rows), the context]
    relative = sign(x) * log(1 + |x| / (0.2 * the set's mean of |x|))

So scaling is by feature, and encoders, devices and compiled kernels all serve unchanged. The
logarithm turns ratios, of which good priority rules are mostly made, into differences.

The rows of a batch lie end to end, and `offsets` says where each decision's begin.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from sojourn.core.nested import Array, Nested, take
from sojourn.core.ragged import flat_mask, flatten, split
from sojourn.policy import distribution, sets_of_rows
from sojourn.policy.mlp import MLP
from sojourn.policy.network import NetworkSpec, PolicyNetwork
from sojourn.policy.single_choice import single_candidate
from sojourn.spaces.candidates import Candidates
from sojourn.spaces.packed import Columns
from sojourn.spaces.singly import RowAnswer


class Sets(NamedTuple):
    """Numbers for each row of a batch of candidate sets."""

    rows: Array
    offsets: Array

    def means(self) -> Array:
        sizes = np.diff(self.offsets)[:, None]
        means: Array = np.add.reduceat(self.rows, self.offsets[:-1], dtype=float) / sizes
        return means.astype(np.float32)

    def best(self, mask: Array | None) -> Array:
        """In each set, the allowed row with the highest last number."""
        return sets_of_rows.best(self.rows, self.offsets, flat_mask(mask, self.offsets))

    def softmax(self, mask: Array | None) -> Array:
        """A chance for each row, by its last number."""
        logits, allowed = self.rows.T[-1:], flat_mask(mask, self.offsets)[None]
        chances: Array = distribution.probabilities(logits, allowed, np.diff(self.offsets))[0]
        return chances

    def even_chances(self, mask: Array | None) -> Array:
        return self._replace(rows=np.zeros_like(self.rows)).softmax(mask)


def row_inputs(obs: Nested) -> Sets:
    """A set without rows, as may end an episode, counts as one row of zeros."""
    sets = obs["candidates"].tolist()
    if not all(map(len, sets)):
        sets = [rows if len(rows) else np.zeros((1, rows.shape[1]), rows.dtype) for rows in sets]
    rows, offsets = flatten(sets)
    context = obs["context"] if "context" in obs else np.zeros((len(sets), 0), np.float32)
    return Sets(sets_of_rows.with_summary(rows, offsets, context), offsets)


def contested_in(obs: Nested) -> Array:
    """The decisions with more than one row. The others need no network."""
    return np.array([i for i, rows in enumerate(obs["candidates"].tolist()) if len(rows) > 1], int)


def choose(scores_of: Callable[[Array, Array], Array], obs: Nested, mask: Array | None) -> Array:
    """The best allowed rows. `scores_of` gets the rows' inputs, and the decision of each."""
    actions, contested = np.zeros(len(obs["candidates"]), np.int64), contested_in(obs)
    if len(contested):
        rows, offsets = row_inputs(take(obs, contested))
        scores = scores_of(rows, contested.repeat(offsets[1:] - offsets[:-1]))
        actions[contested] = Sets(scores, offsets).best(take(mask, contested))
    return actions


class ScoringNetwork(PolicyNetwork):
    """Comes before another network among a class's bases, and makes that one take `Candidates`.

    The last output of its head ranks the rows.
    """

    def __init__(self, spec: NetworkSpec) -> None:
        sets = spec.observation_space
        assert isinstance(sets, Candidates)
        row = spaces.Box(-np.inf, np.inf, (2 * len(sets.features) + 1 + len(sets.context),))
        super().__init__(replace(spec, observation_space=row, action_space=spaces.Discrete(1)))
        self.observation_space, self.action_space = sets, spec.action_space

    def observe(self, obs: Nested) -> None:
        super().observe(row_inputs(obs).rows)

    def novelty(self, obs: Nested) -> Array:
        inputs, offsets = row_inputs(obs)
        return Sets(super().novelty(inputs)[:, None], offsets).means()[:, 0]

    def run_on_sets(self, head: MLP, obs: Nested) -> Sets:
        inputs, offsets = row_inputs(obs)
        return Sets(head(self.features(inputs)), offsets)

    def greedy(self, obs: Nested, mask: Array | None) -> Array:
        return choose(lambda rows, _: self.head(self.features(rows)), obs, mask)

    def singly(self, columns: Columns, member: int) -> RowAnswer | None:
        return None if self.encoder else single_candidate(self.scaling.nested, self.head)

    def sample(
        self, obs: Nested, mask: Array | None, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """A row drawn by the softmax of the scores, and its log-probability in a column."""
        count, contested = len(obs["candidates"]), contested_in(obs)
        actions, log_probs = np.zeros(count, np.int64), np.zeros((count, 1), np.float32)
        if len(contested):
            scores, offsets = self.run_on_sets(self.head, take(obs, contested))
            allowed, draws = flat_mask(take(mask, contested), offsets), rng.random(len(contested))
            drawn = sets_of_rows.sample(scores, offsets, allowed, draws)
            actions[contested], log_probs[contested, 0] = drawn
        return actions, log_probs

    def softmax(self, obs: Nested, mask: Array | None) -> Array:
        scores = self.run_on_sets(self.head, obs)
        return split(scores.softmax(mask), scores.offsets)

    def probabilities(self, obs: Nested, mask: Array | None) -> Array:
        scores = self.run_on_sets(self.head, obs)
        chances = np.zeros(len(scores.rows))
        chances[scores.offsets[:-1] + scores.best(mask)] = 1
        return split(chances, scores.offsets)
