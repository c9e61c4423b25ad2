"""Tables on disk: CSV, Excel, Parquet and pickle in; CSV and Parquet out."""

import csv
import io
import itertools
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, NamedTuple

import clevercsv
import numpy as np
import pandas as pd
import pyarrow.compute
import pyarrow.parquet

from sojourn.core.errors import InputError, SojournError
from sojourn.core.publish import publish, refuse_existing
from sojourn.core.text import format_size, printable

MAX_BYTES = 2_000_000_000  # of a file, and of a workbook once unpacked
MAX_CELLS = 500_000_000
MAX_COLUMNS = 5_000
_HEAD_ROWS, _HEAD_CHARACTERS = 50, 1_000_000  # the header must be within these

# Before pandas 3, "str" spells a missing value as "nan", and its patterns are not Arrow's.
TEXT: Final = "string[pyarrow]"

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_FORMULA = r"[=+\-@\t\r]"
_NUMBER = r"[+-][\d.,]*\d(?:[eE][+-]?\d+)?"


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What a user may have to say about a file, because the file does not."""

    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    date_format: str | None = None
    timezone: str | None = None
    trust_pickle: bool = False


class Sheet(NamedTuple):
    """A file's table. If it is flat, its index holds row numbers as a spreadsheet shows them."""

    frame: pd.DataFrame
    separator: str = ","


def read_sheet(path: Path, reading: Reading, wanted: Collection[str]) -> Sheet:
    """CSV and Excel cells come as text. The header is the row with most of the `wanted` names."""
    if not path.is_file():
        raise InputError(f"{path} is a folder" if path.is_dir() else f"there is no file {path}")
    _refuse_beyond(path, path.stat().st_size, MAX_BYTES, "bytes")
    suffix = path.suffix.lower()
    with _explained(path):
        if suffix in (".pkl", ".pickle"):
            return Sheet(numbered(_read_pickle(path, reading.trust_pickle)))
        if suffix in (".parquet", ".pq"):
            shape = pyarrow.parquet.read_metadata(path)
            _refuse_beyond(path, shape.num_columns, MAX_COLUMNS, "columns")
            _refuse_beyond(path, shape.num_rows * shape.num_columns, MAX_CELLS, "cells")
            return Sheet(numbered(pd.read_parquet(path)))
        if suffix in _WORKBOOKS:
            return Sheet(_read_workbook(path, reading.sheet, wanted))
        return _read_csv(path, reading, wanted)


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """A flat frame with its named index as columns, and rows numbered from 1. OAR is left as is."""
    if frame.columns.nlevels > 1:
        return frame
    named = [name for name in frame.index.names if name is not None and name not in frame]
    flat = frame.reset_index(named) if named else frame
    return flat.rename(columns=str).set_axis(pd.RangeIndex(1, len(frame) + 1))


def tidy(cells: pd.Series) -> pd.Series:
    """Text without what people cannot see in it, nor the apostrophe that `write_table` adds."""
    cells = cells.astype(TEXT).fillna("")
    if not is_ascii(cells):
        cells = cells.str.normalize("NFC").str.replace("[\xa0\u202f]", " ", regex=True)
    return cells.str.strip().str.replace(f"^'({_FORMULA})", r"\1", regex=True)


def is_ascii(cells: pd.Series) -> bool:
    return bool(np.all(pyarrow.compute.string_is_ascii(pyarrow.array(cells))))


def write_table(frame: pd.DataFrame, path: Path, separator: str = ",") -> None:
    """Write a new file, as Parquet or CSV by its ending."""
    refuse_to_write(path)
    with publish(path) as draft, draft.open("wb") as file:
        if path.suffix.lower() == ".parquet":
            frame.to_parquet(file, index=frame.columns.nlevels > 1)
        else:  # Excel takes a file for UTF-8 only if it has a byte-order mark
            _to_csv(frame, separator, file, encoding="utf-8-sig", lineterminator="\r\n")


