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
    Valuation,
    agreement,
    cells_for,
    effective_count,
    evaluate,
    robustness_value,
)
from sojourn.offline.estimation.improvement import improve, logged_values, usual_policy, values_of
from sojourn.offline.estimation.policy_tree import Leaves, grow_tree, label_counts, prospects_of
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
    unseen: float  # the chance that its episode goes on into what the log does not show
    robustness: float  # how strong a hidden cause would have to be to undo the gain
    columns: list[int]  # of the state, which the policy looks at
    share_without_choice: float  # of the decisions, at which the log shows one action only


class Design(NamedTuple):
    """How a log is put as rows."""

    labels: dict[int, Array]  # the values of each column that only names things
    features: Features
    groups: ActionGroups
    since: float | None = None  # the date of the log's last change, if it has one


class _Learned(NamedTuple):
    """What judging needs of learning. The models of values know only the training rows."""

    behaviour: Behaviour
    basis: Basis
    leaves: Leaves
    new: AtStates
    usual: AtStates
    logged: AtStates


def fit_policy(
    actor: TreePolicy,
    rows: Rows,
    design: Design,
    rng: np.random.Generator,
    show: Callable[[float, str], None],
) -> Findings:
    """Give `actor` its tree, and judge it."""
    kept = relevant_features(rows)
    rows, design = rows.with_features(kept), design._replace(features=design.features.only(kept))
    held_out = _hold_out(rows, rng)
    show(0.3, "learning a policy")
    learned = _learn(actor, rows, rows.weight * ~held_out, design)
    behaviour, leaves = learned.behaviour, learned.leaves

    show(0.7, "judging it on other episodes")
    choices, controls = _actions(actor, rows, leaves.tree.outputs)
    usual = design.groups(*_actions(actor, rows, leaves.tree.usual_outputs))
    judged = _judge(rows, held_out, learned, design.groups(choices, controls), usual)
    (of_new, of_usual, of_log), values = zip(*judged, strict=True)
    of_new = of_new.allowing_for((rows.controls - controls) / design.groups.spread)
    least, most = rows.value_bounds()
    by_row = tuple(each.now.clip(least, most) for each in values)
    actor.prospects = prospects_of(leaves, rows, design.features, behaviour, by_row)

    bootstrap = Bootstrap(rows, held_out, of_log.errors[rows.weight > 0], rng)
    new, logged = (_within(bootstrap.interval(each), least, most) for each in (of_new, of_log))
    difference = of_new.minus(of_log)
    gain = _within(bootstrap.interval(difference), least - logged.high, most - logged.low)
    return Findings(
        new=new,
        logged=logged,
        gain=gain._replace(mean=float(np.clip(new.mean - logged.mean, gain.low, gain.high))),
        gain_over_usual=bootstrap.interval(of_new.minus(of_usual)),
        episodes=len(np.unique(rows.episode[held_out])),
        departs=bool((leaves.advised != leaves.usual).any()),
        repeats_log=np.array_equal(choices, rows.choices) and np.allclose(controls, rows.controls),
        evidence=effective_count(difference.weights),
        decisions=float(of_new.weights.sum()),
        unseen=float(of_new.unseen.sum()),
        robustness=robustness_value(difference, gain.mean, held_out),
        columns=np.unique(design.features.column[leaves.features]).tolist(),
        share_without_choice=float((behaviour.propensity.max(axis=1) == 1).mean()),
    )


def _hold_out(rows: Rows, rng: np.random.Generator) -> Array:
    """Half of the episodes at random, and so that each half has starts and outcomes."""
    episode = rows.is_first.cumsum() - 1
    has_start, has_outcome = (np.bincount(episode, x) > 0 for x in (rows.is_start, rows.weight))
    if has_outcome.sum() < 2:
        raise InputError("the log is too thin to hold an episode out: one has all its decisions")
    is_held_out = np.zeros(len(has_start), bool)
    is_held_out[np.lexsort([rng.random(len(has_start)), ~has_start, ~has_outcome])[::2]] = True
    held_out: Array = is_held_out[episode]
    return held_out


def _learn(actor: TreePolicy, rows: Rows, training: Array, design: Design) -> _Learned:
    features, groups, branches = design.features, design.groups, actor.codec.branches
    behaviour = Behaviour(rows, groups, features)
    basis = Basis.of(rows, [behaviour.partition, value_tree(rows, training)[0]])
    logged = logged_values(rows, training, basis)
    usual = usual_policy(rows, behaviour, logged)
    advised = improve(rows, training, basis, behaviour, usual)
    new, as_usual = (values_of(rows, training, basis, usual, each) for each in (advised, usual))
    detail = np.column_stack([logged.now, new.now - logged.now])
    leaves = grow_tree(rows, features, behaviour, groups, branches, (usual, advised), detail)
    actor.tree = leaves.tree
    actor.labels = label_counts(rows, design.labels, behaviour, groups, branches)
    return _Learned(behaviour, basis, leaves, new, as_usual, logged)


def _judge(
    rows: Rows, held_out: Array, learned: _Learned, new: Array, usual: Array
) -> list[tuple[Valuation, AtStates]]:
    """The policies that take the groups `new` and `usual`, and then the log's own behaviour."""
    for_new, for_usual = (agreement(rows, learned.behaviour, each) for each in (new, usual))
    # Cells of like value and propensity are free of confounding (Rosenbaum and Rubin, 1983).
    propensity = regress(learned.basis, rows.weight * ~held_out, 1.0 * (rows.group == new))
    scores = AtStates._make(map(np.column_stack, zip(learned.new, propensity, strict=True)))
    fine = cells_for(rows, for_new * held_out, scores)
    coarse = cells_for(rows, rows.weight * held_out, learned.logged, np.sqrt(rows.size))
    return [
        evaluate(rows, held_out, for_new, learned.new, fine),
        evaluate(rows, held_out, for_usual, learned.usual, fine),
        evaluate(rows, held_out, rows.weight, learned.logged, coarse),
    ]


def _actions(actor: TreePolicy, rows: Rows, outputs: Array) -> tuple[Array, Array]:
    """The choices and the controls that the actor would take with these `outputs` in its leaves."""
    tree, codec = actor.tree._replace(outputs=outputs), actor.codec
    batches = np.array_split(rows.state, rows.size // _BATCH + 1)
    scores = np.concatenate([tree.outputs_for(states, actor.labels) for states in batches])
    return codec.encode(codec.best_actions(scores, rows.mask))


def _within(estimate: Estimate, least: float, most: float) -> Estimate:
    return Estimate._make(np.clip(estimate, least, most).tolist())
