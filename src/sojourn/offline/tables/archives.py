"""Compressed files."""

import bz2
import gzip
import lzma
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow

from sojourn.core.errors import InputError
from sojourn.core.text import format_size

MAX_RATIO = 300  # real tables shrink 5 to 100 times
_ANY_RATIO = 100_000_000  # bytes that a file of any size may unpack to
_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(pyarrow.input_stream, compression="zstd"),
}


@contextmanager
def unpacked(path: Path, limit: int) -> Iterator[Path]:
    """`path`, or if it is compressed a temporary file with its content, and the ending of that."""
    suffix = path.suffix.lower()
    if suffix not in (*_OPENERS, ".zip"):
        yield path
        return
    with ExitStack() as stack:
        if suffix == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            member = _only_member(path, archive)
            refuse_unpacked(path, member.file_size, limit)
            name, packed = member.filename, stack.enter_context(archive.open(member))
        else:
            name, packed = path.stem, stack.enter_context(_OPENERS[suffix](path))
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="sojourn-"))
        plain = Path(folder, f"table{PurePosixPath(name).suffix}")
        with plain.open("wb") as file:
            while block := packed.read(1 << 22):
                refuse_unpacked(path, file.tell() + len(block), limit)
                file.write(block)
        yield plain


def refuse_unpacked(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{path} is too large once unpacked; the limit is {format_size(limit)}")
    if size > max(MAX_RATIO * path.stat().st_size, _ANY_RATIO):
        raise InputError(
            f"{path} is too large once unpacked; the limit is {MAX_RATIO} times its own size"
        )


def _only_member(path: Path, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
    ]
    if len(members) != 1:
        names = ", ".join(member.filename for member in members[:8]) or "no file"
        raise InputError(f"{path} must hold one table, but holds {names}; unpack the one you mean")
    return members[0]
