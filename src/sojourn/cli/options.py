"""Options that several commands share, and the reading of KEY=VALUE pairs and config files."""

import functools
import inspect
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from sojourn.core.errors import InputError


def option(metavar: str, help: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=help, show_default=False)


Env = Annotated[
    str,
    Argument(metavar="ENV", help="A Gymnasium id, FILE.py:FACTORY, MODULE:FACTORY or unity:PATH."),
]
RunPath = Annotated[Path, Argument(metavar="RUN", help="A run file.")]
Gamma = Annotated[
    float | None, option("G", "Discount per unit of time. Default: the env's own, else 0.99.")
]
HalfLife = Annotated[
    float | None, option("TIME", "Instead of gamma: the time after which a reward counts half.")
]
EncoderName = Annotated[
    str | None, option("FILE.py:NAME", "Your own torch encoder, built from the observation space.")
]
OwnLearner = Annotated[
    str | None, option("FILE.py:CLASS", "Your own learner, if the run was trained with one.")
]
Seed = Annotated[int, option("N", "Random seed. Default: 0.")]
Settings = Annotated[
    list[str] | None, option("KEY=VALUE", "A setting of the algorithm; repeatable.", "--set")
]
Config = Annotated[
    Path | None, option("FILE.toml", "Options and settings; the command line overrides them.")
]
Best = Annotated[bool, Option("--best", help="Use a run's best checkpoint, even if not chosen.")]
Latest = Annotated[
    bool, Option("--latest", help="Use a run's last checkpoint, or fit's unproven policy.")
]
Warmup = Annotated[float, option("TIME", "Time at the start of a scenario that does not count.")]
Measure = Annotated[
    str | None,
    option("NAME", "What to judge by, such as wait, p90:wait or max:served."),
]
Report = Annotated[Path | None, option("FILE.html", "Also write a report to hand on.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON, for scripts.")]


def _flag(kind: Any, metavar: str, help: str, *names: str) -> Any:
    return Annotated[kind | None, option(metavar, help, *names)]


# How each of `EnvOptions` and `TrainingOptions` is written on the command line.
ENV_FLAGS = {
    "horizon": _flag(float, "TIME", "Truncate episodes after this much time on the env's clock."),
    "decision_period": _flag(
        int, "TICKS", "Decide only every so many steps of the env; repeat in between."
    ),
    "env_args": _flag(
        list[str], "KEY=VALUE", "An argument for building the env; repeatable.", "--env-arg"
    ),
    "vary": _flag(list[str], "KEY=LOW,HIGH", "Draw an argument for each scenario; repeatable."),
    "duration_key": _flag(str, "KEY", "The key of info that holds each action's time."),
    "obs_keys": _flag(list[str], "A,B", "The parts of a Dict observation to keep."),
    "wrappers": _flag(
        list[str], "NAME", "One of Gymnasium's wrappers, or FILE.py:NAME; repeatable.", "--wrapper"
    ),
    "roles": _flag(list[str], "ROLE=A,B*", "The PettingZoo agents of a role; repeatable."),
    "fixed": _flag(list[str], "ROLE=POLICY", "Hold a role to RUN, FILE.py:RULE, usual or random."),
}
LIMIT_FLAGS = {
    "at_most": _flag(list[str], "NAME=X", "A limit on a figure's mean; repeatable."),
    "at_least": _flag(list[str], "NAME=X", "Likewise, from below."),
}
REPORT_FLAGS = {
    "title": _flag(str, "TEXT", "The report's title."),
    "units": _flag(list[str], "KPI=UNIT", "Such as wait=min or served=%; repeatable.", "--unit"),
}
TRAINING_FLAGS = {
    "algo": _flag(
        str, "NAME", "auto (the default), ppo, dqn, sac, nac, search, linear or FILE.py:CLASS."
    ),
    "objective": _flag(str, "NAME", "discounted, or average: reward per unit of time."),
    "measure": Measure,
    **LIMIT_FLAGS,
    "warmup": _flag(float, "TIME", "Time at the start of a scenario that does not count."),
    "init": _flag(str, "POLICY", "Start from this RUN or FILE.py:RULE, or none."),
    "against": _flag(list[str], "POLICY", "A RUN or FILE.py:RULE to beat, or none; repeatable."),
    "report": _flag(Path, "FILE.html", "Write the verdict as a report."),
    **REPORT_FLAGS,
    "memory": Annotated[bool | None, Option("--memory", help="Let PPO remember its episode.")],
    "gamma": Gamma,
    "half_life": HalfLife,
    "decisions": _flag(float, "N", "Stop after N decisions. Default: auto stops by itself."),
    "seconds": _flag(float, "S", "Stop after S seconds of training."),
    "evaluate_every": _flag(float, "N", "Evaluate the greedy policy after every N decisions."),
    "stop_at": _flag(float, "SCORE", "Stop once the score reaches this."),
    "seed": _flag(int, "N", "Random seed. Default: 0."),
    "envs": _flag(int, "N", "Copies of the env to step together."),
    "workers": _flag(int, "N", "Use N subprocesses. Default: the spare cores, if they pay."),
    "cluster": _flag(str, "ADDRESS", "A Dask scheduler, or local:N for N workers here."),
    "device": _flag(str, "NAME", "cpu (the default) or cuda."),
    "out": _flag(Path, "RUN", "The run file. Default: a new one in runs/."),
    "resume": Annotated[bool | None, Option("--resume", help="Go on with the run at --out.")],
    "keep": _flag(str, "SIZE", "Decisions to keep on record: 512MB (the default), all, none."),
    **ENV_FLAGS,
    "encoder": EncoderName,
    "tensorboard": _flag(Path, "DIR", "Also log for TensorBoard."),
    "router": _flag(str, "ADDRESS", "Serve the run through this router."),
}
TLS_FLAGS = {
    "tls_ca_file": _flag(Path, "FILE", "The cluster's certificate authority."),
    "tls_cert": _flag(Path, "FILE", "Your certificate for the cluster."),
    "tls_key": _flag(Path, "FILE", "Its private key."),
}


