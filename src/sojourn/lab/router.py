"""The router: one server on one side, any number of clients on the other."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Self

import zmq
from msgspec import Raw

from sojourn.core.errors import InputError
from sojourn.lab import protocol
from sojourn.lab.authenticator import Authenticator
from sojourn.lab.keys import RouterKeys, checked_address
from sojourn.lab.protocol import Hello, Message, Roster, Sender

_QUEUED_PER_PEER = 256
_DOMAIN = "sojourn"


@dataclass
class _Peer:
    heard_at: float
    is_classic: bool = True


class Router:
    """Passes messages on, and never waits for anyone: what a peer has no room for is dropped."""

    def __init__(
        self,
        address: str,
        router_keys: RouterKeys | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        address = checked_address(address, has_keys=router_keys is not None)
        self._clock = clock
        self._clients: dict[bytes, _Peer] = {}
        self._server: tuple[bytes, _Peer] | None = None
        self._announced = self.roster
        self._stopping = False
        self._poller = zmq.Poller()
        self._authenticator: Authenticator | None = None
        with ExitStack() as cleanup:
            context = cleanup.enter_context(zmq.Context())
            if router_keys:
                self._authenticator = Authenticator(context, router_keys.admits)
                # It is closed last, for without it all would be admitted.
                self._poller.register(cleanup.enter_context(self._authenticator.socket), zmq.POLLIN)
            self._socket = socket = cleanup.enter_context(context.socket(zmq.ROUTER))
            self._poller.register(socket, zmq.POLLIN)
            socket.linger, socket.ipv6 = 100, "[" in address
            socket.sndhwm = socket.rcvhwm = _QUEUED_PER_PEER
            socket.maxmsgsize = protocol.MAX_FRAME_BYTES
            socket.router_mandatory = socket.router_handover = True
            if router_keys:
                socket.curve_server, socket.curve_secretkey = True, router_keys.secret
                socket.zap_domain = _DOMAIN.encode()
            try:
                socket.bind(address)
            except zmq.ZMQError as error:
                reason = zmq.strerror(error.errno or 0)
                raise InputError(f"cannot listen on {address}: {reason}") from None
            self.address = socket.getsockopt_string(zmq.LAST_ENDPOINT)
            self._cleanup = cleanup.pop_all()

    @property
    def roster(self) -> Roster:
        classic = sum(peer.is_classic for peer in self._clients.values())
        return Roster(len(self._clients), classic, serving=self._server is not None)

    def run(self) -> None:
        """Route until `stop`."""
        while not self._stopping:
            self.step(0.1)
        for _ in range(_QUEUED_PER_PEER):  # the server's last words
            self.step(0)

    def stop(self) -> None:
        self._stopping = True

    @contextmanager
    def in_background(self) -> Iterator[Self]:
        thread = threading.Thread(target=self.run, name="lab router", daemon=True)
        thread.start()
        with self:
            try:
                yield self
            finally:
                self.stop()
                thread.join()

    def step(self, seconds: float) -> bool:
        """Route one message, if one comes within `seconds`."""
        ready = dict(self._poller.poll(int(seconds * 1000)))
        if self._authenticator and self._authenticator.socket in ready:
            self._authenticator.answer()
        if has_message := self._socket in ready:
            identity, *frames = self._socket.recv_multipart()
            try:
                self._route(identity, frames)
            except InputError as error:
                self._send(identity, protocol.encode("SimServer", "error", str(error)))
        self._update_roster()
        return has_message

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _route(self, identity: bytes, frames: list[bytes]) -> None:
        message = protocol.decode(frames)
        if message.elem == "goodbye":
            self._forget(identity)
        elif message.sender == "SimServer":
            self._from_server(identity, message)
        elif len(frames[0]) > protocol.MAX_REQUEST_BYTES:
            raise InputError(f"a request may have {protocol.MAX_REQUEST_BYTES} bytes at most")
        else:
            self._from_client(identity, message)

    def _from_client(self, identity: bytes, message: Message) -> None:
        if message.elem == "heartbeat":
            self._greet(identity, self._clients.setdefault(identity, _Peer(0)), message)
            return
        if identity in self._clients:
            self._clients[identity].heard_at = self._clock()
        # The socket's own word for who asked, so that no client can have a reply sent to another.
        request = protocol.encode("SimClient", message.elem, message.data, identity.hex())
        if not (self._server and self._send(self._server[0], request)):
            self._tell_if_unserved(identity)
            raise InputError(
                "the run is not answering" if self._server else "no run is being served"
            )

    def _from_server(self, identity: bytes, message: Message) -> None:
        if self._server and self._server[0] != identity and message.elem == "heartbeat":
            self._tell_roster(*self._server)  # which finds out at once if it has died
        if self._server is None and message.elem == "heartbeat":
            self._server = identity, _Peer(0)
        if self._server is None or self._server[0] != identity:
            if self._server and message.elem == "heartbeat":
                raise InputError("the router already serves another run")
            return
        self._server[1].heard_at = self._clock()
        if message.elem == "heartbeat":
            self._greet(*self._server, message)
        elif message.elem in protocol.REPLIES:
            client, data = message.read(tuple[str, Raw])
            for recipient in self._addressed_by(client):
                self._send(recipient, protocol.encode("SimServer", message.elem, data))
        else:
            broadcast = protocol.encode("SimServer", message.elem, message.data)
            for client, peer in list(self._clients.items()):
                if peer.is_classic != (message.elem in protocol.FEED):
                    self._send(client, broadcast)

    def _addressed_by(self, client: str) -> list[bytes]:
        if client == protocol.ALL_SNAKE_LAB_APPS:
            return [peer for peer in self._clients if protocol.is_snake_lab_app(peer.hex())]
        with suppress(ValueError):
            return [bytes.fromhex(client)]
        return []

    def _greet(self, identity: bytes, peer: _Peer, heartbeat: Message) -> None:
        peer.heard_at = self._clock()
        with suppress(InputError):  # Snake Lab's heartbeat holds a name instead
            heartbeat.read(Hello)
            peer.is_classic = False
        self._tell_roster(identity, peer)

    def _update_roster(self) -> None:
        """Drop the silent, and tell everyone if the company has changed."""
        deadline = self._clock() - protocol.SILENCE_SECONDS
        for identity, peer in self._peers():
            if peer.heard_at < deadline:
                self._forget(identity)
        if self.roster != self._announced:
            self._announced = self.roster
            for identity, peer in self._peers():
                self._tell_roster(identity, peer)

    def _peers(self) -> list[tuple[bytes, _Peer]]:
        return [*self._clients.items(), *filter(None, [self._server])]

    def _tell_roster(self, identity: bytes, peer: _Peer) -> None:
        if not peer.is_classic:
            sender: Sender = "SimServer" if identity in self._clients else "SimClient"
            self._send(identity, protocol.encode(sender, "roster", self.roster))
        self._tell_if_unserved(identity)

    def _tell_if_unserved(self, identity: bytes) -> None:
        """Snake Lab's app ignores errors, and would go on showing "running"."""
        if self._server is None and protocol.is_snake_lab_app(identity.hex()):
            self._send(identity, protocol.encode("SimServer", "cur_sim_state", "stopped"))

    def _send(self, identity: bytes, frame: bytes) -> bool:
        try:
            self._socket.send_multipart([identity, frame], zmq.NOBLOCK)
        except zmq.ZMQError as error:
            if error.errno == zmq.EHOSTUNREACH:
                self._forget(identity)
            return False
        return True

    def _forget(self, identity: bytes) -> None:
        self._clients.pop(identity, None)
        if self._server and self._server[0] == identity:
            self._server = None
