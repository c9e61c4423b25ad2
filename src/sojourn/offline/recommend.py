"""The action that a run's policy takes for each row of a table, and what it is worth there."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sojourn.core.errors import InputError, warn
from sojourn.core.nested import Array, Nested, concatenate, take
from sojourn.offline.logs.frames import flattened
from sojourn.offline.logs.log import codings_of
from sojourn.offline.questions import Questions, read_questions
from sojourn.offline.report import FitReport
from sojourn.offline.tables.files import Sheet, numbered
from sojourn.offline.tables.reading import Reading
from sojourn.offline.tables.table import Table
from sojourn.policy.policy import Policy
from sojourn.policy.tree import MARGIN, TreePolicy, side_by_side
from sojourn.store.header import Header

GAIN, SUPPORT, NOTE = "expected gain", "log support", "advice note"
USUAL = "the log's usual action, as no policy was shown to be better"
UNPROVEN = "unproven: this policy was not shown to be better than the log"
_BATCH = 8192


def recommend_for_frame(
    run: Header, policy: Policy, frame: pd.DataFrame, latest: bool
) -> pd.DataFrame:
    _need_plain_policy(run)
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"table must be a DataFrame, not a {type(frame).__name__}")
    table = Table(Sheet(_flat(frame).reset_index(drop=True)), _as_for_the_log(run, Reading()))
    actions, remarks = _advise(run, policy, table, latest)
    return pd.concat([actions, remarks], axis=1).set_axis(frame.index)


def recommend_for_file(
    run: Header, policy: Policy, path: Path, reading: Reading, latest: bool
) -> Sheet:
    """The file's table as it was, with a column `recommended <key>` for each action column."""
    _need_plain_policy(run)
    keys, derivation = list(codings_of(run)[0].columns), run.origin and run.origin.derivation
    keys += [*derivation.episode, *derivation.date] if derivation else []
    wanted = [*keys, *(f"obs0.{key}" for key in keys)]
    table = Table.read(path, _as_for_the_log(run, reading), wanted)
    table.frame = frame = _flat(table.frame) if table.frame.columns.nlevels > 1 else table.frame
    if frame.empty:
        raise InputError(f"{path} has no rows below its header")
    actions, remarks = _advise(run, policy, table, latest)
    added = pd.concat([actions.add_prefix("recommended "), remarks], axis=1)
    for name in filter(table.find, added.columns):
        raise InputError(f"{path} already has a column {name!r}; rename or remove it")
    return Sheet(pd.concat([frame, added], axis=1), table.separator)


def _need_plain_policy(run: Header) -> None:
    if run.memory or len(run.roles) > 1:
        what = "a policy with memory" if run.memory else "a run of several roles"
        raise InputError(f"recommend takes each row by itself, so it cannot use {what}")


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    return numbered(flattened(frame) if frame.columns.nlevels == 2 else frame)


def _as_for_the_log(run: Header, reading: Reading) -> Reading:
    derivation = run.origin and run.origin.derivation
    kept: dict[str, Any] = derivation.reading if derivation else {}
    return replace(reading, **{k: v for k, v in kept.items() if getattr(reading, k, v) is None})


def _advise(
    run: Header, policy: Policy, table: Table, latest: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The action's columns, and those that say more about it."""
    rows, questions = table.frame.index, read_questions(run, table)
    notes, is_read = questions.faults.copy(), questions.faults == ""
    if not is_read.all():
        first = f"row {rows[is_read.argmin()]}: {notes[is_read.argmin()]}"
        if not is_read.any():
            raise InputError(first)
        warn(f"{np.count_nonzero(~is_read):,} of {len(rows):,} rows get no advice; {first}")
        notes[~is_read] = "no advice: " + notes[~is_read]

    chosen = _actions(policy, questions.obs, questions.mask, len(rows))
    actions = pd.DataFrame(codings_of(run)[1].to_columns(chosen), rows)
    if not is_read.all():
        whole = {key: "Int64" for key, column in actions.items() if column.dtype.kind in "iu"}
        actions = actions.astype(whole)[is_read].reindex(rows)
    _note_the_unseen(run, questions, notes)

    remarks = pd.DataFrame(index=rows)
    is_proven = run.fit is None or run.fit.is_better
    if isinstance(policy.actor, TreePolicy) and run.fit:
        gain, support = policy.actor.gain_and_support(questions.obs)
        is_known = is_read.copy()
        if questions.mask is not None:  # the figures are for the policy's first choice
            first_choice = _actions(policy, questions.obs, None, len(rows))
            is_known &= (side_by_side(first_choice) == side_by_side(chosen)).all(axis=1)
            notes[~is_known & (notes == "")] = "the mask forbids the action that looks best"
        notes[(support == 0) & (notes == "")] = "the log has no decision like this one"
        remarks[GAIN] = np.where(is_known & (support > 0), _rounded(gain), np.nan)
        remarks[SUPPORT] = pd.Series(support, rows).where(is_known).astype("Int64")
    if not is_proven:
        said = UNPROVEN if latest else USUAL
        notes[is_read] = [f"{said}; {note}" if note else said for note in notes[is_read]]
        outcome = "do not count on its gains" if latest else "so this is the log's usual action"
        warn(f'fit\'s verdict on its policy was "{FitReport.of(run).verdict}"; {outcome}')
    if len(remarks.columns) or notes.any():
        remarks[NOTE] = notes
    return actions, remarks


def _actions(policy: Policy, obs: Nested, mask: Array | None, rows: int) -> Nested:
    batches = (slice(start, start + _BATCH) for start in range(0, rows or 1, _BATCH))
    return concatenate([policy.batch(take(obs, part), take(mask, part)) for part in batches])


def _note_the_unseen(run: Header, questions: Questions, notes: Array) -> None:
    """A fitted policy is a guess wherever its log has never been."""
    if run.fit is None:
        return
    keys, columns = codings_of(run)[0].columns, side_by_side(questions.obs).T
    for key, (low, high), column in zip(keys, run.fit.ranges, columns, strict=False):
        margin = MARGIN * (high - low)
        outside = ((column < low - margin) | (column > high + margin)) & (questions.faults == "")
        if outside.any():
            note = f"{key!r} is outside the log's range of {low:.6g} to {high:.6g}"
            notes[outside & (notes == "")] = note
            rows = f"{outside.sum():,} of {len(notes):,} rows"
            warn(f"{note} in {rows}; the log says little about them")


def _rounded(gains: Array) -> Array:
    """To three digits, which is more than any log can vouch for."""
    distinct, positions = np.unique(gains, return_inverse=True)
    rounded: Array = np.array([float(f"{gain:.3g}") for gain in distinct])[positions]
    return rounded
