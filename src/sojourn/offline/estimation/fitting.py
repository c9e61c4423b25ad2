"""From logged decisions to a policy and its worth: learn on some episodes, judge on the others.

The policy that is handed out is the very one that was judged, so its intervals need no allowance
for the search that found it (Thomas et al., 2015).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.estimate import Estimate
from sojourn.core.nested import Array
from sojourn.offline.estimation.action_groups import ActionGroups
from sojourn.offline.estimation.action_values import Basis, regress
from sojourn.offline.estimation.behaviour import Behaviour
from sojourn.offline.estimation.evaluation import (
    Bootstrap,
    agreement,
    cells_for,
    effective_count,
    evaluate,
    robustness_value,
)
from sojourn.offline.estimation.improvement import improve, logged_values, usual_policy, values_of
from sojourn.offline.estimation.policy_tree import grow_tree, label_counts, prospects_of
from sojourn.offline.estimation.rows import Rows
from sojourn.offline.estimation.selection import relevant_features
from sojourn.offline.estimation.values import AtStates, value_tree
from sojourn.policy.state_features import Features
from sojourn.policy.tree import TreePolicy

_BATCH = 8192


class Findings(NamedTuple):
    """The estimates are discounted returns from an episode's start."""

    new: Estimate
    logged: Estimate
    gain: Estimate  # over the logged behaviour
    gain_over_usual: Estimate
    episodes: int  # held out
    departs: bool  # from the usual action
    repeats_log: bool  # it takes the very action of every logged decision
    evidence: float  # about how many decisions show what the policy does more of than the log
    decisions: float  # that it makes in an episode, discounted
    unseen: float  # the share of them whose outcome the log does not show
    robustness: float  # how strong a hidden cause would have to be to undo the gain
    columns: list[int]  # of the state, which the policy looks at
    share_without_choice: float  # of the decisions, at which the log shows one action only


class Design(NamedTuple):
    """How a log is put as rows."""

    is_label: Array
    features: Features
    groups: ActionGroups
    since: float | None = None  # the date of the log's last change, if it has one


def fit_policy(
    actor: TreePolicy,
    rows: Rows,
    design: Design,
    rng: np.random.Generator,
    show: Callable[[float, str], None],
) -> Findings:
    """Give `actor` its tree, and judge it."""
    kept, groups = relevant_features(rows), design.groups
    rows, features = rows.with_features(kept), design.features.only(kept)
    held_out, branches = _hold_out(rows, rng), actor.codec.branches
    show(0.3, "learning a policy")
    training, behaviour = rows.weight * ~held_out, Behaviour(rows, groups, features)
    basis = Basis.of(rows, [behaviour.partition, value_tree(rows, training)[0]])
    model = logged_values(rows, training, basis)
    usual = usual_policy(rows, behaviour, model)
    advised = improve(rows, training, basis, behaviour, usual)
    values = values_of(rows, training, basis, usual, advised)
    usual_values = values_of(rows, training, basis, usual, usual)
    detail = np.column_stack([model.now, values.now - model.now])
    leaves = grow_tree(rows, features, behaviour, groups, branches, (usual, advised), detail)
    actor.tree, actor.labels = (
        leaves.tree,
        label_counts(rows, design.is_label, behaviour, groups, branches),
    )

    show(0.7, "judging it on other episodes")
    choices, controls = _actions(actor, rows, leaves.tree.outputs)
    new, usual = (
        groups(choices, controls),
        groups(*_actions(actor, rows, leaves.tree.usual_outputs)),
    )
    for_new, for_usual = (agreement(rows, behaviour, policy) for policy in (new, usual))
    # Cells of like value and propensity are free of confounding (Rosenbaum and Rubin, 1983).
    propensity = regress(basis, training, 1.0 * (rows.group == new))
    scores = AtStates._make(map(np.column_stack, zip(values, propensity, strict=True)))
    cells = cells_for(rows, for_new * held_out, scores)
    coarse = cells_for(rows, rows.weight * held_out, model, np.sqrt(rows.size))
    plans = (for_new, values, cells), (for_usual, usual_values, cells), (rows.weight, model, coarse)
    (of_new, of_usual, of_log), corrected = zip(
        *(evaluate(rows, held_out, *plan) for plan in plans), strict=True
    )
    of_new = of_new.allowing_for((rows.controls - controls) / groups.spread)
    bounds = rows.value_bounds()
    by_row = tuple(each.now.clip(*bounds) for each in corrected)
    actor.prospects = prospects_of(leaves, rows, features, behaviour, by_row)

    bootstrap = Bootstrap(rows, held_out, of_log.errors[rows.weight > 0], rng)
    worth, logged = (_within(bootstrap.interval(each), *bounds) for each in (of_new, of_log))
    difference = of_new.minus(of_log)
    gain = _within(bootstrap.interval(difference), bounds[0] - logged.high, bounds[1] - logged.low)
    return Findings(
        new=worth,
        logged=logged,
        gain=gain._replace(mean=float(np.clip(worth.mean - logged.mean, gain.low, gain.high))),
        gain_over_usual=bootstrap.interval(of_new.minus(of_usual)),
        episodes=len(np.unique(rows.episode[held_out])),
        departs=bool((leaves.advised != leaves.usual).any()),
        repeats_log=np.array_equal(choices, rows.choices) and np.allclose(controls, rows.controls),
        evidence=effective_count(difference.weights),
        decisions=float(of_new.weights.sum()),
        unseen=float(of_new.unseen.sum()),
        robustness=robustness_value(difference, gain.mean, held_out),
        columns=np.unique(features.column[leaves.features]).tolist(),
        share_without_choice=float((behaviour.propensity.max(axis=1) > 0.999).mean()),
    )


def _hold_out(rows: Rows, rng: np.random.Generator) -> Array:
    """Half of the episodes that show an outcome, and half of the others, drawn at random."""
    episode = rows.is_first.cumsum() - 1
    usable = np.bincount(episode, rows.weight * (1 + rows.is_start * rows.size))
    if np.count_nonzero(usable) < 2:
        raise InputError("the log is too thin to hold an episode out: one has all its decisions")
    is_held_out = np.zeros(len(usable), bool)
    is_held_out[np.lexsort([rng.random(len(usable)), usable <= rows.size, usable == 0])[::2]] = True
    held_out: Array = is_held_out[episode]
    return held_out


def _actions(actor: TreePolicy, rows: Rows, outputs: Array) -> tuple[Array, Array]:
    """The choices and the controls that the actor would take with these `outputs` in its leaves."""
    tree, codec = actor.tree._replace(outputs=outputs), actor.codec
    batches = np.array_split(rows.state, rows.size // _BATCH + 1)
    scores = np.concatenate([tree.outputs_for(states, actor.labels) for states in batches])
    return codec.encode(codec.best_actions(scores, rows.mask))


def _within(estimate: Estimate, least: float, most: float) -> Estimate:
    return Estimate._make(np.clip(estimate, least, most).tolist())
