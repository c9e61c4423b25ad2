"""A policy that departs from the log only where the log shows that to be better.

As in safe policy improvement (Laroche et al., 2019), an action needs support in the log. Among
those that have it, each situation takes the one with the best lower bound on its advantage over
what the log does there, and values are carried back less that doubt.
"""

import numpy as np

from sojourn.core.nested import Array
from sojourn.learn.offline.action_groups import ActionGroups
from sojourn.learn.offline.rows import Rows
from sojourn.learn.offline.situations import Situations, neighbours_among
from sojourn.learn.offline.value_model import States, ValueModel

CAUTION = 1.0  # standard errors by which an advantage is lowered


def rank_actions(
    rows: Rows, situations: Situations, group: Array, groups: ActionGroups, branches: Array
) -> Array:
    """For each situation, a score for each group. The policy takes the highest that is allowed."""
    metric = situations.metric
    states = States(metric(rows.state), metric(rows.next_state))
    model = ValueModel(rows, states, group, groups)
    basis, habit = states.basis_at(situations.points), situations.habit
    following, arrival = (
        states.following[rows.complete],
        situations.of(rows.next_state[rows.complete]),
    )
    forbidden = None
    if rows.next_mask is not None and not rows.next_mask.all():
        forbidden = ~groups.allowed(rows.next_mask[rows.complete], branches)
    is_unknown = _unknown(rows, states, metric.dimensions)[following]
    doubts = np.zeros(habit.shape)

    def ranks() -> Array:
        values = model.table(basis)
        bounds = values - (habit * values).sum(axis=1, keepdims=True) - CAUTION * doubts
        # Where the model sees no difference at all, the commoner action wins.
        bounds += 1e-9 * (abs(values).max() or 1) * habit
        order = np.lexsort([bounds, situations.supported], axis=1)
        return order.argsort(axis=1)[:, :-1]

    def ahead(doubts_have_changed: bool) -> Array:
        if doubts_have_changed:
            doubts[:] = model.doubts(basis, habit)
        if forbidden is None:
            chosen = ranks().argmax(axis=1)[arrival]
        else:
            chosen = np.where(forbidden, -1, ranks()[arrival]).argmax(axis=1)
        values: Array = model.values(following, chosen) - CAUTION * doubts[arrival, chosen]
        if is_unknown.any() and not is_unknown.all():
            values[is_unknown] = values[~is_unknown].min()
        return values

    model.solve(ahead)
    return ranks()


def _unknown(rows: Rows, states: States, dimensions: int) -> Array:
    """The states beyond all those whose outcome the log shows. To get there counts as the worst."""
    unknown = np.zeros(len(states.points), bool)
    unknown[states.following[rows.complete & (rows.factor > 0)]] = True
    unknown[states.now[rows.complete]] = False
    if unknown.any():
        known = states.points[states.now[rows.complete]]
        near = neighbours_among(known, states.points[unknown], dimensions)
        unknown[unknown] = near.outlying(dimensions) > 3
    return unknown
