"""Choosing among candidates: one network scores each row, whatever their number and order.

The network is an ordinary one with a single choice. Its input for a row is

    [the row, the row relative to its set, log(number of rows), the context]
    relative = sign(x) * log(1 + |x| / (0.2 * the set's mean of |x|))

So scaling is by feature, and encoders, devices and the compiled route all serve unchanged. The
logarithm turns ratios, of which good priority rules are mostly made, into differences.

The rows of a batch lie end to end, and `offsets` says where each decision's begin.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from sojourn.core.nested import Array, Nested, take
from sojourn.core.ragged import flat_mask, flatten, split
from sojourn.policy import distribution, scoring_kernels
from sojourn.policy.mlp import MLP
from sojourn.policy.network import PolicyNetwork
from sojourn.policy.scoring_kernels import LINEAR_SHARE, TINY
from sojourn.spaces.candidates import Candidates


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
        return scoring_kernels.best(self.rows, self.offsets, flat_mask(mask, self.offsets))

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
    return Sets(scoring_kernels.with_summary(rows, offsets, context), offsets)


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
    """Comes before another network among a class's bases, and makes that one take `Candidates`."""

    def __init__(self, observation_space: Any, action_space: Any, *others: Any) -> None:
        assert isinstance(observation_space, Candidates)
        width = 2 * len(observation_space.features) + 1 + len(observation_space.context)
        super().__init__(spaces.Box(-np.inf, np.inf, (width,)), spaces.Discrete(1), *others)
        self.observation_space, self.action_space = observation_space, action_space

    @property
    def scorer(self) -> MLP:
        """The head whose last output ranks the rows."""
        raise NotImplementedError

    def forward(self, obs: Nested) -> Tensor:
        """A score for each row of equally long sets, of shape (sets, rows, features)."""
        rows = obs["candidates"]
        ones = torch.ones_like(rows[..., :1])
        units = rows / (LINEAR_SHARE * rows.abs().mean(1, keepdim=True) + TINY)
        parts = [
            rows,
            units.sign() * (1 + units.abs()).log(),
            ones * ones.sum(1, keepdim=True).log(),
        ]
        if "context" in obs:
            parts.append(ones * obs["context"][:, None])
        inputs = torch.cat(parts, dim=2).flatten(0, 1)
        return self.scorer.forward(self.features(inputs))[:, -1].reshape_as(ones[..., 0])

    def observe(self, obs: Nested, kept: float = 1.0) -> None:
        super().observe(row_inputs(obs).rows, kept)

    def novelty(self, obs: Nested) -> Array:
        inputs, offsets = row_inputs(obs)
        return Sets(super().novelty(inputs)[:, None], offsets).means()[:, 0]

    def run_on_sets(self, head: MLP, obs: Nested) -> Sets:
        inputs, offsets = row_inputs(obs)
        return Sets(self.run(head, inputs), offsets)

    def greedy(self, obs: Nested, mask: Array | None) -> Array:
        return choose(lambda rows, _: self.run(self.scorer, rows), obs, mask)

    def sample(
        self, obs: Nested, mask: Array | None, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """A row drawn by the softmax of the scores, and its log-probability in a column."""
        count, contested = len(obs["candidates"]), contested_in(obs)
        actions, log_probs = np.zeros(count, np.int64), np.zeros((count, 1), np.float32)
        if len(contested):
            scores, offsets = self.run_on_sets(self.scorer, take(obs, contested))
            allowed, draws = flat_mask(take(mask, contested), offsets), rng.random(len(contested))
            drawn = scoring_kernels.sample(scores, offsets, allowed, draws)
            actions[contested], log_probs[contested, 0] = drawn
        return actions, log_probs

    def softmax(self, obs: Nested, mask: Array | None) -> Array:
        scores = self.run_on_sets(self.scorer, obs)
        return split(scores.softmax(mask), scores.offsets)

    def probabilities(self, obs: Nested, mask: Array | None) -> Array:
        scores = self.run_on_sets(self.scorer, obs)
        chances = np.zeros(len(scores.rows))
        chances[scores.offsets[:-1] + scores.best(mask)] = 1
        return split(chances, scores.offsets)
