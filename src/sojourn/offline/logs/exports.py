"""A run's decisions as a table on disk, and the way back from its headers, such as `act0.job`."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from sojourn.core.errors import InputError
from sojourn.oar.rules import row_problems
from sojourn.oar.signals import DURATION, SIGNALS, build_frame
from sojourn.offline.logs.columns import attempt, index_of, is_listed, read_index, split
from sojourn.offline.logs.frames import flattened, frame_of_log
from sojourn.offline.logs.log import recorded_log
from sojourn.offline.logs.options import Roles
from sojourn.offline.tables.table import Table
from sojourn.offline.tables.writing import refuse_to_write, write_table
from sojourn.store.reader import RunReader


def export_table(run: RunReader, kind: str, out: Path) -> int:
    """Write the run's decisions as "csv" or "parquet", and return how many there are."""
    if out.suffix.lower() != f".{kind}":
        raise InputError(f"{out} must end in .{kind}")
    refuse_to_write(out)
    frame = frame_of_log(recorded_log(run))
    if kind == "csv":
        frame = flattened(frame)
        text = [name for name, dtype in frame.dtypes.items() if dtype.kind == "O"]
        frame = frame.astype(dict.fromkeys(text, "category"))
    write_table(frame, out)
    return len(frame)


def read_export(table: Table, roles: Roles) -> tuple[pd.DataFrame, tuple[str, ...]] | None:
    """The OAR frame that the table spells out, if it is one, and the actions that are amounts."""
    parts = {header: header.partition(".") for header in table.frame.columns}
    headers = {
        (s.lower(), key): header
        for header, (s, _, key) in parts.items()
        if s.lower() in SIGNALS and key
    }
    episode = [h for h in parts if h not in headers.values() and h != table.find("date")]
    if not ({"act0", "rew1"} <= {s for s, _ in headers} and table.find("date") and episode):
        return None
    harmless = "category", "amount", "obs", "episode", "date", "reward", "terminated", "duration"
    if replace(roles, **dict.fromkeys(harmless, ())):  # type: ignore[arg-type]
        raise InputError("an exported log's columns say what they hold; name --action to override")

    def read(signal: str, key: str, header: str) -> pd.Series:
        if (signal, key) == DURATION:
            return table.spans(header)
        if signal == "term1":
            return table.flags(header)
        if signal in ("rew1", "rtg0"):
            return table.numbers(header).fillna(0)  # noted already
        category = is_listed(table, header, split(roles.category, table.find))
        values = table.values(header, category=category, optional=signal != "act0")
        return table.numbers(header) if values.dtype.kind == "f" and signal == "obs0" else values

    index = index_of(read_index(table, episode, ["date"]))
    columns = {label: attempt(table, read, *label, header) for label, header in headers.items()}
    frame = build_frame(columns, index)
    table.problems = table.problems or list(row_problems(frame, table.frame.index.to_numpy()))
    listed = split(roles.amount, table.find)
    return frame, tuple(key for (_, key), h in headers.items() if is_listed(table, h, listed))
