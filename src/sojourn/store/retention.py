"""The bound on recorded decisions: the oldest go first, and record-breaking episodes last."""

import math
import re
import sqlite3

from sojourn.core.errors import InputError

DEFAULT_KEEP = "512MB"

_CHUNKS_AFTER = "SELECT id, episode FROM chunks WHERE id > ? ORDER BY id"


def parse_keep(keep: object) -> float:
    """Bytes, from a number of them, a size such as "512MB" or "2GiB", "all" or "none"."""
    text = str(keep).strip().lower()
    if isinstance(keep, str) and text in ("all", "none"):
        return math.inf if text == "all" else 0
    if not (match := re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?|\.\d+) ?(?:([kmgt])(i?))?b?", text)):
        raise InputError(f'keep must be a size such as "512MB", or "all" or "none", not {keep!r}')
    number, prefix, binary = match.groups()
    return float(number) * float(1024 if binary else 1000) ** " kmgt".index(prefix or " ")


class Retention:
    def __init__(self, connection: sqlite3.Connection, limit: float) -> None:
        self.limit = limit
        self.has_dropped = False
        self._connection = connection
        self._used: float = connection.execute("SELECT total(bytes) FROM chunks").fetchone()[0]
        self.records = {
            epoch for (epoch,) in connection.execute("SELECT epoch FROM highscore_events")
        }
        self._spared_until = 0  # chunks up to this id belong to records, and need no new look

    def admit(self, size: int) -> None:
        """Count `size` new bytes, and drop old decisions until the total fits."""
        self._used += size
        execute = self._connection.execute
        # Recording nothing from now on is no reason to delete what a resumed run holds.
        while self._used > self.limit > 0:
            oldest = self._oldest_ordinary() or execute(_CHUNKS_AFTER, [0]).fetchone()
            if oldest is None:  # someone else has deleted them
                self._used = 0
                return
            chunk, episode = oldest
            # An episode may never end, so one that is under way loses only its beginning.
            where, key = ("episode = ?", [episode]) if episode > 0 else ("id = ?", [chunk])
            (freed,) = execute(f"SELECT total(bytes) FROM chunks WHERE {where}", key).fetchone()
            self._used -= freed
            execute(
                f"DELETE FROM chunk_data WHERE id IN (SELECT id FROM chunks WHERE {where})", key
            )
            execute(f"DELETE FROM chunks WHERE {where}", key)
            self.has_dropped = True

    def _oldest_ordinary(self) -> tuple[int, int] | None:
        for chunk, episode in self._connection.execute(_CHUNKS_AFTER, [self._spared_until]):
            if episode not in self.records:
                return chunk, episode
            self._spared_until = chunk
        return None
