import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from typer import Argument

from sojourn.cli.options import Json, RunPath, option
from sojourn.cli.output import list_columns, print_fields, print_json
from sojourn.core.discount import describe_gamma
from sojourn.core.text import format_runtime, format_size, printable

if TYPE_CHECKING:
    from sojourn.runs.run import Run


def show(run_path: RunPath, json: Json = False) -> None:
    """Summarise a run, finished or not."""
    from sojourn.runs.run import open_run

    run = open_run(run_path)
    if json:
        print_json(summarise(run))
    else:
        print_summary(run)


def plot(
    run_paths: Annotated[list[Path], Argument(metavar="RUN...", help="Run files.")],
    out: Annotated[Path, option("FILE.png", "The picture to write: .png, .svg or .pdf.")],
    x: Annotated[
        str, option("NAME", "decisions (the default), seconds or episodes.", "--x")
    ] = "decisions",
    y: Annotated[
        str,
        option(
            "NAME", "score (the default), reward, discounted_return, reward_rate, or a KPI.", "--y"
        ),
    ] = "score",
) -> None:
    """Compare the learning curves of runs."""
    from sojourn.pictures import save_figure
    from sojourn.runs.curves import draw_curves
    from sojourn.runs.run import open_run

    save_figure(draw_curves([open_run(path).reader for path in run_paths], x, y), out)
    print(f"Wrote {printable(out)}")


def summarise(run: "Run") -> dict[str, Any]:
    header, totals = run.reader.header(), run.reader.totals()
    recent, closing = totals.recent_scores, run.reader.closing_check()
    facts = {
        "path": str(run.path),
        "env": header.env,
        "env_options": header.env_options,
        "algo": header.algo,
        "memory": header.memory,
        "roles": header.roles,
        "objective": header.objective,
        "gamma": header.gamma,
        **header.options.goals,
        "prices": run.prices,
        "init": header.init,
        "race": msgspec.to_builtins(header.race),
        "verdict": header.verdict,
        "is_ahead": header.is_ahead if header.verdict else None,
        "stop_reason": header.stop_reason,
        "seed": header.seed,
        "created": header.created,
        "decisions": totals.decisions,
        "episodes": totals.episodes,
        "seconds": header.seconds,
        "mean_duration": totals.elapsed / totals.decisions if totals.decisions else None,
        "recent_score": sum(recent) / len(recent) if recent else None,
        "recent_episodes": len(recent),
        "reward_rate": run.reader.recent_rate(),
        "kpis": run.reader.recent_kpis(),
        "high_score": totals.record,
        "recorded_decisions": totals.recorded_decisions,
        "bytes": run.path.stat().st_size,
        "checkpoints": run.reader.checkpoint_ages(),
        "chosen": "usual" if header.fit and not header.fit.is_better else header.chosen_checkpoint,
        "closing_scenarios": closing and closing.scenarios,
        "settings": header.settings,
        "versions": header.versions,
        "columns": header.origin and {"obs": header.origin.obs, "action": header.origin.action},
        "fit": header.fit and run.report().to_data(),
    }
    if closing:
        facts |= {"recent_score": closing.score, "recent_episodes": closing.scenarios}
        facts["kpis"] = closing.kpis
        facts["reward_rate"] = closing.reward_rate if header.objective == "average" else None
    return facts


def print_summary(run: "Run", *, brief: bool = False) -> None:
    facts = summarise(run)
    options = {**facts["env_options"]}
    options = options.pop("env_args", {}) | {k: v for k, v in options.items() if v is not None}
    amount = f"{facts['decisions']:,} decisions, {facts['episodes']:,} episodes"
    fields: dict[str, object] = {
        "run": f"{facts['path']} ({format_size(facts['bytes'])})",
        "env": f"{facts['env']} {_pairs(options)}".strip(),
    }
    if facts["objective"] == "average":
        fields["objective"] = "average: the reward per unit of time, in the long run"
    else:
        fields["gamma"] = describe_gamma(facts["gamma"])
    if facts["fit"]:
        fields |= {"fitted": f"{facts['algo']}, to {amount}"} | run.report().fields()
    elif facts["algo"]:
        algo = facts["algo"] + " with memory" * facts["memory"]
        fields["roles"] = ", ".join(facts["roles"])
        fields["trained"] = f"{algo}, {amount} in {format_runtime(facts['seconds'])}"
    else:
        fields["data"] = amount
    fields["limits"] = ", ".join(
        f"{name} {kind.replace('_', ' ')} {bound:g}"
        for kind in ("at_most", "at_least")
        for name, bound in (facts[kind] or {}).items()
    )
    fields |= {"began as": facts["init"], "algorithm": facts["race"] and _race(facts["race"])}
    if count := facts["closing_scenarios"]:
        label, figure = ("score", facts["recent_score"])
        if facts["objective"] == "average":
            label, figure = "reward rate", facts["reward_rate"]
        fields[label] = figure is not None and f"{figure:.5g} on {count:,} whole scenarios"
    elif facts["reward_rate"] is not None:
        fields["reward rate"] = f"{facts['reward_rate']:.5g} toward the end of training"
    elif facts["recent_episodes"] and not facts["fit"]:  # those are the log's, not the policy's
        fields["score"] = (
            f"{facts['recent_score']:.5g} over the last {facts['recent_episodes']} episodes; "
            f"the record is {facts['high_score']:.5g}"
        )
    if kpis := facts["kpis"]:
        means = (f"{name} {math.nan if mean is None else mean:.4g}" for name, mean in kpis.items())
        fields["KPIs"] = ", ".join(means)
    if kpis and not run.reader.header().is_paid:  # these would only puzzle
        fields |= {"score": None} | ({"gamma": None} if facts["gamma"] == 1 else {})
    fields["stopped"] = facts["stop_reason"]
    fields.setdefault("verdict", facts["verdict"])
    if not brief:
        ages, names = facts["checkpoints"].items(), run.reader.header().names
        columns = {part: list_columns(labels) for part, labels in (facts["columns"] or {}).items()}
        fields |= {
            "durations": facts["mean_duration"] is not None
            and f"{facts['mean_duration']:.4g} on average",
            "observations": columns.get("obs") or _named(run.observation_space, names.features),
            "actions": columns.get("action") or _named(run.action_space, names.actions),
            "recorded": f"{facts['recorded_decisions']:,} decisions",
            "checkpoints": ", ".join(
                f"{name} at {age:,} decisions" + " (chosen)" * (name == facts["chosen"])
                for name, age in ages
            ),
            "settings": facts["algo"] and _pairs({"seed": facts["seed"]} | facts["settings"]),
            "created": facts["created"],
            "versions": _pairs(facts["versions"]),
        }
    print_fields({label: value for label, value in fields.items() if value})


def _race(race: dict[str, Any]) -> str:
    if len(race["figures"]) == 1:
        return f"only {race['winner']} applies"
    figures = [f"{name} {x:.5g}" for name, x in race["figures"].items() if x is not None]
    others = [name for name, x in race["figures"].items() if x is None and name != race["winner"]]
    story = f"{race['winner']}, the best after {race['decisions']:,} decisions"
    story += f" ({race['measure'].replace('_', ' ')}: {', '.join(figures)})" * bool(figures)
    return story + f"; also tried: {', '.join(others)}" * bool(others)


def _named(space: object, names: list[str] | None) -> str:
    return f"{space}: {', '.join(names[:30])}{', ...' * (len(names) > 30)}" if names else str(space)


def _pairs(values: dict[str, Any]) -> str:
    return " ".join(f"{key}={str(value).replace(', ', ',')}" for key, value in values.items())
