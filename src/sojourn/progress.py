"""A progress bar on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from sojourn.core.text import printable


@contextmanager
def progress_bar(shown: bool | None, done: float = 0) -> Iterator[Callable[[float, str], None]]:
    """Yields `show(share done, words)`. None shows it only on a terminal."""
    bar = Progress(
        BarColumn(bar_width=24),
        TaskProgressColumn(),
        TimeRemainingColumn(compact=True),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not (sys.stderr.isatty() if shown is None else shown),
    )
    task = bar.add_task("starting", total=1, completed=done)  # type: ignore[arg-type]

    def show(share: float, words: str) -> None:
        bar.update(task, completed=share, description=printable(words), refresh=True)

    if bar.disable:
        yield show
        return
    with bar:
        yield show
