"""`train`: from an environment to a run file."""

import os
import signal
import sys
from typing import Any

from sojourn.learn.nets.networks import Encoder
from sojourn.runs.run import Run
from sojourn.training.display import TensorBoardLog, progress_display
from sojourn.training.loop import Training, Watcher
from sojourn.training.plan import Plan
from sojourn.training.signals import stop_on_signals


def train(
    env: Any,
    *,
    algo: str = "ppo",
    gamma: float | None = None,
    half_life: float | None = None,
    decisions: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    envs: int | None = None,
    device: str = "cpu",
    workers: int = 0,
    cluster: Any = None,
    keep: str | int | None = None,
    encoder: Encoder | str | None = None,
    horizon: float | None = None,
    decision_period: int | None = None,
    env_args: dict[str, Any] | None = None,
    progress: bool | None = None,
    tensorboard: str | os.PathLike[str] | None = None,
    serve: bool = False,
    router: str | None = None,
    **settings: Any,
) -> Run:
    """Train a policy, discounting by the environment's clock, and return its run file.

    Ctrl-C and SIGTERM first save a checkpoint, and then take their usual effect.

    Args:
        env: a Gymnasium id, "file.py:factory", "module:factory", or a callable that builds an
            env; also a SimPy `Simulation`, a factory of PettingZoo envs, or "unity:PATH".
        algo: "ppo" or "dqn".
        gamma: the discount per unit of time. Default: the env's `metadata["gamma"]`, else 0.99.
        half_life: instead of gamma, the time after which a reward counts half.
        decisions: stop after this many, over all sittings. Default: 100,000 without `seconds`.
        seconds: stop after this much training time, over all sittings.
        seed: the same seed and number of decisions give the same run.
        out: the run file, which must not exist yet. Default: a new one under `runs/`.
        resume: go on with the run at `out`.
        envs: how many copies of the environment to step together.
        device: "cpu" or "cuda".
        workers: step the copies in this many subprocesses.
        cluster: collect on a Dask cluster: an address, "local:N" or a `Client`. `envs` is then
            the number on each worker.
        keep: how much of the decisions to record: "512MB" (the default), "all" or "none".
        encoder: your own `nn.Module` from scaled observations to features, or a function that
            builds one from the observation space.
        horizon: truncate episodes after this much time on the environment's clock.
        decision_period: decide only every so many steps of the environment, and repeat between.
            For Unity, it states the scene's own fixed period.
        env_args: keyword arguments for building the environment.
        progress: show progress on standard error. Default: only if that is a terminal.
        tensorboard: also write the metrics to this folder.
        serve: let `sojourn watch` follow and steer the run.
        router: serve it through the router at this address.
        **settings: the algorithm's settings, such as `learning_rate`.
    """
    training = prepare(
        env,
        algo=algo,
        gamma=gamma,
        half_life=half_life,
        decisions=decisions,
        seconds=seconds,
        seed=seed,
        out=out,
        resume=resume,
        envs=envs,
        device=device,
        workers=workers,
        cluster=cluster,
        keep=keep,
        encoder=encoder,
        horizon=horizon,
        decision_period=decision_period,
        env_args=env_args,
        progress=sys.stderr.isatty() if progress is None else progress,
        tensorboard=tensorboard,
        serve=serve,
        router=router,
        **settings,
    )
    with stop_on_signals(training.stop) as received:
        run = training.run()
    if received:
        signal.raise_signal(received[0])
    return run


def prepare(
    env: Any,
    *,
    progress: bool,
    tensorboard: str | os.PathLike[str] | None = None,
    serve: bool = False,
    router: str | None = None,
    **arguments: Any,
) -> Training:
    """A training that is checked and ready to run."""
    plan = Plan(env, **arguments)
    if plan.resumed:
        from sojourn.lab.endpoint import clear_stale_endpoint

        clear_stale_endpoint(plan.path)
    watchers: list[Watcher] = [progress_display()] if progress else []
    if tensorboard is not None:
        watchers.append(TensorBoardLog(tensorboard))
    if serve or router:
        from sojourn.lab.server import LabServer

        watchers.append(LabServer(router))
    return Training(plan, watchers)
