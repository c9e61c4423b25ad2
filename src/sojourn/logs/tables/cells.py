"""Numbers, dates and flags from the text of a column. What is not one becomes missing.

Where the cells allow two readings, the error names the option that settles it.
"""

import re
import zoneinfo

import numpy as np
import pandas as pd

from sojourn.core.errors import InputError
from sojourn.logs.tables.files import Reading, is_ascii

FLAGS = {"true": True, "yes": True, "y": True, "t": True, "1": True, "1.0": True}
FLAGS |= {"false": False, "no": False, "n": False, "f": False, "0": False, "0.0": False, "": False}

_DAY_AND_MONTH = r"^(?:[A-Za-z]+,? )?(\d{1,2})[./-](\d{1,2})[./-]\d{2,4}\b"
_UNMISTAKABLE = r"\d.*[A-Za-z]{3}.*\d\d|[A-Za-z]{3}.*\d.*\d{4}|^\d{4}[./-]\d\d?[./-]\d"
_OFFSET = r"\d[:T]\d\d.*(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"


def to_numbers(cells: pd.Series, decimal: str | None, usual: str) -> pd.Series:
    """Floats. Without `decimal`, the mark is the one that fits, and at best the `usual` one."""
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be . or , and not {decimal!r}")
    if not is_ascii(cells):
        cells = cells.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-")
    other = "," if usual == "." else "."
    marked = cells.str.contains(other, regex=False)
    if decimal or not marked.any():
        return _with_mark(cells, decimal or usual)
    readings = _with_mark(cells, usual), _with_mark(cells, other)
    if readings[0].count() != readings[1].count():
        return max(readings, key=pd.Series.count)
    if (differs := marked & readings[0].notna() & readings[1].notna()).any():
        row = _first(differs)
        raise InputError(
            f"row {row}: {cells[row]!r} in {cells.name!r} is {readings[0][row]:.15g} with "
            f"--decimal '{usual}' and {readings[1][row]:.15g} with --decimal '{other}'; give one"
        )
    return readings[0]


def _with_mark(cells: pd.Series, mark: str) -> pd.Series:
    point, grouping = re.escape(mark), f"[{',' if mark == '.' else '.'} ']"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{grouping}\d{{3}})+)"
    number = rf"[+-]?(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?"
    valid = cells.str.fullmatch(number.replace(r"\d", "[0-9]"))  # Arrow reads no other digits
    plain = cells.where(valid).str.replace(grouping, "", regex=True).str.replace(mark, ".")
    return plain.astype("float64[pyarrow]").astype(np.float64)


def to_dates(cells: pd.Series, reading: Reading) -> pd.Series:
    """Instants in UTC. A time without an offset is in `reading.timezone`, else taken as it is."""
    has_offset = cells.str.contains(_OFFSET).astype(bool)
    if reading.date_format:
        try:
            dates = pd.to_datetime(cells, format=reading.date_format, utc=True, errors="coerce")
        except (ValueError, re.error) as error:
            raise InputError(f"--date-format cannot be used: {error}") from None
    else:
        dated = cells.where(cells.str.match(r"\d{4}"))  # pandas would also take "now"
        # pandas 2 gives a time that has no offset that of an earlier row, so those go first.
        dated = pd.concat([dated[~has_offset], dated[has_offset]])
        dates = pd.to_datetime(dated, format="ISO8601", utc=True, errors="coerce")
        dates = dates.reindex(cells.index)
        rest = cells[dates.isna()]
        rest = rest[rest.str.match(_DAY_AND_MONTH) | rest.str.contains(_UNMISTAKABLE)]
        if len(rest):
            day_first = _is_day_first(rest, reading.day_first)
            spelled = pd.to_datetime(
                rest, format="mixed", dayfirst=day_first, utc=True, errors="coerce"
            )
            dates = dates.dt.as_unit("us").fillna(spelled.dt.as_unit("us"))

    local = dates.notna() & ~has_offset
    if reading.timezone:
        return dates.mask(local, in_zone(dates[local].dt.tz_localize(None), reading.timezone))
    if local.any() and (dates.notna() & ~local).any():
        row = _first(local)
        raise InputError(
            f"row {row}: {cells[row]!r} has no time zone, though other dates have; "
            "name it, such as --timezone Europe/Paris"
        )
    return dates


def in_zone(dates: pd.Series, timezone: str) -> pd.Series:
    """Wall-clock times of `timezone`, as instants in UTC."""
    try:
        zone = zoneinfo.ZoneInfo(timezone)
    except (KeyError, ValueError, OSError):
        raise InputError(f"unknown --timezone {timezone!r}; use such as Europe/Paris") from None
    placed = dates.dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    if (lost := placed.isna() & dates.notna()).any():
        row = _first(lost)
        raise InputError(
            f"row {row}: {dates[row]} came twice or never in {timezone}, as the clocks changed; "
            "write it with its offset, such as +02:00"
        )
    return pd.Series(placed.dt.tz_convert("UTC"))


def _is_day_first(cells: pd.Series, given: bool | None) -> bool:
    """One order holds for a whole column. Left to itself, pandas would choose row by row."""
    parts = cells.str.extract(_DAY_AND_MONTH).dropna().astype(int)
    only_as = {True: parts[0] > 12, False: parts[1] > 12}
    if given is None and not (only_as[True] | only_as[False]).any():
        if (open_to_doubt := parts[0] != parts[1]).any():
            row = _first(open_to_doubt)
            raise InputError(
                f"row {row}: the date {cells[row]!r} reads two ways; "
                "add --day-first or --month-first"
            )
        return False
    day_first = bool(only_as[True].sum() > only_as[False].sum()) if given is None else given
    if (contrary := only_as[not day_first]).any():
        row, order = _first(contrary), "day" if day_first else "month"
        raise InputError(f"row {row}: the date {cells[row]!r} does not have its {order} first")
    return day_first


def _first(flags: pd.Series) -> int:
    """The row number of the first that is true."""
    return int(flags.index[int(flags.to_numpy(bool).argmax())])
