"""Options that several commands share, and the reading of KEY=VALUE pairs and config files."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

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
HorizonTime = Annotated[
    float | None, option("TIME", "Truncate episodes after this much time on the env's clock.")
]
DecisionPeriod = Annotated[
    int | None, option("TICKS", "Decide only every so many steps of the env; repeat in between.")
]
EnvArgs = Annotated[
    list[str] | None,
    option("KEY=VALUE", "An argument for building the env; repeatable.", "--env-arg"),
]
EncoderName = Annotated[
    str | None, option("FILE.py:NAME", "Your own torch encoder, built from the observation space.")
]
Seed = Annotated[int, option("N", "Random seed. Default: 0.")]
Decisions = Annotated[float | None, option("N", "Stop after N decisions. Default: 100000.")]
Seconds = Annotated[float | None, option("S", "Stop after S seconds of training.")]
Settings = Annotated[
    list[str] | None, option("KEY=VALUE", "A setting of the algorithm; repeatable.", "--set")
]
Config = Annotated[
    Path | None, option("FILE.toml", "Options and settings; the command line overrides them.")
]
Cluster = Annotated[
    str | None, option("ADDRESS", "A Dask scheduler, or local:N for N workers here.")
]
TlsCaFile = Annotated[Path | None, option("FILE", "The cluster's certificate authority.")]
TlsCert = Annotated[Path | None, option("FILE", "Your certificate for the cluster.")]
TlsKey = Annotated[Path | None, option("FILE", "Its private key.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON, for scripts.")]


def merge_arguments(
    config: Path | None, settings: list[str] | None, **flags: Any
) -> dict[str, Any]:
    """The arguments of `train` from a config file, overridden by `--set` and by given flags."""
    stored = read_config(config) if config else {}
    given = parse_pairs(settings) | {name: flag for name, flag in flags.items() if flag is not None}
    if "env" in stored | given:
        raise InputError("the environment is named on the command line, not as a setting")
    if given.keys() & {"gamma", "half_life"}:
        stored = {key: stored[key] for key in stored if key not in ("gamma", "half_life")}
    if isinstance(given.get("env_args"), dict) and isinstance(stored.get("env_args"), dict):
        given["env_args"] = stored["env_args"] | given["env_args"]
    return stored | given


def split_pairs(pairs: list[str] | None) -> dict[str, str]:
    split = {}
    for pair in pairs or []:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not key or not equals:
            raise InputError(f"{pair!r} must read KEY=VALUE")
        split[key.replace("-", "_")] = value
    return split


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
