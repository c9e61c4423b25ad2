"""Reading a run file, finished or not. Nothing here writes to it."""

import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from sojourn.core.errors import InputError, RunFileError, SojournError
from sojourn.core.kpis import column_name
from sojourn.core.transitions import Transitions
from sojourn.store import database, wal
from sojourn.store.candidate_chunks import chunk_codec
from sojourn.store.chunks import StoredChunk
from sojourn.store.header import ClosingCheck, Header, read_header
from sojourn.store.recorder import RECORD

T = TypeVar("T")

EPISODE_COLUMNS = {
    "id": "int64",
    "score": "float64",
    "reward": "float64",
    "discounted_return": "float64",
    "decisions": "int64",
    "duration": "float64",
    "terminated": "bool",
    "interrupted": "bool",
    "stream": "int64",
    "seconds": "float64",
}

# Reading through these types names a value that someone has edited into another kind.
_Episode = tuple[int, float, float | None, float | None, int, float, int, int, int, float]
_Metric = tuple[int, float, str, float | None]

_CHUNKS = """
    SELECT c.episode, c.first_index, c.length, e.stream, c.first_index + c.length = e.decisions,
           e.terminated, e.score,
           d.rewards, d.durations, d.discounted_rewards, d.actions, d.masks, d.observations,
           d.offsets_json
    FROM chunks AS c JOIN episodes AS e ON e.id = c.episode JOIN chunk_data AS d ON d.id = c.id
    WHERE {} ORDER BY c.episode, c.first_index"""

# Only an episode's beginning is ever dropped. Without its end, it would run into the next.
_EPISODE_WITHOUT_END = """
    SELECT e.id FROM chunks AS c JOIN episodes AS e ON e.id = c.episode
    GROUP BY c.episode
    HAVING max(c.first_index + c.length) != e.decisions OR min(c.first_index + 0) < 0
        OR typeof(e.stream) != 'integer' OR e.stream < 0
    LIMIT 1"""


class Checkpoint(NamedTuple):
    decisions: int
    score: float | None
    tensors: bytes


class Totals(NamedTuple):
    decisions: int
    episodes: int
    recorded_decisions: int
    elapsed: float  # on the environment's clock
    record: float | None
    recent_scores: list[float]  # of the last 100 episodes that ran to their end, oldest first


