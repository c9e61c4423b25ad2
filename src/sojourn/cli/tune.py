from contextlib import ExitStack
from typing import Annotated, Any

from typer import Argument

from sojourn.cli.options import (
    ENV_FLAGS,
    LIMIT_FLAGS,
    REPORT_FLAGS,
    TLS_FLAGS,
    Env,
    Json,
    Measure,
    Report,
    Warmup,
    connect_securely,
    flags,
    option,
    parse_value,
    split_pairs,
    take_wording,
    with_flags,
)
from sojourn.cli.output import print_json
from sojourn.core.text import printable

_SHARED = flags("seed", "objective", "gamma", "half_life", "workers", "cluster")


@with_flags(LIMIT_FLAGS | REPORT_FLAGS | _SHARED | ENV_FLAGS | TLS_FLAGS)
def tune(
    env: Env,
    rule: Annotated[
        str, Argument(metavar="RULE", help="FILE.py:RULE, which takes the parameters.")
    ],
    params: Annotated[
        list[str], Argument(metavar="NAME=LOW,HIGH...", help="The range of each parameter.")
    ],
    decisions: Annotated[float, option("N", "Decisions to tune with. Default: 500000.")] = 500_000,
    scenarios: Annotated[int, option("N", "Fresh scenarios to judge on. Default: 100.")] = 100,
    warmup: Warmup = 0,
    measure: Measure = None,
    out: Report = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Find the best values for the numbers in your own rule."""
    from sojourn.analysis.tune import tune
    from sojourn.reports.page import report_path

    wording = take_wording(options, out and report_path(out))
    ranges = {name: parse_value(text) for name, text in split_pairs(params).items()}
    options |= {"decisions": decisions, "scenarios": scenarios, "warmup": warmup}
    with ExitStack() as stack:
        connect_securely(options, stack)
        result = tune(
            env, rule, ranges, measure=measure, progress=False if json else None, **options
        )
    if json:
        found = {"params": result.params, "decisions": result.decisions}
        print_json(found | {"comparison": result.comparison.to_data()})
    else:
        print(result)
    if out:
        result.comparison.save(out, **wording)
        if not json:
            print(f"\nWrote {printable(out)}")
