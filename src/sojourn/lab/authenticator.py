"""Answering ZeroMQ's question of whom to admit, by its ZAP protocol (RFC 27)."""

from collections.abc import Callable

import zmq
from zmq.utils import z85


class Authenticator:
    """Its owner polls `socket`, and calls `answer` when there is something to read.

    pyzmq's own needs an asyncio loop that can watch sockets, which Windows' default cannot.
    """

    def __init__(self, context: "zmq.Context[zmq.Socket[bytes]]", admits: Callable[[bytes], bool]):
        self._admits = admits
        self.socket = context.socket(zmq.REP)
        self.socket.linger = 0
        self.socket.bind("inproc://zeromq.zap.01")

    def answer(self) -> None:
        version, request, _domain, _address, _identity, mechanism, *keys = (
            self.socket.recv_multipart()
        )
        is_admitted = mechanism == b"CURVE" and self._admits(z85.encode(keys[0]))
        status = b"200" if is_admitted else b"400"
        self.socket.send_multipart([version, request, status, b"", b"", b""])
