"""Whether a column that the user left out of a table predicts both the action and the outcome."""

from dataclasses import replace

import msgspec
import numpy as np

from sojourn.core.nested import Array
from sojourn.offline.logs.log import Log

_MOST_ROWS = 50_000


def with_confounders_named(log: Log) -> Log:
    """A run keeps no such column, so this is settled when the table is read."""
    if not log.left_out:
        return log
    # scikit-learn is slow to import, and most tables leave nothing out.
    from sojourn.offline.estimation.confounding import confounders
    from sojourn.offline.prepare import prepare

    rows, _ = prepare(log, np.random.default_rng(0), _MOST_ROWS)
    columns = {name: read(rows.position) for name, read in log.left_out.items()}
    outcomes = abs(log.rows.reward[rows.position]), rows.duration
    columns = {k: c for k, c in columns.items() if not any(_is_copy(c, x) for x in outcomes)}
    origin = msgspec.structs.replace(log.origin, confounders=confounders(rows, columns))
    return replace(log, origin=origin, left_out={})


def _is_copy(column: Array, outcome: Array) -> bool:
    """What only repeats an outcome is plainly no cause of it."""
    known = ~np.isnan(column)
    return (
        bool(np.allclose(abs(column[known]), outcome[known])) and len(np.unique(column[known])) > 1
    )
