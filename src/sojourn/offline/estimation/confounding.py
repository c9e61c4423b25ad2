"""Causes of both action and outcome that the observations leave out: time, and other columns."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.stats import chi2, rankdata

from sojourn.core.nested import Array
from sojourn.offline.estimation.models import (
    MIN_SUPPORT,
    classification_tree,
    regression_tree,
    standardized,
)
from sojourn.offline.estimation.rows import Rows, distinct, group_means, members_of

FALSE_ALARMS = 0.005  # the chance that a test finds a change, or a cause, in a log that has none
_FEWEST = 40  # episodes on either side of a change, or decisions if episodes do not end
_CUTS = 40  # the dates that are tried for a change
_BINS = 8  # of a column of numbers
_MOST_LEVELS = 512


def since_last_change(rows: Rows) -> tuple[Rows, float | None]:
    """The rows since the rule or the outcomes last changed, and that date: binary segmentation.

    Episodes that end are kept whole, and dated by their start. What comes with their age is no
    change.
    """
    tested, units = rows, np.ones(rows.size, bool)
    if 2 * np.count_nonzero(rows.factor == 0) > rows.is_first.sum():
        units = rows.is_first
        start = rows.date[units][units.cumsum() - 1]
        tested = rows._replace(date=start, inputs=np.column_stack([rows.inputs, rows.date - start]))
    since, is_recent = None, np.ones(rows.size, bool)
    while (
        change := _change_in(tested.take(is_recent), tested.date[is_recent & units])
    ) is not None:
        since, is_recent = change, tested.date >= change
    return rows.take(is_recent), since


def confounders(rows: Rows, columns: Mapping[str, Array], *, at_once: bool = False) -> list[str]:
    """The columns that predict both the action and the outcome, beyond what the state does.

    Floats are numbers, with NaN for a gap. Integers from 0 name labels. With `at_once`, the outcome
    is only what follows before the next decision.
    """
    alpha, seen = FALSE_ALARMS / max(len(columns), 1), (rows.weight > 0) & ~rows.is_open
    actions = _action_residuals(rows)
    levels = {name: _levels(column) for name, column in columns.items()}
    suspects = [name for name in levels if _explains(levels[name], rows.inputs, *actions, alpha)]
    if not suspects or not seen.any():
        return []
    outcomes = _outcome_residuals(rows.take(seen), *([] if at_once else [rows.returns()[seen]]))
    return [n for n in suspects if _explains(levels[n][seen], rows.inputs[seen], *outcomes, alpha)]


def varies_by_period(rows: Rows) -> bool:
    """Whether decisions that are close in time share both their actions and their outcomes."""
    length = max(2 * MIN_SUPPORT, rows.size / _MOST_LEVELS)
    period = np.unique(rankdata(rows.date, "min") // length, return_inverse=True)[1]
    return bool(confounders(rows, {"period": period}, at_once=True))


def _change_in(rows: Rows, dates: Array) -> float | None:
    """Which of `dates` has the plainest change, by the largest score statistic (Andrews, 1993)."""
    inner = np.sort(dates)[_FEWEST : len(dates) - _FEWEST]
    if not len(inner := inner[inner > dates.min()]):
        return None
    cuts = np.unique(np.quantile(inner, np.linspace(0, 1, _CUTS), method="nearest"))

    # Late decisions show only their quick outcomes, so all are held to the same limit of time.
    seen = (rows.weight > 0) & ~rows.is_open
    if seen.any() and not seen.all():
        limit = np.quantile(rows.duration[seen], 0.9)
        seen &= (rows.duration <= limit) & (rows.follow_up >= limit)
    for part, residuals_of in [(rows, _action_residuals), (rows.take(seen), _outcome_residuals)]:
        if not part.size:
            continue
        period, (cell, residuals) = np.searchsorted(cuts, part.date, "right"), residuals_of(part)
        scores = np.column_stack(list(_squared_scores(period, len(cuts), cell, residuals)))
        best, threshold = scores.max(axis=1).argmax(), chi2.isf(FALSE_ALARMS / scores.size, 1)
        if scores.max() > threshold:
            cell, residuals = _within(cell, residuals, part.inputs, 1 * (period > best))
            if (
                max(map(np.max, _squared_scores(1 * (period > best), 1, cell, residuals)))
                > threshold
            ):
                return float(cuts[best])
    return None


def _squared_scores(period: Array, cuts: int, cell: Array, residuals: Array) -> Iterator[Array]:
    """For each cut and residual, the evidence of a shift: within each cell, and in all at once."""
    pooled = np.zeros((2, cuts, residuals.shape[1]))
    for members in members_of(cell):
        own, by_period = residuals[members], np.zeros((2, cuts + 1, residuals.shape[1]))
        np.add.at(by_period[0], period[members], own)
        np.add.at(by_period[1], period[members], own**2)
        (sums, squares), total = by_period.cumsum(axis=1)[:, :-1], by_period[1].sum(axis=0)
        before = np.bincount(period[members], minlength=cuts + 1).cumsum()[:-1, None] / len(members)
        robust = (1 - before) ** 2 * squares + before**2 * (total - squares)
        variance = np.maximum(robust, before * (1 - before) * total)
        pooled += sums, variance
        yield sums**2 / (variance + 1e-9)
    yield pooled[0] ** 2 / (pooled[1] + 1e-9)


def _action_residuals(rows: Rows) -> tuple[Array, Array]:
    cell = classification_tree(rows.inputs, rows.group)(rows.inputs)
    actions = rows.actions()
    return cell, actions - group_means(cell, actions)


def _outcome_residuals(rows: Rows, *more: Array) -> tuple[Array, Array]:
    """Of ranks, so that no one outcome decides. Each cell has one group of actions."""
    columns = np.column_stack([rows.reward, rows.duration, rows.factor == 0, *more])
    outcomes = standardized(rankdata(columns.astype(np.float32), axis=0))
    leaf = np.zeros(rows.size, np.int64)
    for members in members_of(rows.group):
        leaf[members] = regression_tree(rows.inputs[members], outcomes[members])(
            rows.inputs[members]
        )
    cell = distinct(np.column_stack([rows.group, leaf]))[1]
    return cell, outcomes - group_means(cell, outcomes)


def _within(cell: Array, residuals: Array, inputs: Array, levels: Array) -> tuple[Array, Array]:
    """Cells that also follow how `levels` go with the state.

    A tree leaves trends within its cells, and any function of the state would seem to explain them.
    """
    flags = levels[:, None] == np.argsort(-np.bincount(levels))[: 2 * _BINS]
    leaf = regression_tree(inputs, np.column_stack([levels, flags]))(inputs)
    cell = distinct(np.column_stack([cell, leaf]))[1]
    return cell, residuals - group_means(cell, residuals)


def _levels(column: Array) -> Array:
    if column.dtype.kind != "f":  # the rarest labels count as one
        by_frequency = np.argsort(np.argsort(-np.bincount(column), kind="stable"))
        return np.minimum(by_frequency[column], _MOST_LEVELS)
    known = column[np.isfinite(column)]
    edges = np.unique(known)
    if len(edges) > 2 * _BINS:
        edges = np.quantile(known, np.arange(1, _BINS) / _BINS)
    return np.where(np.isnan(column), 0, 1 + np.searchsorted(edges, column))


def _explains(levels: Array, inputs: Array, cell: Array, residuals: Array, alpha: float) -> bool:
    return _differs(levels, cell, residuals, alpha) and _differs(
        levels, *_within(cell, residuals, inputs, levels), alpha
    )


def _differs(levels: Array, cell: Array, residuals: Array, alpha: float) -> bool:
    """Whether a residual differs between levels within cells, by Cochran, Mantel and Haenszel."""
    table = np.zeros((cell.max() + 1, levels.max() + 1))
    np.add.at(table, (cell, levels), 1)
    sizes = table.sum(axis=1, keepdims=True)
    unexpected = 1 - table / sizes
    for residual in residuals.T:
        noise = np.bincount(cell, residual**2) / np.maximum(sizes[:, 0] - 1, 1)
        # A rare action that falls in a small level is no evidence, so its own square counts too.
        own = np.bincount(levels, (residual * unexpected[cell, levels]) ** 2)
        variance = np.maximum(noise @ (table * unexpected), own / 2)
        used = variance > 1e-9
        statistic = (np.bincount(levels, residual)[used] ** 2 / variance[used]).sum()
        if used.any() and chi2.sf(statistic, used.sum()) < alpha / residuals.shape[1]:
            return True
    return False
