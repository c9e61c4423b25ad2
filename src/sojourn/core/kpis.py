"""KPIs: the user's own figures, such as a wait or a queue's length."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, TypeAlias

from sojourn.core.errors import ContractError

Kpis: TypeAlias = dict[str, float]

MAX_KPIS = 200
# Columns of Sojourn's own tables. A KPI of such a name is shown under another.
_TAKEN = frozenset(
    "decisions discounted_return duration episode episodes interrupted plain_return policy reward "  # noqa: SIM905
    "reward_rate scenario score seconds stream terminated truncated".split()
)


def read_kpi(name: Any, value: Any) -> float:
    """`value` as a float. What is not finite is NaN, and stays NaN in every mean."""
    if not isinstance(name, str) or not name:
        raise ContractError(f"a KPI's name must be a text, not {name!r}")
    if type(value) in (float, int):  # spares each event the slower checks
        return float(value) if value - value == 0 else math.nan
    value = value.item() if getattr(value, "size", None) == 1 else value
    if value is not None and not isinstance(value, Real):
        raise ContractError(f"the KPI {name!r} must be one number, not {value!r}")
    return float(value) if value is not None and math.isfinite(value) else math.nan


def read_kpis(given: Any) -> Kpis:
    if not isinstance(given, Mapping):
        raise ContractError(f'info["kpis"] must be a dict from names to numbers, not {given!r}')
    return {name: read_kpi(name, value) for name, value in given.items()}


def column_name(name: str) -> str:
    return f"{name} (KPI)" if name in _TAKEN else name


def refuse_too_many(names: Mapping[str, Any]) -> None:
    if len(names) > MAX_KPIS:
        raise ContractError(
            f"there are over {MAX_KPIS} KPIs, such as {next(reversed(list(names)))!r}; "
            "record all jobs under one name, and Sojourn takes their mean"
        )


class KpiMeans:
    """The mean of each KPI over the times that it was reported."""

    def __init__(self) -> None:
        self.sums: dict[str, list[float]] = {}  # the total and the count

    def add(self, name: str, value: float) -> None:
        if (sums := self.sums.get(name)) is None:
            self.sums[name] = [value, 1]
            refuse_too_many(self.sums)
        else:
            sums[0] += value
            sums[1] += 1

    def add_all(self, kpis: Kpis) -> None:
        for name, value in kpis.items():
            self.add(name, value)

    def means(self) -> Kpis:
        return {name: total / count for name, (total, count) in self.sums.items()}

    def counts(self) -> dict[str, int]:
        return {name: int(count) for name, (_, count) in self.sums.items()}
