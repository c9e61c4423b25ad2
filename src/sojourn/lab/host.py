"""The training behind `sojourn lab`, in a process of its own so that drawing never slows it."""

import math
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from sojourn.core.errors import SojournError, SojournWarning
from sojourn.core.text import printable
from sojourn.lab.endpoint import Endpoint

_SECONDS_TO_SAVE = 60
_LINES_OF_OUTPUT = 40


@dataclass
class Hosted:
    endpoint: Endpoint
    runs: list[Path] = field(default_factory=list)  # known once the host has ended


@contextmanager
def host(env: str, arguments: dict[str, Any]) -> Iterator[Hosted]:
    """Train for as long as the block lasts, then save. The same happens if this process dies."""
    spawner = multiprocessing.get_context("spawn")
    ours, theirs = spawner.Pipe()
    # On Windows the output cannot be removed while a process that the env started holds it open.
    with tempfile.TemporaryDirectory(prefix="sojourn-", ignore_cleanup_errors=True) as folder, ours:
        output = Path(folder, "output")
        output.touch()
        process = spawner.Process(target=_work, args=(theirs, output, env, arguments))
        process.start()
        theirs.close()
        hosted = None
        try:
            hosted = Hosted(_await_endpoint(ours))
            yield hosted
        finally:
            with suppress(OSError, EOFError):
                ours.send("quit")
                if hosted and ours.poll(_SECONDS_TO_SAVE):
                    hosted.runs = ours.recv()
            process.join(10)
            process.kill()
            for line in output.read_text("utf-8", "replace").splitlines()[-_LINES_OF_OUTPUT:]:
                print(printable(line), file=sys.stderr)


def _await_endpoint(pipe: Connection) -> Endpoint:
    try:
        answer: Endpoint | str = pipe.recv()
    except (EOFError, OSError):
        answer = "training could not start; its output is above"
    if isinstance(answer, str):
        raise SojournError(answer)
    return answer


def _work(pipe: Connection, output: Path, env: str, arguments: dict[str, Any]) -> None:
    _print_to(output)  # whatever an env prints would garble the screen
    # The client's end is the cue to save.
    for name in {"SIGINT", "SIGHUP", "SIGBREAK"} & vars(signal).keys():
        signal.signal(getattr(signal, name), signal.SIG_IGN)
    try:
        runs = _train_on_demand(pipe, env, arguments)
    except SojournError as error:
        pipe.send(str(error))
    else:
        with suppress(OSError):
            pipe.send(runs)


def _print_to(path: Path) -> None:
    # New streams, because on Windows the old ones can write to nothing but a console.
    sys.stdout = sys.stderr = path.open("a", 1, "utf-8", "backslashreplace")
    for descriptor in (1, 2):
        os.dup2(sys.stdout.fileno(), descriptor)


def _train_on_demand(pipe: Connection, env: str, arguments: dict[str, Any]) -> list[Path]:
    # Here, so that the client's process never loads numba.
    from sojourn.lab.server import LabServer
    from sojourn.training.config import TrainingConfig
    from sojourn.training.loop import TrainingLoop
    from sojourn.training.training import Training

    runs: dict[Path, None] = {}

    class StandingServer(LabServer):
        """Stays open while stopped."""

        def on_start(self, training: Training) -> None:
            super().on_start(training)
            if self.endpoint is None:
                raise SojournError("the lab cannot listen on a loopback port")
            if not runs:
                pipe.send(self.endpoint)
            runs[training.config.path] = None

        def on_finish(self, training: Training) -> None:
            self.controller.end()

    server = StandingServer()
    controller = server.controller

    def quit_on_cue() -> None:
        with suppress(EOFError, OSError):
            pipe.recv()
        controller.quitting = True

    def announce(text: object, *_: object) -> None:
        print(text, file=sys.stderr, flush=True)
        controller.outbox.append(("notice", printable(text)[:1000]))

    threading.Thread(target=quit_on_cue, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: setattr(controller, "quitting", True))
    warnings.simplefilter("always", SojournWarning)
    warnings.showwarning = announce  # type: ignore[assignment]
    arguments.setdefault("decisions", math.inf)
    config: TrainingConfig | None = TrainingConfig(env, **arguments)
    try:
        while config:
            try:
                TrainingLoop(config, [server]).run()
            except Exception as error:
                if not runs:
                    raise
                if not isinstance(error, SojournError):
                    traceback.print_exc()
                announce(f"training stopped: {error}")
            config = controller.await_config()
    finally:
        server.close()
    return [path for path in runs if path.exists()]
