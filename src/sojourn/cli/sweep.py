import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
    parse_list,
    split_figure,
    split_pairs,
    take_tls,
    with_flags,
)
from sojourn.cli.output import print_json
from sojourn.core.errors import InputError
from sojourn.core.text import format_table, printable

if TYPE_CHECKING:
    from sojourn.training.sweep_results import SweepResults


_SHARED = flags("algo", "objective", "measure", "at_most", "at_least", "warmup", "against")


@with_flags(_SHARED | flags("decisions", "seconds", "cluster") | ENV_FLAGS | TLS_FLAGS)
def sweep(
    env: Env,
    seeds: Annotated[int, option("N", "Runs at each point of the grid. Default: 5.")] = 5,
    grid: Annotated[
        list[str] | None,
        option("KEY=A,B", "An option, a setting, at_most.KPI or env_args.NAME; repeatable."),
    ] = None,
    out: Annotated[
        Path | None, option("DIR", "Folder for the runs. Default: runs/sweep-ENV.")
    ] = None,
    scenarios: Annotated[
        int | None, option("N", "Scenarios to judge each run on. Default: 10 to 100.")
    ] = None,
    x: Annotated[
        str | None, option("NAME", "Across the trade-off. Default: a limit's.", "--x")
    ] = None,
    y: Annotated[str | None, option("NAME", "Up it. Default: the measure.", "--y")] = None,
    settings: Settings = None,
    config: Config = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Train over a grid of settings and seeds, and compare."""
    from sojourn.analysis.subject import read_scenarios
    from sojourn.pictures import save_figure
    from sojourn.runs.curves import draw_groups
    from sojourn.runs.run import open_run
    from sojourn.store.paths import file_stem
    from sojourn.training import sweep as sweeps
    from sojourn.training.sweep_results import judge
    from sojourn.training.trade_offs import default_axes, draw_trade_off

    tls, cluster = take_tls(options), options.pop("cluster", None)
    folder = out or Path("runs", f"sweep-{file_stem(env)}")
    scenarios = scenarios if scenarios is None else read_scenarios(scenarios)
    axes = dict(map(_axis, grid or []))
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

    results = judge(jobs, scenarios, [name for name in (x, y) if name])
    pictures = {"plot": folder / "curves.png"}
    groups = {
        job.label: [open_run(j.path).reader for j in jobs if j.label == job.label] for job in jobs
    }
    if not json:
        _print_table(results, seeds)
    save_figure(draw_groups(groups), pictures["plot"])
    across, up = default_axes(results) if results.criteria else (None, "score")
    if across := x or across:
        pictures["trade_off"] = folder / "trade-off.png"
        save_figure(draw_trade_off(results, across, y or up, env), pictures["trade_off"])
    if json:
        rows = results.rows.items()
        figures = {label: {k: v._asdict() for k, v in row.figures.items()} for label, row in rows}
        limits = {label: dict(row.statuses) for label, row in rows if row.statuses}
        paths = {name: str(path) for name, path in pictures.items()}
        print_json({"seeds": seeds, "results": figures, "limits": limits, **paths})
        return
    for label, path in zip(("Learning curves", "The trade-off"), pictures.values(), strict=False):
        print(f"{label}: {printable(path)}")


def _print_table(results: "SweepResults", seeds: int) -> None:
    from sojourn.scenarios.outcomes import MEASURES

    columns = list(dict.fromkeys(column for each in results.criteria for column in each.columns))
    if {*columns} <= MEASURES.keys():
        columns = list(dict.fromkeys([*columns, "score", "discounted_return", "reward_rate"]))
    has_limits = any(row.statuses for row in results.rows.values())
    table = [["", *(MEASURES.get(name, name) for name in columns), *["limits"] * has_limits]]
    for label, row in results.rows.items():
        statuses = ", ".join(f"{status} ({count})" for status, count in row.statuses.items())
        table.append(
            [label, *(str(row.figures.get(c, "-")) for c in columns), *[statuses] * has_limits]
        )
    basis = (
        f"on the same {results.scenarios:,} scenarios"
        if results.criteria
        else "at the end of training"
    )
    over = f"Means over {seeds} seeds" if seeds > 1 else "Means"
    print(f"{format_table(table)}\n\n{over}, {basis}, with 95% intervals.")


def _axis(pair: str) -> tuple[str, list[Any]]:
    is_entry = "." in pair.partition("=")[0]
    name, text = split_figure(pair) if is_entry else split_pairs([pair]).popitem()
    table, dot, entry = name.partition(".")
    table = table.replace("-", "_")
    if not (values := parse_list(text)):
        raise InputError(f"--grid {name}= has no values")
    return ("env_args" if table == "env_arg" else table) + dot + entry, values
