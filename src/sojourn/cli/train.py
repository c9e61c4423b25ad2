import shlex
from contextlib import ExitStack
from typing import Annotated, Any

from typer import Option

from sojourn.cli.options import (
    TLS_FLAGS,
    TRAINING_FLAGS,
    Config,
    Env,
    Json,
    Settings,
    connect_securely,
    merge_arguments,
    with_flags,
)
from sojourn.cli.output import print_json
from sojourn.cli.show import print_summary, summarise
from sojourn.core.text import printable


@with_flags(TRAINING_FLAGS | TLS_FLAGS)
def train(
    env: Env,
    settings: Settings = None,
    config: Config = None,
    no_serve: Annotated[
        bool, Option("--no-serve", help="Do not let `sojourn watch` attach.")
    ] = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Train a policy and record the run in one SQLite file."""
    arguments = {"progress": not json, "serve": True} | merge_arguments(config, settings, options)
    if no_serve:
        arguments["serve"] = False

    from sojourn.api import prepare
    from sojourn.training.signals import stop_on_signals

    with ExitStack() as stack:
        connect_securely(arguments, stack)
        loop = prepare(env, **arguments)
        with stop_on_signals(loop.stop):
            run = loop.run()

    stopped_early = loop.training.progress < 1 and not loop.training.reached_target
    if json:
        print_json(summarise(run) | {"stopped_early": stopped_early})
        return
    print_summary(run, brief=True)
    if loop.training.reached_target:
        print(f"\nThe score reached {loop.training.config.stop_at:g}, so training stopped there.")
    path = printable(shlex.quote(str(run.path)))
    if stopped_early:
        print(f"\nStopped and saved. To go on, repeat the command with: --out {path} --resume")
    elif (report := loop.training.config.report) and report.exists():
        print(f"\nWrote {printable(report)}")
    elif run.reader.header().is_ahead is not False:
        again = f" --env {shlex.quote(env)}" if ":" in env else ""
        for name in ("algo", "encoder"):
            if ":" in (code := str(arguments.get(name))):
                again += f" --{name} {shlex.quote(code)}"
        for role, rule in loop.training.config.factory.fixed.items():
            again += f" --fixed {shlex.quote(f'{role}={rule.text}')}"
        print(f"\nNext: sojourn evaluate {path}{printable(again)}")
