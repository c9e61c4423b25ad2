"""Serving a training to the lab's clients."""

import atexit
import os
import threading
from contextlib import ExitStack

from sojourn.core.errors import InputError, warn
from sojourn.lab.controller import Controller
from sojourn.lab.endpoint import Endpoint
from sojourn.lab.keys import KEYS_VARIABLE, checked_address, one_off_keys, read_client_keys
from sojourn.lab.responder import Responder
from sojourn.lab.router import Router
from sojourn.training.callbacks import TimedCallback
from sojourn.training.training import Training

_SECONDS_TO_CLOSE = 5


class LabServer(TimedCallback):
    """Joins the router at `router`, or starts a private one on a free loopback port.

    Sockets and files are another thread's work. Training only looks into a queue at each tick.
    """

    def __init__(self, router: str | None = None) -> None:
        self.controller = Controller()
        self.endpoint: Endpoint | None = None
        self._keys = read_client_keys(os.environ.get(KEYS_VARIABLE)) if router else None
        self._router = router and checked_address(router, has_keys=self._keys is not None)
        self._cleanup = ExitStack()

    def on_start(self, training: Training) -> None:
        self.controller.begin(training)
        if self.endpoint is None:
            try:
                self._open()
            except InputError as error:
                self.close()
                warn(f"the run is not served: {error}")

    def on_tick(self, training: Training) -> None:
        self.controller.tick()

    def on_finish(self, training: Training) -> None:
        self.controller.end()
        if training.next_config is None:
            self.close()

    def close(self) -> None:
        atexit.unregister(self.close)
        self.endpoint = None
        self._cleanup.close()

    def _open(self) -> None:
        atexit.register(self.close)  # for a reset whose new run fails to start
        address, keys = self._router, self._keys
        if not address:
            router_keys, keys = one_off_keys()
            router = Router("tcp://127.0.0.1:0", router_keys)
            address = self._cleanup.enter_context(router.in_background()).address
        responder = Responder(self.controller, address, keys)
        thread = threading.Thread(target=responder.run, name="lab server", daemon=True)
        thread.start()
        self._cleanup.callback(thread.join, _SECONDS_TO_CLOSE)
        self._cleanup.callback(setattr, responder, "closing", True)
        self.endpoint = responder.endpoint
