"""From each format of the run file to the next. Each step runs inside one transaction."""

import sqlite3
from collections.abc import Callable

import msgspec

from sojourn.store.header import write_header


def _to_format_2(connection: sqlite3.Connection) -> None:
    """The untyped `notes` become `options`, `origin` and `fit`, episodes get KPIs, and
    observations may vary in size.
    """
    rows = connection.execute("SELECT key, value FROM run WHERE key IN ('notes', 'gamma')")
    header = {key: msgspec.json.decode(value) for key, value in rows}
    notes = msgspec.convert(header.get("notes", {}), dict)
    options = {name: notes.get(name) for name in ("decisions", "seconds", "envs", "keep")}
    options["gamma"] = header.get("gamma") if notes.get("gamma_given") else None
    fit = notes.get("report") and {"report": notes["report"], "ranges": notes.get("ranges", [])}
    write_header(connection, options=options, origin=notes.get("origin"), fit=fit)
    masked = "SELECT EXISTS (SELECT 1 FROM chunk_data WHERE instr(masks, x'00'))"
    write_header(connection, masked=bool(connection.execute(masked).fetchone()[0]))
    connection.execute(
        "CREATE TABLE kpis (episode INTEGER NOT NULL, name TEXT NOT NULL, value REAL, "
        "PRIMARY KEY (episode, name)) WITHOUT ROWID"
    )
    connection.execute("ALTER TABLE chunk_data ADD COLUMN offsets_json TEXT")
    connection.execute("DELETE FROM run WHERE key = 'notes'")


# The first takes a file from format 1 to 2, and so on.
MIGRATIONS: list[Callable[[sqlite3.Connection], None]] = [_to_format_2]
