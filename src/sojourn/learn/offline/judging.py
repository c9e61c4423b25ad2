"""What a policy is worth, from episodes that had no part in making it.

Two estimates of different kinds are made: by a model of the policy's values, and by matching its
decisions with logged ones. The result is the first, corrected by its own errors on the matched
decisions, which is right if either is (double reinforcement learning; Kallus and Uehara, 2020):

    value = mean of Q(start) + sum over decisions of weight * (reward + factor * Q(next) - Q)
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sojourn.core.estimate import Estimate
from sojourn.core.nested import Array
from sojourn.learn.offline.action_groups import ActionGroups
from sojourn.learn.offline.matching import Visits, visits
from sojourn.learn.offline.rows import Rows
from sojourn.learn.offline.similarity import Metric
from sojourn.learn.offline.situations import Situations
from sojourn.learn.offline.value_model import States, ValueModel
from sojourn.scenarios.intervals import estimate_mean

_UNSEEN = 2.5  # an outcome that n decisions did not show may still have a chance of this over n


class Judgement(NamedTuple):
    """Discounted returns from an episode's start."""

    new: Estimate
    logged: Estimate
    gain: Estimate
    by_model: float  # the new policy's value by each of the two kinds of estimate
    by_matching: float
    noise: float  # the margin of `gain` that chance alone makes
    evidence: float  # about how many decisions show what the policy does more of than the log
    unmatched: float  # the share of its decisions that have no match
    ends: bool  # false if it goes round for ever without a discount


class _Valuation(NamedTuple):
    model: ValueModel
    samples: Array  # for each episode, its start's value and its decisions' influence
    errors: Array  # of the model, on each complete row
    visits: Visits
    by_model: float
    by_matching: float


class Judge:
    def __init__(self, rows: Rows, metric: Metric, groups: ActionGroups) -> None:
        self._rows, self._metric, self._groups = rows, metric, groups
        self._states = States(metric(rows.state), metric(rows.next_state))
        self._first = np.flatnonzero(np.diff(rows.episode, prepend=-1))
        self._last = np.flatnonzero(np.diff(rows.episode, append=-1))

    def judge(self, policy: Callable[[Array, Array | None], Array], rewards: Array) -> Judgement:
        """`policy` gives a group for states and masks. `rewards` are all that the log has."""
        rows, first, last = self._rows, self._first, self._last
        taken = self._groups(rows.choices, rows.controls)
        opening = policy(rows.state[first], None if rows.mask is None else rows.mask[first])
        following = policy(rows.next_state, rows.next_mask)
        self._new = new = self._value(
            self._groups, taken, following, first, opening, np.ones(len(first))
        )

        # What the logged policy earned is on record. Only the rest of a cut episode is estimated.
        is_cut = np.zeros(rows.size, bool)
        is_cut[last] = (rows.factor[last] > 0) | ~rows.complete[last]
        any_action = np.zeros(rows.size, np.int64)
        rest = (rows.kept * is_cut)[last]
        old = self._value(None, any_action, any_action, last, any_action[last], rest)
        logged = np.bincount(rows.episode, rows.kept * rows.reward * ~is_cut) + old.samples

        old_weights = (rows.kept * ~is_cut)[rows.complete] / len(first) + old.visits.weights
        shift = new.visits.weights - old_weights
        known = rows.reward[rows.complete]
        worst = min(new.errors.min(), 0) - (known.min() - rewards.min())
        best = max(new.errors.max(), 0) + (rewards.max() - known.max())
        targets = new.errors + new.model.values(self._states.now, taken)[rows.complete]
        new_doubt, old_doubt = (
            abs(part.samples.mean() - part.by_matching) / 2
            + targets.std() * min(part.visits.unmatched, 3)
            for part in (new, old)
        )

        def interval(samples: Array, weights: Array, doubt: float) -> Estimate:
            mean, low, _ = estimate_mean(samples)
            more, less = (_UNSEEN * _typical(np.maximum(side, 0)) for side in (weights, -weights))
            unseen = [max(-worst * more, best * less), max(best * more, -worst * less)]
            below, above = np.hypot(mean - low, unseen) + doubt
            return Estimate(mean, float(mean - below), float(mean + above))

        more, chance = np.maximum(shift, 0), estimate_mean(new.samples - logged)
        total = new.visits.weights.sum() + new.visits.unmatched
        return Judgement(
            new=interval(new.samples, new.visits.weights, new_doubt),
            logged=interval(logged, old_weights, old_doubt),
            gain=interval(new.samples - logged, shift, new_doubt + old_doubt),
            by_model=new.by_model,
            by_matching=new.by_matching,
            noise=chance.mean - chance.low,
            evidence=float(more.sum() ** 2 / (np.square(more).sum() or 1)),
            unmatched=new.visits.unmatched / (total or 1),
            ends=new.visits.ends and old.visits.ends,
        )

    def prospects(self, situations: Situations, advised: Array) -> tuple[Array, Array]:
        """After `judge`: the value of each situation under the policy, and under the log's habits.

        Both come from the same kind of model, so its errors cancel where the two act alike.
        """
        rows, states, used = self._rows, self._states, self._rows.complete
        habit = situations.frequency[situations.of(rows.next_state[used])]
        logged = ValueModel(rows, states, self._groups(rows.choices, rows.controls), self._groups)
        logged.solve(lambda _: (logged.table(states.basis)[states.following[used]] * habit).sum(1))
        basis = states.basis_at(self._metric(situations.states))
        new = np.take_along_axis(self._new.model.table(basis), advised[:, None], axis=1)
        return new[:, 0], (logged.table(basis) * situations.frequency).sum(axis=1)

    def _value(
        self,
        groups: ActionGroups | None,
        taken: Array,
        following: Array,
        starts: Array,
        opening: Array,
        start_weights: Array,
    ) -> _Valuation:
        """The weighted value of the rows `starts`, one for each episode."""
        rows, states, used = self._rows, self._states, self._rows.complete
        model = ValueModel(rows, states, taken, groups)
        pairs = [
            np.column_stack([states.now, taken])[used],
            np.column_stack([states.following, following])[used],
            np.column_stack([states.now[starts], opening]),
        ]
        model.solve(lambda _: model.values(*pairs[1].T))
        now, ahead, at_starts = (model.values(*pair.T) for pair in pairs)
        reward, factor, episodes = rows.reward[used], rows.factor[used], len(starts)
        errors = reward + factor * ahead - now
        dimensions = self._metric.dimensions
        matched = visits(
            states.points,
            pairs[0],
            factor,
            pairs[1],
            pairs[2],
            start_weights / episodes,
            dimensions,
        )
        influence = np.bincount(rows.episode[used], matched.weights * errors, episodes)
        by_model = start_weights * at_starts
        samples = by_model + episodes * influence
        return _Valuation(
            model, samples, errors, matched, float(by_model.mean()), float(matched.weights @ reward)
        )


def _typical(weights: Array) -> float:
    """The weight of one of as many equal rows as these are worth."""
    return float(np.square(weights).sum() / (weights.sum() or 1))
