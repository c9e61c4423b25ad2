"""SQLite's write-ahead log: the `-wal` file, which holds the newest data of an open run.

A run file is whole only together with its log. So that a copy without the log can be told, the
writer folds the log in by itself, each time with a mark that it at once takes back in the log.
Only the bare file shows the mark, and any other program that folds the log in removes it.
"""

import platform
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil

from sojourn.core.errors import RunFileError, warn
from sojourn.store import database
from sojourn.store.header import to_json, write_header

MAX_LOG_BYTES = 16_000_000
_QUIET_SECONDS = 30  # a log that has not changed for this long has no writer at work
_NETWORK_FILE_SYSTEMS = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afs", "afpfs", "webdav", "sshfs"),
    *("lustre", "gpfs", "beegfs", "ceph", "glusterfs", "panfs", "wekafs"),
}

_MARK = "SELECT value FROM run WHERE key = 'log_on_host'"
_UNMARK = "DELETE FROM run WHERE key = 'log_on_host'"
# Format 1 has no mark. There, a training without its last event is the sign.
_NEVER_ENDED = """
    SELECT 1 FROM run WHERE key = 'algo' AND value != 'null' AND coalesce(
        (SELECT kind NOT IN ('finish', 'stop', 'error') FROM events ORDER BY id DESC),
        NOT EXISTS (SELECT 1 FROM episodes))"""


class WriteAheadLog:
    """The writer's side. Call its methods between transactions."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection, self._path = connection, path
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0;"
            f"PRAGMA journal_size_limit = {MAX_LOG_BYTES};"
        )

    def fold_in(self) -> None:
        write_header(self._connection, log_on_host=platform.node())
        try:
            self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        finally:
            self._connection.execute(_UNMARK)

    def fold_in_if_long(self) -> None:
        if _log_size(self._path) > MAX_LOG_BYTES:
            self.fold_in()

    def close(self) -> None:
        """Leave WAL mode, so that the run is one file that opens from a read-only folder.

        That needs a moment without readers. If one stays, the log is still emptied into the file.
        """
        self._connection.execute("PRAGMA busy_timeout = 50")
        deadline = time.monotonic() + 2
        while time.monotonic() < deadline:
            try:
                self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                self._connection.execute("PRAGMA journal_mode = DELETE")
            except sqlite3.Error as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    return  # a full disk: the log stays beside the file, and both are intact
                time.sleep(0.005)
            else:
                return


def report_missing_log(connection: sqlite3.Connection, path: Path, version: int) -> None:
    """Warn of a run that was parted from its log, or refuse it if that has left nothing."""
    if not connection.execute(_MARK if version > 1 else _NEVER_ENDED).fetchone() or _log_size(path):
        return
    cause = f"{path} is from a training that was killed or is still running, and its log is missing"
    cure = f"Copy {path.name}-wal along with it"
    if not connection.execute("SELECT 1 FROM episodes").fetchone():
        raise RunFileError(f"{cause}, without which it holds nothing. {cure}")
    warn(f"{cause}, so it may lack its newest episodes and weights. {cure}")


def warn_of_network_folder(path: Path) -> None:
    if is_on_network(path):
        warn(
            f"{path} is in a network folder, where SQLite cannot share a file between machines. "
            f"Until training ends, open it only on {platform.node()}; or use --out on a local disk"
        )


def refuse_if_written_elsewhere(path: Path) -> None:
    """The log's index is shared memory, so a reader on another machine must leave it alone."""
    with suppress(OSError, sqlite3.Error):  # no log, or a fault that opening will explain
        if time.time() - _log_of(path).stat().st_mtime > _QUIET_SECONDS or not is_on_network(path):
            return
        with closing(database.connect_without_log(path)) as bare:
            mark = bare.execute(_MARK).fetchone()
        if mark and mark[0] != to_json(platform.node()):
            raise RunFileError(
                f"{path} is being written on the machine {mark[0]}, and SQLite cannot share it "
                f"through a network folder. Open it there, or {_QUIET_SECONDS} s after that ends"
            )


def is_on_network(path: Path) -> bool:
    real = path.resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if real.is_relative_to(m.mountpoint)]
    if not mounts:
        return real.drive.startswith("\\\\")  # a Windows share
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint))  # the topmost, of equals
    kind = mount.fstype.removeprefix("fuse.")
    return kind in _NETWORK_FILE_SYSTEMS or "remote" in mount.opts.split(",")


def _log_of(path: Path) -> Path:
    return database.sidecars(path.resolve())[0]


def _log_size(path: Path) -> int:
    try:
        return _log_of(path).stat().st_size
    except FileNotFoundError:
        return 0
