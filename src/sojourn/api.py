"""`train` and `fit`: the two ways to a run file, each of which joins several layers."""

from __future__ import annotations

import os
import sys
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any, Unpack, overload

from sojourn.runs.run import Run
from sojourn.training.config import TrainingConfig
from sojourn.training.loop import TrainingLoop
from sojourn.training.options import DEFAULTS, OPTIONS, TrainingOptions
from sojourn.training.signals import run_until_signal

if TYPE_CHECKING:
    import pandas as pd

    from sojourn.oar.dates import TimeUnit
    from sojourn.offline.logs.options import LogOptions


@overload
def train(env: Any, **options: Unpack[TrainingOptions]) -> Run: ...
@overload
def train(env: Any, **options: Any) -> Run: ...
def train(env: Any, **options: Any) -> Run:
    """Train a policy, discounting by the environment's clock, and return its run file.

    Ctrl-C and SIGTERM first save a checkpoint, and then take their usual effect.

    Args:
        env: a Gymnasium id, "file.py:factory", "module:factory", or a callable that builds an
            env; also a SimPy `Simulation`, a factory of PettingZoo envs, or "unity:PATH".
        **options: any of `TrainingOptions`, such as `decisions` and `out`, and any of the
            algorithm's settings, such as `learning_rate`.
    """
    if options.get("progress") is None:
        options["progress"] = sys.stderr.isatty()
    loop = prepare(env, **options)
    return run_until_signal(loop.run, loop.stop)


# So that `help(train)` and a notebook's tooltip list the options.
train.__doc__ = f"{train.__doc__}\n    {TrainingOptions.__doc__}"
train.__signature__ = Signature(  # type: ignore[attr-defined]
    [
        Parameter("env", Parameter.POSITIONAL_OR_KEYWORD),
        *(Parameter(name, Parameter.KEYWORD_ONLY, default=DEFAULTS.get(name)) for name in OPTIONS),
        Parameter("settings", Parameter.VAR_KEYWORD),
    ]
)


def prepare(env: Any, **options: Any) -> TrainingLoop:
    """A training that is checked and ready to run."""
    config = TrainingConfig(env, **options)
    if config.resumed:
        from sojourn.lab.endpoint import clear_stale_endpoint

        clear_stale_endpoint(config.path)
    if not (config.options["serve"] or config.options.get("router")):
        return TrainingLoop(config)
    from sojourn.lab.server import LabServer

    return TrainingLoop(config, [LabServer(config.options.get("router"))])


def fit(
    log: pd.DataFrame | Run | str | os.PathLike[str],
    *,
    gamma: float | None = None,
    half_life: TimeUnit | None = None,
    time_unit: TimeUnit | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **options: Unpack[LogOptions],
) -> Run:
    """Learn a policy from logged decisions, and estimate its worth on held-out episodes.

    The result's `report()` holds the estimate. Where the log is too thin, there are warnings.

    Args:
        log: a flat table, an OAR frame or a run, or the path of a file that holds one.
        gamma: the discount per unit of time. Default: the run's, else 0.99 for a decision of
            average length.
        half_life: instead of gamma, the time after which a reward counts half: a number of units,
            or such as "30D".
        time_unit: such as "1h", or a number where the dates are numbers. Default: 1 for numbers,
            else the typical gap between two rows.
        seed: the same seed and log give the same run.
        out: the run file, which must not exist yet. Default: a new one under `runs/`.
        progress: show progress on standard error. Default: only if that is a terminal.
        **options: for a flat table, any of `LogOptions`, such as `episode` and `action`.
    """
    from sojourn.offline.fit import fit_source  # pandas, which training does without
    from sojourn.offline.logs.source import LogSource

    source, gamma = LogSource.of(log, time_unit, options).discounted(gamma, half_life)
    return Run(fit_source(source, gamma, seed, out, progress))
