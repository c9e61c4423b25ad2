import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from sojourn.cli.log_options import LogGamma, LogHalfLife, log_source, reads_log
from sojourn.cli.logs import describe_log
from sojourn.cli.options import EncoderName, Latest, RunPath, checkpoint_name, option, parse_value
from sojourn.cli.output import print_fields
from sojourn.cli.show import print_summary
from sojourn.core.discount import describe_gamma, given_gamma
from sojourn.core.errors import InputError, unknown_name
from sojourn.core.text import printable


def export(
    run_path: RunPath,
    to: Annotated[str, option("FORMAT", "parquet, csv, minari or onnx.")],
    out: Annotated[
        str | None,
        option("WHERE", "A new file. For minari: an id such as me/shop-v0, or a folder."),
    ] = None,
    latest: Latest = False,
    encoder: EncoderName = None,
    role: Annotated[str | None, option("NAME", "For onnx: whose policy to write.")] = None,
) -> None:
    """Write a run in another format."""
    from sojourn.runs.run import open_run

    run = open_run(run_path)
    if role and to != "onnx":
        raise InputError("--role chooses a policy for onnx; recorded decisions are written whole")
    if to in ("parquet", "csv"):
        from sojourn.offline.logs.exports import export_table

        path = Path(out) if out else run.path.with_suffix(f".{to}")
        print(f"Wrote {export_table(run.reader, to, path):,} rows to {printable(path)}")
    elif to == "minari":
        from sojourn.interop.minari import export_minari

        print(printable(export_minari(run.reader, out)))
    elif to == "onnx":
        from sojourn.interop.onnx import export_onnx

        policy = run.policy(checkpoint_name(False, latest), encoder=encoder, role=role)
        suffix = f"-{role}" if role else ""
        name = run.path.stem + re.sub(r"[^\w-]", "_", suffix)
        path = Path(out) if out else run.path.with_name(f"{name}.onnx")
        export_onnx(policy, path)
        print(f"Wrote {printable(path)}")
    else:
        raise unknown_name("format", to, ["parquet", "csv", "minari", "onnx"])


@reads_log
def import_(
    source: Annotated[
        str,
        Argument(
            metavar="SOURCE",
            help="A table (CSV, Excel, Parquet, JSON Lines, XES), a Minari dataset (id or folder), "
            "or a Snake Lab database.",
        ),
    ],
    out: Annotated[Path, option("RUN", "The run file to create.")],
    gamma: LogGamma = None,
    half_life: LogHalfLife = None,
    **options: Any,
) -> None:
    """Make a run file from data recorded elsewhere."""
    from sojourn.interop.snake_lab import import_snake_lab
    from sojourn.runs.run import open_run
    from sojourn.store.snake_lab import is_database

    path = Path(source)
    if not path.exists() and (options or path.suffix or not re.search(r"-v\d+$", source)):
        raise InputError(f"there is no file, folder or local Minari dataset called {source}")
    if path.is_file() and not is_database(path):
        from sojourn.offline.logs.source import import_log

        table, gamma = log_source(path, options).discounted(gamma, half_life)
        log = import_log(table, out, gamma)
        print_fields({"run": out, "gamma": describe_gamma(log.gamma)} | describe_log(log))
        return
    if options:
        raise InputError(f"{source} is not a table, so it takes no options for reading one")
    gamma = given_gamma(gamma, None if half_life is None else parse_value(half_life))
    if path.is_file():
        import_snake_lab(path, out, gamma)
    else:
        from sojourn.interop.minari import import_minari

        import_minari(source, out, gamma)
    print_summary(open_run(out), brief=True)
