"""Tables in: CSV, workbooks, Parquet, JSON, XES and pickles, compressed or not."""

import csv
import io
import itertools
import json
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import chardet
import clevercsv
import pandas as pd
import pyarrow.parquet

from sojourn.core.errors import InputError, SojournError, warn
from sojourn.core.text import format_size
from sojourn.offline.tables.archives import refuse_unpacked, unpacked
from sojourn.offline.tables.reading import Reading
from sojourn.offline.tables.text import TEXT, tidy
from sojourn.offline.tables.xes import read_xes

MAX_BYTES = 2_000_000_000  # of a file, and of an archive or a workbook once unpacked
MAX_CELLS = 500_000_000
MAX_COLUMNS = 5_000
_HEAD_ROWS, _HEAD_CHARACTERS = 50, 1_000_000  # the header must be within these

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ONE_COLUMN = ","  # what to write between its only column and those that `recommend` adds
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_ERROR_CELL = b' t="e"'  # calamine gives no sign of one
# What Excel saves. In a table's few words, others look too much like the last.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


class Sheet(NamedTuple):
    """A file's table. If it is flat, its index holds row numbers as a spreadsheet shows them."""

    frame: pd.DataFrame
    separator: str = ","
    decimal: str | None = None  # if the format fixes it
    typed: pd.DataFrame | None = None  # of a workbook: the cells that are numbers, and else NaN


def read_sheet(path: Path, reading: Reading, wanted: Collection[str]) -> Sheet:
    """CSV and Excel cells come as text. The header is the row with most of the `wanted` names."""
    if not path.is_file():
        raise InputError(f"{path} is a folder" if path.is_dir() else f"there is no file {path}")
    _refuse_beyond(path, path.stat().st_size, MAX_BYTES, "bytes")
    with _explained(path), unpacked(path, MAX_BYTES) as plain:
        suffix = plain.suffix.lower()
        if suffix in (".pkl", ".pickle"):
            return Sheet(numbered(_read_pickle(path, plain, reading.trust_pickle)))
        if suffix in (".parquet", ".pq"):
            shape = pyarrow.parquet.read_metadata(plain)
            _refuse_beyond(path, shape.num_columns, MAX_COLUMNS, "columns")
            _refuse_beyond(path, shape.num_rows * shape.num_columns, MAX_CELLS, "cells")
            return Sheet(numbered(pd.read_parquet(plain)))
        if suffix in (".jsonl", ".ndjson", ".json"):
            return Sheet(numbered(_read_json(path, plain, reading)))
        if suffix in (".xes", ".xml"):
            return Sheet(numbered(read_xes(plain, MAX_COLUMNS).apply(tidy)), decimal=".")
        if suffix in _WORKBOOKS:
            return _read_workbook(path, plain, reading.sheet, wanted)
        return _read_csv(path, plain, reading, wanted)


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """A flat frame with its named index as columns, and rows numbered from 1. OAR is left as is."""
    if frame.columns.nlevels > 1:
        return frame
    named = [name for name in frame.index.names if name is not None and name not in frame]
    flat = frame.reset_index(named) if named else frame
    return flat.rename(columns=str).set_axis(pd.RangeIndex(1, len(frame) + 1))


def _read_pickle(path: Path, plain: Path, trusted: bool) -> pd.DataFrame:
    if not trusted:
        raise InputError(
            f"{path} is a pickle, which can run any code as it is read; "
            "if you trust where it came from, add --trust-pickle"
        )
    frame = pd.read_pickle(plain)
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{path} holds a {type(frame).__name__}, not a DataFrame")
    return frame


def _read_json(path: Path, plain: Path, reading: Reading) -> pd.DataFrame:
    """An object on each line, or a list of objects. One within another gives columns `a.b`."""
    text = plain.read_text(_encoding(path, plain, reading)).strip()
    # Python's own decoder takes the NaN that Python's programs write.
    lines = filter(str.strip, text.split("\n"))
    records = json.loads(text if text.startswith("[") else "[" + ",\n".join(lines) + "]")
    if not records or not all(isinstance(record, dict) for record in records):
        raise InputError(f"{path} must hold a JSON object for each row")
    keys = set().union(*records)
    _refuse_beyond(path, len(keys), MAX_COLUMNS, "columns")
    _refuse_beyond(path, len(keys) * len(records), MAX_CELLS, "cells")
    return pd.json_normalize(records)


