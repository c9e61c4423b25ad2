"""Showing a training as it goes: a bar, plain lines or TensorBoard."""

import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from sojourn.core.errors import InputError, needs_extra
from sojourn.core.publish import writing_to
from sojourn.core.text import format_runtime
from sojourn.learn.algorithms import name_of
from sojourn.learn.team import kind_of
from sojourn.progress import progress_bar
from sojourn.training.callbacks import Callback, TimedCallback
from sojourn.training.config import TrainingConfig
from sojourn.training.training import Training


def displays_for(config: TrainingConfig) -> list[Callback]:
    displays: list[Callback] = []
    if config.options.get("progress"):
        displays.append(ProgressBar() if sys.stderr.isatty() else ProgressLines())
    if (folder := config.options.get("tensorboard")) is not None:
        displays.append(TensorBoardLog(folder))
    return displays


def say_compiling() -> None:
    print("Compiling for this machine, which takes some seconds the first time.", file=sys.stderr)


def _status(training: Training) -> str:
    score = training.recent_score
    recent = "no episode has ended" if score is None else f"score {score:.4g}"
    has_no_score = score is None and training.config.plays_scenarios  # they may all be cut short
    if (training.learner.objective.is_average or has_no_score) and training.recent_rate is not None:
        recent = f"reward rate {training.recent_rate:.4g}"
    status = f"{'paused at ' * training.is_paused}{training.decisions:,} decisions"
    if training.writer.header.is_paid:  # or else the score is in no unit that the user knows
        status += f", {recent}"
    if training.config.is_portfolio:
        status += f" (algorithm: {name_of(kind_of(training.learner))})"
    return status


class ProgressBar(TimedCallback):
    def on_start(self, training: Training) -> None:
        self._bar, self._shown_at = ExitStack(), 0.0
        self._show = self._bar.enter_context(progress_bar(True, training.progress))
        training.pause_listeners.append(self._draw)

    def on_tick(self, training: Training) -> None:
        if training.seconds >= self._shown_at + 0.25:
            self._shown_at = training.seconds
            self._draw(training)

    def _draw(self, training: Training) -> None:
        self._show(training.progress, _status(training))

    def on_finish(self, training: Training) -> None:
        self._bar.close()


class ProgressLines(TimedCallback):
    """A line for each tenth of the budget, and at least one a minute."""

    def on_start(self, training: Training) -> None:
        self._mark = self._next_mark(training)
        training.pause_listeners.append(self.on_tick)

    def on_tick(self, training: Training) -> None:
        if (mark := self._next_mark(training)) != self._mark:
            self._mark = mark
            done = f"{training.progress:4.0%} {format_runtime(training.seconds):>7}"
            print(f"{done}  {_status(training)}", file=sys.stderr, flush=True)

    def on_finish(self, training: Training) -> None:
        self.on_tick(training)

    def _next_mark(self, training: Training) -> tuple[int, int, bool]:
        return int(training.progress * 10), int(training.seconds / 60), training.is_paused


class TensorBoardLog(Callback):
    """Writes the recorded metrics to a folder named after the run, inside `folder`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        with needs_extra("tensorboard"):
            from tensorboard.summary import Writer
        if not isinstance(folder, str | os.PathLike):
            raise InputError(f"tensorboard must be the path of a folder, not {folder!r}")
        self._writer_type, self._folder = Writer, Path(folder)

    def on_start(self, training: Training) -> None:
        folder = self._folder / training.path.stem
        with writing_to(folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            folder.mkdir(exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()  # TensorBoard would fail in its own thread
            self._writer = self._writer_type(str(folder))
        training.log_listeners.append(lambda name, value: self.on_report(training, {name: value}))

    def on_report(self, training: Training, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, training.decisions)

    def on_finish(self, training: Training) -> None:
        self._writer.close()
