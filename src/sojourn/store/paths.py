"""Where a new run file goes."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from sojourn.core import publish
from sojourn.core.errors import RunFileError


def file_stem(env_name: str) -> str:
    stem = env_name.rpartition("/")[2].replace(".py:", "-")
    return re.sub(r"[^\w-]+", "-", stem).strip("-") or "run"


def unused_path(env_name: str) -> Path:
    """Another process may be about to take it too, so create the run with `renumber`."""
    first = Path("runs", f"{file_stem(env_name)}-1.db")
    return next(unused_paths(first))


def unused_paths(first: Path) -> Iterator[Path]:
    """`first` and the numbers after it, where free: a-1.db leads to a-2.db, and so does a.db."""
    numbered = re.fullmatch(r"(.+)-(\d{1,6})", first.stem)
    stem, last = (numbered[1], int(numbered[2])) if numbered else (first.stem, 1)
    later = (first.with_stem(f"{stem}-{number}") for number in itertools.count(last + 1))
    return itertools.filterfalse(os.path.lexists, itertools.chain([first], later))


def refuse_existing(path: Path) -> None:
    publish.refuse_existing(path, RunFileError)
