"""The options that say how to read a log. Python and the command line take the same ones."""

import datetime
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, Self, TypeAlias, TypedDict

from sojourn.core.discount import RewardTiming
from sojourn.core.errors import InputError

Columns: TypeAlias = str | Sequence[str]


class LogOptions(TypedDict, total=False):
    """How to read a flat table. Each is the option of the same name in "From a log to a policy".

    Attributes:
        episode: the columns that say whose row it is.
        date: when it happened: one column, or the day and the time of day.
        action: what was done.
        reward: what it earned.
        cost: what it cost.
        value: what each of some events is worth, such as `{"Paid": 100}`.
        time_cost: the cost of each unit of time.
        obs: what was known before deciding.
        terminated: a column of flags, or "COL=VALUE".
        all_ended: every episode really ended with its last row.
        exported: the date until which the others were followed. Default: the log's last.
        cut_short: instead, each was followed only up to its own last row.
        duration: how long an episode's last action took.
        end: instead of that, when it ended.
        choices: the events that are decisions.
        carry_forward: an empty observation takes the episode's last known value.
        history: also observe the previous action and the time so far.
        category: columns whose numbers are only names.
        amount: actions whose whole numbers are an amount.
        ignore: columns that were not known before deciding, and so confound nothing.
        reward_timing: "start", "end" or "spread".
    """

    episode: Columns
    date: Columns
    action: Columns
    reward: Columns
    cost: Columns
    value: Mapping[str, float]
    time_cost: float
    obs: Columns
    terminated: Columns
    all_ended: bool
    exported: str | float | datetime.date
    cut_short: bool
    duration: Columns
    end: Columns
    choices: Columns
    carry_forward: bool
    history: bool
    category: Columns
    amount: Columns
    ignore: Columns
    reward_timing: RewardTiming
    sheet: str
    encoding: str
    separator: str
    decimal: str
    day_first: bool
    date_format: str
    timezone: str
    newest_first: bool
    trust_pickle: bool


@dataclass(frozen=True, kw_only=True)
class Roles:
    """Which columns of a flat table hold what, and how its rows become decisions."""

    episode: tuple[str, ...] = ()
    date: tuple[str, ...] = ()
    action: tuple[str, ...] = ()
    reward: tuple[str, ...] = ()
    cost: tuple[str, ...] = ()
    obs: tuple[str, ...] = ()
    terminated: tuple[str, ...] = ()
    duration: tuple[str, ...] = ()
    end: tuple[str, ...] = ()
    category: tuple[str, ...] = ()
    amount: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    value: Mapping[str, float] = field(default_factory=dict)
    time_cost: float | None = None
    all_ended: bool = False
    carry_forward: bool = False
    history: bool = False

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        given = {f.name: options[f.name] for f in fields(cls) if f.name in options}
        for name, item in given.items():
            if getattr(cls, name, None) == ():
                is_list = isinstance(item, list | tuple | set) or hasattr(item, "to_list")
                given[name] = tuple(map(str, item if is_list else [item]))
        if not isinstance(values := given.get("value", {}), Mapping):
            raise InputError(f'value must be such as {{"Paid": 100}}, not {values!r}')
        for name, amount in [*values.items(), ("time_cost", given.get("time_cost", 0))]:
            if not isinstance(amount, Real) or not math.isfinite(amount):
                raise InputError(f"the amount for {name} must be a finite number, not {amount!r}")
        return cls(**given)

    @property
    def columns(self) -> dict[str, tuple[str, ...]]:
        return {k: v for k, v in vars(self).items() if isinstance(v, tuple) and k != "choices"}

    @property
    def names(self) -> list[str]:
        return [name for names in self.columns.values() for name in names]

    def __bool__(self) -> bool:
        return self != Roles()
