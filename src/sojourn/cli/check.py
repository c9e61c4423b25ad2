from typing import TYPE_CHECKING, Annotated, Any

import typer

from sojourn.cli.options import (
    DecisionPeriod,
    Env,
    EnvArgs,
    Gamma,
    HalfLife,
    HorizonTime,
    Json,
    Seed,
    option,
    parse_pairs,
)
from sojourn.cli.output import describe_gamma, print_fields, print_json
from sojourn.core.text import printable

if TYPE_CHECKING:
    from sojourn.evaluation.check import Findings

_TIMINGS = {
    "start": "paid at the start of each action",
    "end": "paid at the end of each action",
    "spread": "spread evenly over each action",
}


def check(
    env: Env,
    decisions: Annotated[int, option("N", "Random decisions to make. Default: 2000.")] = 2000,
    gamma: Gamma = None,
    half_life: HalfLife = None,
    seed: Seed = 0,
    horizon: HorizonTime = None,
    decision_period: DecisionPeriod = None,
    env_args: EnvArgs = None,
    json: Json = False,
) -> None:
    """Step an env and report its clock and contract breaches."""
    from sojourn.evaluation.check import check_env
    from sojourn.sources.factory import EnvFactory

    factory = EnvFactory(env, parse_pairs(env_args), horizon, decision_period)
    findings = check_env(factory, decisions, seed, gamma, half_life)
    if json:
        spaces = {
            name: str(getattr(findings, name)) for name in ("observation_space", "action_space")
        }
        print_json(vars(findings) | spaces | {"durations": _duration_figures(findings)})
    else:
        print_fields({"env": factory.name} | _describe(findings))
        print()
        for label, lines in [("warning", findings.advice), ("breach", findings.breaches)]:
            for line in lines:
                print(f"{label}: {printable(' '.join(line.split()))}")
        if not findings.breaches:
            print("The contract holds.")
    raise typer.Exit(1 if findings.breaches else 0)


def _duration_figures(findings: "Findings") -> dict[str, float]:
    import numpy as np

    if not len(durations := findings.durations):
        return {}
    figures: dict[str, Any] = {"mean": np.mean, "min": np.min, "median": np.median, "max": np.max}
    return {name: float(figure(durations)) for name, figure in figures.items()}


def _describe(findings: "Findings") -> dict[str, object]:
    figures = _duration_figures(findings)
    durations = ", ".join(f"{name} {value:.4g}" for name, value in figures.items()) or "none valid"
    rewards = _TIMINGS[findings.reward_timing]
    if exact := findings.decisions_with_events:
        others = "" if exact == findings.decisions else f" on {exact:,} decisions, else {rewards}"
        rewards = f"timed exactly by reward_events{others}"
    share = findings.allowed_share
    fields: dict[str, object] = {
        "observations": findings.observation_space,
        "actions": findings.action_space,
        "stepped": f"{findings.decisions:,} random decisions; {findings.terminated:,} episodes "
        f"terminated and {findings.truncated:,} were truncated",
        "durations": durations if findings.timed else "not reported, so every action lasts 1",
        "reward timing": rewards,
        "masks": "none" if share is None else f"{share:.0%} of actions allowed on average",
        "gamma": f"{describe_gamma(findings.gamma)} ({findings.gamma_origin})",
    }
    if figures.get("mean"):
        kept = float((findings.gamma**findings.durations).mean())
        reach = f"about {1 / (1 - kept):,.0f} decisions" if kept < 1 else "without limit"
        fields["look-ahead"] = f"{reach}: an action keeps {kept:.4g} of what follows, on average"
    return fields
