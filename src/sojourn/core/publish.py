"""The one way to write a result: it appears under its name whole, or not at all."""

import os
import secrets
import shutil
import signal
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sojourn.core.errors import InputError, SojournError
from sojourn.core.process import unhandled_signals


@contextmanager
def publish(path: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yields the place to write a file or folder, which becomes `path` if the block succeeds.

    That place is in a hidden folder of its own beside `path`, so what a kill leaves of it neither
    looks like a result nor stands in the way of another try.
    """
    if not overwrite:
        refuse_existing(path)
    elif os.access(path, os.F_OK) and not os.access(path, os.W_OK):
        raise InputError(f"cannot write {path}: it is read-only")
    with writing_to(path):
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        prefix = f".sojourn-draft-{zlib.crc32(os.fsencode(target.name)):08x}-"
        with _scratch_folder(target.with_name(prefix + secrets.token_hex(4))) as folder:
            draft = folder / "draft"
            yield draft
            _flush_to_disk(draft)
            if overwrite:
                draft.replace(target)
                return
            _rename_unless_taken(draft, path)
        for abandoned in target.parent.glob(f"{prefix}*"):  # none of them can have the name now
            shutil.rmtree(abandoned, ignore_errors=True)


def refuse_existing(path: Path, error: type[SojournError] = InputError) -> None:
    if os.path.lexists(path):
        raise error(f"{path} already exists, and is never overwritten; choose another --out")


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Restate what the file system says inside the block as one line about `path`."""
    try:
        yield
    except FileExistsError as error:
        raise InputError(f"cannot write {path}: {error.filename} is a file, not a folder") from None
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def _rename_unless_taken(draft: Path, path: Path) -> None:
    try:
        os.link(draft, path)  # unlike a rename, this fails if the name was taken meanwhile
    except OSError:  # it was, or the draft is a folder, or the file system has no hard links
        refuse_existing(path)
        draft.rename(path)


def _flush_to_disk(draft: Path) -> None:
    """Otherwise a power cut could keep the new name and lose the contents."""
    for path in filter(Path.is_file, [draft, *draft.rglob("*")]):
        with path.open("rb+") as file:
            os.fsync(file.fileno())


@contextmanager
def _scratch_folder(folder: Path) -> Iterator[Path]:
    """Removed when the block ends, and also if SIGTERM or SIGHUP ends the process inside it."""

    def remove_and_die(number: int, _: object) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    fatal = unhandled_signals("SIGTERM", "SIGHUP")
    try:
        for number in fatal:
            signal.signal(number, remove_and_die)
        folder.mkdir()  # not by tempfile, whose private permissions a file keeps on Windows
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
