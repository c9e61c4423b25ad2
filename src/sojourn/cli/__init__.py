"""The `sojourn` command: parse, call, print.

Commands import what they need when they run, so that `--help` answers at once.
"""

import gc
import io
import sys
import sysconfig
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from sojourn.cli.check import check
from sojourn.cli.compare import compare
from sojourn.cli.evaluate import evaluate
from sojourn.cli.exchange import export, import_
from sojourn.cli.explain import explain
from sojourn.cli.lab import keys, lab, router, watch
from sojourn.cli.logs import fit, insight, recommend, validate
from sojourn.cli.show import plot, show
from sojourn.cli.sweep import sweep
from sojourn.cli.train import train
from sojourn.cli.tune import tune
from sojourn.core.errors import SojournError, SojournWarning
from sojourn.core.flags import speaking_in_flags
from sojourn.core.process import tolerating_closed_output
from sojourn.core.text import printable
from sojourn.core.version import VERSION

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

for command in (
    check,
    train,
    evaluate,
    compare,
    tune,
    explain,
    show,
    plot,
    sweep,
    lab,
    watch,
    router,
    keys,
    validate,
    insight,
    fit,
    recommend,
    import_,
    export,
):
    app.command(command.__name__.rstrip("_"))(command)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """Reinforcement learning for actions that take time."""
    if version or context.invoked_subcommand is None:
        print(f"sojourn {VERSION}" if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """A user's mistake is one line. Other exceptions, such as their env's, keep the traceback."""
    if arguments is None:  # the process is ours
        gc.freeze()  # spares searching the imports for garbage at exit
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # users' text may not fit the locale
    with warnings.catch_warnings(), tolerating_closed_output(), speaking_in_flags():
        _print_own_warnings_as_lines()
        try:
            code = app(arguments, prog_name="sojourn", standalone_mode=False)
            sys.stdout.flush()  # here, where a full disk can be explained
            sys.exit(code or 0)
        except SojournError as error:
            _fail(". ".join([str(error), *getattr(error, "__notes__", [])]), 1)
        except OSError as error:
            if error.filename is None or not _arose_in_sojourn(error):
                raise
            _fail(f"cannot use {error.filename}: {error.strerror}", 1)
        except MemoryError as error:
            _fail(f"out of memory; lower --envs, or the sizes in --set. {error}", 1)
        except typer.TyperException as error:
            _fail(error.format_message(), 2)
        except typer.Abort:
            _fail("interrupted", 130)


def _arose_in_sojourn(error: Exception) -> bool:
    """Even asking whether a path exists can fail, in a closed folder or for too long a name."""
    files = [Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]
    stdlib = Path(sysconfig.get_path("stdlib"))
    callers = [f for f in files if f.parent not in (stdlib, stdlib / "pathlib")]
    return callers[-1].is_relative_to(Path(__file__).parents[1])


def _fail(message: str, code: int) -> NoReturn:
    print(f"error: {printable(' '.join(message.split()))}", file=sys.stderr)
    sys.exit(code)


def _print_own_warnings_as_lines() -> None:
    show_others = warnings.showwarning

    def show_warning(message: Warning | str, category: type[Warning], *rest: Any) -> None:
        if issubclass(category, SojournWarning):
            print(f"warning: {printable(message)}", file=sys.stderr)
        else:
            show_others(message, category, *rest)

    warnings.showwarning = show_warning  # type: ignore[assignment]
    warnings.simplefilter("always", SojournWarning)
