"""Numbers from the text of a column. What is not one becomes missing.

Where the cells allow two readings, the error names the option that settles it.
"""

import re

import numpy as np
import pandas as pd

from sojourn.core.errors import InputError
from sojourn.logs.tables.text import first_row, is_ascii, matching

# Arrow's patterns know Unicode's class of currency signs. The words are those in common use.
_CURRENCY = (
    r"[A-Z]{0,3}\p{Sc}|kr\.?|zł|Kč|Ft|Fr\.|Rs\.?"
    "|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|SGD|HKD"
)
DECORATED = r"[^0-9].*[0-9].*|.*[0-9].*[^0-9]"  # more than digits at either end
_PLAIN = r"[+-]?[0-9.,]*"


def to_numbers(cells: pd.Series, decimal: str | None, usual: str) -> pd.Series:
    """Floats. Without `decimal`, the mark is the one that fits, and at best the `usual` one.

    Money loses its currency, (40) and 40- are -40 as in accounts, and 7.5% is 0.075.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be . or , and not {decimal!r}")
    if not is_ascii(cells):
        cells = cells.str.normalize("NFKC").str.replace("[\u2212\u2013]", "-", regex=True)
        cells = cells.str.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    if matching(cells, _PLAIN).all():
        return _with_fitting_mark(cells, decimal, usual)

    signed = _replaced(cells, rf" ?(?:{_CURRENCY}) ?", " ").str.strip()
    signed = _replaced(_replaced(signed, r"^\((.*)\)(%?)$", r"-\1\2"), r"^(.+)-$", r"-\1")
    bare = _replaced(signed, r"^([+-]) +| *%$", r"\1").str.strip()
    numbers = _with_fitting_mark(bare, decimal, usual)
    numbers[matching(cells, rf"(?:{_CURRENCY}) *-|- *(?:{_CURRENCY})")] = 0  # accounts' own zero
    percent = signed.str.endswith("%").astype(bool)
    _refuse_mixed_units(cells[numbers.fillna(0) != 0])
    return numbers.mask(percent, numbers / 100)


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


def _with_fitting_mark(cells: pd.Series, decimal: str | None, usual: str) -> pd.Series:
    other = "," if usual == "." else "."
    marked = cells.str.contains(other, regex=False)
    if decimal or not marked.any():
        return _with_mark(cells, decimal or usual)
    readings = _with_mark(cells, usual), _with_mark(cells, other)
    if readings[0].count() != readings[1].count():
        return max(readings, key=pd.Series.count)
    if (differs := marked & readings[0].notna() & readings[1].notna()).any():
        row = first_row(differs)
        raise InputError(
            f"row {row}: {cells[row]!r} in {cells.name!r} is {readings[0][row]:.15g} with "
            f"--decimal '{usual}' and {readings[1][row]:.15g} with --decimal '{other}'; give one"
        )
    return readings[0]


def _with_mark(cells: pd.Series, mark: str) -> pd.Series:
    point, grouping = re.escape(mark), f"[{',' if mark == '.' else '.'} ']"
    thousands = rf"[1-9]\d{{0,2}}(?:{grouping}\d{{3}})+"
    lakhs = rf"[1-9]\d?(?:{grouping}\d\d)+{grouping}\d{{3}}"
    number = rf"[+-]?(?:(?:\d+|{thousands}|{lakhs})(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?"
    valid = matching(cells, number.replace(r"\d", "[0-9]"))  # Arrow reads no other digits
    plain = _replaced(cells.where(valid), grouping, "").str.replace(mark, ".")
    return plain.astype("float64[pyarrow]").astype(np.float64)
