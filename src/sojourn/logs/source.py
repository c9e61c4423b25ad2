"""A log from wherever a user has it: a frame, a table on disk, or a run."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

import pandas as pd

from sojourn.core.discount import RewardTiming
from sojourn.core.errors import InputError, unknown_name, warn
from sojourn.logs.flat import Checked, Roles, checked, flattened, read_log
from sojourn.logs.log import Log
from sojourn.logs.tables.files import Reading, refuse_to_write, write_table
from sojourn.oar.dates import TimeUnit
from sojourn.oar.rules import in_one_line
from sojourn.store.paths import refuse_existing
from sojourn.store.reader import RunReader
from sojourn.store.snake_lab import is_database
from sojourn.store.writer import whole_or_nothing


@dataclass(frozen=True)
class LogSource:
    """Where a log is, and how to read it."""

    place: pd.DataFrame | str | os.PathLike[str]
    roles: Roles = field(default_factory=Roles)
    reading: Reading = field(default_factory=Reading)
    time_unit: TimeUnit | None = None
    reward_timing: RewardTiming | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.place, pd.DataFrame | str | os.PathLike):
            kind = type(self.place).__name__
            raise InputError(f"log must be an OAR frame, a run or a file's path, not a {kind}")
        if self.reward_timing not in (None, *get_args(RewardTiming)):
            raise unknown_name("reward timing", self.reward_timing, get_args(RewardTiming))

    @property
    def path(self) -> Path | None:
        return None if isinstance(self.place, pd.DataFrame) else Path(self.place).expanduser()

    def check(self) -> Checked:
        if isinstance(self.place, pd.DataFrame):
            return checked(self.place)
        if run := self.run():
            return checked(recorded_log(run).to_frame())
        return read_log(Path(str(self.path)), self.roles, self.reading)

    def frame(self) -> pd.DataFrame:
        frame, problems = self.check()
        if problems:
            advice = "; `sojourn validate` lists them" if len(problems) > 3 else ""
            raise InputError(f"{self.path or 'the frame'}: {in_one_line(problems)}{advice}")
        return frame

    def run(self) -> RunReader | None:
        """The run, if that is what the place is."""
        if self.path is None or not (self.path.is_file() and is_database(self.path)):
            return None
        if self.roles.names or self.reward_timing:
            raise InputError(f"{self.path} is a run, which needs no column options")
        return RunReader(self.path)

    def log(self, gamma: float | None) -> Log:
        """`gamma` is per unit of time. Default: the run's, else 0.99 for an average decision."""
        if run := self.run():
            log = recorded_log(run)
            log = log if self.time_unit is None else log.in_unit(self.time_unit)
            return log if gamma is None else log.with_gamma(gamma)
        log = Log.of_frame(
            self.place if isinstance(self.place, pd.DataFrame) else self.frame(),
            gamma=gamma,
            time_unit=self.time_unit,
            timing=self.reward_timing,
            name=self.path.name if self.path else "OAR frame",
        )
        unit_was_chosen = self.time_unit is None and log.origin.time_unit
        if unit_was_chosen and gamma is not None and (log.rows.duration != 1).any():
            warn(f"no time unit was given, so the discount's unit is {log.origin.time_unit}")
        return log


def import_log(source: LogSource, out: Path, gamma: float | None) -> Log:
    refuse_existing(out)
    log = source.log(gamma)
    with whole_or_nothing(out, log.header()) as writer:
        writer.add(log.rows)
    return log


def export_table(run: RunReader, kind: str, out: Path) -> int:
    """Write the run's decisions as "csv" or "parquet", and return how many there are."""
    if out.suffix.lower() != f".{kind}":
        raise InputError(f"{out} must end in .{kind}")
    refuse_to_write(out)
    frame = recorded_log(run).to_frame()
    if kind == "csv":
        frame = flattened(frame)
        text = [name for name, dtype in frame.dtypes.items() if dtype.kind == "O"]
        frame = frame.astype(dict.fromkeys(text, "category"))
    write_table(frame, out)
    return len(frame)


def recorded_log(run: RunReader) -> Log:
    run.count_recorded()
    return Log.of_run(run.header(), run.transitions())
