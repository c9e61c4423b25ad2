"""Turns a flow of decisions into rows: episodes, their chunks, records and losses."""

import math
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from sojourn.core.episodes import EpisodeKpis, EpisodeTotals
from sojourn.core.kpis import Kpis
from sojourn.core.nested import Array
from sojourn.core.text import format_runtime
from sojourn.core.transitions import Transitions
from sojourn.store.candidate_chunks import chunk_codec
from sojourn.store.header import Header
from sojourn.store.retention import Retention

_ROW_OVERHEAD = 64  # bytes that SQLite spends on a chunk beside its payload, roughly
_UNFINISHED_FRAMES = 1 << 40  # the span of frame ids that each unfinished episode may use

# The highest score. Either table will do, if a user has emptied the other.
RECORD = """
    SELECT max(score) FROM (
        SELECT score FROM highscore_events UNION ALL SELECT score FROM games WHERE NOT interrupted)
    WHERE typeof(score) = 'real'"""


class Recorder:
    """Appends to a run through `connection`. The caller holds the transaction."""

    def __init__(self, connection: sqlite3.Connection, header: Header, keep: float) -> None:
        self._connection = connection
        self._codec = chunk_codec(*header.spaces)
        self._totals, self._kpis = EpisodeTotals(header.gamma), EpisodeKpis()
        # A user may have deleted rows. Their numbers must not come to mean something else.
        connection.execute(
            "DELETE FROM chunks WHERE episode < 0 AND episode NOT IN (SELECT id FROM episodes)"
        )
        self.retention = Retention(connection, keep)
        self._episodes = max(self._highest("id", "episodes"), self._highest("episode", "chunks"))
        self._frames = self._highest("first_frame + decisions - 1", "episodes")
        self._last_chunk = max(self._highest("id", "chunks"), self._highest("id", "chunk_data"))
        (record,) = connection.execute(RECORD).fetchone()
        self._record = -math.inf if record is None else record
        self._losses: list[float] = []
        left_open = connection.execute("SELECT -1 - id FROM episodes WHERE id < 0 ORDER BY id DESC")
        self.interrupt([stream for (stream,) in left_open])  # an earlier sitting's cannot go on

    def append(
        self, batch: Transitions, seconds: Array, losses: Sequence[tuple[int, float]]
    ) -> None:
        """Add `batch`. `seconds` is each row's training time; a loss comes before its row."""
        end_rows = np.flatnonzero(batch.ended)
        ids = np.arange(len(end_rows)) + self._episodes + 1
        lengths_before = {int(e["stream"]): int(e["decisions"]) for e in self._totals.unfinished()}
        finished = self._totals.add(batch)

        self._connection.executemany(
            "UPDATE chunks SET episode = ? WHERE episode = ?",
            [
                (int(ids[first]), _unfinished_id(int(stream)))
                for stream, first in zip(*np.unique(finished["stream"], True), strict=True)
                if stream in lengths_before
            ],
        )
        kpis = self._kpis.add(batch)
        by_episode = [kpis.get(row, {}) for row in end_rows.tolist()] if kpis else []
        self.append_totals(finished, by_episode, seconds[end_rows])

        unfinished = self._totals.unfinished()
        provisional = _unfinished_id(unfinished["stream"])
        self._connection.execute("DELETE FROM episodes WHERE id < 0")
        now = np.full(len(unfinished), seconds[-1])
        self._insert_episodes(provisional, unfinished, provisional * _UNFINISHED_FRAMES, now)

        self._insert_losses(ids, end_rows, losses)
        if self.retention.limit:
            episode_ending_at = np.zeros(len(batch), np.int64)
            episode_ending_at[end_rows] = ids
            self._insert_chunks(batch, episode_ending_at, lengths_before)

    def append_totals(
        self,
        finished: Array,
        kpis: Sequence[Kpis],
        at: Array | float,
        are_cut: Array | bool = False,
    ) -> None:
        """Add episodes that ended `at` these training times, with the KPIs of each or of none."""
        ids, seconds = np.arange(len(finished)) + self._episodes + 1, np.full(len(finished), at)
        first_frames = self._frames + 1 + finished["decisions"].cumsum() - finished["decisions"]
        self._insert_episodes(ids, finished, first_frames, seconds, are_cut)
        self._insert_records(ids, np.where(are_cut, -np.inf, finished["score"]), seconds)
        self._insert_kpis(ids.tolist(), kpis)
        self._episodes += len(finished)
        self._frames += int(finished["decisions"].sum())

    def append_summaries(self, episodes: Iterable[tuple[float, int]]) -> None:
        for score, decisions in episodes:
            self._episodes += 1
            self._connection.execute(
                "INSERT INTO episodes VALUES (?, 0, ?, ?, NULL, NULL, ?, 1, 0, ?, 0)",
                [self._episodes, decisions, decisions, score, self._frames + 1],
            )
            self._frames += decisions

    def defer_losses(self, losses: Iterable[float]) -> None:
        self._losses += losses

    def interrupt(self, streams: list[int]) -> None:
        """Close the episodes that `streams` have under way as truncated."""
        execute = self._connection.execute
        self._totals.forget(streams)
        for stream in streams:
            provisional, kpis = _unfinished_id(stream), self._kpis.close(stream)
            row = execute("SELECT decisions FROM episodes WHERE id = ?", [provisional]).fetchone()
            if row is None:
                continue
            self._episodes += 1
            execute(
                "UPDATE chunks SET episode = ? WHERE episode = ?", [self._episodes, provisional]
            )
            execute(
                "UPDATE episodes SET id = ?, first_frame = ?, interrupted = 1 WHERE id = ?",
                [self._episodes, self._frames + 1, provisional],
            )
            self._insert_kpis([self._episodes], [kpis])
            self._frames += msgspec.convert(row[0], int)  # which names an edited value

    def _highest(self, value: str, table: str) -> int:
        sql = f"SELECT coalesce(max({value} + 0), 0) FROM {table}"
        return max(int(self._connection.execute(sql).fetchone()[0]), 0)

    def _insert_episodes(
        self,
        ids: Array,
        totals: Array,
        first_frames: Array,
        at: Array,
        are_cut: Array | bool = False,
    ) -> None:
        own = (totals[name] for name in totals.dtype.names or ())
        columns = ids, *own, np.full(len(ids), are_cut), first_frames, at
        self._connection.executemany(
            "INSERT INTO episodes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            zip(*(column.tolist() for column in columns), strict=True),
        )

    def _insert_kpis(self, episodes: list[int], kpis: Sequence[Kpis]) -> None:
        self._connection.executemany(
            "INSERT OR REPLACE INTO kpis VALUES (?, ?, ?)",
            [
                (episode, name.encode(errors="replace").decode(), value)
                for episode, own in zip(episodes, kpis, strict=False)
                for name, value in own.items()
            ],
        )

    def _insert_records(self, ids: Array, scores: Array, seconds: Array) -> None:
        best = np.maximum.accumulate(np.append(self._record, scores))
        self._record = best[-1]
        (records,) = np.nonzero(scores > best[:-1])
        self.retention.records.update(ids[records].tolist())
        self._connection.executemany(
            "INSERT INTO highscore_events (epoch, score, runtime) VALUES (?, ?, ?)",
            [(int(ids[i]), float(scores[i]), format_runtime(seconds[i])) for i in records],
        )

    def _insert_losses(
        self, ids: Array, end_rows: Array, losses: Sequence[tuple[int, float]]
    ) -> None:
        by_next_end = {0: self._losses}
        for row, loss in losses:
            by_next_end.setdefault(int(end_rows.searchsorted(row)), []).append(loss)
        self._losses = by_next_end.pop(len(ids), [])
        self._connection.executemany(
            "INSERT INTO avg_loss (epoch, avg_loss) VALUES (?, ?)",
            [(int(ids[i]), sum(group) / len(group)) for i, group in by_next_end.items() if group],
        )

    def _insert_chunks(
        self, batch: Transitions, episode_ending_at: Array, lengths_before: dict[int, int]
    ) -> None:
        chunks = self._codec.encode(batch)
        streams, endings = batch.stream[chunks.last_row], episode_ending_at[chunks.last_row]
        places = list(_places(streams, endings, chunks.length, lengths_before))
        payloads = list(chunks.payloads)
        # Ids follow age, because the lowest are dropped first.
        by_age = list(enumerate(np.argsort(chunks.last_row).tolist(), self._last_chunk + 1))
        self._last_chunk += len(by_age)
        sizes = [_size(payload) for payload in payloads]
        self._connection.executemany(
            "INSERT INTO chunks VALUES (?, ?, ?, ?, ?)",
            [(chunk_id, *places[i], sizes[i]) for chunk_id, i in by_age],
        )
        self._connection.executemany(
            "INSERT INTO chunk_data VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [(chunk_id, *payloads[i]) for chunk_id, i in by_age],
        )
        self.retention.admit(sum(sizes))


def _unfinished_id(stream: Any) -> Any:
    return -1 - stream


def _places(
    streams: Array, endings: Array, lengths: Array, lengths_before: dict[int, int]
) -> Iterator[tuple[int, int, int]]:
    """Each chunk's episode, first index and length, for chunks ordered by stream and time."""
    waiting: list[tuple[int, int]] = []  # chunks whose episode is not known until it ends
    last_of_stream = np.diff(streams, append=-1) != 0
    columns = (streams, endings, lengths, last_of_stream)
    for stream, ending, length, last in zip(*(c.tolist() for c in columns), strict=True):
        waiting.append((sum(waiting[-1]) if waiting else lengths_before.pop(stream, 0), length))
        if ending or last:
            yield from ((ending or _unfinished_id(stream), *place) for place in waiting)
            waiting = []


def _size(payload: tuple[Any, ...]) -> int:
    sizes = (len(part) if isinstance(part, str) else part.nbytes for part in payload if part)
    return _ROW_OVERHEAD + sum(sizes)
