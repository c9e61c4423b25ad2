from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sojourn.cli.options import (
    DecisionPeriod,
    EncoderName,
    EnvArgs,
    HorizonTime,
    Json,
    RunPath,
    Seed,
    option,
    parse_pairs,
)
from sojourn.cli.output import print_json

if TYPE_CHECKING:
    from sojourn.evaluation.evaluate import Evaluation


def evaluate(
    run_path: RunPath,
    env: Annotated[
        str | None, option("ENV", "The env. Needed unless the run names a registered id.", "--env")
    ] = None,
    episodes: Annotated[int, option("N", "Episodes to play. Default: 100.")] = 100,
    gamma: Annotated[float | None, option("G", "Discount. Default: the run's.")] = None,
    seed: Seed = 0,
    best: Annotated[
        bool, Option("--best", help="Use the best checkpoint, not the latest.")
    ] = False,
    horizon: HorizonTime = None,
    decision_period: DecisionPeriod = None,
    env_args: EnvArgs = None,
    encoder: EncoderName = None,
    json: Json = False,
) -> None:
    """Measure a run's policy on fresh episodes, beside a random one."""
    from sojourn.evaluation import evaluate as evaluation
    from sojourn.runs.run import factory_of, open_run

    run = open_run(run_path)
    factory = factory_of(
        run, env, env_args=parse_pairs(env_args), horizon=horizon, decision_period=decision_period
    )
    policy = run.policy("best" if best else "latest", encoder=encoder)
    gamma = run.gamma if gamma is None else gamma
    result = evaluation.evaluate(factory, policy, episodes=episodes, gamma=gamma, seed=seed)
    if json:
        print_json(_as_data(result))
    else:
        print(result)


def _as_data(result: "Evaluation") -> dict[str, Any]:
    from sojourn.evaluation.evaluate import MEASURES

    data = {"episodes": result.episodes, "gamma": result.gamma}
    measures = {name: getattr(result, name)._asdict() for name in MEASURES}
    return data | measures | ({"random": _as_data(result.random)} if result.random else {})
