"""One writer for each run file, from before the file exists."""

import os
from contextlib import ExitStack
from pathlib import Path

import filelock

from sojourn.core.errors import RunFileError
from sojourn.store.database import sidecars
from sojourn.store.paths import refuse_existing, unused_paths


def lock(path: Path, cleanup: ExitStack) -> None:
    """Keep other writers out until `cleanup` closes."""
    if not _try_to_lock(path, cleanup):
        # The system frees a dead process's lock, but some network folders have only the file.
        raise RunFileError(
            f"{path} is being written by another process; a run has one writer. "
            f"If you are sure that it has ended, on every machine, delete {_lock_path(path)}"
        )


def claim(path: Path, cleanup: ExitStack, *, renumber: bool = False) -> Path:
    """Lock the name of a new run. With `renumber`, a name that is taken gives way to the next."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if renumber:
        path = next(free for free in unused_paths(path) if _lock_if_unused(free, cleanup))
    else:
        lock(path, cleanup)
        refuse_existing(path)
    for leftover in sidecars(path):  # SQLite would apply a stale log to the new file
        leftover.unlink(missing_ok=True)
    return path


def _lock_if_unused(path: Path, cleanup: ExitStack) -> bool:
    with ExitStack() as attempt:
        if not _try_to_lock(path, attempt) or os.path.lexists(path):
            return False
        cleanup.enter_context(attempt.pop_all())
        return True


def _try_to_lock(path: Path, cleanup: ExitStack) -> bool:
    lock_path = _lock_path(path)
    file_lock = filelock.FileLock(lock_path, blocking=False, thread_local=False)
    try:
        file_lock.acquire()
    except filelock.Timeout:
        return False
    except NotImplementedError:
        raise RunFileError(
            f"the folder of {path} does not support file locks; choose an --out on a local disk"
        ) from None
    cleanup.callback(lock_path.unlink, missing_ok=True)
    cleanup.callback(file_lock.release)
    return True


def _lock_path(path: Path) -> Path:
    real = path.resolve()
    return real.with_name(f"{real.name}-lock")
