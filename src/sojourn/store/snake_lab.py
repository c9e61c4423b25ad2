"""Reading the tables of an AI Snake Lab database."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from sojourn.core.errors import InputError
from sojourn.store import database

_TABLES = {"games", "frames", "highscore_events", "avg_loss", "game_score"}


class Game(NamedTuple):
    id: int
    score: float
    total_frames: int
    frames: list[Any]  # (frame_index, state, action, reward, next_state, done)


def is_database(path: Path) -> bool:
    """Whether `path` is an SQLite file of any kind."""
    try:
        with closing(database.connect_read_only(path, glance=True)) as connection:
            return bool(connection.execute("PRAGMA page_count").fetchone()[0])
    except sqlite3.Error as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_CORRUPT


class SnakeLabDatabase:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._connect() as connection:
            (application,) = connection.execute("PRAGMA application_id").fetchone()
            tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            missing = _TABLES - {name for (name,) in tables}
        if application == database.APPLICATION_ID:
            raise InputError(f"{path} is a Sojourn run file already, and needs no import")
        if missing:
            lacking = ", ".join(sorted(missing))
            raise InputError(
                f"{path} is not an AI Snake Lab database: it lacks the tables {lacking}"
            )

    def games(self) -> Iterator[Game]:
        """Every game that has a row in `games` or, failing that, in `game_score`."""
        frames_of = """
            SELECT frame_index, state, action, reward, next_state, done
            FROM frames WHERE game_id = ? ORDER BY frame_index"""
        with self._connect() as connection:
            games = connection.execute("SELECT id, score, total_frames FROM games ORDER BY id")
            scores = connection.execute("SELECT epoch, score, 0 FROM game_score ORDER BY epoch")
            for game in games.fetchall() or scores.fetchall():
                yield Game._make([*game, connection.execute(frames_of, game[:1]).fetchall()])

    def frame_count(self) -> int:
        with self._connect() as connection:
            return int(connection.execute("SELECT count(*) FROM frames").fetchone()[0])

    def scores(self) -> list[tuple[Any, Any]]:
        """The (epoch, score) rows of `game_score`."""
        with self._connect() as connection:
            return connection.execute("SELECT epoch, score FROM game_score").fetchall()

    def history(self) -> tuple[list[Any], list[Any]]:
        """The rows of `highscore_events` and of `avg_loss`, without their ids."""
        with self._connect() as connection:
            records = connection.execute(
                "SELECT epoch, score, runtime FROM highscore_events ORDER BY id"
            )
            losses = connection.execute("SELECT epoch, avg_loss FROM avg_loss ORDER BY id")
            return records.fetchall(), losses.fetchall()

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        with (
            database.explained(self._path),
            closing(database.connect_read_only(self._path, glance=True)) as connection,
        ):
            yield connection
