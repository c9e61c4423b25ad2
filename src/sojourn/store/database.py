"""Creating, recognising, opening and upgrading run files."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import resources
from pathlib import Path, PurePath

import msgspec

from sojourn.core.errors import RunFileError
from sojourn.spaces.candidates import holds_rows
from sojourn.spaces.structure import Space, layout_of
from sojourn.store.header import Header, write_header
from sojourn.store.migrations import MIGRATIONS

APPLICATION_ID = int.from_bytes(b"SJRN")
PAGE_SIZE = 16384


def format_version() -> int:
    return len(MIGRATIONS) + 1


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Restate what SQLite or the file system says inside the block as a `RunFileError`."""
    try:
        yield
    except sqlite3.Error as error:
        raise RunFileError(f"{path} {_explanation(error)}") from None
    except msgspec.DecodeError as error:  # no ValueError before msgspec 0.21
        raise RunFileError(f"{path} is damaged: {error}") from None
    except OSError as error:
        raise RunFileError(f"cannot use {path}: {error.strerror}") from None


def _explanation(error: sqlite3.Error) -> str:
    code = getattr(error, "sqlite_errorcode", 0)
    if code & 0xFF == sqlite3.SQLITE_FULL or code == sqlite3.SQLITE_IOERR_SHMSIZE:
        return "cannot grow: the disk is full. What it holds is intact; free some space and resume"
    if code == sqlite3.SQLITE_IOERR_WRITE:
        return (
            "cannot be written: the disk is full or failing, or a quota is reached. "
            "What it holds is intact; free some space and resume"
        )
    if code in (sqlite3.SQLITE_IOERR_LOCK, sqlite3.SQLITE_IOERR_SHMMAP):
        return "is in a folder without the locks or shared memory of SQLite; use a local disk"
    return {
        sqlite3.SQLITE_NOTADB: "is not a Sojourn run file: it is not an SQLite database",
        sqlite3.SQLITE_CORRUPT: "is cut off or damaged; was it copied only in part?",
        sqlite3.SQLITE_BUSY: "is locked by another program",
        sqlite3.SQLITE_READONLY: "is read-only",
    }.get(code & 0xFF, f"cannot be used: {error}")


def _state_sql(space: Space, index: str) -> str:
    """The bytes of a chunk's observation at `index`, for the `frames` view."""
    if not holds_rows(space):
        size = layout_of(space).nbytes
        return f"substr(d.observations, {index} * {size} + 1, {size})"
    start, stop = (
        f"json_extract(d.offsets_json, '$[' || {at} || ']')" for at in (index, f"({index} + 1)")
    )
    return f"substr(d.observations, {start} + 1, {stop} - {start})"


def create(path: Path, header: Header) -> None:
    """Write an empty run to a draft, which the caller publishes."""
    observation_space, action_bytes = header.spaces[0], layout_of(header.spaces[1]).nbytes
    state, next_state = (_state_sql(observation_space, at) for at in ("r.key", "(r.key + 1)"))
    schema = resources.files(__package__).joinpath("schema.sql").read_text("utf-8")
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(
            f"PRAGMA page_size = {PAGE_SIZE}; PRAGMA journal_mode = OFF; BEGIN;"
            f"PRAGMA application_id = {APPLICATION_ID};"
            f"PRAGMA user_version = {format_version()};"
            + schema.format(state=state, next_state=next_state, action_bytes=action_bytes)
        )
        write_header(connection, **msgspec.structs.asdict(header))
        connection.commit()
        connection.execute("PRAGMA journal_mode = WAL")


def sidecars(path: Path) -> list[Path]:
    return [path.with_name(f"{path.name}-{suffix}") for suffix in ("wal", "shm", "journal")]


def connect_read_only(path: Path, *, glance: bool = False) -> sqlite3.Connection:
    """A connection that cannot write. A `glance` takes no locks, and so leaves no side files."""
    if not path.is_file():
        raise RunFileError(f"{path} is a folder" if path.is_dir() else f"there is no file {path}")
    path = path.resolve()
    at_rest = not sidecars(path)[0].exists()
    if at_rest and (glance or not os.access(path.parent, os.W_OK)):
        return connect_without_log(path)
    return sqlite3.connect(f"{uri_of(path)}?mode=ro", uri=True, isolation_level=None, timeout=30)


def connect_without_log(path: Path) -> sqlite3.Connection:
    uri = f"{uri_of(path.resolve())}?mode=ro&immutable=1"
    return sqlite3.connect(uri, uri=True, isolation_level=None)


def uri_of(path: PurePath) -> str:
    """SQLite takes no host in a URI, so a Windows share goes in the path: file:////server/share."""
    return re.sub("^file://(?!/)", "file:////", path.as_uri())


def identify(path: Path) -> int:
    """The format version of the run file at `path`. Any other file is refused, untouched."""
    with explained(path), closing(connect_read_only(path, glance=True)) as connection:
        application, version, page_size, _ = (
            connection.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("application_id", "user_version", "page_size", "page_count")
        )
        size = path.stat().st_size
    if application != APPLICATION_ID or version < 1:
        reason = "it is another program's SQLite database" if size else "it is empty"
        raise RunFileError(f"{path} is not a Sojourn run file: {reason}")
    if size % page_size and not sidecars(path)[0].exists():
        raise RunFileError(f"{path} is cut off or damaged; was it copied only in part?")
    if version > format_version():
        raise RunFileError(
            f"{path} has format version {version}, from a newer Sojourn; this one reads up to "
            f"version {format_version()}. Upgrade Sojourn to open it"
        )
    return int(version)


def migrate(connection: sqlite3.Connection) -> None:
    """Bring the database up to the current format, wholly or not at all."""
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version < format_version():
        with transaction(connection):
            for migration in MIGRATIONS[version - 1 :]:
                migration(connection)
            connection.execute(f"PRAGMA user_version = {format_version()}")


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield
