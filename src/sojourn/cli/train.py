import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from sojourn.cli.options import (
    DecisionPeriod,
    EncoderName,
    Env,
    EnvArgs,
    Gamma,
    HalfLife,
    HorizonTime,
    Json,
    option,
    parse_pairs,
    read_config,
)
from sojourn.cli.output import print_json
from sojourn.cli.show import print_summary, summarise
from sojourn.core.errors import InputError
from sojourn.core.text import printable


def train(
    env: Env,
    algo: Annotated[str | None, option("NAME", "ppo (the default) or dqn.")] = None,
    gamma: Gamma = None,
    half_life: HalfLife = None,
    decisions: Annotated[
        float | None, option("N", "Stop after N decisions. Default: 100000.")
    ] = None,
    seconds: Annotated[float | None, option("S", "Stop after S seconds of training.")] = None,
    seed: Annotated[int | None, option("N", "Random seed. Default: 0.")] = None,
    envs: Annotated[int | None, option("N", "Copies of the env to step together.")] = None,
    workers: Annotated[int | None, option("N", "Step the copies in N subprocesses.")] = None,
    device: Annotated[str | None, option("NAME", "cpu (the default) or cuda.")] = None,
    out: Annotated[Path | None, option("RUN", "The run file. Default: a new one in runs/.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run at --out.")] = False,
    keep: Annotated[
        str | None, option("SIZE", "Decisions to keep on record: 512MB (the default), all, none.")
    ] = None,
    horizon: HorizonTime = None,
    decision_period: DecisionPeriod = None,
    env_args: EnvArgs = None,
    encoder: EncoderName = None,
    settings: Annotated[
        list[str] | None, option("KEY=VALUE", "A setting of the algorithm; repeatable.", "--set")
    ] = None,
    config: Annotated[
        Path | None, option("FILE.toml", "Options and settings; the command line overrides them.")
    ] = None,
    tensorboard: Annotated[Path | None, option("DIR", "Also log for TensorBoard.")] = None,
    no_serve: Annotated[
        bool, Option("--no-serve", help="Do not let `sojourn watch` attach.")
    ] = False,
    router: Annotated[str | None, option("ADDRESS", "Serve the run through this router.")] = None,
    json: Json = False,
) -> None:
    """Train a policy and record the run in one SQLite file."""
    arguments = _merge(
        read_config(config) if config else {},
        parse_pairs(settings),
        algo=algo,
        gamma=gamma,
        half_life=half_life,
        decisions=decisions,
        seconds=seconds,
        seed=seed,
        envs=envs,
        workers=workers,
        device=device,
        out=out,
        resume=resume or None,
        keep=keep,
        horizon=horizon,
        decision_period=decision_period,
        env_args=parse_pairs(env_args) or None,
        encoder=encoder,
        tensorboard=tensorboard,
        serve=False if no_serve else None,
        router=router,
    )

    from sojourn.training.signals import stop_on_signals
    from sojourn.training.train import prepare

    defaults: dict[str, Any] = {"progress": not json, "serve": True}
    training = prepare(env, **defaults | arguments)
    with stop_on_signals(training.stop):
        run = training.run()

    stopped_early = training.progress < 1
    if json:
        print_json(summarise(run) | {"stopped_early": stopped_early})
        return
    print_summary(run, brief=True)
    path = printable(shlex.quote(str(run.path)))
    if stopped_early:
        print(f"\nStopped and saved. To go on, repeat the command with: --out {path} --resume")
    else:
        again = f" --env {shlex.quote(env)}" if ":" in env else ""
        again += f" --encoder {shlex.quote(encoder)}" if encoder else ""
        print(f"\nNext: sojourn evaluate {path}{printable(again)}")


def _merge(config: dict[str, Any], settings: dict[str, Any], **flags: Any) -> dict[str, Any]:
    given = settings | {name: value for name, value in flags.items() if value is not None}
    if "env" in config | given:
        raise InputError("the environment is named on the command line, not as a setting")
    if given.keys() & {"gamma", "half_life"}:
        config = {key: config[key] for key in config if key not in ("gamma", "half_life")}
    if "env_args" in given and isinstance(config.get("env_args"), dict):
        given["env_args"] = config["env_args"] | given["env_args"]
    return config | given