def _read_workbook(path: Path, plain: Path, sheet: str | None, wanted: Collection[str]) -> Sheet:
    if zipfile.is_zipfile(plain):
        with zipfile.ZipFile(plain) as archive:
            refuse_unpacked(path, sum(part.file_size for part in archive.infolist()), MAX_BYTES)
            sheets = (name for name in archive.namelist() if name.startswith("xl/worksheets/sheet"))
            if any(_ERROR_CELL in archive.read(name) for name in sheets):
                warn(f"{path} has cells with errors, such as #DIV/0!, which are read as empty")
    with pd.ExcelFile(plain, engine="calamine") as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"{path} has no sheet {sheet!r}; it has {book.sheet_names}")
        read: Any = partial(pd.read_excel, book, header=None, dtype=object, na_filter=False)
        name = sheet or _sheet_with(path, read(book.sheet_names, nrows=_HEAD_ROWS), wanted)
        cells = read(name)
    text = cells.map(str)
    top = _header_row(path, text.head(_HEAD_ROWS).to_numpy().tolist(), wanted)
    frame = _under_header(text.iloc[top:], top)
    is_number = cells.map(type).isin([int, float])
    typed = cells.where(is_number).astype(float).set_axis(cells.index + 1)
    filled = typed.loc[frame.index, text.iloc[top:].apply(tidy).ne("").any()]
    return Sheet(frame, typed=filled.set_axis(frame.columns, axis=1))


def _sheet_with(path: Path, heads: Mapping[Any, pd.DataFrame], wanted: Collection[str]) -> str:
    """The first sheet that has as many of the `wanted` names as any."""
    named = {
        str(name): max(_named(row, wanted) for row in head.map(str).to_numpy())
        for name, head in heads.items()
        if head.size
    }
    if not named:
        raise InputError(f"{path} is empty")
    if len(named) > 1 and not any(named.values()):
        raise InputError(f"{path} has the sheets {list(named)}; choose one with --sheet")
    return max(named, key=named.__getitem__)


def _encoding(path: Path, plain: Path, reading: Reading) -> str:
    if reading.encoding:
        return reading.encoding
    content = plain.read_bytes()
    found = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS, no_match_encoding=None
    )
    if found["encoding"] is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or cp1252; name its --encoding")
    return found["encoding"]


def _read_csv(path: Path, plain: Path, reading: Reading, wanted: Collection[str]) -> Sheet:
    encoding = _encoding(path, plain, reading)
    with plain.open(encoding=encoding) as file:
        lines = list(itertools.islice(io.StringIO(file.read(_HEAD_CHARACTERS)), _HEAD_ROWS))
    if any("\0" in line for line in lines):
        raise InputError(f"{path} holds NUL characters; if it is UTF-16, add --encoding utf-16le")
    if encoding == "Windows-1252" and (word := re.search(r"[^\x00-\x7f]{4,}", "".join(lines))):
        warn(f"{path} is read as cp1252; if {word[0]!r} is wrong, name another with --encoding")
    separator = "\t" if reading.separator in ("tab", r"\t") else reading.separator
    separator = separator or _separator(path, "".join(lines))
    rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    top = _header_row(path, rows, wanted)
    with plain.open(encoding=encoding, newline="") as file:
        cells = pd.read_csv(
            file,
            sep=separator,
            header=None,
            names=range(max(map(len, rows[top:]))),
            skiprows=top,
            dtype=TEXT,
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


def _separator(path: Path, head: str) -> str:
    dialect = clevercsv.Sniffer().sniff(head[:20_000], delimiters=list(",;\t|"))
    if dialect is None:
        raise InputError(f"it is not plain what separates the cells of {path}; give --separator")
    return str(dialect.delimiter or _ONE_COLUMN)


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
    last = cells.iloc[-1]
    if len(cells) > 2 and (last == "").any() and _TOTAL.fullmatch(last[last != ""].iloc[0]):
        warn(f"row {cells.index[-1]} is taken for a total, and left out")
        cells = cells.iloc[:-1]
    return cells.iloc[1:].set_axis(cells.iloc[0].to_list(), axis=1)


def _refuse_beyond(path: Path, amount: int, limit: int, what: str) -> None:
    if amount > limit:
        most = format_size(limit) if what == "bytes" else f"{limit:,}"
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
