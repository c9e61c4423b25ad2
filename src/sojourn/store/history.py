"""Scores, losses and records by their row numbers, which only ever grow while a run trains."""

from typing import Any, NamedTuple

import msgspec

from sojourn.store.reader import RunReader


class Series(NamedTuple):
    table: str
    columns: str
    is_shown: str

    @property
    def as_json(self) -> str:
        """As one text: each row fetched would take the interpreter's lock from training again."""
        return f"""(
            SELECT json_group_array(json_array({self.columns})) FROM (
                SELECT * FROM {self.table}
                WHERE id > ? AND id <= ? AND (? - id) % ? = 0 AND {self.is_shown} ORDER BY id))"""


class RowRange(NamedTuple):
    """The rows numbered above `after`, up to `until`: that one and each `every`th before it."""

    series: Series
    after: int
    until: int
    every: int = 1


# `quote` keeps every digit of a float, and `+ 0` makes a number of whatever a file holds.
# JSON has no infinities, and SQLite keeps NaN as NULL.
SCORES = Series("episodes", "id, json(quote(score))", "abs(score) < 1e999 AND NOT interrupted")
LOSSES = Series("avg_loss", "epoch + 0, json(quote(avg_loss))", "abs(avg_loss) < 1e999")
RECORDS = Series("highscore_events", "epoch + 0, json(quote(score)), runtime", "abs(score) < 1e999")
SERIES = (SCORES, LOSSES, RECORDS)


def rows_in(reader: RunReader, *ranges: RowRange) -> list[list[Any]]:
    values = [n for rows in ranges for n in (rows.after, rows.until, rows.until, rows.every)]
    (texts,) = reader.query(f"SELECT {', '.join(rows.series.as_json for rows in ranges)}", *values)
    return [msgspec.json.decode(text, type=list[tuple[Any, ...]]) for text in texts]


def last_rows(reader: RunReader) -> list[int]:
    """The number of the last row in each of `SERIES`, as of one commit."""
    parts = ", ".join(f"(SELECT coalesce(max(id), 0) FROM {series.table})" for series in SERIES)
    return [max(last, 0) for last in reader.query(f"SELECT {parts}")[0]]


def episode_summary(reader: RunReader, episode: int) -> tuple[float, int] | None:
    """The score of a finished episode, and how many decisions it had."""
    rows = reader.query("SELECT score, decisions FROM episodes WHERE id = ? AND id > 0", episode)
    return rows[0] if rows else None


def decisions_made(reader: RunReader) -> int:
    """In all episodes, without a scan of the finished ones."""
    (row,) = reader.query("""
        SELECT (SELECT coalesce(sum(decisions), 0) FROM episodes WHERE id < 0) + coalesce(
            (SELECT first_frame + decisions - 1 FROM episodes WHERE id > 0 ORDER BY id DESC), 0)""")
    return int(row[0])
