"""The options that say how to read a log."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sojourn.cli.options import option, with_flags
from sojourn.core.errors import InputError

if TYPE_CHECKING:
    from sojourn.offline.logs.source import LogSource


def _columns(help: str) -> Any:
    return Annotated[list[str] | None, option("COL", help)]


def _text(metavar: str, help: str) -> Any:
    return Annotated[str | None, option(metavar, help)]


def _switch(names: str, help: str) -> Any:
    return Annotated[bool | None, Option(names, help=help, show_default=False)]


_ROLES = {
    "episode": _columns("Who or what a row is about. Default: each row is on its own."),
    "date": _columns("When the decision was made: a date, a number, or DAY,TIME."),
    "action": _columns("What was done; repeatable."),
    "reward": _columns("What it earned; several are added up."),
    "cost": _columns("What it cost; several are subtracted."),
    "obs": _columns("What was known before deciding; list several, or repeat."),
    "terminated": _columns("True on the row with which an episode really ended; or COL=VALUE."),
    "duration": _columns("How long the action took; needed only on an episode's last row."),
    "end": _columns("Instead of a duration: when the action ended."),
    "amount": _columns("An action whose whole numbers are an amount; repeatable."),
    "category": _columns("An action or observation whose numbers are only names; repeatable."),
    "ignore": _columns("Not known before deciding, and so no confounder; repeatable."),
}
_EVENTS = {
    "all_ended": _switch("--all-ended", "Every episode really ended with its last row."),
    "exported": _text("DATE", "Until when open episodes went on. Default: the log's last date."),
    "cut_short": _switch("--cut-short", "Open episodes were followed only up to their last rows."),
    "choices": Annotated[
        list[str] | None, option("A,B", "The events that are decisions. Default: all.")
    ],
    "value": Annotated[list[str] | None, option("EVENT=X", "What an event is worth; repeatable.")],
    "time_cost": Annotated[float | None, option("X", "What each unit of time costs.")],
    "carry_forward": _switch("--carry-forward", "An empty observation takes its last value."),
    "history": _switch("--history", "Also observe the previous action and the time so far."),
}
_CLOCK = {
    "time_unit": _text("SPAN", "The unit of time: such as 1h or 1D, or a number."),
    "reward_timing": _text("WHEN", "Rewards come at an action's start (default), end, or spread."),
}
_READING = {
    "sheet": _text("NAME", "The sheet of a workbook. Default: the first that has the columns."),
    "encoding": _text("NAME", "The encoding of a CSV file. Default: UTF-8, UTF-16 or cp1252."),
    "separator": _text("CHAR", "The separator of a CSV file, if it is mistaken."),
    "decimal": _text("CHAR", "The decimal mark, . or , where the numbers leave it open."),
    "trust_pickle": _switch("--trust-pickle", "Read a pickle, which can run any code."),
}
_DATES = {
    "day_first": _switch("--day-first/--month-first", "How to read 03/04/2025."),
    "newest_first": _switch("--newest-first/--oldest-first", "The order of rows of equal date."),
    "date_format": _text(
        "FORMAT", "The form of unusual dates, such as %d%m%Y; or excel, unix, unix-ms, number."
    ),
    "timezone": _text("ZONE", "The zone of dates that state none, such as Europe/Paris."),
}
# An option takes one value, so the b and c of `--obs a b c` arrive as arguments.
_MORE_OBS = {"more_obs": Annotated[list[str] | None, Argument(metavar="OBS", hidden=True)]}

LogPath = Annotated[
    Path,
    Argument(
        metavar="LOG",
        help="A table (CSV, Excel, Parquet, JSON Lines, XES), an OAR frame, or a run.",
    ),
]
LogGamma = Annotated[
    float | None,
    option("G", "Discount per unit of time. Default: the run's, else 0.99 a decision."),
]
LogHalfLife = Annotated[
    str | None,
    option("TIME", "Instead of gamma: when a reward counts half, such as 30D, or in time units."),
]

reads_table = with_flags(_READING | _DATES)
reads_log = with_flags(_ROLES | _EVENTS | _CLOCK | _READING | _DATES | _MORE_OBS)


def log_source(path: Path, options: dict[str, Any]) -> "LogSource":
    from sojourn.offline.logs.source import LogSource

    options = dict(options)
    if (more := options.pop("more_obs", [])) and "obs" not in options:
        raise InputError(f"unexpected argument {more[0]!r}; only --obs takes a list of columns")
    options["obs"] = [*options.get("obs", []), *more]
    options["value"] = dict(map(_event_and_amount, options.get("value", [])))
    return LogSource.of(path, options.pop("time_unit", None), options)


def _event_and_amount(pair: str) -> tuple[str, float]:
    event, _, amount = pair.rpartition("=")
    with suppress(ValueError):
        if event:
            return event.strip(), float(amount)
    raise InputError(f"--value must read EVENT=AMOUNT, such as Paid=100, not {pair!r}")
