"""Dates and spans of time from the cells of a column. What is not one becomes missing.

Where the cells allow two readings, the error names the option that settles it.
"""

import re
import zoneinfo
from typing import Any

import numpy as np
import pandas as pd

from sojourn.core.errors import InputError, warn
from sojourn.offline.tables.reading import Reading
from sojourn.offline.tables.text import TEXT, first_row, matching

# The values of --date-format for dates that are numbers: what they count, and from when.
COUNTS = {
    "excel": ("1D", "1899-12-30"),
    "unix": ("1s", "1970-01-01"),
    "unix-ms": ("1ms", "1970-01-01"),
}
PLAIN_NUMBERS = "number"
CLOCK_TIME = r"\d+:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp]\.?[Mm]\.?)?"

_DAY_AND_MONTH = r"^(?:[A-Za-z]+,? )?(\d{1,2})[./-](\d{1,2})[./-]\d{2,4}\b"
_UNMISTAKABLE = r"\d.*[A-Za-z]{3}.*\d\d|[A-Za-z]{3}.*\d.*\d{4}|^\d{4}[./-]\d\d?[./-]\d"
_OFFSET = r"\d[:T]\d\d.*(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
_SPAN = r"P[0-9T].*|-?[0-9.]+ ?[A-Za-z].*|-?\d+:\d\d:\d\d.*"

