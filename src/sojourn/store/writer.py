"""The one writer of a run file."""

import math
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from sojourn.core.errors import RunFileError
from sojourn.core.kpis import Kpis
from sojourn.core.nested import Array, leaves
from sojourn.core.publish import publish
from sojourn.core.ragged import stated_flags
from sojourn.core.transitions import Transitions
from sojourn.store import database, locks, wal
from sojourn.store.header import Header, read_header, to_json, write_header
from sojourn.store.recorder import Recorder

COMMIT_SECONDS = 0.75
_MAX_PENDING_BYTES = 16_000_000
_ADD_METRIC = "INSERT INTO metrics VALUES (?, ?, ?, ?)"


@dataclass
class _Pending:
    """What has come in since the last commit."""

    summaries: list[tuple[float, int]] = field(default_factory=list)
    episodes: list[tuple[Array, list[Kpis], float, Array]] = field(default_factory=list)
    batches: list[Transitions] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    losses: list[tuple[int, float]] = field(default_factory=list)
    statements: list[tuple[str, Sequence[Any]]] = field(default_factory=list)
    header: dict[str, Any] = field(default_factory=dict)
    interrupted: list[int] = field(default_factory=list)
    rows: int = 0
    nbytes: int = 0


class RunWriter:
    """Records a run. Use it in a `with` block, which leaves a single file behind.

    A thread commits what has come in on a timer, so that nothing waits on a slow environment or
    a long update. If a commit fails, the next call raises, and the file stays as it last was.
    """

    def __init__(
        self, path: Path, header: Header | None, keep: float, *, renumber: bool = False
    ) -> None:
        """Create the run that `header` describes, or with None, go on with the one at `path`.

        With `renumber`, a name that is taken gives way to the next, which `path` then holds.
        """
        self._pending = _Pending()
        self._pending_lock, self._commit_lock = threading.Lock(), threading.Lock()
        self._failure: BaseException | None = None
        self.fetch_overdue: Callable[[], None] | None = None  # the timer calls it before a commit
        self._closing = threading.Event()
        with database.explained(path), ExitStack() as cleanup:
            if header is None:
                locks.lock(path, cleanup)
                database.identify(path)
            else:
                path = locks.claim(path, cleanup, renumber=renumber)
                with publish(path) as draft:
                    database.create(draft, header)
            self.path = path
            self._connection = sqlite3.connect(
                path, isolation_level=None, check_same_thread=False, timeout=30
            )
            cleanup.callback(self._connection.close)
            # Some builds would write zeros over dropped chunks.
            self._connection.execute("PRAGMA secure_delete = OFF")
            self._log = wal.WriteAheadLog(self._connection, path)
            cleanup.callback(self._log.close)
            database.migrate(self._connection)
            self.header = read_header(self._connection)
            with database.transaction(self._connection):
                self._recorder = Recorder(self._connection, self.header, keep)
            self._log.fold_in()
            self._cleanup = cleanup.pop_all()
        self._timer = threading.Thread(target=self._commit_on_timer, name="run file", daemon=True)
        self._timer.start()

    @property
    def has_dropped(self) -> bool:
        """Whether old decisions have had to go."""
        return self._recorder.retention.has_dropped

    @property
    def is_closed(self) -> bool:
        return self._closing.is_set()

    def add(self, batch: Transitions, seconds: float = 0.0) -> None:
        """Record decisions completed `seconds` into training. They must not change after."""
        if len(batch):
            with self._pending_lock:
                pending = self._pending
                pending.batches.append(batch)
                pending.seconds.append(seconds)
                pending.rows += len(batch)
                pending.nbytes += 64 * len(batch) + sum(leaf.nbytes for leaf in leaves(batch.obs))
        if self._failure or self._pending.nbytes > _MAX_PENDING_BYTES:
            self.commit()

    def interrupt(self, streams: Iterable[int]) -> None:
        """Record the open episodes of `streams` as truncated. Commit before they come again."""
        with self._pending_lock:
            self._pending.interrupted += streams

    def add_summary(self, score: float, decisions: int) -> None:
        """Record an episode of unit steps that ended by itself, of which nothing more is known."""
        if self._pending.batches:
            self.commit()
        with self._pending_lock:
            self._pending.summaries.append((float(score), int(decisions)))

    def add_episodes(
        self, episodes: Array, kpis: list[Kpis], seconds: float, are_cut: Array
    ) -> None:
        """Record the `EPISODE` totals of some that were played elsewhere."""
        if self._pending.batches:
            self.commit()
        with self._pending_lock:
            self._pending.episodes.append((episodes, kpis, seconds, are_cut))
            self._pending.header["seconds"] = seconds

    def replace_history(self, records: Iterable[Any], losses: Iterable[Any]) -> None:
        """Take another program's (epoch, score, runtime) and (epoch, loss) rows as they are."""
        self._queue("DELETE FROM highscore_events")
        for record in records:
            self._queue("INSERT INTO highscore_events VALUES (NULL, ?, ?, ?)", *record)
        for loss in losses:
            self._queue("INSERT INTO avg_loss VALUES (NULL, ?, ?)", *loss)

    def add_losses(self, losses: Iterable[float]) -> None:
        with self._pending_lock:
            self._pending.losses += [(self._pending.rows, loss) for loss in losses]

    def add_metrics(self, decisions: int, seconds: float, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            self._queue(_ADD_METRIC, decisions, seconds, name, value)

    def add_event(self, decisions: int, seconds: float, kind: str, detail: object) -> None:
        sql = "INSERT INTO events VALUES (NULL, ?, ?, ?, ?)"
        self._queue(sql, decisions, seconds, kind, to_json(detail))

    def set_checkpoint(self, name: str, decisions: int, score: float | None, data: bytes) -> None:
        sql = "INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?, ?)"
        self._queue(sql, name, decisions, score, data)

    def update_header(self, **fields: Any) -> None:
        with self._pending_lock:
            self._pending.header |= fields

    def commit(self) -> None:
        """Write all that has come in, in one transaction."""
        with self._commit_lock:
            if self._failure:
                raise self._failure
            with self._pending_lock:
                pending, self._pending = self._pending, _Pending()
            try:
                with database.explained(self.path):
                    with database.transaction(self._connection):
                        self._write(pending)
                    self._log.fold_in_if_long()
            except BaseException as error:
                self._failure = error  # the recorder is ahead of the file, so nothing may follow
                raise

    def close(self) -> None:
        self._closing.set()
        self._timer.join()
        with self._cleanup:
            self.commit()

    def discard(self) -> None:
        """Close and delete a run that this writer created and that came to nothing."""
        with suppress(Exception):
            self.close()
        for path in (self.path, *database.sidecars(self.path)):
            path.unlink(missing_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _queue(self, sql: str, *values: object) -> None:
        with self._pending_lock:
            self._pending.statements.append((sql, values))

    def _write(self, pending: _Pending) -> None:
        self._recorder.append_summaries(pending.summaries)
        for episodes in pending.episodes:
            self._recorder.append_totals(*episodes)
        if pending.batches:
            seconds = np.repeat(pending.seconds, [len(batch) for batch in pending.batches])
            batch = Transitions.concatenate(pending.batches)
            self._recorder.append(batch, seconds, pending.losses)
            if batch.mask is not None and not stated_flags(batch.mask).all():
                pending.header["masked"] = True
            pending.header["seconds"] = max(pending.header.get("seconds", 0), pending.seconds[-1])
        else:
            self._recorder.defer_losses(loss for _, loss in pending.losses)
        self._recorder.interrupt(pending.interrupted)
        for sql, values in pending.statements:
            self._connection.execute(sql, values)
        write_header(self._connection, **pending.header)

    def _commit_on_timer(self) -> None:
        with suppress(Exception):  # `commit` keeps the failure for the thread that feeds it
            while not self._closing.wait(COMMIT_SECONDS):
                if fetch := self.fetch_overdue:
                    fetch()
                self.commit()


@contextmanager
def whole_or_nothing(path: Path, header: Header, *, renumber: bool = False) -> Iterator[RunWriter]:
    """A writer for a new run that keeps every decision, and appears only if the block succeeds."""
    with database.explained(path), ExitStack() as cleanup:
        path = locks.claim(path, cleanup, renumber=renumber)
        with publish(path) as draft:
            with RunWriter(draft, header, keep=math.inf) as writer:
                writer.path = path  # the name that its errors and its caller know it by
                yield writer
            if any(map(Path.exists, database.sidecars(draft))):  # the log could not be folded in
                raise RunFileError(f"cannot finish {path}: the disk is full")


def write_whole_run(path: Path, contents: bytes, *, overwrite: bool) -> None:
    """Store a closed run file that was made elsewhere."""
    with database.explained(path), ExitStack() as cleanup:
        (locks.lock if overwrite else locks.claim)(path, cleanup)
        with publish(path, overwrite=overwrite) as draft:
            draft.write_bytes(contents)


def add_metric_to_closed(
    path: Path, decisions: int, seconds: float, name: str, value: float
) -> None:
    with database.explained(path), closing(sqlite3.connect(path, timeout=30)) as connection:
        connection.execute(_ADD_METRIC, (decisions, seconds, name, value))
        connection.commit()
