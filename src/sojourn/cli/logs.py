"""The commands for logs of past decisions."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from sojourn.cli.log_options import (
    LogGamma,
    LogHalfLife,
    LogPath,
    log_source,
    reads_log,
    reads_table,
)
from sojourn.cli.options import EncoderName, Json, Latest, OwnLearner, Report, RunPath, Seed, option
from sojourn.cli.output import list_columns, print_fields, print_json
from sojourn.core.discount import describe_gamma
from sojourn.core.errors import InputError, warn
from sojourn.core.text import printable

if TYPE_CHECKING:
    from sojourn.offline.logs.log import Log
    from sojourn.offline.logs.source import LogSource


@reads_log
def validate(log: LogPath, json: Json = False, **options: Any) -> None:
    """Check a log of past decisions, and list all its problems."""
    source = log_source(log, options)
    count, problems, read = _check(source)
    for doubt in read.doubts_about_ends() if read and source.roles else []:
        warn(doubt)
    if json:
        print_json({"valid": not problems, "rows": count, "problems": problems})
    elif read:
        print_fields({"log": f"{log} is valid"} | describe_log(read))
    else:
        print(*map(printable, problems), sep="\n")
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
    half_life: LogHalfLife = None,
    out: Annotated[
        Path | None, option("FILE.png", "The picture: .png, .svg or .pdf. Default: beside LOG.")
    ] = None,
    **options: Any,
) -> None:
    """Draw the mean return-to-go of a log over two of its columns."""
    from sojourn.offline.insight import draw_insight

    out = out or log.with_name(f"{log.stem}-insight.png")
    source, gamma = log_source(log, options).discounted(gamma, half_life)
    draw_insight(source, (x, y), bins, gamma, out)
    print(f"Wrote {printable(out)}")


@reads_log
def fit(
    log: LogPath,
    gamma: LogGamma = None,
    half_life: LogHalfLife = None,
    seed: Seed = 0,
    out: Annotated[Path | None, option("RUN", "The run file. Default: a new one in runs/.")] = None,
    report: Report = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Learn a policy from a log, and estimate what it would gain."""
    from sojourn.offline.fit import fit_source
    from sojourn.reports.page import report_path
    from sojourn.runs.run import Run

    report = report and report_path(report)
    run = Run(fit_source(*log_source(log, options).discounted(gamma, half_life), seed, out))
    if json:
        facts = {"path": str(run.path), "algo": run.algo, "gamma": run.gamma}
        print_json(facts | run.report().to_data())
    else:
        origin = run.reader.header().origin
        clock = f"; the unit is {origin.time_unit}" if origin and origin.time_unit else ""
        print_fields(
            {"run": f"{run.path} ({run.algo})", "gamma": describe_gamma(run.gamma) + clock}
        )
        print(f"\n{run.report()}")
        print(f"\nNext: sojourn recommend {printable(shlex.quote(str(run.path)))} TABLE")
    if report:
        run.report().save(report)
        print(f"Wrote {printable(report)}", file=sys.stderr if json else sys.stdout)


@reads_table
def recommend(
    run_path: RunPath,
    table: Annotated[Path, Argument(metavar="TABLE", help="Rows with the policy's observations.")],
    out: Annotated[
        Path | None, option("FILE", "A new .csv or .parquet file. Default: print CSV.")
    ] = None,
    latest: Latest = False,
    encoder: EncoderName = None,
    algo: OwnLearner = None,
    **options: Any,
) -> None:
    """Add the recommended action to each row of a table, with its gain and its support."""
    from sojourn.offline.recommend import recommend_for_file
    from sojourn.offline.tables.reading import Reading
    from sojourn.offline.tables.writing import for_terminal, refuse_to_write, write_table
    from sojourn.runs.run import open_run

    if out:
        refuse_to_write(out)
    run = open_run(run_path)
    policy = run.whole_policy("latest" if latest else "chosen", encoder, algo)
    advice = recommend_for_file(run.reader.header(), policy, table, Reading(**options), latest)
    frame, separator = advice.frame, advice.separator
    if out:
        write_table(frame, out, separator)
        print(f"Wrote {len(frame):,} rows to {printable(out)}")
    else:
        sys.stdout.write(for_terminal(frame, separator))


def _check(source: "LogSource") -> tuple[int, list[str], "Log | None"]:
    """How many rows there are, their problems, and the log if there is none."""
    if source.run():
        log = source.log(None)
        return len(log.rows), [], log
    found = source.check()
    try:
        return found.rows, found.problems, None if found.problems else source.log_of(found, None)
    except InputError as error:
        return found.rows, [str(error)], None


def describe_log(log: "Log") -> dict[str, object]:
    """How the log was understood, so that a misreading shows."""
    rows, unit = log.rows, log.origin.time_unit
    ends = f"{rows.terminated.sum():,} terminated and {rows.truncated.sum():,} "
    export = log.origin.exported
    ends += "truncated" if export is None else f"still open at {log.name_of_date(export)}"
    return {
        "data": f"{len(rows):,} decisions in {rows.ended.sum():,} episodes, {ends}",
        "durations": f"{rows.duration.mean():.4g} on average"
        + f", in units of {unit}" * bool(unit),
        "observations": list_columns(log.obs.columns) or "none; name them with --obs",
        "actions": list_columns(log.action.columns),
        "rewards": f"{log.origin.reward}, {rows.reward.sum():,.10g} in all",
    }
