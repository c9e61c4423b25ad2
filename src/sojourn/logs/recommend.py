"""The action that a run's policy takes for each row of a table."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sojourn.core.errors import InputError, warn
from sojourn.core.nested import Nested, concatenate, leaves, take
from sojourn.learn.policy import Policy
from sojourn.logs.flat import flattened
from sojourn.logs.log import codings_of, mask_in
from sojourn.logs.tables.files import Sheet, numbered
from sojourn.logs.tables.reading import Reading
from sojourn.logs.tables.table import Table
from sojourn.oar.rules import in_one_line
from sojourn.oar.signals import MASK_PREFIX
from sojourn.spaces.structure import branches_of
from sojourn.store.header import Header

_BATCH = 32_768


def recommend_for_frame(run: Header, policy: Policy, frame: pd.DataFrame) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"table must be a DataFrame, not a {type(frame).__name__}")
    table = Table(Sheet(_flat(frame)), Reading())
    return pd.DataFrame(_actions(run, policy, table, lambda row: f"row {row}"), frame.index)


def recommend_for_file(run: Header, policy: Policy, path: Path, reading: Reading) -> Sheet:
    """The file's table as it was, with a column `recommended <key>` for each action column."""
    keys = codings_of(run)[0].columns
    table = Table.read(path, reading, [*keys, *(f"obs0.{key}" for key in keys)])
    table.frame = frame = _flat(table.frame)
    if frame.empty:
        raise InputError(f"{path} has no rows below its header")
    actions = _actions(run, policy, table, lambda row: f"row {frame.index[row]}")
    added = {f"recommended {key}": values for key, values in actions.items()}
    for name in filter(table.find, added):
        raise InputError(f"{path} already has a column {name!r}; rename or remove it")
    return Sheet(frame.assign(**added), table.separator)


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    return numbered(flattened(frame)) if frame.columns.nlevels == 2 else frame.rename(columns=str)


def _actions(
    run: Header, policy: Policy, table: Table, name_row: Callable[[int], str]
) -> dict[str, Any]:
    obs, action = codings_of(run)

    def header(key: str) -> str | None:
        return table.find(f"obs0.{key}") or table.find(key)

    if missing := [key for key in obs.columns if not header(key)]:
        raise InputError(
            f"the policy needs the columns {', '.join(map(repr, missing[:20]))}, and the table "
            f"has only {', '.join(table.frame.columns[:30])}"
        )
    values = {}
    for key, labels in obs.columns.items():
        is_text = bool(labels and isinstance(labels[0], str))
        values[key] = (table.text if is_text else table.amounts)(str(header(key)))
    width = int(branches_of(policy.action_space).sum())
    flags = {key: header(key) for key in (f"{MASK_PREFIX}{i}]" for i in range(width))}
    mask = mask_in({key: table.flags(name) for key, name in flags.items() if name}, width)
    if mask is None and run.masked:
        warn(
            "the run's actions were masked, and the table has no mask, so some advice may be "
            f"forbidden; add the columns {MASK_PREFIX}0] to {MASK_PREFIX}{width - 1}]"
        )
    if table.problems:
        raise InputError(in_one_line(table.problems))

    states = obs.to_arrays(values, len(table.frame), name_row)
    _warn_of_the_unseen(run, list(obs.columns), states)
    batches = (slice(start, start + _BATCH) for start in range(0, len(table.frame) or 1, _BATCH))
    chosen = [policy.batch(take(states, rows), take(mask, rows)) for rows in batches]
    return action.to_columns(concatenate(chosen))


def _warn_of_the_unseen(run: Header, keys: list[str], states: Nested) -> None:
    """A fitted policy is a guess wherever its log has never been."""
    ranges = run.fit.ranges if run.fit else []
    columns = (c for leaf in leaves(states) if len(leaf) for c in leaf.reshape(len(leaf), -1).T)
    for key, (low, high), column in zip(keys, ranges, columns, strict=False):
        margin = 0.05 * (high - low)
        if count := np.count_nonzero((column < low - margin) | (column > high + margin)):
            warn(
                f"{key!r} is outside the log's range of {low:.6g} to {high:.6g} in {count:,} of "
                f"{len(column):,} rows; the log says little about them"
            )
