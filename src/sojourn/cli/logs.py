"""The commands for logs of past decisions, and the options that say how to read one."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sojourn.cli.options import (
    EncoderName,
    HalfLife,
    Json,
    OwnLearner,
    RunPath,
    Seed,
    option,
    with_flags,
)
from sojourn.cli.output import print_fields, print_json
from sojourn.core.discount import describe_gamma, given_gamma
from sojourn.core.errors import InputError
from sojourn.core.text import printable

if TYPE_CHECKING:
    from sojourn.logs.log import Log
    from sojourn.logs.source import LogSource


def _columns(help: str) -> Any:
    return Annotated[list[str] | None, option("COL", help)]


def _text(metavar: str, help: str) -> Any:
    return Annotated[str | None, option(metavar, help)]


_ROLES = {
    "episode": _columns("Who or what a row is about; several columns may share the job."),
    "date": _columns("When the decision was made: a date, or a number."),
    "action": _columns("What was done; repeatable."),
    "reward": _columns("What it earned; several are added up."),
    "obs": _columns("What was known before deciding; list several, or repeat."),
    "terminated": _columns("True on the row with which an episode really ended."),
    "duration": _columns("How long the action took; needed only on an episode's last row."),
    "category": _columns("An action or observation whose numbers are only names; repeatable."),
}
_CLOCK = {
    "time_unit": _text("SPAN", "The unit of time: such as 1h or 1D, or a number."),
    "reward_timing": _text("WHEN", "Rewards come at an action's start (default), end, or spread."),
}
_READING = {
    "sheet": _text("NAME", "The sheet of a workbook. Default: the first."),
    "encoding": _text("NAME", "The encoding of a CSV file. Default: UTF-8."),
    "separator": _text("CHAR", "The separator of a CSV file, if it is mistaken."),
    "decimal": _text("CHAR", "The decimal mark, . or , where the numbers leave it open."),
    "trust_pickle": Annotated[
        bool | None, Option("--trust-pickle", help="Read a pickle, which can run any code.")
    ],
}
_DATES = {
    "day_first": Annotated[
        bool | None,
        Option("--day-first/--month-first", help="How to read 03/04/2025.", show_default=False),
    ],
    "date_format": _text("FORMAT", "The form of unusual dates, such as %d%m%Y."),
    "timezone": _text("ZONE", "The zone of dates that state none, such as Europe/Paris."),
}
# An option takes one value, so the b and c of `--obs a b c` arrive as arguments.
_MORE_OBS = {"more_obs": Annotated[list[str] | None, Argument(metavar="OBS", hidden=True)]}

LogPath = Annotated[
    Path, Argument(metavar="LOG", help="A CSV, Excel or Parquet table, an OAR frame, or a run.")
]
LogGamma = Annotated[
    float | None,
    option("G", "Discount per unit of time. Default: the run's, else 0.99 a decision."),
]


reads_log = with_flags(_ROLES | _CLOCK | _READING | _DATES | _MORE_OBS)


def log_source(path: Path, options: dict[str, Any]) -> "LogSource":
    from sojourn.logs.flat import Roles
    from sojourn.logs.source import LogSource
    from sojourn.logs.tables.files import Reading

    roles = {name: tuple(options.get(name, ())) for name in _ROLES}
    if (more := tuple(options.get("more_obs", ()))) and not roles["obs"]:
        raise InputError(f"unexpected argument {more[0]!r}; only --obs takes a list of columns")
    return LogSource(
        path,
        Roles(**roles | {"obs": roles["obs"] + more}),
        Reading(**{name: options[name] for name in _READING | _DATES if name in options}),
        **{name: options[name] for name in _CLOCK if name in options},
    )


@reads_log
def validate(log: LogPath, json: Json = False, **options: Any) -> None:
    """Check a log of past decisions, and list all its problems."""
    from sojourn.logs.log import Log

    source = log_source(log, options)
    frame, problems = source.check()
    if not problems:
        try:
            read = Log.of_frame(frame, time_unit=source.time_unit)
        except InputError as error:
            problems = [str(error)]
    if json:
        print_json({"valid": not problems, "rows": len(frame), "problems": problems})
    elif problems:
        print(*map(printable, problems), sep="\n")
    else:
        print_fields({"log": f"{log} is valid"} | describe_log(read))
    if problems:
        raise InputError(f"{log} is not a valid log")


@reads_log
def insight(
    log: LogPath,
    x: Annotated[
        str | None, option("COL", "Across. Default: the first observation.", "--x")
    ] = None,
    y: Annotated[str | None, option("COL", "Up. Default: the first action.", "--y")] = None,
    bins: Annotated[
        int | None, option("N", "Quantiles for a column of numbers. Default: 8.")
    ] = None,
    gamma: LogGamma = None,
    half_life: HalfLife = None,
    out: Annotated[
        Path | None, option("FILE.png", "The picture: .png, .svg or .pdf. Default: beside LOG.")
    ] = None,
    **options: Any,
) -> None:
    """Draw the mean return-to-go of a log over two of its columns."""
    from sojourn.logs.insight import draw_insight

    out = out or log.with_name(f"{log.stem}-insight.png")
    draw_insight(log_source(log, options), (x, y), bins, given_gamma(gamma, half_life), out)
    print(f"Wrote {printable(out)}")


@reads_log
def fit(
    log: LogPath,
    gamma: LogGamma = None,
    half_life: HalfLife = None,
    seed: Seed = 0,
    out: Annotated[Path | None, option("RUN", "The run file. Default: a new one in runs/.")] = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Learn a policy from a log, and estimate what it would gain."""
    from sojourn.logs.fit import fit_source
    from sojourn.runs.run import Run

    run = Run(fit_source(log_source(log, options), given_gamma(gamma, half_life), seed, out))
    if json:
        facts = {"path": str(run.path), "algo": run.algo, "gamma": run.gamma}
        print_json(facts | run.report().to_data())
        return
    origin = run.reader.header().origin
    clock = f"; the unit is {origin.time_unit}" if origin and origin.time_unit else ""
    print_fields({"run": f"{run.path} ({run.algo})", "gamma": describe_gamma(run.gamma) + clock})
    print(f"\n{run.report()}")
    print(f"\nNext: sojourn recommend {printable(shlex.quote(str(run.path)))} TABLE")


