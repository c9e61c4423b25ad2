"""Self-contained HTML reports."""

import os
from pathlib import Path
from typing import Any


def refuse_to_save(path: Path) -> None:
    """TO BE BUILT"""


def save_comparison(comparison: Any, path: str | os.PathLike[str]) -> None:
    raise NotImplementedError
