"""Limits on a figure's mean over scenarios, and whether a policy keeps them."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.nested import Array
from sojourn.core.statistics import Statistic
from sojourn.scenarios.figures import Figures
from sojourn.scenarios.intervals import ALPHA, estimate_mean, survives_its_tail

Bounds: TypeAlias = Mapping[str, float]
Status: TypeAlias = Literal["kept", "broken", "cannot tell"]

_ROUNDING = 1e-9
_FEWEST_ALIKE = 6  # scenarios with no variance to go by, as the sign test needs


class Limit(NamedTuple):
    column: str
    sign: int  # 1 for at least, and -1 for at most
    bound: float

    @property
    def kind(self) -> str:
        return "at least" if self.sign > 0 else "at most"

    @property
    def scale(self) -> float:
        """What a large miss comes to. Serving 95% is failing 5%, so a share has the nearer end."""
        return min(self.bound, 1 - self.bound) if 0 < self.bound < 1 else abs(self.bound) or 1.0

    def margins(self, figures: Figures) -> Array:
        """As `Figures.samples`, of the room that is left. NaN where a policy has no figure."""
        margins = self.sign * (figures.samples(self.column) - self.bound)
        margins = np.where(abs(margins) <= _ROUNDING * abs(self.bound), 0.0, margins)
        return np.where(figures.ended_in_warmup, np.nan, margins)

    def statuses(self, figures: Figures) -> list[Status]:
        """One that lacks the figure where another has it is never said to keep the limit."""
        lacks = np.isnan(margins := self.margins(figures))
        fails = np.asarray((lacks & ~lacks.all(axis=0)).any(axis=1))
        return [
            "broken"
            if _is_sure(-own, 1)
            else "kept"
            if not bad and _is_sure(own, 0)
            else "cannot tell"
            for own, bad in zip(margins, fails, strict=True)
        ]


def _is_sure(margins: Array, least_sign: int) -> bool:
    """Whether their mean is above 0; or, with a `least_sign` of 0, whether they are all 0."""
    if len(margins := margins[~np.isnan(margins)]) < 2:
        return False
    if np.allclose(margins, margins[0], 1e-6, 0):
        return len(margins) >= _FEWEST_ALIKE and bool(np.sign(margins[0]) >= least_sign)
    return estimate_mean(margins).low > 0 and survives_its_tail(margins, ALPHA)


def read_limits(at_most: object, at_least: object) -> tuple[Limit, ...]:
    limits = []
    for option, sign, given in [("at_most", -1, at_most), ("at_least", 1, at_least)]:
        if not isinstance(bounds := {} if given is None else given, Mapping):
            raise InputError(f'{option} must be a dict such as {{"wait": 15}}, not {given!r}')
        for column, bound in bounds.items():
            is_number = (
                not isinstance(bound, bool) and isinstance(bound, Real) and math.isfinite(bound)
            )
            if not (isinstance(column, str) and column and is_number):
                raise InputError(
                    f"{option} needs a name and a number, not {column!r} and {bound!r}"
                )
            Statistic.of(column)
            limits.append(Limit(column, sign, float(bound)))
    highest = {each.column: each.bound for each in limits if each.sign < 0}
    for each in limits:
        if each.bound > highest.get(each.column, math.inf):
            raise InputError(
                f"the limits cannot be met together: {each.column} is to be at least "
                f"{each.bound:g} and at most {highest[each.column]:g}"
            )
    return tuple(limits)
