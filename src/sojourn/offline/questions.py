"""The rows of a table that ask for advice, read and derived as a run's own log was."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from sojourn.core.errors import InputError, warn
from sojourn.core.nested import Array, Nested
from sojourn.oar.dates import EpisodeDates
from sojourn.oar.rules import shown
from sojourn.oar.signals import MASK_PREFIX
from sojourn.offline.logs import observations
from sojourn.offline.logs.coding import Coding
from sojourn.offline.logs.columns import index_of
from sojourn.offline.logs.log import codings_of, mask_in
from sojourn.offline.tables.table import Table
from sojourn.spaces.structure import branches_of
from sojourn.store.header import Derivation, Header


class Questions(NamedTuple):
    """A row that cannot be read has a fault, and valid values that mean nothing."""

    obs: Nested
    mask: Array | None
    faults: Array  # for each row what is wrong with it, or ""


def read_questions(run: Header, table: Table) -> Questions:
    obs, action = codings_of(run)
    derivation = (run.origin and run.origin.derivation) or Derivation(episode=[], date=[])
    values = _observed(table, obs, list(action.columns), derivation)
    mask = _mask(table, run)
    states, faults = obs.to_arrays_and_faults(values, len(table.frame))

    notes = np.full(len(table.frame), "", object)
    for wrong, name, rule in [*table.faults, *faults]:
        if (wrong := wrong & (notes == "")).any():
            cells = (table.text(name) if table.find(name) else values[name])[wrong]
            notes[wrong] = [f"{name!r} {rule}, but is {shown(cell)}" for cell in cells]
    if mask is not None:
        sizes = branches_of(action.space)
        closed = ~np.logical_or.reduceat(mask, sizes.cumsum() - sizes, axis=1).all(axis=1)
        notes[closed & (notes == "")], mask[closed] = "the mask allows no action", True
    return Questions(states, mask, notes)


def _observed(
    table: Table, obs: Coding, actions: list[str], derivation: Derivation
) -> dict[str, pd.Series]:
    """A derived column that the table has itself, as an export does, is taken as it is."""
    flags = set(map(observations.flag_name, derivation.stand_ins))
    history = {observations.TIME_SO_FAR, *map(observations.previous_name, actions)}
    absent = [key for key in obs.columns if not _header(table, key) and key not in flags]
    needs_history = derivation.history_unit is not None and bool(history.intersection(absent))
    index = [*derivation.episode, *derivation.date]
    if needs_history:
        absent = [key for key in absent if key not in history]
        absent += [name for name in (*index, *actions) if not table.find(name)]
    if absent:
        raise InputError(
            f"the policy needs the columns {', '.join(map(repr, absent[:20]))}, and the table "
            f"has only {', '.join(table.frame.columns[:30])}"
        )

    given = {
        key: _read(table, header, labels)
        for key, labels in obs.columns.items()
        if (header := _header(table, key))
    }
    values = given
    if needs_history or (derivation.carry_forward and all(map(table.find, index))):
        labels = obs.columns
        taken = {
            key: _read(table, key, labels[observations.previous_name(key)])
            for key in actions * needs_history
        }
        values = _derived(table, given, taken, derivation)
    marked = observations.with_gaps_marked(values, derivation.stand_ins)
    return marked | {key: given[key] for key in flags & given.keys()}


def _header(table: Table, key: str) -> str | None:
    return table.find(f"obs0.{key}") or table.find(key)


def _read(table: Table, header: str, labels: list[object] | None) -> pd.Series:
    is_text = labels and isinstance(labels[0], str)
    return table.text(header) if is_text else table.amounts(header, optional=True)


def _derived(
    table: Table, given: dict[str, pd.Series], taken: dict[str, pd.Series], derivation: Derivation
) -> dict[str, pd.Series]:
    """With the history of `taken`, if there is any. A row without an action is no decision."""
    index = {f"level {i}": table.names(name) for i, name in enumerate(derivation.episode)}
    index["date"] = table.dates(derivation.date)
    placed = np.logical_and.reduce([level.notna() for level in index.values()])
    rows = table.frame.index[placed][:: -1 if table.reading.newest_first else 1]

    def in_order(columns: dict[str, pd.Series]) -> dict[str, pd.Series]:
        return {key: column.loc[rows] for key, column in columns.items()}

    if not len(rows):
        raise InputError(next(iter(table.problems), "the table has no rows"))
    index, derived = in_order(index), in_order(given)
    dates = EpisodeDates(index_of(index))
    if derivation.carry_forward:
        derived = {key: observations.carried_forward(c, dates) for key, c in derived.items()}
    if taken and derivation.history_unit is not None:
        events = table.text(next(iter(taken))).loc[rows]
        is_choice = _among(events, derivation.choices) if derivation.choices else events != ""
        unit = derivation.history_unit
        history = observations.history(in_order(taken), is_choice.to_numpy(bool), dates, unit)
        derived = history | derived
    return {key: column.reindex(table.frame.index) for key, column in derived.items()}


def _among(events: pd.Series, choices: Iterable[str]) -> pd.Series:
    spelled = {choice.casefold().removesuffix(".0") for choice in choices}
    return events.str.casefold().str.removesuffix(".0").isin(spelled)


def _mask(table: Table, run: Header) -> Array | None:
    width = int(branches_of(run.spaces[1]).sum())
    headers = {key: _header(table, key) for key in (f"{MASK_PREFIX}{i}]" for i in range(width))}
    mask = mask_in({key: table.flags(name) for key, name in headers.items() if name}, width)
    if mask is None and run.masked:
        warn(
            "the run's actions were masked, and the table has no mask, so some advice may be "
            f"forbidden; add the columns {MASK_PREFIX}0] to {MASK_PREFIX}{width - 1}]"
        )
    return mask
