"""A flat table, read a column at a time, with everything that is wrong noted on the way."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sojourn.core.errors import InputError, unknown_name, warn
from sojourn.core.nested import Array
from sojourn.oar.rules import listed
from sojourn.oar.signals import without_arrow
from sojourn.offline.tables import dates, numbers
from sojourn.offline.tables.files import MAX_COLUMNS, Sheet, read_sheet
from sojourn.offline.tables.reading import Reading
from sojourn.offline.tables.text import (
    TEXT,
    are_integers,
    are_missing,
    as_integers,
    matching,
    mostly,
    tidy,
)

FLAGS = {"true": True, "yes": True, "y": True, "t": True, "1": True, "1.0": True}
FLAGS |= {"false": False, "no": False, "n": False, "f": False, "0": False, "0.0": False, "": False}
_OR_LABELS = " (--category reads a column as labels)"
_SAMPLE_ROWS = 10_000
MAX_CHOICES = 32  # an action with more different numbers than this is an amount


class Table:
    """Each method takes a column's name in any letter case, and gives its values by row number.

    Attributes:
        problems: what the methods have found so far. A value that they cannot read is missing.
        faults: the same, as the rows that have each fault, the column's name, and the rule.
        text: like a method, gives a column as tidy text.
        episodes: once it is set, problems name each row's episode.
    """

    def __init__(self, sheet: Sheet, reading: Reading) -> None:
        self.frame, self.separator = sheet.frame, sheet.separator
        self._typed = sheet.typed
        self.problems: list[str] = []
        self.faults: list[tuple[Array, str, str]] = []
        self.episodes: pd.Series | None = None
        self.reading = replace(reading, decimal=reading.decimal or sheet.decimal)
        self.text, self._floats = cache(self._text), cache(self._parse_floats)
        self._items, self._shown_marks = cache(self._split_lists), cache(self._find_marks)

    @classmethod
    def read(cls, path: Path, reading: Reading, wanted: Collection[str]) -> "Table":
        return cls(read_sheet(path, reading, wanted), reading)

    def find(self, name: str) -> str | None:
        """The table's own spelling of `name`, which may be `a[0]` for a column `a` of lists."""
        headers = self.frame.columns.to_list()
        loose = [header for header in headers if header.casefold() == name.strip().casefold()]
        matches = [header for header in loose if header == name] or loose
        if len(matches) > 1:
            raise InputError(f"there are {len(matches)} columns called {name!r}")
        item = None if matches else re.fullmatch(r"(.+)(\[\d+\])", name)
        if item and (header := self.find(item[1])) and header + item[2] in self._items(header):
            return header + item[2]
        return matches[0] if matches else None

    def expand(self, name: str) -> list[str]:
        """`name`, or for a column of lists a name for each of their items."""
        header = self.find(name)
        return (list(self._items(header)) if header in self.frame else []) or [name]

    def column(self, name: str) -> pd.Series:
        if (header := self.find(name)) is None:
            raise unknown_name("column", name, self.frame.columns)
        if header not in self.frame:
            return self._items(header.rpartition("[")[0])[header]
        return without_arrow(self.frame[header])

    def names(self, name: str) -> pd.Series:
        """Integers if all are plainly so, else text: 007 and NA stay what they are."""
        text = self.text(name)
        self.note(text == "", name, "must not be empty")
        return as_integers(text) if are_integers(text) else text.where(text != "")

    def numbers(self, name: str, *, optional: bool | Array = False, or_else: str = "") -> pd.Series:
        """In the rows where they are `optional`, an empty cell or one such as NA is no problem."""
        values = self._floats(name)
        if (wrong := ~np.isfinite(values)).any():
            self.note(
                wrong & ~(are_missing(self.text(name)) & optional),
                name,
                "must be a number" + or_else,
            )
        return values.mask(wrong)

    def amounts(self, name: str, *, optional: bool = False) -> pd.Series:
        """Numbers, where true and false count as 1 and 0."""
        if self.column(name).dtype.kind not in "biuf" and _are_flags(self.text(name)):
            return self.flags(name)
        return self.numbers(name, optional=optional)

    def flags(self, name: str) -> pd.Series:
        flags = self.text(name).str.casefold().map(FLAGS)
        self.note(flags.isna(), name, "must be true or false")
        return flags.isin([True]).astype(bool)

    def dates(self, names: Sequence[str], *, optional: bool = False) -> pd.Series:
        """Datetimes, timedeltas, or numbers on a clock of the log's own.

        They are in one column, or in two: the day, and the time of day.
        """
        if len(names) == 1:
            found = self._dates(names[0], self.reading)
        else:
            found = self._day_and_time(*names)
        if (wrong := found.isna()).any():
            excused = are_missing(self.text(names[0])) & optional
            rule = "must be a date (--date-format can describe an unusual one)"
            self.note(wrong & ~excused, names[0], rule + f", with {names[-1]!r}" * len(names[1:]))
        return found

    def spans(self, name: str) -> pd.Series:
        """Timedeltas, or numbers."""
        if (column := self.column(name)).dtype.kind == "m":
            return column
        if column.dtype.kind in "iuf" or mostly(self._floats(name).notna(), self.text(name)):
            return self.numbers(name, optional=True)
        spans = dates.to_spans(_without_day_zero(text := self.text(name)))
        self.note(spans.isna() & ~are_missing(text), name, "must be a number, or such as 0:45:00")
        return spans if spans.count() else self._floats(name)

    def values(
        self, name: str, *, category: bool = False, optional: bool | Array = False
    ) -> pd.Series:
        """Numbers, flags or labels, as most cells are. Codes are labels, such as 007."""
        column = self.column(name)
        if column.dtype.kind == "b" and not column.hasnans:
            return column
        if column.dtype.kind in "iuf" and not category:
            return self.numbers(name, optional=optional)
        text = self.text(name)
        if _are_flags(text):
            return self.flags(name)
        category |= column.dtype == "category" or bool(matching(text, r"0\d+").any())
        if not category and self._holds_numbers(name) and not self._are_codes(name):
            return self.numbers(name, optional=optional, or_else=_OR_LABELS)
        self.note((text == "") & np.logical_not(optional), name, "must not be empty")
        labels = (as_integers(text) if are_integers(text) else text).astype("category")
        _warn_of_near_twins(name, labels.cat.categories)
        return labels

    def actions(self, name: str, *, category: bool, optional: Array) -> pd.Series:
        """As `values`, but a few offers such as 5% and 10% are labels, as they are written."""
        if self.column(name).dtype.kind == "O" and not category:
            distinct = pd.Series(self.text(name).unique(), dtype=TEXT).loc[
                lambda cells: cells != ""
            ]
            if len(distinct) <= MAX_CHOICES:
                category = bool(matching(distinct.str.lstrip("+-."), numbers.DECORATED).all())
        return self.values(name, category=category, optional=optional)

    def numbers_or_codes(self, name: str, positions: Array) -> Array:
        """Some rows of any column, with no complaint: floats, or labels counted from 0."""
        part = Table(Sheet(self.frame[[name]].iloc[positions], self.separator), self.reading)
        with suppress(InputError):
            if part.column(name).dtype.kind in "iuf" or part._holds_numbers(name):
                return part._floats(name).to_numpy()
        return part.text(name).factorize()[0]

    def note(self, wrong: Any, name: str, rule: str) -> None:
        if (wrong := np.asarray(wrong, bool)).any():
            found = self.column(name) if "empty" not in rule else None
            self.problems += listed(wrong, self.name_row, f"{name!r} {rule}", found)
            self.faults.append((wrong, name, rule))

    def note_rows(self, wrong: Array, problem: str) -> None:
        self.problems += listed(wrong, self.name_row, problem)

    def name_row(self, position: int) -> str:
        episode = "" if self.episodes is None else self.episodes.iloc[position]
        return f"{f'episode {episode!r}, ' if episode else ''}row {self.frame.index[position]}"

    def _dates(self, name: str, reading: Reading) -> pd.Series:
        column, form = self.column(name), reading.date_format
        if column.dtype.kind in "mM":
            is_local = column.dtype.kind == "M" and column.dt.tz is None
            zone = reading.timezone
            return dates.in_zone(column, zone) if zone and is_local else column
        if form in dates.COUNTS:
            return dates.from_counts(self._floats(name), reading)
        text = self.text(name)
        if column.dtype.kind == "f":
            text = text.str.removesuffix(".0")
        if form and form != dates.PLAIN_NUMBERS:
            return dates.to_dates(text, reading)
        if not form and mostly(matching(text, dates.CLOCK_TIME), text):
            return dates.to_spans(text)
        if not form and not self._holds_numbers(name):
            return dates.to_dates(text, reading)
        clock = as_integers(text) if are_integers(text) else self._floats(name)
        if not form and (form := dates.format_of_digits(clock.rename(name))):
            return dates.to_dates(text.str.removesuffix(".0"), replace(reading, date_format=form))
        return column if column.dtype.kind in "iuf" else clock

    def _day_and_time(self, day: str, time: str) -> pd.Series:
        if self.reading.date_format and "%H" in self.reading.date_format:
            return dates.to_dates(self.text(day) + " " + self.text(time), self.reading)
        days = self._dates(day, replace(self.reading, timezone=None))
        if days.dtype.kind != "M":
            raise InputError(f"{day!r} must hold days, and {time!r} the time of day")
        times = self.column(time)
        if times.dtype.kind != "m":
            text = _without_day_zero(self.text(time))
            share = self._floats(time)  # a spreadsheet's time is a share of its day
            shares = pd.to_timedelta((share.where(share < 1) * 86_400).round(), unit="s")
            times = dates.to_spans(text).fillna(shares)
        moments = days.dt.tz_localize(None).dt.normalize() + times
        return dates.in_zone(moments, self.reading.timezone or "UTC")

    def _holds_numbers(self, name: str) -> bool:
        """Dates and labels are told by a sample, which spares trying each cell as a number."""
        text = self.text(name)
        sample = text[text != ""].iloc[:: len(text) // 1000 + 1]
        if len(sample) > 100 and not matching(sample, r"\D*[\d.,' eE+-]*\d\D*").any():
            return False
        return bool(are_missing(text).all()) or mostly(self._floats(name).notna(), text)

    def _are_codes(self, name: str) -> bool:
        """Whole numbers, such as those of staff, beside more words than slips would explain."""
        text = self.text(name).loc[lambda cells: ~are_missing(cells)]
        words = matching(text, r"\pL[\pL\d _-]*")
        return bool(
            words.sum() >= max(2, len(text) / 100) and matching(text[~words], r"\d+(\.0)?").all()
        )

    def _text(self, name: str) -> pd.Series:
        return tidy(self.column(name)).rename(name)

    def _parse_floats(self, name: str) -> pd.Series:
        column = self.column(name)
        if column.dtype.kind in "biuf":
            return pd.Series(column.to_numpy(np.float64, na_value=np.nan), column.index)
        text = self._spelled(name)
        found = numbers.to_numbers(text, self.reading.decimal, lambda: self._decimal_mark(text))
        return found if self._typed is None else found.fillna(self._typed[self.find(name)])

    def _spelled(self, name: str) -> pd.Series:
        """The text, but for the cells that a workbook holds as numbers."""
        text = self.text(name)
        return text if self._typed is None else text.mask(self._typed[self.find(name)].notna(), "")

    def _decimal_mark(self, doubtful: pd.Series) -> str | None:
        """The one that the other columns show, and else the one that goes with the separator."""
        if marks := self._shown_marks():
            return marks[0] if len(marks) == 1 else None
        usual, other = ",." if self.separator == ";" else ".,"
        return (
            None
            if self._typed is not None or doubtful.str.contains(other, regex=False).any()
            else usual
        )

    def _find_marks(self) -> list[str]:
        texts = self.frame.select_dtypes(["object", "string"]).columns.drop_duplicates(keep=False)
        found = (numbers.shown_mark(self._spelled(name).head(_SAMPLE_ROWS)) for name in texts)
        return list(set(filter(None, found)))

    def _split_lists(self, header: str) -> dict[str, pd.Series]:
        column = self.frame[header]
        known = column.dropna() if column.dtype.kind == "O" else column.iloc[:0]
        if known.empty or not isinstance(known.iloc[0], list | tuple | np.ndarray):
            return {}
        if (width := known.map(np.size).max()) > MAX_COLUMNS:
            raise InputError(f"{header!r} has lists of {width:,}; the limit is {MAX_COLUMNS:,}")
        items = pd.DataFrame(list(map(np.ravel, known)), known.index).reindex(column.index)
        return {f"{header}[{i}]": items[i] for i in range(width)}


def _are_flags(text: pd.Series) -> bool:
    return bool(text.str.lower().isin(["true", "false"]).all())


def _without_day_zero(text: pd.Series) -> pd.Series:
    """A workbook may give a time the day from which it counts."""
    return text.str.replace(r"^(?:1899-12-3[01]|1900-01-00|1970-01-01)[ T]", "", regex=True)


def _warn_of_near_twins(name: str, labels: pd.Index) -> None:
    bare = labels.astype(TEXT).str.normalize("NFKC").str.casefold().str.rstrip(".")
    if bare.has_duplicates:
        twins = " and ".join(map(repr, labels[bare == bare[bare.duplicated()][0]]))
        warn(f"{twins} in {name!r} count as different labels")
