"""What has been released stays, unless the changelog names it in backticks with an upgrade step.

After adding to the interface on purpose, run `python -m tests.test_public_interface`.
"""

import importlib
import inspect
import re
from pathlib import Path

import gymnasium
import typer

import sojourn
from sojourn.cli import app
from sojourn.cli.options import TRAINING_FLAGS
from sojourn.learn.algorithms import online_algorithms
from sojourn.sources.options import EnvOptions
from sojourn.training.options import OPTIONS
from tests.support.interface import MODULES

LISTED = Path(__file__).with_name("public_interface.txt")
MANUAL = "\n".join(page.read_text() for page in Path(__file__).parent.parent.glob("docs/*.md"))


def arguments(name, function):
    """A line for each way to pass each argument, and for each that may be left out."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters):
        if parameter.kind is parameter.VAR_KEYWORD:
            if "EnvOptions" in str(parameter.annotation):
                yield from (f"{name}({option}=) optional" for option in EnvOptions.__annotations__)
            continue
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{name}({parameter.name}) at {place}"
        if parameter.default is not parameter.empty:
            yield f"{name}({parameter.name}=) optional"
        elif parameter.kind is parameter.KEYWORD_ONLY:
            yield f"{name}({parameter.name}=)"


def is_ours(value):
    return getattr(value, "__module__", "").startswith("sojourn")


def python_names(every_member):
    for module in map(importlib.import_module, MODULES):
        for short in module.__all__:
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            yield name
            if inspect.isfunction(value):
                yield from arguments(name, value)
            elif inspect.isclass(value):
                if is_ours(value.__init__) or hasattr(value, "_fields"):
                    yield from arguments(name, value)
                yield from members(name, value, every_member)


def members(name, kind, every_member):
    for member, value in inspect.getmembers(kind):
        is_documented = member == "__call__" or re.search(rf"[`.]{member}\b", MANUAL)
        is_own = any(member in vars(base) for base in kind.__mro__ if is_ours(base))
        if is_own and (every_member or is_documented) and not re.match(r"_(?!_call__)", member):
            yield f"{name}.{member}"
            if inspect.isroutine(value):
                yield from arguments(f"{name}.{member}", value)


def interface(every_member=False):
    """Only documented members are public, but one that is listed may not vanish in any case."""
    lines = set(python_names(every_member))
    for name, command in typer.main.get_command(app).commands.items():
        lines |= {f"sojourn {name}"}
        flags = (flag for p in command.params for flag in (*p.opts, *p.secondary_opts))
        lines |= {f"sojourn {name} {flag}" for flag in flags if flag.startswith("--")}
    for algo, kind in online_algorithms().items():
        lines |= {f"setting {algo} {name}" for name in kind.Settings.names()}
    return lines | {f"env {name}" for name in gymnasium.registry if name.startswith("sojourn/")}


def listed():
    return set(LISTED.read_text().splitlines())


def gone(lines, changelog):
    """Those that are neither in the interface nor in a table of upgrade steps."""
    now = interface(every_member=True)
    now |= {line.removesuffix(" optional") for line in now}  # an argument may gain a default
    steps = "".join(re.findall(r"### To upgrade\n(.*?)(?=\n#|\Z)", changelog, re.DOTALL))
    excused = re.findall(r"`([^`]+)`", steps)
    ending = r"(\(.*| at \d+| optional)?"  # what goes takes its arguments with it
    return sorted(
        line
        for line in lines - now
        if not any(re.fullmatch(rf"{re.escape(name)}([. ].*|{ending})", line) for name in excused)
    )


def test_nothing_that_is_listed_has_gone_without_an_upgrade_step():
    assert gone(listed(), (LISTED.parent.parent / "CHANGELOG.md").read_text()) == []


def test_only_an_upgrade_step_excuses_a_removal():
    lines = {"sojourn.old", "sojourn.old(env) at 0", "sojourn.older", "sojourn train --old"}
    changelog = "### To upgrade\n`sojourn.old` is gone\n### Fixed\n`sojourn train --old`"
    assert gone(lines, changelog) == ["sojourn train --old", "sojourn.older"]


def test_nothing_is_public_without_being_listed():
    assert sorted(interface() - listed()) == []


def test_every_training_option_has_a_flag():
    assert set(OPTIONS) ^ set(TRAINING_FLAGS) == {"callbacks", "progress", "serve"}
    assert set(OPTIONS) < set(inspect.signature(sojourn.train).parameters)


if __name__ == "__main__":
    LISTED.write_text("".join(f"{line}\n" for line in sorted(listed() | interface())))
