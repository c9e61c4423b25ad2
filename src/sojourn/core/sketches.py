"""The spread of a scenario's records in constant memory, by t-digests (Dunning, 2021)."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from fastdigest import TDigest, merge_all

from sojourn.core.errors import ContractError
from sojourn.core.kpis import KpiMeans, column_name
from sojourn.core.nested import Array
from sojourn.core.statistics import Group

MAX_GROUPS = 1000
_CENTROIDS, _POOLED_CENTROIDS = 500, 2000


class Sketch(NamedTuple):
    """Of one KPI or group in one scenario. `total` is NaN if any record was not a number."""

    records: float
    total: float
    digest: bytes
    group: Group | None


class Sketcher:
    """Takes the records of one scenario."""

    def __init__(self) -> None:
        self._digests: dict[str | Group, TDigest] = {}
        self._spoilt: set[str | Group] = set()
        self._groups = 0

    def add(self, name: str | Group, value: float, weight: float | None = None) -> None:
        if (digest := self._digests.get(name)) is None:
            digest = self._digests[name] = TDigest(_CENTROIDS)
            self._groups += isinstance(name, Group)
            if isinstance(name, Group) and self._groups > MAX_GROUPS:
                raise ContractError(
                    f"by has made over {MAX_GROUPS:,} groups, such as {name.column!r}; give it a "
                    "class or a whole hour, and no id or exact time"
                )
        if value == value:
            digest.update(value, weight)
        else:
            self._spoilt.add(name)

    def copy(self) -> Self:
        other = type(self)()
        other._digests = {name: digest.copy() for name, digest in self._digests.items()}  # noqa: SLF001
        other._spoilt = set(self._spoilt)  # noqa: SLF001
        return other

    def sketches(self) -> dict[str, Sketch]:
        """By column."""
        found = {}
        for name, digest in self._digests.items():
            total = math.nan if name in self._spoilt else digest.sum()
            column, group = (
                (column_name(name), None) if isinstance(name, str) else (name.column, name)
            )
            found[column] = Sketch(digest.mass(), total, digest.to_bytes(), group)
        return found


class SketchedMeans(KpiMeans):
    def __init__(self) -> None:
        super().__init__()
        self.sketcher = Sketcher()

    def add(self, name: str, value: float) -> None:
        super().add(name, value)
        self.sketcher.add(name, value)


class Pooled:
    """The records of several scenarios, each of which has some."""

    def __init__(self, sketches: Iterable[Sketch]) -> None:
        self._digests = [TDigest.from_bytes(each.digest) for each in sketches]
        self._all = merge_all(self._digests, _POOLED_CENTROIDS)

    def quantiles(self, shares: Sequence[float]) -> list[float]:
        return self._all.quantile_vec(shares)

    def shares_below(self, value: float) -> Array:
        """In each scenario."""
        return np.array([digest.cdf(value) for digest in self._digests])