def flags(*names: str) -> dict[str, Any]:
    return {name: TRAINING_FLAGS[name] for name in names}


def with_flags(shared: dict[str, Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the `shared` options. Those that the user sets come to it as `**options`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def with_given(**arguments: Any) -> None:
            given = {k: v for k, v in arguments.items() if k not in shared or v not in (None, [])}
            if "env_args" in given:
                given["env_args"] = parse_pairs(given["env_args"])
            if "vary" in given:
                given["vary"] = {k: parse_list(v) for k, v in split_pairs(given["vary"]).items()}
            for name in given.keys() & {"at_most", "at_least"}:
                given[name] = {k: parse_figure(v) for k, v in map(split_figure, given[name])}
            if "units" in given:
                given["units"] = dict(map(split_figure, given["units"]))
            if "fixed" in given:
                given["fixed"] = dict(map(_split_pair, given["fixed"]))
            if "roles" in given:
                given["roles"] = {k: v.split(",") for k, v in map(_split_pair, given["roles"])}
            command(**given)

        *own, _ = inspect.signature(command).parameters.values()
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in shared.items()
        ]
        with_given.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        with_given.__annotations__ = command.__annotations__ | shared
        return with_given

    return decorate


def take_tls(options: dict[str, Any]) -> dict[str, Path]:
    """Remove the files for TLS from `options`, and return them."""
    return {name: options.pop(name) for name in TLS_FLAGS if name in options}


def take_wording(options: dict[str, Any], report: Path | None) -> dict[str, Any]:
    """Remove the report's title and units from `options`, and return them."""
    wording = {name: options.pop(name) for name in REPORT_FLAGS if name in options}
    if wording and not report:
        raise InputError("--title and --unit are for a report: give --out FILE.html too")
    return wording


def connect_securely(options: dict[str, Any], stack: ExitStack) -> None:
    """Where `options` have files for TLS, put a client in the place of the cluster's address."""
    if tls := take_tls(options):
        from sojourn.sources.cluster.dask import connect

        options["cluster"] = stack.enter_context(connect(options.get("cluster"), **tls))


def merge_arguments(
    config: Path | None, settings: list[str] | None, options: dict[str, Any]
) -> dict[str, Any]:
    """The arguments of `train` from a config file, overridden by `--set` and by given flags."""
    stored = read_config(config) if config else {}
    given = parse_pairs(settings) | options
    if "env" in stored | given:
        raise InputError("the environment is named on the command line, not as a setting")
    if given.keys() & {"gamma", "half_life"}:
        stored = {key: stored[key] for key in stored if key not in ("gamma", "half_life")}
    for name in ("env_args", "vary", "at_most", "at_least", "units"):
        if isinstance(given.get(name), dict) and isinstance(stored.get(name), dict):
            given[name] = stored[name] | given[name]
    return stored | given


def split_pairs(pairs: list[str] | None) -> dict[str, str]:
    return {key.replace("-", "_"): value for key, value in map(_split_pair, pairs or [])}


def _split_pair(pair: str) -> tuple[str, str]:
    key, equals, value = (part.strip() for part in pair.partition("="))
    if not key or not equals:
        raise InputError(f"{pair!r} must read KEY=VALUE")
    return key, value


def split_figure(pair: str) -> tuple[str, str]:
    """A figure's name is kept as it is typed, and may hold an equals sign of its own."""
    name, equals, value = (part.strip() for part in pair.rpartition("="))
    if not name or not equals:
        raise InputError(f"{pair!r} must read NAME=VALUE")
    return name, value


def parse_figure(text: str) -> Any:
    """As `parse_value`, and 95% is 0.95."""
    value = parse_value(text.removesuffix("%").strip())
    return value / 100 if text.endswith("%") and isinstance(value, int | float) else value


def parse_list(text: str) -> list[Any]:
    values = parse_value(f"[{text}]")  # which also reads [64,64],[128]
    return (
        values if isinstance(values, list) else [parse_figure(p.strip()) for p in text.split(",")]
    )


def parse_pairs(pairs: list[str] | None) -> dict[str, Any]:
    return {key: parse_value(value) for key, value in split_pairs(pairs).items()}


def parse_value(text: str) -> Any:
    """A TOML value, a list without its brackets, "none", or else plain text."""
    import tomllib

    words = {"none": None, "true": True, "false": False}
    if text.lower() in words:
        return words[text.lower()]
    for spelling in (text, f"[{text}]"):
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(f"value = {spelling}")["value"] if text else text
    with suppress(ValueError):
        return float(text)  # such as .5, which TOML does not allow
    return text


def read_config(path: Path) -> dict[str, Any]:
    """The options and settings in a TOML file. Settings may also stand under [settings]."""
    import tomllib

    try:
        config = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text, which TOML must be; save it as UTF-8"
        ) from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    if isinstance(config.get("settings"), dict):
        config |= config.pop("settings")
    return {key.replace("-", "_"): value for key, value in config.items()}


def checkpoint_name(best: bool, latest: bool) -> Literal["chosen", "latest", "best"]:
    if best and latest:
        raise InputError("give --best or --latest, not both")
    return "best" if best else "latest" if latest else "chosen"
