"""A log from wherever a user has it: a frame, a table on disk, or a run."""

import datetime
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NamedTuple, Self, get_args

import numpy as np
import pandas as pd

from sojourn.core.discount import RewardTiming, given_gamma
from sojourn.core.errors import InputError, unknown_name, warn
from sojourn.oar.dates import TimeUnit, parse_time_unit, unit_name
from sojourn.oar.rules import all_problems, in_one_line
from sojourn.offline.left_out import with_confounders_named
from sojourn.offline.logs.decisions import Decisions, Export
from sojourn.offline.logs.exports import read_export
from sojourn.offline.logs.flat import read_decisions
from sojourn.offline.logs.frames import decisions_of_frame, log_of_frame
from sojourn.offline.logs.log import Log, recorded_log
from sojourn.offline.logs.options import LogOptions, Roles
from sojourn.offline.tables.files import Sheet, numbered, read_sheet
from sojourn.offline.tables.reading import Reading
from sojourn.offline.tables.table import Table
from sojourn.offline.tables.xes import USUAL_COLUMNS
from sojourn.store.paths import refuse_existing
from sojourn.store.reader import RunReader
from sojourn.store.snake_lab import is_database
from sojourn.store.writer import whole_or_nothing


class Checked(NamedTuple):
    """A table or a frame that has been read. It has decisions only if it has no problems."""

    rows: int
    problems: list[str]
    decisions: Decisions | None = None
    frame: pd.DataFrame | None = None  # if it is in the OAR format


