"""The server's thread: it answers requests, and broadcasts what is new while anyone listens."""

import os
import time
from collections import deque
from collections.abc import Iterable

from sojourn.core.errors import InputError, SojournError, warn
from sojourn.core.text import printable
from sojourn.lab import classic
from sojourn.lab.connection import RouterConnection
from sojourn.lab.controller import Controller, Request
from sojourn.lab.endpoint import Endpoint, publish_endpoint, withdraw_endpoint
from sojourn.lab.frame_queue import FrameQueue
from sojourn.lab.keys import ClientKeys
from sojourn.lab.live_game import LiveGame
from sojourn.lab.protocol import (
    Changes,
    Command,
    Cursor,
    Frame,
    Message,
    Page,
    Roster,
    RowNumber,
    Status,
    is_snake_lab_app,
)
from sojourn.lab.run_view import RunView, file_name
from sojourn.lab.snake_lab_app import SnakeLabApps
from sojourn.learn.algorithms import online_algorithms
from sojourn.policy.policy import Policy

STATUS_SECONDS = 1.0
_PATIENCE_SECONDS = 3.0
_LIVE_GAME_SHARE = {"running": 0.015, "paused": 0.25, "stopped": 0.25}  # of one core
_NOBODY = Roster(0, 0, serving=False)


