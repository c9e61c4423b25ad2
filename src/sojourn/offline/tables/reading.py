"""What a user may have to say about a file, because the file does not."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Reading:
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    date_format: str | None = None
    timezone: str | None = None
    newest_first: bool | None = None
    trust_pickle: bool = False