class RunReader:
    """Each call opens its own brief connection, so the reader never holds up a writer."""

    def __init__(self, path: Path) -> None:
        self.path = self._readable = path
        wal.refuse_if_written_elsewhere(path)
        self.version = database.identify(path)
        with self._connect() as connection:
            wal.report_missing_log(connection, path, self.version)
        if self.version < database.format_version():
            self._upgrade_a_copy()
        self._codec = chunk_codec(*self.header().spaces)

    def header(self) -> Header:
        with self._connect() as connection, self._blaming_damage():
            header = read_header(connection)
            header.spaces  # noqa: B018 (a space that cannot be built is damage too)
            return header

    def totals(self) -> Totals:
        with self._connect() as connection:
            counts = connection.execute(f"""
                SELECT coalesce(sum(decisions), 0), coalesce(sum(id > 0), 0),
                       (SELECT coalesce(sum(length), 0) FROM chunks), total(duration), ({RECORD})
                FROM episodes""").fetchone()
            recent = connection.execute(
                "SELECT score FROM games WHERE NOT interrupted ORDER BY id DESC LIMIT 100"
            ).fetchall()
        return self._checked([*counts, [score for (score,) in reversed(recent)]], Totals)

    def count_recorded(self) -> int:
        """How many decisions are on record, for those who cannot do without any."""
        ((count,),) = self.query("""
            SELECT sum(length) FROM chunks
            WHERE episode IN (SELECT id FROM episodes) AND id IN (SELECT id FROM chunk_data)""")
        if not count:
            raise InputError(
                f"{self.path} has no recorded decisions; was it trained with keep=none?"
            )
        return int(count)

    def episodes(self) -> list[tuple[Any, ...]]:
        """The finished episodes, as rows of `EPISODE_COLUMNS`."""
        rows = self.query(f"SELECT {', '.join(EPISODE_COLUMNS)} FROM episodes WHERE id > 0")
        return self._checked(rows, list[_Episode])

    def kpis(self) -> list[tuple[int, str, float | None]]:
        return self.query("SELECT episode, CAST(name AS TEXT), value + 0 FROM kpis")

    def recent_kpis(self) -> dict[str, float | None]:
        """The mean of each over the last 100 episodes, where it was a number in any of them."""
        recent = (
            "episode IN (SELECT id FROM games WHERE NOT interrupted ORDER BY id DESC LIMIT 100)"
        )
        sql = f"SELECT CAST(name AS TEXT), avg(value) FROM kpis WHERE {recent} GROUP BY 1"
        return {column_name(name): mean for name, mean in self.query(sql)}

    def share_interrupted(self) -> float:
        ((share,),) = self.query("SELECT coalesce(avg(interrupted != 0), 0) FROM games")
        return float(share)

    def closing_check(self) -> ClosingCheck | None:
        """Unless the run has gone on since."""
        closing = self.header().closing
        return closing if closing and closing.decisions == self.totals().decisions else None

    def has_terminated(self) -> bool:
        return bool(self.query("SELECT 1 FROM episodes WHERE terminated LIMIT 1"))

    def recent_rate(self) -> float | None:
        """The reward per unit of time, as the last report of the training had it."""
        sql = "SELECT value + 0 FROM metrics WHERE name = 'reward_rate' ORDER BY rowid DESC LIMIT 1"
        return next((rate for (rate,) in self.query(sql)), None)

    def metrics(self) -> list[_Metric]:
        rows = self.query("SELECT decisions, seconds, name, value FROM metrics")
        return self._checked(rows, list[_Metric])

    def checkpoint(self, name: str) -> Checkpoint | None:
        rows = self.query("SELECT decisions, score, tensors FROM checkpoints WHERE name = ?", name)
        return self._checked(rows[0], Checkpoint) if rows else None

    def checkpoint_ages(self) -> dict[str, int]:
        """The number of decisions at which each checkpoint was taken."""
        rows = self.query("SELECT name, decisions FROM checkpoints ORDER BY name DESC")
        return self._checked(dict(rows), dict[str, int])

    def episode(self, episode: int) -> Transitions:
        """What is recorded of one episode."""
        return self._decode(self.query(_CHUNKS.format("c.episode = ?"), episode))

    def transitions(self) -> Transitions:
        batches = list(self.batches(2**62)) or [self.episode(0)]
        return batches[0] if len(batches) == 1 else Transitions.concatenate(batches)

    def batches(self, size: int, *, newest: int | None = None) -> Iterator[Transitions]:
        """The recorded decisions, episode by episode, in batches of whole chunks of about `size`.

        Unfinished episodes come last, and end as truncated. With `newest`, episodes are skipped
        from the start for as long as that many decisions remain.
        """
        for (episode,) in self.query(_EPISODE_WITHOUT_END):
            raise RunFileError(
                f"{self.path} is damaged: episode {episode} does not match its recorded decisions"
            )
        place = (self._first_episode_of_newest(newest), -1)
        after_place = _CHUNKS.format("(c.episode, c.first_index) > (?, ?)")
        while True:
            with self._connect() as connection, self._blaming_damage():
                finished = _at_least(size, connection.execute(after_place, place))
                if sum(row[2] for row in finished) < size:
                    # In this same snapshot, for they are renumbered as they end.
                    if finished:
                        yield self._decode(finished)
                    unfinished = connection.execute(_CHUNKS.format("c.episode < 0"))
                    while rows := _at_least(size, unfinished):
                        yield self._decode(rows)
                    return
            place = finished[-1][:2]
            yield self._decode(finished)

    def query(self, sql: str, *values: object) -> list[Any]:
        with self._connect() as connection:
            return connection.execute(sql, values).fetchall()

    def _first_episode_of_newest(self, newest: int | None) -> int:
        if newest is not None:
            with self._connect() as connection:
                sql = "SELECT episode, length FROM chunks WHERE episode > 0 ORDER BY episode DESC"
                for episode, length in connection.execute(sql):
                    if (newest := newest - length) <= 0:
                        return int(episode)
        return 1

    def _checked(self, values: object, kind: type[T]) -> T:
        with database.explained(self.path):
            return msgspec.convert(values, kind, builtin_types=[bytes])

    def _decode(self, rows: Sequence[Any]) -> Transitions:
        with self._blaming_damage():
            return self._codec.decode(list(map(StoredChunk._make, rows)))

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        """A connection that sees one consistent state of the file."""
        with (
            database.explained(self.path),
            closing(database.connect_read_only(self._readable)) as c,
        ):
            c.execute("BEGIN")
            yield c

    @contextmanager
    def _blaming_damage(self) -> Iterator[None]:
        try:
            yield
        except RunFileError:
            raise
        except (ValueError, TypeError, KeyError, AssertionError, SojournError) as error:
            raise RunFileError(f"{self.path} is damaged: {error}") from None

    def _upgrade_a_copy(self) -> None:
        """Older formats are read through a scratch copy, because reading never changes a file."""
        self._scratch = tempfile.TemporaryDirectory(prefix="sojourn-")
        copy_path = Path(self._scratch.name, "run.db")
        with self._connect() as original, closing(sqlite3.connect(copy_path)) as copy:
            original.backup(copy)
            with self._blaming_damage():
                database.migrate(copy)
        self._readable = copy_path


def _at_least(decisions: int, chunks: Iterator[Any]) -> list[Any]:
    rows = []
    for row in chunks:
        rows.append(row)
        if (decisions := decisions - row[2]) <= 0:
            break
    return rows
