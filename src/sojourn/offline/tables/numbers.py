"""Numbers from the text of a column. What is not one becomes missing.

Where the cells allow two readings, the error names the option that settles it.
"""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from sojourn.core.errors import InputError
from sojourn.offline.tables.text import are_missing, first_row, is_ascii, matching

# Arrow's patterns know Unicode's class of currency signs. The words are those in common use.
_CURRENCY = (
    r"[A-Z]{0,3}\p{Sc}|kr\.?|zł|Kč|Ft|Fr\.|Rs\.?"
    "|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|SGD|HKD"
)
DECORATED = r"[^0-9].*[0-9].*|.*[0-9].*[^0-9]"  # more than digits at either end
_PLAIN = r"[+-]?[0-9.,]*"


def to_numbers(
    cells: pd.Series, decimal: str | None, settle: Callable[[], str | None]
) -> pd.Series:
    """Floats. Without `decimal`, the mark is the one that fits, or that `settle` gives if both do.

    Money loses its currency, (40) and 40- are -40 as in accounts, and 7.5% is 0.075.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be . or , and not {decimal!r}")
    cells = _in_ascii(cells)
    if matching(cells, _PLAIN).all():
        return _with_fitting_mark(cells, decimal, settle)
    numbers = _with_fitting_mark(_bare(cells), decimal, settle)
    numbers[matching(cells, rf"(?:{_CURRENCY}) *-|- *(?:{_CURRENCY})")] = 0  # accounts' own zero
    _refuse_mixed_units(cells[numbers.fillna(0) != 0])
    return numbers.mask(cells.str.contains("%", regex=False).astype(bool), numbers / 100)


def shown_mark(cells: pd.Series) -> str | None:
    """The only decimal mark under which all of these cells are numbers, if there is one."""
    bare = _bare(_in_ascii(cells[~are_missing(cells)]))
    fitting = [mark for mark in ".," if _with_mark(bare, mark).notna().all()]
    return fitting[0] if len(fitting) == 1 else None


def _in_ascii(cells: pd.Series) -> pd.Series:
    if is_ascii(cells):
        return cells
    cells = _replaced(cells.str.normalize("NFKC"), "[\u2212\u2013]", "-")
    return cells.str.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


def _bare(cells: pd.Series) -> pd.Series:
    signed = _replaced(cells, rf" ?(?:{_CURRENCY}) ?", " ").str.strip()
    signed = _replaced(_replaced(signed, r"^\((.*)\)(%?)$", r"-\1\2"), r"^(.+)-$", r"-\1")
    return _replaced(signed, r"^([+-]) +| *%$", r"\1").str.strip()


def _replaced(cells: pd.Series, pattern: str, replacement: str) -> pd.Series:
    return cells.str.replace(pattern, replacement, regex=True)


def _refuse_mixed_units(cells: pd.Series) -> None:
    units = _replaced(cells, r"[eE][+-]?[0-9]+|[0-9.,' ()+-]", "")
    stated = units[units != ""]
    if len(stated):
        among = units if stated.iloc[0] == "%" else stated  # a plain 5 may mean 5% or 500%
        if (other := among != stated.iloc[0]).any():
            row = first_row(other)
            raise InputError(
                f"row {row}: {cells[row]!r} in {cells.name!r} is not in {stated.iloc[0]}, as row "
                f"{stated.index[0]} is; write the whole column in one unit"
            )


def _with_fitting_mark(
    cells: pd.Series, decimal: str | None, settle: Callable[[], str | None]
) -> pd.Series:
    if decimal or not cells.str.contains("[.,]").any():
        return _with_mark(cells, decimal or ".")
    point, comma = _with_mark(cells, "."), _with_mark(cells, ",")
    if point.count() != comma.count():
        return max(point, comma, key=pd.Series.count)
    if not (differs := (point != comma) & (point.notna() | comma.notna())).any():
        return point
    if mark := settle():
        return point if mark == "." else comma
    row = first_row(differs)
    raise InputError(
        f"row {row}: {cells[row]!r} in {cells.name!r} is {point[row]:.15g} with "
        f"--decimal '.' and {comma[row]:.15g} with --decimal ','; give one"
    )


def _with_mark(cells: pd.Series, mark: str) -> pd.Series:
    point, grouping = re.escape(mark), f"[{',' if mark == '.' else '.'} ']"
    thousands = rf"[1-9]\d{{0,2}}(?:{grouping}\d{{3}})+"
    lakhs = rf"[1-9]\d?(?:{grouping}\d\d)+{grouping}\d{{3}}"
    number = rf"[+-]?(?:(?:\d+|{thousands}|{lakhs})(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?"
    valid = matching(cells, number.replace(r"\d", "[0-9]"))  # Arrow reads no other digits
    plain = _replaced(cells.where(valid), grouping, "").str.replace(mark, ".")
    return plain.astype("float64[pyarrow]").astype(np.float64)