@with_flags(_READING)
def recommend(
    run_path: RunPath,
    table: Annotated[Path, Argument(metavar="TABLE", help="Rows with the policy's observations.")],
    out: Annotated[
        Path | None, option("FILE", "A new .csv or .parquet file. Default: print CSV.")
    ] = None,
    encoder: EncoderName = None,
    algo: OwnLearner = None,
    **options: Any,
) -> None:
    """Add the recommended action to each row of a table."""
    from sojourn.logs.recommend import recommend_for_file
    from sojourn.logs.tables.files import Reading, for_terminal, refuse_to_write, write_table
    from sojourn.runs.run import open_run

    if out:
        refuse_to_write(out)
    run = open_run(run_path)
    policy = run.policy(encoder=encoder, algo=algo)
    frame, separator = recommend_for_file(run.reader.header(), policy, table, Reading(**options))
    if out:
        write_table(frame, out, separator)
        print(f"Wrote {len(frame):,} rows to {printable(out)}")
    else:
        sys.stdout.write(for_terminal(frame, separator))


def describe_log(log: "Log") -> dict[str, object]:
    """How the log was understood, so that a misreading shows."""

    def columns(labels_by_key: dict[str, list[Any] | None]) -> str:
        shown = [
            f"{key} ({', '.join(map(str, labels[:8]))}{', ...' * (len(labels) > 8)})"
            if labels
            else key
            for key, labels in labels_by_key.items()
        ]
        return ", ".join(shown[:20]) + ", ..." * (len(shown) > 20)

    rows, unit = log.rows, log.origin.time_unit
    ends = f"{rows.terminated.sum():,} terminated and {rows.truncated.sum():,} truncated"
    return {
        "data": f"{len(rows):,} decisions in {rows.ended.sum():,} episodes, {ends}",
        "durations": f"{rows.duration.mean():.4g} on average"
        + f", in units of {unit}" * bool(unit),
        "observations": columns(log.obs.columns) or "none; name them with --obs",
        "actions": columns(log.action.columns),
        "rewards": f"{log.origin.reward}, {rows.reward.sum():,.10g} in all",
    }