@dataclass(frozen=True)
class LogSource:
    """Where a log is, and how to read it."""

    place: pd.DataFrame | str | os.PathLike[str]
    roles: Roles = field(default_factory=Roles)
    reading: Reading = field(default_factory=Reading)
    time_unit: TimeUnit | None = None
    reward_timing: RewardTiming | None = None
    export: Export = field(default_factory=Export)
    unit_is_implied: bool = False  # by the half-life

    def __post_init__(self) -> None:
        if not isinstance(self.place, pd.DataFrame | str | os.PathLike):
            kind = type(self.place).__name__
            raise InputError(f"log must be an OAR frame, a run or a file's path, not a {kind}")
        if self.reward_timing not in (None, *get_args(RewardTiming)):
            raise unknown_name("reward timing", self.reward_timing, get_args(RewardTiming))

    @classmethod
    def of(cls, place: Any, time_unit: TimeUnit | None, options: Mapping[str, Any]) -> Self:
        """`options` are `LogOptions`. None means the same as leaving one out."""
        for name in options.keys() - LogOptions.__annotations__.keys():
            raise unknown_name("option", name, LogOptions.__annotations__)
        given = {name: value for name, value in options.items() if value is not None}
        reading = Reading(**{f.name: given[f.name] for f in fields(Reading) if f.name in given})
        export = Export(given.get("exported"), bool(given.get("cut_short")))
        return cls(place, Roles.of(given), reading, time_unit, given.get("reward_timing"), export)

    @property
    def path(self) -> Path | None:
        return None if isinstance(self.place, pd.DataFrame) else Path(self.place).expanduser()

    def discounted(self, gamma: object, half_life: Any) -> tuple[Self, float | None]:
        """The discount per unit of time, and this source with a unit if the half-life names one."""
        if not isinstance(half_life, str | datetime.timedelta | np.timedelta64):
            return self, given_gamma(gamma, half_life)
        span = parse_time_unit(half_life, "half-life")
        if isinstance(span, float):
            return self, given_gamma(gamma, span)
        source, unit = self, self.time_unit
        if unit is None and (run := self.run()):
            origin = run.header().origin
            unit = (origin and origin.time_unit) or 1
        elif unit is None:
            unit = re.sub(r"^\d+", "1", str(unit_name(span)))
            source = replace(self, time_unit=unit, unit_is_implied=True)
        if isinstance(unit := parse_time_unit(unit), float):
            raise InputError("the log's clock counts numbers, so the half-life must be a number")
        return source, given_gamma(gamma, span / unit)

    def check(self) -> Checked:
        """For a table or a frame."""
        sheet, name = self._sheet(), str(self.path or "the frame")
        if sheet.frame.columns.nlevels > 1:
            if self.roles:
                raise InputError(f"{name} is an OAR frame, which needs no column options")
            return self._checked_frame(sheet.frame, all_problems(sheet.frame))
        if sheet.frame.empty:
            raise InputError(f"{name} has no rows below its header")
        table = Table(sheet, self.reading)
        table.frame = table.frame.iloc[:: -1 if self.reading.newest_first else 1]
        if not self.roles.action and (export := read_export(table, self.roles)):
            return self._checked_frame(export[0], table.problems, export[1])
        options = self.roles, self.time_unit, self.reward_timing, self.export
        decisions = read_decisions(table, name, *options)
        if decisions and self.unit_is_implied:
            self._own_up_to_the_unit(table)
        return Checked(len(table.frame), table.problems, decisions)

    def valid(self) -> Checked:
        found = self.check()
        if problems := found.problems:
            advice = "; `sojourn validate` lists them" if len(problems) > 3 else ""
            raise InputError(f"{self.path or 'the frame'}: {in_one_line(problems)}{advice}")
        return found

    def run(self) -> RunReader | None:
        """The run, if that is what the place is."""
        if self.path is None or not (self.path.is_file() and is_database(self.path)):
            return None
        if self.roles or self.reward_timing or self.export != Export():
            raise InputError(f"{self.path} is a run, which needs no column options")
        return RunReader(self.path)

    def log(self, gamma: float | None) -> Log:
        """`gamma` is per unit of time. Default: the run's, else 0.99 for an average decision."""
        if run := self.run():
            log = recorded_log(run)
            log = log if self.time_unit is None else log.in_unit(self.time_unit)
            return log if gamma is None else log.with_gamma(gamma)
        log = self.log_of(self.valid(), gamma)
        unit_was_chosen = self.time_unit is None and log.origin.time_unit
        if unit_was_chosen and gamma is not None and (log.rows.duration != 1).any():
            warn(f"no time unit was given, so the discount's unit is {log.origin.time_unit}")
        return log

    def log_of(self, found: Checked, gamma: float | None) -> Log:
        assert found.decisions
        name = self.path.name if self.path else "table" if self.roles else "OAR frame"
        if found.frame is None:
            return Log.of(found.decisions, gamma, self.reward_timing, name)
        return log_of_frame(found.frame, found.decisions, gamma, self.reward_timing, name)

    def _checked_frame(
        self, frame: pd.DataFrame, problems: list[str], amounts: tuple[str, ...] = ()
    ) -> Checked:
        if problems or frame.empty:
            return Checked(len(frame), problems or ["there are no rows"])
        decisions = decisions_of_frame(frame, self.time_unit, self.export)
        return Checked(len(frame), [], replace(decisions, amounts=amounts), frame)

    def _own_up_to_the_unit(self, table: Table) -> None:
        counts = self.roles.duration and table.spans(self.roles.duration[0]).dtype.kind != "m"
        if counts:
            raise InputError("say what --duration counts, such as --time-unit 1min")
        if self.roles.time_cost is not None:
            warn(f"--time-cost is for each {self.time_unit}; --time-unit names another unit")

    def _sheet(self) -> Sheet:
        if isinstance(self.place, pd.DataFrame):
            return Sheet(numbered(self.place))
        names = [*self.roles.names, *USUAL_COLUMNS.values()] if self.roles else ["date"]
        wanted = [part for name in names for part in (name, *re.split("[,=]", name))]
        return read_sheet(Path(str(self.path)), self.reading, wanted)


def import_log(source: LogSource, out: Path, gamma: float | None) -> Log:
    refuse_existing(out)
    log = with_confounders_named(source.log(gamma))
    if source.roles:
        for doubt in log.doubts_about_ends():
            warn(doubt)
    with whole_or_nothing(out, log.header()) as writer:
        writer.add(log.rows)
    return log