class Responder:
    """History comes from the run file alone, so training does nothing to supply it."""

    def __init__(self, controller: Controller, address: str, keys: ClientKeys | None) -> None:
        self.endpoint = Endpoint(address, keys, os.getpid())
        self.closing = False
        self._controller = controller
        self._connection = RouterConnection(address, keys, "SimServer")
        self._roster = _NOBODY
        self._apps = SnakeLabApps(controller)
        kinds = online_algorithms()
        if controller.config.algo not in kinds:  # a message cannot lead back to it
            kinds = {controller.config.algo: controller.config.learner_type}
        self._algorithms = {name: k.Settings.names() for name, k in kinds.items()}
        self._config = controller.config
        self._view = RunView(self._config.path)
        self._cursor: Cursor | None = None  # how far the broadcasts have come
        self._is_published = False
        self._live_game: LiveGame | None = None
        self._frame_queue = FrameQueue()  # Snake Lab's clients need their frames one at a time
        self._plays = "ansi" in (controller.training.metadata.get("render_modes") or ())
        self._held: deque[tuple[float, str]] = deque(maxlen=1000)
        self._pace: deque[tuple[float, int]] = deque(maxlen=4)
        self._status_at, self._situation = 0.0, self._situation_now()
        self._opened_at = time.monotonic()
        self._warnings: set[str] = set()

    def run(self) -> None:
        try:
            while not self.closing:
                self._serve(self._seconds_to_spare())
            self._status_at = 0
            self._serve(0)
        finally:
            withdraw_endpoint(self._view.path, self.endpoint)
            self._connection.close()
            if self._live_game:
                self._live_game.close()

    def _seconds_to_spare(self) -> float:
        if self._held or self._controller.outbox or not self._controller.is_settled:
            return 0.01
        if self._live_game and self._plays and self._roster.clients:
            due_at = (
                self._frame_queue.next_at
                if self._roster.classic_clients
                else self._frame_queue.ends_at
            )
            return min(due_at - time.monotonic() + 0.001, 0.1)
        return 0.1

    def _serve(self, seconds: float) -> None:
        messages = self._connection.receive(seconds)
        try:
            self._follow_training()
            for message in messages:
                self._answer(message) if message.client else self._hear_router(message)
            self._mind_connection()
            self._send_what_waits()
            self._controller.wants_policy = self._plays and self._roster.clients > 0
            if self._roster.clients:
                self._broadcast_status()
                self._play()
            else:
                self._cursor = None
        except SojournError as error:  # the run file is gone or damaged
            self._connection.send("notice", printable(error))

    def _follow_training(self) -> None:
        if (config := self._controller.config) is not self._config:
            self._config, self._status_at = config, 0
            self._pace.clear()
            if config.path != self._view.path:
                self._withdraw_endpoint()
                self._view, self._cursor = RunView(config.path), None

    def _hear_router(self, message: Message) -> None:
        if message.elem == "roster":
            self._roster, self._status_at = message.read(Roster), 0
        elif message.elem == "error":
            self._roster = _NOBODY
            self._warn(f"{self._connection.address}: {message.read(str)}; this one waits its turn")

    def _mind_connection(self) -> None:
        """The endpoint is up only while the router would lead its reader to this very run."""
        if not self._connection.is_connected:
            self._roster = _NOBODY
            if self._connection.refusal or time.monotonic() > self._opened_at + _PATIENCE_SECONDS:
                trouble = self._connection.refusal or "no router answers"
                self._warn(
                    f"{self._connection.address}: {trouble}; training goes on and keeps trying"
                )
        if not self._roster.serving:
            self._withdraw_endpoint()
        elif not self._is_published:
            self._is_published = True
            try:
                publish_endpoint(self._view.path, self.endpoint)
            except OSError as error:
                self._warn(f"`sojourn watch` cannot steer {self._view.path}: {error.strerror}")

    def _withdraw_endpoint(self) -> None:
        if self._is_published:
            withdraw_endpoint(self._view.path, self.endpoint)
            self._is_published = False

    def _answer(self, request: Message) -> None:
        client = request.client
        try:
            if is_snake_lab_app(client) and self._answer_app(request):
                return
            match request.elem:
                case "cmd":
                    self._controller.submit(Request(client, request.read(Command)))
                case "configure":
                    self._controller.submit(Request(client, request.read(Changes)))
                case setting if setting in classic.SETTINGS:
                    self._controller.submit(Request(client, classic.changes_in(request)))
                case "get_sim_state":  # it may follow a command, whose outcome is what is wanted
                    self._held.append((time.monotonic() + _PATIENCE_SECONDS, client))
                case "get_history":
                    page = self._view.page(request.read(Cursor), self._told_so_far())
                    self._reply(client, [("history", page)])
                case "get_episode":
                    episode = self._view.episode(request.read(RowNumber))
                    self._reply(client, [("episode", episode)])
                case name if name in classic.REQUESTS:
                    self._reply(client, classic.answer(name, self._view, self._told_so_far()))
                case name:
                    raise InputError(f"unknown request {name!r}")
        except SojournError as error:
            self._reply(client, [("error", printable(error))])

    def _answer_app(self, request: Message) -> bool:
        if request.elem == "get_highscore_events":  # it never asks for the best, and would show 0
            request.elem = "get_cur_highscore"
        actions = self._apps.hear(request)
        for action in actions or ():
            self._controller.submit(Request(request.client, action))
        return actions is not None

    def _reply(self, client: str, replies: Iterable[tuple[str, object]]) -> None:
        for elem, data in replies:
            self._connection.send(elem, (client, data))

    def _told_so_far(self) -> Cursor:
        """Replies end where the next broadcast begins, which leaves neither gap nor repeat."""
        if self._cursor is None:
            self._cursor = self._view.end()
        return self._cursor

    def _send_what_waits(self) -> None:
        controller = self._controller
        while controller.outbox:
            self._connection.send(*controller.outbox.popleft())
        may_tell = controller.is_settled or self.closing
        while self._held and (may_tell or time.monotonic() > self._held[0][0]):
            client = self._held.popleft()[1]
            state = self._apps.state if is_snake_lab_app(client) else controller.state
            self._reply(client, [("cur_sim_state", state)])
        if may_tell:
            self._broadcast([], self._apps.corrections(self._roster))

    def _broadcast_status(self) -> None:
        now, state, situation = time.monotonic(), self._controller.state, self._situation_now()
        is_over = state == "stopped" or self._controller.training.next_config is not None
        is_changing_runs = is_over and not (self._controller.is_settled or self.closing)
        if is_changing_runs or (now < self._status_at and situation == self._situation):
            return
        if situation != self._situation:
            self._frame_queue.ends_at = now  # a long move delay may just have been shortened
        self._status_at, self._situation = now + STATUS_SECONDS, situation
        end = self._view.end()
        self._cursor = self._cursor or end
        pages: list[Page] = []
        while self._cursor != end and len(pages) < 20:
            pages.append(self._view.page(self._cursor, end))
            self._cursor = pages[-1].until
        status = self._status(self._cursor)
        self._broadcast(
            [*(("news", page) for page in pages), ("run_status", status)],
            (message for page in pages for message in classic.tell_news(page, status)),
        )

    def _situation_now(self) -> object:
        """What a client that has just sent a command waits to hear."""
        return self._controller.state, self._controller.settings, self._controller.move_delay

    def _status(self, cursor: Cursor) -> Status:
        controller, training = self._controller, self._controller.training
        self._pace.append((training.seconds, training.decisions))
        seconds, decisions = (b - a for a, b in zip(self._pace[0], self._pace[-1], strict=True))
        return Status(
            run=self._view.run,
            name=file_name(self._config.path),
            env=training.writer.header.env,
            algo=self._config.algo,
            state=controller.state,
            cursor=cursor,
            decisions=training.decisions,
            seconds=training.seconds,
            settings=controller.settings.as_data(),
            move_delay=controller.move_delay,
            rate=decisions / seconds if seconds and controller.state == "running" else 0.0,
            progress=training.progress,
            epsilon=training.learner.status().get("epsilon"),
            algorithms=self._algorithms,
            kpis=self._view.kpis(),
            reward_rate=training.recent_rate if training.learner.objective.is_average else None,
            plays=self._plays,
        )

    def _play(self) -> None:
        policy = self._controller.policy
        if (
            self._plays
            and policy
            and not self.closing
            and time.monotonic() >= self._frame_queue.ends_at
        ):
            frames = self._next_frames(policy)
            self._frame_queue.load(frames, time.monotonic())
            self._broadcast([("frames", frames)], iter(()))
        for frame in self._frame_queue.due(time.monotonic()):
            if self._controller.state == "running":  # Snake Lab's board stands still in a pause
                self._broadcast([], classic.tell_frame(frame))

    def _next_frames(self, policy: Policy) -> list[Frame]:
        controller = self._controller
        try:
            self._live_game = self._live_game or LiveGame(self._config.factory)
            return self._live_game.play(
                policy, controller.move_delay, _LIVE_GAME_SHARE[controller.state]
            )
        except Exception as error:  # the user's env may raise anything, and training is unharmed
            self._connection.send("notice", f"no live game: {printable(error)[:300]}")
            self._plays = False
            return []

    def _broadcast(self, ours: Iterable[tuple[str, object]], theirs: classic.Outgoing) -> None:
        """In each dialect only if someone speaks it."""
        roster = self._roster
        for message in ours if roster.clients > roster.classic_clients else ():
            self._connection.send(*message)
        for message in theirs if roster.classic_clients else ():
            self._connection.send(*message)

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            warn(message)
