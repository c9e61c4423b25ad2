"""A connection to a router, for a client or a server. It never blocks, and it mends itself."""

import time
from collections.abc import Callable
from contextlib import suppress

import zmq
from zmq.utils.monitor import recv_monitor_message

from sojourn.core.errors import InputError
from sojourn.lab import protocol
from sojourn.lab.keys import ClientKeys, checked_address
from sojourn.lab.protocol import Hello, Message, Sender

_REFUSALS: dict[int, str] = {
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: "this key is not on the router's allow list",
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: "the router expects other keys, or none",
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: "the router hung up; it may expect other keys, or none",
}
_EVENTS = sum(_REFUSALS) | zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
_MOST_AT_ONCE = 100


class RouterConnection:
    """For one thread at a time, which must call `receive` often: heartbeats go out from there."""

    def __init__(
        self,
        address: str,
        keys: ClientKeys | None,
        role: Sender,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.address = checked_address(address, has_keys=keys is not None)
        self.is_connected = False
        self.refusal: str | None = None
        self._keys, self._role, self._clock = keys, role, clock
        self._heard_at = self._next_heartbeat = clock()
        self._context = zmq.Context()
        try:
            self._dial()
        except zmq.ZMQError as error:
            self._context.destroy(linger=0)
            reason = zmq.strerror(error.errno or 0)
            raise InputError(f"cannot connect to {address}: {reason}") from None

    def send(self, elem: str, data: object = None) -> bool:
        """Whether it went out. Nothing waits for a connection: a late `stop` would do harm."""
        try:
            self._socket.send(protocol.encode(self._role, elem, data), zmq.NOBLOCK)
        except zmq.Again:
            return False
        return True

    def receive(self, seconds: float = 0) -> list[Message]:
        """The messages that have come, after waiting up to `seconds` for the first."""
        ready = dict(self._poller.poll(max(round(seconds * 1000), 0)))
        if self._monitor in ready:
            self._follow_connection()
        messages = []
        with suppress(zmq.Again):
            for _ in range(_MOST_AT_ONCE * (self._socket in ready)):
                with suppress(InputError):
                    messages.append(protocol.decode(self._socket.recv_multipart(zmq.NOBLOCK)))
        now = self._clock()
        if messages:
            self._heard_at = now
        elif now - self._heard_at > protocol.SILENCE_SECONDS:
            self._hang_up(linger=0)  # ZeroMQ retries neither a refusal nor a line that went dead
            self._dial()
        if now >= self._next_heartbeat and self.send("heartbeat", Hello(protocol.VERSION)):
            self._next_heartbeat = now + protocol.HEARTBEAT_SECONDS
        return messages

    def close(self) -> None:
        self.send("goodbye")
        self._hang_up(linger=200)
        self._context.term()

    def _dial(self) -> None:
        self._socket = socket = self._context.socket(zmq.DEALER)
        socket.immediate, socket.ipv6 = True, "[" in self.address
        socket.sndhwm = socket.rcvhwm = 256
        socket.maxmsgsize = protocol.MAX_FRAME_BYTES
        socket.reconnect_ivl_max = 1000
        if keys := self._keys:
            socket.curve_serverkey = keys.router.encode()
            socket.curve_publickey = keys.public.encode()
            socket.curve_secretkey = keys.secret.encode()
        self._monitor = socket.get_monitor_socket(_EVENTS, f"inproc://{time.monotonic_ns()}")
        self._poller = zmq.Poller()
        self._poller.register(socket, zmq.POLLIN)
        self._poller.register(self._monitor, zmq.POLLIN)
        self._heard_at = self._next_heartbeat = self._clock()
        socket.connect(self.address)

    def _hang_up(self, linger: int) -> None:
        self.is_connected = False
        self._socket.disable_monitor()
        self._monitor.close(linger=0)
        self._socket.close(linger=linger)

    def _follow_connection(self) -> None:
        while self._monitor.poll(0):
            event = recv_monitor_message(self._monitor)["event"]
            self.is_connected = event == zmq.EVENT_HANDSHAKE_SUCCEEDED
            self.refusal = None if self.is_connected else _REFUSALS.get(event, self.refusal)
            self._next_heartbeat = self._clock()  # a new router has never heard of us
