"""Tables out: CSV and Parquet."""

from pathlib import Path
from typing import Any

import pandas as pd

from sojourn.core.errors import InputError
from sojourn.core.publish import publish, refuse_existing
from sojourn.core.text import printable
from sojourn.offline.tables.text import FORMULA, TEXT

_NUMBER = r"[+-][\d.,]*\d(?:[eE][+-]?\d+)?"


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
    risky = text.str.match(rf"\s*{FORMULA}", na=False)
    if column.dtype != "category":  # cells that were read as text and passed on may be numbers
        risky &= ~text.str.fullmatch(_NUMBER, na=False)
    elif column.cat.categories.dtype.kind in "biuf":
        return column
    return text.mask(risky, "'" + text)
