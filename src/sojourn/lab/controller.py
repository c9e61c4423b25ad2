"""Carrying out the clients' requests, on the training's thread and between two of its steps."""

import itertools
import queue
import re
import time
from collections import deque
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec

from sojourn.core.errors import InputError, SojournError
from sojourn.core.text import printable
from sojourn.lab.protocol import DEFAULT_MOVE_DELAY, Changes, Command, State
from sojourn.learn.algorithms import online_algorithm
from sojourn.learn.checkpoint import new_actor
from sojourn.learn.learner import Learner
from sojourn.learn.settings import Settings
from sojourn.policy.policy import Policy
from sojourn.training.config import TrainingConfig
from sojourn.training.training import Training

_WAIT_SECONDS = 0.05

# A hold is a pause that Snake Lab's app knows as a stop.
Action: TypeAlias = Command | Literal["hold"] | Changes


class Request(NamedTuple):
    client: str
    action: Action


class Controller:
    """The server's thread calls `submit` and reads attributes. All else is the training's."""

    training: Training
    config: TrainingConfig  # of the latest sitting that has begun
    settings: Settings

    def __init__(self) -> None:
        self.state: State = "stopped"
        self.is_held = False
        self.move_delay = DEFAULT_MOVE_DELAY
        self.policy: Policy | None = None  # a copy, which no update touches
        self.wants_policy = False
        self.quitting = False
        self.outbox: deque[tuple[str, object]] = deque(maxlen=100)
        self._requests: queue.Queue[Request] = queue.Queue(maxsize=100)
        self._is_between_states = False
        self._next_config: TrainingConfig | None = None

    @property
    def is_settled(self) -> bool:
        """Whether `state` reflects every request so far."""
        return not (self._requests.unfinished_tasks or self._is_between_states)

    def submit(self, order: Request) -> None:
        try:
            self._requests.put_nowait(order)
        except queue.Full:
            raise InputError("too many commands are waiting for the current step") from None

    def begin(self, training: Training) -> None:
        self.settings, self.training, self.config = training.settings, training, training.config
        self._policy_age, self._policy_due_at = -1, 0.0
        self.state, self.is_held, self._is_between_states = "running", False, False
        if self.move_delay != DEFAULT_MOVE_DELAY:
            training.record_event("settings", {"move_delay": self.move_delay})

    def tick(self) -> None:
        training = self.training
        while not training.stopping and self._attend(0):
            pass
        if self.state == "paused":
            with training.paused():
                while self.state == "paused" and not (training.stopping or self.quitting):
                    self._attend(_WAIT_SECONDS)
        if self.quitting:
            training.next_config = None
            training.stop()

    def end(self) -> None:
        self.state, self._is_between_states = "stopped", self.training.next_config is not None

    def await_config(self) -> TrainingConfig | None:
        """While stopped: what a client's `start` or `reset` asks for, or None on `quitting`."""
        self._next_config, self._is_between_states = None, False
        while self._next_config is None and not self.quitting:
            self._attend(_WAIT_SECONDS)
        return self._next_config

    def _attend(self, seconds: float) -> bool:
        """Carry out one request, if one comes within `seconds`."""
        self._copy_policy()
        try:
            client, action = self._requests.get(timeout=seconds)
        except queue.Empty:
            return False
        try:
            self._change(action) if isinstance(action, Changes) else self._obey(action)
        except SojournError as error:
            self.outbox.append(("error", (client, printable(error))))
        finally:
            self._requests.task_done()
        return True

    def _obey(self, command: Command | Literal["hold"]) -> None:
        training, config = self.training, self.config
        match command, self.state:
            case "reset", _:
                self._go_on_with(_next_path(config.path), config.learner_type, self.settings)
            case "start" | "resume", "stopped":
                self._go_on_with(config.path, config.learner_type, self.settings)
            case "start" | "resume", "paused":
                training.record_event("unpause", {})
                self.state, self.is_held = "running", False
            case "pause" | "hold", "running":
                training.record_event("pause", {})
                training.checkpoint()
                self.state, self.is_held = "paused", command == "hold"
            case "hold", "paused":
                self.is_held = True
            case "stop", "running" | "paused":
                self._is_between_states = True
                training.stop()

    def _change(self, action: Changes) -> None:
        """All of the changes or none."""
        training, config = self.training, self.config
        changes: dict[str, Any] = msgspec.to_builtins(action)
        algo, move_delay = changes.pop("algo", config.algo), changes.pop("move_delay", None)
        kind = config.learner_type if algo == config.algo else online_algorithm(algo)
        before = self.settings if algo == config.algo else _carried_over(self.settings, kind)
        if foreign := sorted(changes.keys() - set(before.names())):
            raise InputError(f"{algo} has no setting {foreign[0]}")
        settings = before.changed(changes)
        changes = {name: new for name, new in changes.items() if new != getattr(before, name)}

        if algo != config.algo:
            # Building its actor is how an algorithm refuses a space.
            new_actor(kind, training.learner.problem, settings)
            self._go_on_with(_next_path(config.path), kind, settings)
        else:
            if changes and self.state != "stopped":  # else the next start records them
                training.change_settings(changes)
            self.settings = settings
        if move_delay not in (None, self.move_delay):
            self.move_delay = move_delay
            if self.state != "stopped":
                training.record_event("settings", {"move_delay": move_delay})

    def _go_on_with(self, path: Path, algo: type[Learner], settings: Settings) -> None:
        training = self.training
        resume = path == self.config.path and path.exists()
        place: dict[str, Any] = {"out": path, "resume": resume, "algo": algo}
        config = TrainingConfig(
            self.config.env, **{**self.config.given} | place, **settings.as_data()
        )
        config.renumber = not resume
        self._is_between_states = True
        if self.state == "stopped":
            self._next_config = config
        else:
            training.next_config = config
            training.stop()

    def _copy_policy(self) -> None:
        training, now = self.training, time.monotonic()
        is_stale = self._policy_age != training.decisions and now >= self._policy_due_at
        if self.wants_policy and is_stale:
            began = time.thread_time()
            self.policy = training.whole_policy()
            self._policy_age = training.decisions
            self._policy_due_at = now + max(2, 500 * (time.thread_time() - began))


def _carried_over(settings: Settings, kind: type[Learner]) -> Settings:
    """Another algorithm's defaults, but for the settings that it shares and the user has chosen."""
    ours, defaults = settings.as_data(), type(settings)().as_data()
    shared = ours.keys() & set(kind.Settings.names())
    return kind.Settings().changed({k: ours[k] for k in shared if ours[k] != defaults[k]})


def _next_path(path: Path) -> Path:
    """The next free number beside it: a-1.db leads to a-2.db, and so does a.db."""
    numbered = re.fullmatch(r"(.+)-(\d{1,6})", path.stem)
    stem, last = (numbered[1], int(numbered[2])) if numbered else (path.stem, 1)
    candidates = (path.with_stem(f"{stem}-{number}") for number in itertools.count(last + 1))
    return next(candidate for candidate in candidates if not candidate.exists())