def refuse_to_write(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{path} must end in the kind of table to write: .csv or .parquet")
    refuse_existing(path)


def for_terminal(frame: pd.DataFrame, separator: str) -> str:
    """CSV with control characters spelled out."""
    shown = frame.rename(columns=printable)
    for position, (_, column) in enumerate(frame.items()):
        if column.dtype.kind == "O":
            shown.isetitem(position, column.map(printable, na_action="ignore").array)
    return str(_to_csv(shown, separator, None, lineterminator="\n"))


def _to_csv(frame: pd.DataFrame, separator: str, file: Any, **options: Any) -> str | None:
    """An apostrophe goes before any text that a spreadsheet would take for a formula."""
    guarded = pd.concat([_guarded(column) for _, column in frame.items()], axis=1)
    header = _guarded(frame.columns.to_series().astype("category")).to_list()
    options |= {"sep": separator, "decimal": "," if separator == ";" else "."}
    return guarded.to_csv(file, header=header, index=False, **options)  # type: ignore[no-any-return]


def _guarded(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "biufmM":
        return column
    text = column.astype(TEXT)
    risky = text.str.match(rf"\s*{_FORMULA}", na=False)
    if column.dtype != "category":  # cells that were read as text and passed on may be numbers
        risky &= ~text.str.fullmatch(_NUMBER, na=False)
    elif column.cat.categories.dtype.kind in "biuf":
        return column
    return text.mask(risky, "'" + text)


def _read_pickle(path: Path, trusted: bool) -> pd.DataFrame:
    if not trusted:
        raise InputError(
            f"{path} is a pickle, which can run any code as it is read; "
            "if you trust where it came from, add --trust-pickle"
        )
    frame = pd.read_pickle(path)
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{path} holds a {type(frame).__name__}, not a DataFrame")
    return frame


def _read_workbook(path: Path, sheet: str | None, wanted: Collection[str]) -> pd.DataFrame:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        _refuse_beyond(path, unpacked, MAX_BYTES, "bytes once unpacked")
    with pd.ExcelFile(path, engine="calamine") as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"{path} has no sheet {sheet!r}; it has {book.sheet_names}")
        cells = pd.read_excel(book, sheet or 0, header=None, dtype=str, na_filter=False)
        top = _header_row(path, cells.head(_HEAD_ROWS).to_numpy().tolist(), wanted)
        if sheet is None and len(book.sheet_names) > 1 and not _named(cells.iloc[top], wanted):
            raise InputError(f"{path} has the sheets {book.sheet_names}; choose one with --sheet")
    return _under_header(cells.iloc[top:], top)


def _read_csv(path: Path, reading: Reading, wanted: Collection[str]) -> Sheet:
    encoding = reading.encoding or "utf-8-sig"
    with path.open(encoding=encoding) as file:
        lines = list(itertools.islice(io.StringIO(file.read(_HEAD_CHARACTERS)), _HEAD_ROWS))
    if any("\0" in line for line in lines):
        raise InputError(f"{path} holds NUL characters; if it is UTF-16, add --encoding utf-16")
    separator = "\t" if reading.separator in ("tab", r"\t") else reading.separator
    if separator is None:
        dialect = clevercsv.Sniffer().sniff("".join(lines)[:20_000], delimiters=list(",;\t|"))
        separator = (dialect.delimiter if dialect else None) or ","
    rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    top = _header_row(path, rows, wanted)
    with path.open(encoding=encoding, newline="") as file:
        cells = pd.read_csv(
            file,
            sep=separator,
            header=None,
            names=range(max(map(len, rows[top:]))),
            skiprows=top,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    surplus = cells.iloc[:, len(rows[top]) :].fillna("").ne("").any(axis=1)
    if surplus.any():
        row = top + 1 + int(surplus.argmax())
        raise InputError(
            f"{path}: row {row} has more cells than the header; check it, or --separator"
        )
    return Sheet(_under_header(cells, top), separator)


def _header_row(path: Path, rows: Sequence[Sequence[str]], wanted: Collection[str]) -> int:
    if not any(map(any, rows)):
        raise InputError(f"{path} is empty")
    _refuse_beyond(path, max(map(len, rows)), MAX_COLUMNS, "columns")
    widths = [sum(map(bool, row)) for row in rows]
    merits = [
        (_named(row, wanted), 2 * n > max(widths)) for row, n in zip(rows, widths, strict=True)
    ]
    return merits.index(max(merits))


def _named(row: Any, wanted: Collection[str]) -> int:
    return len({cell.strip().casefold() for cell in row} & {name.casefold() for name in wanted})


def _under_header(cells: pd.DataFrame, top: int) -> pd.DataFrame:
    """The rows below the first, which names them, less the rows and columns that hold nothing."""
    cells = cells.set_axis(pd.RangeIndex(top + 1, top + 1 + len(cells))).apply(tidy)
    filled = cells != ""
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
    return cells.iloc[1:].set_axis(cells.iloc[0].to_list(), axis=1)


def _refuse_beyond(path: Path, amount: int, limit: int, what: str) -> None:
    if amount > limit:
        most = format_size(limit) if what.startswith("bytes") else f"{limit:,}"
        raise InputError(f"{path} has {amount:,} {what}; the limit is {most}")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except SojournError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {getattr(error, 'encoding', 'such')} text; "
            "name its encoding, such as --encoding cp1252 or --encoding utf-16"
        ) from None
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise InputError(f"cannot read {path}: {cause}; check that row, or --separator") from None
    except Exception as error:  # each reader has errors of its own for a damaged file
        raise InputError(f"cannot read {path}: {error}") from None
