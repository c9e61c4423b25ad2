"""A flat table, read a column at a time, with everything that is wrong noted on the way."""

from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sojourn.core.errors import InputError, unknown_name, warn
from sojourn.logs.tables import cells
from sojourn.logs.tables.files import TEXT, Reading, Sheet, read_sheet, tidy
from sojourn.oar.rules import listed

_PLAIN_INTEGER = r"(?:0|-?[1-9][0-9]{0,17})"  # pandas 2 adds anchors, but no group


class Table:
    """Each method takes a column's name in any letter case, and gives its values by row number.

    Attributes:
        problems: what the methods have found so far. A value that they cannot read is missing.
        text: like a method, gives a column as tidy text.
        episodes: once it is set, problems name each row's episode.
    """

    def __init__(self, sheet: Sheet, reading: Reading) -> None:
        self.frame, self.separator = sheet
        self.problems: list[str] = []
        self.episodes: pd.Series | None = None
        self._reading = reading
        self.text, self._floats = cache(self._text), cache(self._parse_floats)

    @classmethod
    def read(cls, path: Path, reading: Reading, wanted: Collection[str]) -> "Table":
        return cls(read_sheet(path, reading, wanted), reading)

    def find(self, name: str) -> str | None:
        """The table's own spelling of `name`."""
        headers = self.frame.columns.to_list()
        loose = [header for header in headers if header.casefold() == name.strip().casefold()]
        matches = [header for header in loose if header == name] or loose
        if len(matches) > 1:
            raise InputError(f"there are {len(matches)} columns called {name!r}")
        return matches[0] if matches else None

    def column(self, name: str) -> pd.Series:
        if (header := self.find(name)) is None:
            raise unknown_name("column", name, self.frame.columns)
        return self.frame[header]

    def names(self, name: str) -> pd.Series:
        """Integers if all are plainly so, else text: 007 and NA stay what they are."""
        text = self.text(name)
        self.note(text == "", name, "must not be empty")
        return _as_integers(text) if _are_integers(text) else text.where(text != "")

    def numbers(self, name: str, *, optional: bool = False) -> pd.Series:
        numbers = self._floats(name)
        wrong = ~np.isfinite(numbers)
        if wrong.any():
            self.note(
                wrong & (self.text(name) != "") if optional else wrong, name, "must be a number"
            )
        return numbers.mask(wrong)

    def amounts(self, name: str) -> pd.Series:
        """Numbers, where true and false count as 1 and 0."""
        if self.column(name).dtype.kind not in "biuf" and _are_flags(self.text(name)):
            return self.flags(name)
        return self.numbers(name)

    def flags(self, name: str) -> pd.Series:
        flags = self.text(name).str.casefold().map(cells.FLAGS)
        self.note(flags.isna(), name, "must be true or false")
        return flags.isin([True]).astype(bool)

    def dates(self, name: str) -> pd.Series:
        """Datetimes, timedeltas, or numbers on a clock of the log's own."""
        column, zone = self.column(name), self._reading.timezone
        if column.dtype.kind in "iufmM":
            is_local = column.dtype.kind == "M" and column.dt.tz is None
            dates = cells.in_zone(column, zone) if zone and is_local else column
        elif _are_integers(text := self.text(name)) and not self._reading.date_format:
            dates = _as_integers(text)
        elif _mostly(text.str.fullmatch(r"\d+:\d\d(:\d\d(\.\d+)?)?"), text):
            dates = pd.to_timedelta(
                text.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True), errors="coerce"
            )
        elif self._reading.date_format or not _mostly((dates := self._floats(name)).notna(), text):
            dates = cells.to_dates(text, self._reading)
        self.note(dates.isna(), name, "must be a date (--date-format can describe an unusual one)")
        return dates

    def spans(self, name: str) -> pd.Series:
        column = self.column(name)
        return column if column.dtype.kind == "m" else self.numbers(name, optional=True)

    def values(self, name: str, *, category: bool = False, optional: bool = False) -> pd.Series:
        """Numbers, flags or labels, as most cells are. Numbers with leading zeros are labels."""
        column = self.column(name)
        if column.dtype.kind == "b" and not column.hasnans:
            return column
        if column.dtype.kind in "iuf" and not category:
            return self.numbers(name)
        text = self.text(name)
        if _are_flags(text):
            return self.flags(name)
        category |= column.dtype == "category" or bool(text.str.fullmatch(r"0\d+").any())
        if not category and _mostly(self._floats(name).notna(), text):
            return self.numbers(name)
        if not optional:
            self.note(text == "", name, "must not be empty")
        labels = (_as_integers(text) if _are_integers(text) else text).astype("category")
        _warn_of_near_twins(name, labels.cat.categories)
        return labels

    def note(self, wrong: Any, name: str, rule: str) -> None:
        def place(position: int) -> str:
            episode = "" if self.episodes is None else self.episodes.iloc[position]
            return f"{f'episode {episode!r}, ' if episode else ''}row {self.frame.index[position]}"

        found = self.column(name) if "empty" not in rule else None
        self.problems += listed(np.asarray(wrong), place, f"{name!r} {rule}", found)

    def _text(self, name: str) -> pd.Series:
        return tidy(self.column(name))

    def _parse_floats(self, name: str) -> pd.Series:
        column = self.column(name)
        if column.dtype.kind in "biuf":
            return column.astype(np.float64)
        usual = "," if self.separator == ";" else "."
        return cells.to_numbers(self.text(name), self._reading.decimal, usual)


def _mostly(holds: pd.Series, text: pd.Series) -> bool:
    return bool(2 * holds.sum() >= max((text != "").sum(), 1))


def _are_flags(text: pd.Series) -> bool:
    return bool(text.str.lower().isin(["true", "false"]).all())


def _are_integers(text: pd.Series) -> bool:
    return bool(text.str.fullmatch(_PLAIN_INTEGER).all())


def _as_integers(text: pd.Series) -> pd.Series:
    return text.astype("int64[pyarrow]").astype(np.int64)


def _warn_of_near_twins(name: str, labels: pd.Index) -> None:
    bare = labels.astype(TEXT).str.normalize("NFKC").str.casefold().str.rstrip(".")
    if bare.has_duplicates:
        twins = " and ".join(map(repr, labels[bare == bare[bare.duplicated()][0]]))
        warn(f"{twins} in {name!r} count as different labels")
