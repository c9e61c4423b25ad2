"""What a column's name asks for: "wait", "p90:wait", "count:wait" or "wait[class=urgent]"."""

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

from sojourn.core.errors import ContractError, InputError
from sojourn.core.kpis import column_name

_PREFIX = re.compile(r"(?:(count|sum)|p(\d+(?:\.\d+)?)):(.+)", re.DOTALL)


class Statistic(NamedTuple):
    """`kpi` may be that of a group. `share` is a percentile's, from 0 to 1."""

    kind: Literal["mean", "count", "sum", "percentile"]
    kpi: str
    share: float = 0.0

    @classmethod
    def of(cls, column: str) -> Self:
        if not (match := _PREFIX.fullmatch(column)):
            return cls("mean", column)
        total, percent, kpi = match.groups()
        if total:
            return cls("count" if total == "count" else "sum", kpi)
        if not 0 < float(percent) < 100:
            raise InputError(f"a percentile lies between 0 and 100, unlike that of {column!r}")
        return cls("percentile", kpi, float(percent) / 100)

    @property
    def grows_with_time(self) -> bool:
        return self.kind in ("count", "sum")


class Group(NamedTuple):
    """The records of a KPI that have one value of a key in `by`."""

    kpi: str
    key: str
    value: str

    @property
    def column(self) -> str:
        return f"{self.kpi}[{self.key}={self.value}]"


def groups_of(name: str, by: Any) -> list[Group]:
    if not isinstance(by, Mapping) or not all(isinstance(key, str) for key in by):
        raise ContractError(f'by must be a dict such as {{"class": "urgent"}}, not {by!r}')
    return [Group(column_name(name), key, _as_text(value)) for key, value in by.items()]


def _as_text(value: object) -> str:
    """So that `now // 60` names the same hour as a float and as an int."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
