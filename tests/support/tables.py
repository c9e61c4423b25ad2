"""Small flat tables for tests, and what reading one gives."""

import warnings
from pathlib import Path

import pandas as pd

from sojourn.offline.logs.source import LogSource

ROLES = {"episode": "who", "date": "when", "action": "what", "reward": "pay"}


def table(**columns):
    """One episode, unless the columns say otherwise."""
    rows = len(next(iter(columns.values())))
    return pd.DataFrame({"who": "a", "when": range(rows), "what": "x", "pay": 1} | columns)


def read(frame, time_unit=None, gamma=None, *, name="log.csv", **options):
    """The log that the saved table holds, and the warnings, in one string."""
    if name.endswith(".csv"):
        frame.to_csv(Path(name), index=False)
    elif name:
        getattr(frame, "to_excel" if name.endswith("xlsx") else "to_parquet")(name, index=False)
    with warnings.catch_warnings(record=True, action="always") as caught:
        log = LogSource.of(name or frame, time_unit, ROLES | options).log(gamma)
    return log, "\n".join(str(warning.message) for warning in caught)


def observed(log):
    return {key: list(column) for key, column in log.obs.to_columns(log.rows.obs).items()}
