"""Where a fitted policy does something else than the log usually did, in a few lines."""

from copy import copy

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor

from sojourn.core.nested import Array, Nested, take
from sojourn.core.text import format_number
from sojourn.offline.estimation.rows import Rows
from sojourn.offline.logs.coding import Coding
from sojourn.offline.logs.log import Log
from sojourn.offline.report import Departure
from sojourn.policy.tree import TreePolicy, side_by_side

_MOST_GROUPS, _MOST_ROWS = 12, 20_000


def find_departures(log: Log, studied: Rows, policy: TreePolicy) -> tuple[Departure, ...]:
    """A small tree groups the logged decisions by what changes. The largest groups come first."""
    drawn = np.random.default_rng(0).permutation(studied.position)[:_MOST_ROWS]
    rows, as_usual = log.rows[np.sort(drawn)], copy(policy)
    as_usual.keep_to_the_usual()
    usual, advised = (each.greedy(rows.obs, rows.mask) for each in (as_usual, policy))
    departs = (side_by_side(usual) != side_by_side(advised)).any(axis=1)
    if not departs.any():
        return ()

    features = policy.prospects.metric.features
    inputs = features(side_by_side(rows.obs))
    changes = [_as_numbers(policy, actions) * departs[:, None] for actions in (usual, advised)]
    grouping = DecisionTreeRegressor(
        max_leaf_nodes=_MOST_GROUPS, min_samples_leaf=0.005, random_state=0
    ).fit(inputs, np.column_stack([2 * departs, *changes]))
    group, (gain, support) = grouping.apply(inputs), policy.gain_and_support(rows.obs)
    observed = list(log.obs.to_columns(rows.obs).items())

    def departure(members: Array) -> Departure:
        splits = grouping.tree_.feature[grouping.decision_path(inputs[members][:1]).indices[:-1]]
        columns = [observed[column] for column in np.unique(features.column[splits])]
        changed = members & departs
        return Departure(
            where=tuple(_condition(name, pd.Series(values), members) for name, values in columns),
            usual=_typical(log.action, take(usual, changed)),
            advised=_typical(log.action, take(advised, changed)),
            share=float(changed.mean()),
            consistency=float(departs[members].mean()),
            gain=float(np.nan_to_num(gain[changed]).mean()),
            support=int(np.median(support[changed])),
        )

    found = (departure(group == number) for number in np.unique(group[departs]))
    return tuple(sorted(found, key=lambda each: -each.share))


def _as_numbers(policy: TreePolicy, actions: Nested) -> Array:
    choices, controls = policy.codec.encode(actions)
    flags = [column[:, None] == np.unique(column) for column in choices.T]
    return np.column_stack([*flags, 3 * controls])  # a third of a control's radius weighs as a flag


def _condition(name: str, column: pd.Series, members: Array) -> str:
    inside = column[members]
    if column.dtype != "category":
        low, high = (format_number(end) for end in (inside.min(), inside.max()))
        return f"{name} is {low}" + f" to {high}" * (low != high)
    present = inside.unique().tolist()
    absent = [label for label in column.unique() if label not in present]
    negation, labels = ("not ", absent) if 0 < len(absent) < len(present) else ("", present)
    shown = " or ".join(str(label) or "empty" for label in labels[:6])
    return f"{name} is {negation}{shown}{' ...' * (len(labels) > 6)}"


def _typical(coding: Coding, actions: Nested) -> str:
    parts = {}
    for key, values in coding.to_columns(actions).items():
        column = pd.Series(values)
        is_amount = column.dtype.kind == "f"
        parts[key] = (
            f"about {format_number(column.median())}" if is_amount else str(column.mode()[0])
        )
    return ", ".join(f"{key} {text}" if len(parts) > 1 else text for key, text in parts.items())
