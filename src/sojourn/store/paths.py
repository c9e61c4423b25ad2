"""Where a new run file goes."""

import itertools
import re
from pathlib import Path

from sojourn.core.errors import RunFileError


def file_stem(env_name: str) -> str:
    stem = env_name.rpartition("/")[2].replace(".py:", "-")
    return re.sub(r"[^\w-]+", "-", stem).strip("-") or "run"


def unused_path(env_name: str) -> Path:
    candidates = (Path("runs", f"{file_stem(env_name)}-{n}.db") for n in itertools.count(1))
    return next(path for path in candidates if not path.exists())


def refuse_existing(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise RunFileError(f"{path} already exists, and is never overwritten; choose another --out")
