import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from sojourn.cli.options import (
    ENV_FLAGS,
    TLS_FLAGS,
    Config,
    Env,
    Json,
    Settings,
    flags,
    merge_arguments,
    option,
    parse_value,
    split_pairs,
    take_tls,
    with_flags,
)
from sojourn.cli.output import print_json
from sojourn.core.errors import InputError
from sojourn.core.text import printable


@with_flags(flags("decisions", "seconds", "cluster") | ENV_FLAGS | TLS_FLAGS)
def sweep(
    env: Env,
    seeds: Annotated[int, option("N", "Runs at each point of the grid. Default: 5.")] = 5,
    grid: Annotated[
        list[str] | None, option("KEY=A,B", "An option or setting, and its values; repeatable.")
    ] = None,
    out: Annotated[
        Path | None, option("DIR", "Folder for the runs. Default: runs/sweep-ENV.")
    ] = None,
    settings: Settings = None,
    config: Config = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Train over a grid of settings and seeds, and compare."""
    from sojourn.pictures import save_figure
    from sojourn.runs.curves import draw_groups
    from sojourn.runs.run import open_run
    from sojourn.store.paths import file_stem
    from sojourn.training import sweep as sweeps

    tls, cluster = take_tls(options), options.pop("cluster", None)
    folder = out or Path("runs", f"sweep-{file_stem(env)}")
    axes = {name: _values(name, text) for name, text in split_pairs(grid).items()}
    jobs = sweeps.make_jobs(env, folder, axes, seeds, merge_arguments(config, settings, options))
    remaining = [job for job in jobs if not job.is_finished()]
    skipped = len(jobs) - len(remaining)
    print(
        f"{len(jobs)} runs in {printable(folder)}; {skipped} are finished already", file=sys.stderr
    )
    with ExitStack() as stack:
        finishing = sweeps.run_here(remaining)
        if cluster and remaining:
            from sojourn.sources.cluster.dask import connect

            client = stack.enter_context(connect(cluster, **tls))
            finishing = sweeps.run_on_cluster(remaining, client)
        for count, job in enumerate(finishing, skipped + 1):
            print(f"{count}/{len(jobs)}  {printable(job.path.name)}", file=sys.stderr, flush=True)

    table, picture = sweeps.summarise(jobs), folder / "curves.png"
    groups = {label: [open_run(j.path).reader for j in jobs if j.label == label] for label in table}
    save_figure(draw_groups(groups), picture)
    if json:
        rows = {label: {k: v._asdict() for k, v in row.items()} for label, row in table.items()}
        print_json({"seeds": seeds, "results": rows, "plot": str(picture)})
        return
    width = max(map(len, table))
    print(" " * width + f"{'score':>20}{'discounted return':>20}{'reward per time':>20}")
    for label, row in table.items():
        print(printable(label).ljust(width) + "".join(str(cell).rjust(20) for cell in row.values()))
    print(
        f"\nMeans over {seeds} seeds, with 95% intervals, of each run's last 100 training episodes."
    )
    print(f"Learning curves: {printable(picture)}")


def _values(name: str, text: str) -> list[Any]:
    values = parse_value(f"[{text}]")  # which also reads [64,64],[128]
    if not isinstance(values, list):
        values = [parse_value(part.strip()) for part in text.split(",")]
    if not values:
        raise InputError(f"--grid {name}= has no values")
    return values
