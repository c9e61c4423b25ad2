"""Cells as text."""

from typing import Any, Final

import numpy as np
import pandas as pd
import pyarrow.compute

# Before pandas 3, "str" spells a missing value as "nan", and its patterns are not Arrow's.
TEXT: Final = "string[pyarrow]"
FORMULA = r"[=+\-@\t\r]"  # what a spreadsheet's formula begins with

# How programs and people write that a number or a date is missing. Among labels, each is a label.
_MISSING = ["", "na", "n/a", "#n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "nil", "\\n"]
_MISSING += ["missing", "unknown", "?", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}"]
_PLAIN_INTEGER = r"(?:0|-?[1-9][0-9]{0,17})"  # pandas 2 adds anchors, but no group


def tidy(cells: pd.Series) -> pd.Series:
    """Text without what people cannot see in it, nor the apostrophe that `write_table` adds."""
    cells = cells.astype(TEXT).fillna("")
    if not is_ascii(cells):
        cells = cells.str.normalize("NFC").str.replace("[\xa0\u202f]", " ", regex=True)
    cells = cells.str.strip()
    if cells.str.startswith("'").any():
        return cells.str.replace(f"^'({FORMULA})", r"\1", regex=True)
    return cells


def is_ascii(cells: pd.Series) -> bool:
    return bool(np.all(pyarrow.compute.string_is_ascii(pyarrow.array(cells))))


def are_missing(cells: pd.Series) -> pd.Series:
    return cells.str.lower().isin(_MISSING).astype(bool)


def matching(cells: pd.Series, pattern: str) -> pd.Series:
    return cells.str.fullmatch(f"(?:{pattern})").astype(bool)


def mostly(holds: Any, cells: pd.Series) -> bool:
    """Whether it `holds` for half of the cells that are not missing."""
    return bool(2 * holds.sum() >= max((~are_missing(cells)).sum(), 1))


def are_integers(cells: pd.Series) -> bool:
    return bool(matching(cells, _PLAIN_INTEGER).all())


def as_integers(cells: pd.Series) -> pd.Series:
    return cells.astype("int64[pyarrow]").astype(np.int64)


def first_row(flags: pd.Series) -> int:
    """The row number of the first that is true."""
    return int(flags.index[int(flags.to_numpy(bool).argmax())])
