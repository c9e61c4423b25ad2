"""The connection to Unity, through `mlagents_envs`: on loopback only, and failing in one line."""

import atexit
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from sojourn.core.errors import InputError, MissingExtraError, SojournError

INSTALL = (
    "pip install --no-deps --ignore-requires-python "
    "mlagents-envs==1.1.0 protobuf==3.20.3 grpcio pillow setuptools"
)

try:
    import grpc
    import mlagents_envs
    from mlagents_envs import exception, rpc_communicator
    from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
    from mlagents_envs.environment import UnityEnvironment
    from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel

    if not mlagents_envs.__version__.startswith("1."):
        raise ImportError(f"found version {mlagents_envs.__version__}")
except (ImportError, TypeError) as error:  # a newer protobuf refuses its code with a TypeError
    raise MissingExtraError(
        f"Unity needs mlagents-envs 1.1.0 ({str(error).splitlines()[0]}); run: {INSTALL}"
    ) from error

EDITOR_PORT = 5004
_POLL_SECONDS = 0.1
_SECONDS_TO_QUIT = 5


class _LoopbackServer(rpc_communicator.RpcCommunicator):  # type: ignore[misc]
    """The library's own server listens on every interface, with no authentication."""

    port: int
    is_open: bool

    def create_server(self) -> None:
        options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", -1)]
        self.server = grpc.server(ThreadPoolExecutor(max_workers=2), options=options)
        self.unity_to_external = rpc_communicator.UnityToExternalServicerImplementation()
        rpc_communicator.add_UnityToExternalProtoServicer_to_server(
            self.unity_to_external, self.server
        )
        try:
            if self.port:
                self.check_port(self.port)  # gRPC would say the same, after a screen of its log
            self.port = self.server.add_insecure_port(f"127.0.0.1:{self.port}")
        except (exception.UnityWorkerInUseException, RuntimeError):
            raise InputError(
                f"port {self.port} is in use, perhaps by another training that talks to Unity"
            ) from None
        self.server.start()
        self.is_open = True

    def poll_for_timeout(self, poll_callback: Callable[[], None] | None = None) -> None:
        """As the library's, but it notices a dead process at once."""
        deadline = time.monotonic() + self.timeout_wait
        while not self.unity_to_external.parent_conn.poll(_POLL_SECONDS):
            if poll_callback:
                poll_callback()
            if time.monotonic() > deadline:
                raise exception.UnityTimeOutException

    def close(self) -> None:
        """As the library's, but the request to quit is given time to arrive."""
        if self.is_open:
            self.is_open = False
            self.unity_to_external.parent_conn.send(UnityMessageProto(header={"status": 400}))
            self.unity_to_external.parent_conn.close()
            self.server.stop(grace=1).wait()


class UnityConnection(UnityEnvironment):  # type: ignore[misc]
    """A build that this has launched or, without a path, the editor."""

    def __init__(
        self,
        path: str | None,
        seed: int,
        *,
        port: int | None,
        timeout: float,
        time_scale: float,
        graphics: bool,
    ) -> None:
        self._process: Any = None
        self._communicator = _LoopbackServer(0, port or (0 if path else EDITOR_PORT), timeout)
        self._timeout = timeout
        port = self._communicator.port
        engine = EngineConfigurationChannel()
        engine.set_configuration_parameters(time_scale=time_scale)
        if not path:
            print(f"Press Play in the Unity editor (listening on port {port}).", file=sys.stderr)
        try:
            with self.explaining():
                super().__init__(
                    path,
                    base_port=port,
                    seed=seed % 2**31,
                    no_graphics=not graphics,
                    timeout_wait=timeout,
                    side_channels=[engine],
                )
        except BaseException:
            self.hang_up(0)
            raise

    def _get_communicator(self, *_: Any) -> _LoopbackServer:
        return self._communicator

    def hang_up(self, patience: float = _SECONDS_TO_QUIT) -> None:
        """Tell Unity to quit, and kill a build that does not. Safe to call twice."""
        atexit.unregister(self._close)
        self._communicator.close()
        if self._process:
            try:
                self._process.wait(patience)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn the library's errors inside the block into Sojourn's."""
        try:
            yield
        except exception.UnityTimeOutException:
            self.hang_up(0)
            raise SojournError(
                f"Unity did not answer within {self._timeout:g} s; check that the scene is running "
                "and that its agents' Behavior Type is Default, or raise --env-arg timeout"
            ) from None
        except exception.UnityCommunicatorStoppedException:
            raise SojournError("Unity has quit, or the editor has left play mode") from None
        except (exception.UnityException, RuntimeError) as error:
            died = self._process and self._process.poll() is not None
            cause = "the Unity process died" if died else "Unity"
            raise SojournError(f"{cause}: {' '.join(str(error).split())}") from None
