"""The file beside a run that tells its owner where it is being served, and holds the key."""

from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from sojourn.lab.keys import ClientKeys, is_private, write_private


class Endpoint(msgspec.Struct, frozen=True):
    address: str
    keys: ClientKeys | None
    pid: int


def publish_endpoint(run: Path, endpoint: Endpoint) -> None:
    _path(run).unlink(missing_ok=True)  # left by a training that was killed
    write_private(_path(run), msgspec.json.encode(endpoint))


def withdraw_endpoint(run: Path, endpoint: Endpoint) -> None:
    """Unless another process has taken over the run, and published its own."""
    if find_endpoint(run) == endpoint:
        with suppress(OSError):  # Windows will not remove a file that a client is reading
            _path(run).unlink()


def clear_stale_endpoint(run: Path) -> None:
    """A training that was killed has left its own behind."""
    if find_endpoint(run) is None:
        with suppress(OSError):
            _path(run).unlink()


def find_endpoint(run: Path) -> Endpoint | None:
    """Only one that this user's live process wrote: a copied file must not choose our peer."""
    path = _path(run)
    with suppress(OSError, ValueError, OverflowError, msgspec.DecodeError, psutil.Error):
        if path.is_file() and is_private(path):
            endpoint = msgspec.json.decode(path.read_bytes(), type=Endpoint)
            writer = psutil.Process(endpoint.pid)
            is_ours = writer.username() == psutil.Process().username()
            if is_ours and writer.status() != psutil.STATUS_ZOMBIE:
                return endpoint
    return None


def _path(run: Path) -> Path:
    real = run.resolve()
    return real.with_name(f"{real.name}-lab")
