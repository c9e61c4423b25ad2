from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sojourn.cli.options import (
    ENV_FLAGS,
    Best,
    EncoderName,
    HalfLife,
    Json,
    Latest,
    OwnLearner,
    RunPath,
    Seed,
    checkpoint_name,
    option,
    with_flags,
)
from sojourn.cli.output import print_json

if TYPE_CHECKING:
    from sojourn.analysis.evaluate import Evaluation


@with_flags(ENV_FLAGS)
def evaluate(
    run_path: RunPath,
    env: Annotated[
        str | None, option("ENV", "The env. Needed unless the run names a registered id.", "--env")
    ] = None,
    episodes: Annotated[int, option("N", "Episodes to play. Default: 100.")] = 100,
    gamma: Annotated[float | None, option("G", "Discount. Default: the run's.")] = None,
    half_life: HalfLife = None,
    seed: Seed = 0,
    best: Best = False,
    latest: Latest = False,
    sample: Annotated[
        bool, Option("--sample", help="Draw actions as training does, not the greedy ones.")
    ] = False,
    no_baseline: Annotated[
        bool, Option("--no-baseline", help="Leave out the random policy.")
    ] = False,
    encoder: EncoderName = None,
    algo: OwnLearner = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Measure a run's policy on fresh episodes, beside a random one."""
    from sojourn.analysis.evaluate import evaluate_on
    from sojourn.core.discount import given_gamma
    from sojourn.runs.run import factory_of, open_run

    run, gamma = open_run(run_path), given_gamma(gamma, half_life)
    factory, gamma = factory_of(run, env, options), run.gamma if gamma is None else gamma
    policy = run.whole_policy(checkpoint_name(best, latest), encoder, algo)
    result = evaluate_on(factory, policy, episodes, gamma, seed, sample, not no_baseline, run)
    if json:
        print_json(_as_data(result))
    else:
        print(result)


def _as_data(result: "Evaluation") -> dict[str, Any]:
    from sojourn.scenarios.outcomes import MEASURES

    data = {"episodes": result.episodes, "gamma": result.gamma}
    data |= {"is_one_scenario": True} if result.is_one_scenario else {}
    measures = {name: getattr(result, name)._asdict() for name in MEASURES}
    if result.kpis:
        measures["kpis"] = {name: each._asdict() for name, each in result.kpis.items()}
    return data | measures | ({"random": _as_data(result.random)} if result.random else {})
