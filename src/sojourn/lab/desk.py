"""The server's thread: it answers requests, and broadcasts what is new while anyone listens."""

import os
import time
from collections import deque
from collections.abc import Iterable

import msgspec

from sojourn.core.errors import InputError, SojournError, warn
from sojourn.core.text import printable
from sojourn.lab import classic
from sojourn.lab.archive import Archive, file_name
from sojourn.lab.keys import Pass
from sojourn.lab.link import Link
from sojourn.lab.player import Player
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
)
from sojourn.lab.reel import Reel
from sojourn.lab.steering import Order, Steering
from sojourn.lab.ticket import Ticket, post_ticket, withdraw_ticket
from sojourn.learn.policy import Policy

PULSE_SECONDS = 1.0
_PATIENCE_SECONDS = 3.0
_PLAYER_SHARE = {"running": 0.015, "paused": 0.25, "stopped": 0.25}  # of one core
_NOBODY = Roster(0, 0, serving=False)


class Desk:
    """History comes from the run file alone, so training does nothing to supply it."""

    def __init__(self, steering: Steering, address: str, keys: Pass | None) -> None:
        self.ticket = Ticket(address, keys, os.getpid())
        self.closing = False
        self._steering = steering
        self._link = Link(address, keys, "SimServer")
        self._roster = _NOBODY
        self._plan = steering.plan
        self._archive = Archive(self._plan.path)
        self._cursor: Cursor | None = None  # how far the broadcasts have come
        self._is_posted = False
        self._player: Player | None = None
        self._reel = Reel()  # Snake Lab's clients need their frames one at a time
        self._plays = "ansi" in (steering.training.metadata.get("render_modes") or ())
        self._held: deque[tuple[float, str]] = deque(maxlen=1000)
        self._pace: deque[tuple[float, int]] = deque(maxlen=4)
        self._pulse_at, self._situation = 0.0, self._situation_now()
        self._opened_at = time.monotonic()
        self._warnings: set[str] = set()

    def run(self) -> None:
        try:
            while not self.closing:
                self._serve(self._seconds_to_spare())
            self._pulse_at = 0
            self._serve(0)
        finally:
            withdraw_ticket(self._archive.path, self.ticket)
            self._link.close()
            if self._player:
                self._player.close()

    def _seconds_to_spare(self) -> float:
        if self._held or self._steering.outbox or not self._steering.is_settled:
            return 0.01
        if self._player and self._plays and self._roster.clients:
            due_at = self._reel.next_at if self._roster.classic_clients else self._reel.ends_at
            return min(due_at - time.monotonic() + 0.001, 0.1)
        return 0.1

    def _serve(self, seconds: float) -> None:
        messages = self._link.receive(seconds)
        try:
            self._follow_training()
            for message in messages:
                self._answer(message) if message.client else self._hear_router(message)
            self._mind_connection()
            self._send_what_waits()
            self._steering.wants_policy = self._plays and self._roster.clients > 0
            if self._roster.clients:
                self._pulse()
                self._play()
            else:
                self._cursor = None
        except SojournError as error:  # the run file is gone or damaged
            self._link.send("notice", printable(error))

    def _follow_training(self) -> None:
        if (plan := self._steering.plan) is not self._plan:
            self._plan, self._pulse_at = plan, 0
            self._pace.clear()
            if plan.path != self._archive.path:
                self._take_down_ticket()
                self._archive, self._cursor = Archive(plan.path), None

    def _hear_router(self, message: Message) -> None:
        if message.elem == "roster":
            self._roster, self._pulse_at = message.read(Roster), 0
        elif message.elem == "error":
            self._roster = _NOBODY
            self._warn(f"{self._link.address}: {message.read(str)}; this one waits its turn")

    def _mind_connection(self) -> None:
        """The ticket is up only while the router would lead its reader to this very run."""
        if not self._link.is_connected:
            self._roster = _NOBODY
            if self._link.refusal or time.monotonic() > self._opened_at + _PATIENCE_SECONDS:
                trouble = self._link.refusal or "no router answers"
                self._warn(f"{self._link.address}: {trouble}; training goes on and keeps trying")
        if not self._roster.serving:
            self._take_down_ticket()
        elif not self._is_posted:
            self._is_posted = True
            try:
                post_ticket(self._archive.path, self.ticket)
            except OSError as error:
                self._warn(f"`sojourn watch` cannot steer {self._archive.path}: {error.strerror}")

    def _take_down_ticket(self) -> None:
        if self._is_posted:
            withdraw_ticket(self._archive.path, self.ticket)
            self._is_posted = False

    def _answer(self, request: Message) -> None:
        client = request.client
        try:
            match request.elem:
                case "cmd":
                    self._steering.submit(Order(client, request.read(Command)))
                case "configure":
                    self._steering.submit(Order(client, request.read(Changes)))
                case setting if setting in classic.SETTINGS:
                    self._steering.submit(Order(client, classic.changes_in(request)))
                case "get_sim_state":  # it may follow a command, whose outcome is what is wanted
                    self._held.append((time.monotonic() + _PATIENCE_SECONDS, client))
                case "get_history":
                    page = self._archive.page(request.read(Cursor), self._told_so_far())
                    self._reply(client, [("history", page)])
                case "get_episode":
                    episode = self._archive.episode(request.read(RowNumber))
                    self._reply(client, [("episode", episode)])
                case name if name in classic.REQUESTS:
                    self._reply(client, classic.answer(name, self._archive, self._told_so_far()))
                case name:
                    raise InputError(f"unknown request {name!r}")
        except SojournError as error:
            self._reply(client, [("error", printable(error))])

    def _reply(self, client: str, replies: Iterable[tuple[str, object]]) -> None:
        for elem, data in replies:
            self._link.send(elem, (client, data))

    def _told_so_far(self) -> Cursor:
        """Replies end where the next broadcast begins, which leaves neither gap nor repeat."""
        if self._cursor is None:
            self._cursor = self._archive.end()
        return self._cursor

    def _send_what_waits(self) -> None:
        steering = self._steering
        while steering.outbox:
            self._link.send(*steering.outbox.popleft())
        may_tell = steering.is_settled or self.closing
        while self._held and (may_tell or time.monotonic() > self._held[0][0]):
            self._reply(self._held.popleft()[1], [("cur_sim_state", steering.state)])

    def _pulse(self) -> None:
        now, state, situation = time.monotonic(), self._steering.state, self._situation_now()
        is_changing_runs = state == "stopped" and not (self._steering.is_settled or self.closing)
        if is_changing_runs or (now < self._pulse_at and situation == self._situation):
            return
        if situation != self._situation:
            self._reel.ends_at = now  # a long move delay may just have been shortened
        self._pulse_at, self._situation = now + PULSE_SECONDS, situation
        end = self._archive.end()
        self._cursor = self._cursor or end
        pages: list[Page] = []
        while self._cursor != end and len(pages) < 20:
            pages.append(self._archive.page(self._cursor, end))
            self._cursor = pages[-1].until
        status = self._status(self._cursor)
        self._broadcast(
            [*(("news", page) for page in pages), ("run_status", status)],
            (message for page in pages for message in classic.tell_news(page, status)),
        )

    def _situation_now(self) -> object:
        """What a client that has just given an order waits to hear."""
        return self._steering.state, self._steering.settings, self._steering.move_delay

    def _status(self, cursor: Cursor) -> Status:
        steering, training = self._steering, self._steering.training
        self._pace.append((training.seconds, training.decisions))
        seconds, decisions = (b - a for a, b in zip(self._pace[0], self._pace[-1], strict=True))
        return Status(
            run=self._archive.run,
            name=file_name(self._plan.path),
            env=training.writer.header.env,
            algo=self._plan.algo,
            state=steering.state,
            cursor=cursor,
            decisions=training.decisions,
            seconds=training.seconds,
            settings=msgspec.to_builtins(steering.settings),
            move_delay=steering.move_delay,
            rate=decisions / seconds if seconds and steering.state == "running" else 0.0,
            progress=training.progress,
            epsilon=training.learner.epsilon if self._plan.algo == "dqn" else None,
            plays=self._plays,
        )

    def _play(self) -> None:
        policy = self._steering.policy
        if self._plays and policy and not self.closing and time.monotonic() >= self._reel.ends_at:
            frames = self._next_frames(policy)
            self._reel.load(frames, time.monotonic())
            self._broadcast([("frames", frames)], iter(()))
        for frame in self._reel.due(time.monotonic()):
            self._broadcast([], classic.tell_frame(frame))

    def _next_frames(self, policy: Policy) -> list[Frame]:
        steering = self._steering
        try:
            self._player = self._player or Player(self._plan.recipe)
            return self._player.play(policy, steering.move_delay, _PLAYER_SHARE[steering.state])
        except Exception as error:  # the user's env may raise anything, and training is unharmed
            self._link.send("notice", f"no live game: {printable(error)[:300]}")
            self._plays = False
            return []

    def _broadcast(self, ours: Iterable[tuple[str, object]], theirs: classic.Outgoing) -> None:
        """In each dialect only if someone speaks it."""
        roster = self._roster
        for message in ours if roster.clients > roster.classic_clients else ():
            self._link.send(*message)
        for message in theirs if roster.classic_clients else ():
            self._link.send(*message)

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            warn(message)
