"""A policy that departs from the usual action only where the log's counts allow.

As in safe policy improvement (Laroche et al., 2019), a departure needs support in the log. Where
that is thin, the policy must not visit the state far more often than the log did, or it could not
be judged.
"""

import numpy as np

from sojourn.core.nested import Array
from sojourn.offline.estimation.action_values import Basis, iterate_values
from sojourn.offline.estimation.behaviour import Behaviour
from sojourn.offline.estimation.evaluation import agreement, cells_for
from sojourn.offline.estimation.models import FEW_ROWS, MIN_SUPPORT
from sojourn.offline.estimation.rows import Rows
from sojourn.offline.estimation.values import AtStates, Chain

CAUTION = 1  # standard errors by which an advantage is lowered
OVERRUN = 6  # times the log's visits, from which a policy has left the log behind
_MOST_RETREATS, _MOST_REPAIRS = 3, 30


def improve(rows: Rows, weight: Array, basis: Basis, behaviour: Behaviour, usual: Array) -> Array:
    """A group for each row. Only the rows of some `weight` lend their outcomes."""
    kind, state = _kinds(rows.group, usual), basis.state.now
    counts = np.bincount(kind[weight > 0], minlength=rows.allowed.shape[1] + 1)
    options = np.zeros((len(basis.functions), len(counts)), bool)
    options[:, 0] = True
    for group in np.flatnonzero(counts[1:-1] >= MIN_SUPPORT).tolist():
        asked = np.flatnonzero(usual != group)
        options[state[asked[behaviour.supports(group, asked)]], group + 1] = True
    # A departure whose outcome lies beyond the export is taken to go on as badly as any did.
    feared = (rows.is_open & (kind > 0)) * rows.factor * rows.returns().min(initial=0)
    cautious = rows._replace(reward=rows.reward + feared)
    for _ in range(_MOST_RETREATS):
        best, values = iterate_values(cautious, weight, basis, kind, options, CAUTION)
        policy = behaviour.if_allowed(np.where(best[state] > 0, best[state] - 1, usual))
        agrees = agreement(rows, behaviour, policy) * (weight > 0)
        cells = cells_for(rows, agrees, values)
        old, new = (Chain(cells, w, rows.onward).visits(rows.is_start) for w in (weight, agrees))
        is_thin = np.bincount(cells.now, agrees > 0, len(new)) < FEW_ROWS
        is_overrun = (is_thin & (new > OVERRUN * old))[cells.now] & (policy != usual)
        if not is_overrun.any():
            break
        options[state[is_overrun], 1:] = False
    return np.where(is_overrun, usual, policy)


def values_of(rows: Rows, weight: Array, basis: Basis, usual: Array, policy: Array) -> AtStates:
    """A model of the values under `policy`."""
    chosen = np.zeros(len(basis.functions), np.int64)
    chosen[basis.state.now] = _kinds(policy, usual)
    options = chosen[:, None] == np.arange(rows.allowed.shape[1] + 1)
    return iterate_values(rows, weight, basis, _kinds(rows.group, usual), options)[1]


def logged_values(rows: Rows, weight: Array, basis: Basis) -> AtStates:
    """A model of the values under the log's own behaviour."""
    one_kind = np.ones((len(basis.functions), 1), bool)
    return iterate_values(rows, weight, basis, np.zeros(rows.size, np.int64), one_kind)[1]


def usual_policy(rows: Rows, behaviour: Behaviour, logged: AtStates) -> Array:
    """The commonest action, unless always to take it would leave the log behind, at a loss.

    An engine is kept in most months at any wear, and yet every engine is replaced in time. So where
    the commonest action would pile up visits, the next commonest takes its place.
    """
    policy, groups = behaviour.usual, np.arange(rows.allowed.shape[1] - 1)
    others = behaviour.propensity[:, :-1] * (groups != policy[:, None])
    runner_up = np.where(others.any(axis=1), others.argmax(axis=1), policy)
    cells = cells_for(rows, rows.weight, logged, np.sqrt(rows.size))
    logged_share, worths = np.bincount(cells.now)[cells.now] / rows.size, []
    for _ in range(_MOST_REPAIRS):
        chain = Chain(cells, agreement(rows, behaviour, policy), rows.onward)
        worths.append(chain.values(rows.reward).now[rows.is_start].mean())
        visits = chain.visits(rows.is_start)
        is_overrun = visits[cells.now] > OVERRUN * logged_share * visits.sum()
        if not (is_overrun & (policy != runner_up)).any():
            break
        policy = np.where(is_overrun, runner_up, policy)
    # What the log earned, without a model: for each episode, or in the long run if they do not end.
    earned = rows.weight @ rows.reward / max(rows.weight @ (1 - rows.onward), 1e-300)
    is_loss = worths[0] < min(worths[-1], earned)
    return policy if is_loss else behaviour.usual


def _kinds(groups: Array, usual: Array) -> Array:
    return np.where(groups == usual, 0, groups + 1)
