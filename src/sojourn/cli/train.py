import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from sojourn.cli.options import (
    Cluster,
    Config,
    DecisionPeriod,
    Decisions,
    EncoderName,
    Env,
    EnvArgs,
    Gamma,
    HalfLife,
    HorizonTime,
    Json,
    Seconds,
    Settings,
    TlsCaFile,
    TlsCert,
    TlsKey,
    merge_arguments,
    option,
    parse_pairs,
)
from sojourn.cli.output import print_json
from sojourn.cli.show import print_summary, summarise
from sojourn.core.text import printable


def train(
    env: Env,
    algo: Annotated[str | None, option("NAME", "ppo (the default) or dqn.")] = None,
    gamma: Gamma = None,
    half_life: HalfLife = None,
    decisions: Decisions = None,
    seconds: Seconds = None,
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
    settings: Settings = None,
    config: Config = None,
    cluster: Cluster = None,
    tls_ca_file: TlsCaFile = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    tensorboard: Annotated[Path | None, option("DIR", "Also log for TensorBoard.")] = None,
    no_serve: Annotated[
        bool, Option("--no-serve", help="Do not let `sojourn watch` attach.")
    ] = False,
    router: Annotated[str | None, option("ADDRESS", "Serve the run through this router.")] = None,
    json: Json = False,
) -> None:
    """Train a policy and record the run in one SQLite file."""
    arguments = merge_arguments(
        config,
        settings,
        algo=algo,
        gamma=gamma,
        half_life=half_life,
        decisions=decisions,
        seconds=seconds,
        seed=seed,
        envs=envs,
        workers=workers,
        cluster=cluster,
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
    with ExitStack() as stack:
        if tls_ca_file or tls_cert or tls_key:
            from sojourn.sources.cluster.dask import connect

            secured = connect(
                arguments.get("cluster"), ca_file=tls_ca_file, cert=tls_cert, key=tls_key
            )
            arguments["cluster"] = stack.enter_context(secured)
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
