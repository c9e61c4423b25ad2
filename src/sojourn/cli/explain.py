from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from sojourn.cli.compare import Opponent, Seat
from sojourn.cli.options import (
    ENV_FLAGS,
    LIMIT_FLAGS,
    TLS_FLAGS,
    Best,
    EncoderName,
    Json,
    Latest,
    Measure,
    OwnLearner,
    Warmup,
    checkpoint_name,
    connect_securely,
    flags,
    option,
    with_flags,
)
from sojourn.cli.output import print_json
from sojourn.core.text import printable


@with_flags(
    LIMIT_FLAGS | flags("seed", "gamma", "half_life", "workers", "cluster") | ENV_FLAGS | TLS_FLAGS
)
def explain(
    policy: Annotated[str, Argument(metavar="POLICY", help="RUN or FILE.py:RULE.")],
    env: Annotated[
        str | None, option("ENV", "The env. Needed unless a run names a registered id.", "--env")
    ] = None,
    out: Annotated[
        list[Path] | None,
        option("FILE", "Write the rule (.py), a report (.html) or the map (.png); repeatable."),
    ] = None,
    role: Annotated[str | None, option("NAME", "Which of a run's roles to explain.")] = None,
    scenarios: Annotated[int, option("N", "Scenarios to play with each tree. Default: 100.")] = 100,
    max_leaves: Annotated[int, option("N", "The largest tree to try. Default: 32.")] = 32,
    tolerance: Annotated[
        float, option("SHARE", "The loss that counts as about as well. Default: 0.02.")
    ] = 0.02,
    warmup: Warmup = 0,
    measure: Measure = None,
    opponent: Opponent = None,
    seat: Seat = None,
    best: Best = False,
    latest: Latest = False,
    encoder: EncoderName = None,
    algo: OwnLearner = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Say what a policy does, as a small decision tree that does about as well."""
    from sojourn.analysis.explain import explain
    from sojourn.analysis.explanation import explanation_path
    from sojourn.runs.run import as_run

    paths = [explanation_path(path) for path in out or []]
    run = as_run(policy)
    with ExitStack() as stack:
        connect_securely(options, stack)
        result = explain(
            run.choosing(checkpoint_name(best, latest), encoder, algo) if run else policy,
            env,
            role=role,
            scenarios=scenarios,
            max_leaves=max_leaves,
            tolerance=tolerance,
            warmup=warmup,
            measure=measure,
            opponent=opponent,
            seat=seat,
            progress=False if json else None,
            **options,
        )
    print_json(result.to_data()) if json else print(result)
    for path in paths:
        result.save(path)
    if paths and not json:
        print(f"\nWrote {', '.join(map(printable, paths))}")