_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", "(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_YEAR_FIRST = {
    "%Y%m": _YEAR + _MONTH,
    "%Y%m%d": _YEAR + _MONTH + _DAY,
    "%Y%m%d%H": _YEAR + _MONTH + _DAY + "[0-2][0-9]",
    "%Y%m%d%H%M": _YEAR + _MONTH + _DAY + "[0-2][0-9][0-5][0-9]",
    "%Y%m%d%H%M%S": _YEAR + _MONTH + _DAY + "[0-2][0-9](?:[0-5][0-9]){2}",
}
_OPEN_TO_DOUBT = {
    "%d%m%Y": _DAY + _MONTH + _YEAR,
    "%m%d%Y": _MONTH + _DAY + _YEAR,
    "%G%V": _YEAR + r"(?:0[1-9]|[1-4]\d|5[0-3])",
    "%y%m%d": r"[1-9]\d" + _MONTH + _DAY,
}
_DIGITS = {"%Y%m": 6, "%d%m%Y": 8, "%m%d%Y": 8, "%y%m%d": 6, "%d%m%y": 6, "%m%d%y": 6}


def to_dates(cells: pd.Series, reading: Reading) -> pd.Series:
    """Instants in UTC. A time without an offset is in `reading.timezone`, else taken as it is."""
    has_offset = cells.str.contains(_OFFSET).astype(bool)
    if reading.date_format:
        dates = _in_format(cells, reading.date_format)
    else:
        dated = cells.where(cells.str.match(r"\d{4}"))  # pandas would also take "now"
        if has_offset.any():  # pandas 2 gives a time that has no offset that of an earlier row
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
        row = first_row(local)
        raise InputError(
            f"row {row}: {cells[row]!r} has no time zone, though other dates have; "
            "name it, such as --timezone Europe/Paris"
        )
    return dates


def from_counts(numbers: pd.Series, reading: Reading) -> pd.Series:
    """Instants from numbers that count time as `reading.date_format` says."""
    step, origin = COUNTS[str(reading.date_format)]
    millis = (numbers * (pd.Timedelta(step) / pd.Timedelta("1ms"))).round()
    spans = pd.to_timedelta(millis.where(abs(millis) < 9e12), unit="ms")  # within 285 years
    dates = pd.Timestamp(origin) + spans
    is_local = reading.timezone and reading.date_format == "excel"
    return in_zone(dates, str(reading.timezone)) if is_local else dates.dt.tz_localize("UTC")


def format_of_digits(numbers: pd.Series) -> str | None:
    """The format of dates that are written as whole numbers, such as 20250131, if these are."""
    distinct = pd.Series(numbers.dropna().unique()[:10_000])
    if distinct.empty or not ((distinct % 1 == 0) & (abs(distinct) < 1e15)).all():
        return None
    digits, name = distinct.astype(np.int64).astype(TEXT), numbers.name
    usual = numbers.isin(distinct[distinct.between(1e5, 2.1e13)]).mean()
    for form, pattern in (_YEAR_FIRST | _OPEN_TO_DOUBT).items():
        fits = matching(digits.str.zfill(8 if form.endswith("%Y") else 0), pattern)
        # A few placeholders may stand among full dates. Shorter forms fit by chance too easily.
        share = numbers.isin(distinct[fits]).mean() / (usual or 1)
        if not (fits.all() or (form.startswith("%Y%m%d") and share > 0.8)):
            continue
        example = digits[fits].iloc[0]
        advice = f"if they are plain numbers, add --date-format {PLAIN_NUMBERS}"
        if form in _OPEN_TO_DOUBT:
            raise InputError(
                f"the numbers in {name!r}, such as {example}, look like dates; give their form, "
                f"such as --date-format {form}, or {advice}"
            )
        if form in ("%Y%m", "%Y%m%d%H"):
            warn(f"the numbers in {name!r}, such as {example}, are read as dates {form}; {advice}")
        return form
    return None


def to_spans(cells: pd.Series) -> pd.Series:
    """Timedeltas from such as 0:45:00, 0:45, 2:30 PM, 90min, 2 days and PT45M."""
    cells = cells.str.replace(r"^(\d+:\d\d)($|[ AaPp])", r"\1:00\2", regex=True)
    cells = cells.str.replace(r"(\d),(\d)", r"\1.\2", regex=True)
    on_dial = matching(cells, r"\d+:.*[AaPp]\.?[Mm]\.?")
    afternoon = on_dial & cells.str.contains("[Pp]").astype(bool)
    cells = cells.mask(on_dial, cells.str.replace(r" ?[AaPp]\.?[Mm]\.?$", "", regex=True))
    spans = pd.to_timedelta(cells.where(matching(cells, _SPAN)), errors="coerce")
    if not on_dial.any():
        return spans
    noon: Any = pd.Timedelta("12h")
    return spans.mask(on_dial, spans % noon + afternoon.astype(int) * noon)


def in_zone(dates: pd.Series, timezone: str) -> pd.Series:
    """Wall-clock times of `timezone`, as instants in UTC."""
    try:
        zone = zoneinfo.ZoneInfo(timezone)
    except (KeyError, ValueError, OSError):
        raise InputError(f"unknown --timezone {timezone!r}; use such as Europe/Paris") from None
    placed = dates.dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    if (lost := placed.isna() & dates.notna()).any():
        row = first_row(lost)
        raise InputError(
            f"row {row}: {dates[row]} came twice or never in {timezone}, as the clocks changed; "
            "write it with its offset, such as +02:00"
        )
    return pd.Series(placed.dt.tz_convert("UTC"))


def _in_format(cells: pd.Series, form: str) -> pd.Series:
    if form in _DIGITS:  # a spreadsheet drops the first zero
        cells = cells.str.zfill(_DIGITS[form])
    if form.endswith("%V"):  # a week begins on its Monday
        cells, form = cells + " 1", form + " %u"
    try:
        return pd.to_datetime(cells, format=form, utc=True, errors="coerce")
    except (ValueError, re.error) as error:
        raise InputError(f"--date-format cannot be used: {error}") from None


def _is_day_first(cells: pd.Series, given: bool | None) -> bool:
    """One order holds for a whole column. Left to itself, pandas would choose row by row."""
    parts = cells.str.extract(_DAY_AND_MONTH).dropna().astype(int)
    only_as = {True: parts[0] > 12, False: parts[1] > 12}
    if given is None and not (only_as[True] | only_as[False]).any():
        if (open_to_doubt := parts[0] != parts[1]).any():
            row = first_row(open_to_doubt)
            raise InputError(
                f"row {row}: the date {cells[row]!r} reads two ways; "
                "add --day-first or --month-first"
            )
        return False
    day_first = bool(only_as[True].sum() > only_as[False].sum()) if given is None else given
    if (contrary := only_as[not day_first]).any():
        row, order = first_row(contrary), "day" if day_first else "month"
        raise InputError(f"row {row}: the date {cells[row]!r} does not have its {order} first")
    return day_first
