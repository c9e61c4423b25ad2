from typing import Annotated, Any

import typer
from msgspec import to_builtins

from sojourn.cli.options import ENV_FLAGS, Env, Json, flags, option, with_flags
from sojourn.cli.output import print_json


@with_flags(flags("gamma", "half_life", "seed") | ENV_FLAGS)
def check(
    env: Env,
    decisions: Annotated[int, option("N", "Random decisions to make. Default: 2000.")] = 2000,
    timeout: Annotated[float, option("S", "Seconds that one step may take. Default: 30.")] = 30,
    json: Json = False,
    **options: Any,
) -> None:
    """Step an env and report its clock and contract breaches."""
    from sojourn.analysis.check import check

    findings = check(env, decisions=decisions, timeout=timeout, **options)
    if json:
        spaces = {
            name: str(getattr(findings, name)) for name in ("observation_space", "action_space")
        }
        plain = {"survey": to_builtins(findings.survey), "durations": findings.duration_figures()}
        print_json(vars(findings) | spaces | plain)
    else:
        print(findings)
    raise typer.Exit(0 if findings.ok else 1)
