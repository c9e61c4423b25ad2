from contextlib import ExitStack
from typing import Annotated, Any

from typer import Argument

from sojourn.cli.options import (
    ENV_FLAGS,
    LIMIT_FLAGS,
    REPORT_FLAGS,
    TLS_FLAGS,
    Best,
    EncoderName,
    Env,
    Json,
    Latest,
    Measure,
    OwnLearner,
    Report,
    Warmup,
    checkpoint_name,
    connect_securely,
    flags,
    option,
    take_wording,
    with_flags,
)
from sojourn.cli.output import print_json
from sojourn.core.text import printable

Opponent = Annotated[str | None, option("POLICY", "In a game, who takes the other seats.")]
Seat = Annotated[str | None, option("AGENT", "The seat to play. Default: each in turn.")]


_SHARED = flags("seed", "gamma", "half_life", "workers", "cluster")
_LEVELS = Annotated[
    list[str] | None, option("KEY=A,B", "Give a verdict at each level; repeatable.")
]


@with_flags(LIMIT_FLAGS | REPORT_FLAGS | _SHARED | ENV_FLAGS | {"vary": _LEVELS} | TLS_FLAGS)
def compare(
    env: Env,
    policies: Annotated[
        list[str],
        Argument(
            metavar="POLICY...", help="RUN, FILE.py:RULE, usual or random; NAME=... names one."
        ),
    ],
    scenarios: Annotated[int, option("N", "Scenarios to play with each. Default: 100.")] = 100,
    warmup: Warmup = 0,
    measure: Measure = None,
    opponent: Opponent = None,
    seat: Seat = None,
    best: Best = False,
    latest: Latest = False,
    encoder: EncoderName = None,
    algo: OwnLearner = None,
    out: Report = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Play policies on the same scenarios, and say which is ahead."""
    from sojourn.analysis.compare import compare
    from sojourn.analysis.policies import by_name
    from sojourn.reports.page import report_path
    from sojourn.runs.run import as_run

    wording = take_wording(options, out and report_path(out))
    named: dict[str, Any] = {}
    for name, text in by_name(policies).items():
        run = as_run(text)
        named[name] = run.choosing(checkpoint_name(best, latest), encoder, algo) if run else text
    with ExitStack() as stack:
        connect_securely(options, stack)
        result = compare(
            env,
            named,
            scenarios=scenarios,
            warmup=warmup,
            measure=measure,
            opponent=opponent,
            seat=seat,
            progress=False if json else None,
            **options,
        )
    print_json(result.to_data()) if json else print(result)
    if out:
        result.save(out, **wording)
        if not json:
            print(f"\nWrote {printable(out)}")
