"""Options that several commands share, and the reading of KEY=VALUE pairs and config files."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sojourn.core.errors import InputError


def option(metavar: str, help: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=help, show_default=False)


Env = Annotated[
    str, Argument(metavar="ENV", help="A Gymnasium id, FILE.py:FACTORY or MODULE:FACTORY.")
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
Json = Annotated[bool, Option("--json", help="Print the result as JSON, for scripts.")]


def parse_pairs(pairs: list[str] | None) -> dict[str, Any]:
    """KEY=VALUE pairs. A value is TOML, a list without its brackets, "none", or else plain text."""
    parsed = {}
    for pair in pairs or []:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not key or not equals:
            raise InputError(f"{pair!r} must read KEY=VALUE")
        parsed[key.replace("-", "_")] = parse_value(value)
    return parsed


def parse_value(text: str) -> Any:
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
