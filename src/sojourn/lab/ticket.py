"""The file beside a run that tells its owner where it is being served, and holds the key."""

from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from sojourn.lab.keys import Pass, is_private, write_private


class Ticket(msgspec.Struct, frozen=True):
    address: str
    keys: Pass | None
    pid: int


def post_ticket(run: Path, ticket: Ticket) -> None:
    _path(run).unlink(missing_ok=True)  # left by a training that was killed
    write_private(_path(run), msgspec.json.encode(ticket))


def withdraw_ticket(run: Path, ticket: Ticket) -> None:
    """Unless another process has taken over the run, and posted its own."""
    if find_ticket(run) == ticket:
        _path(run).unlink(missing_ok=True)


def clear_stale_ticket(run: Path) -> None:
    """A training that was killed has left its own behind."""
    if find_ticket(run) is None:
        with suppress(OSError):
            _path(run).unlink()


def find_ticket(run: Path) -> Ticket | None:
    """Only one that this user's live process wrote: a copied file must not choose our peer."""
    path = _path(run)
    with suppress(OSError, ValueError, OverflowError, psutil.Error):
        if path.is_file() and is_private(path):
            ticket = msgspec.json.decode(path.read_bytes(), type=Ticket)
            writer = psutil.Process(ticket.pid)
            is_ours = writer.username() == psutil.Process().username()
            if is_ours and writer.status() != psutil.STATUS_ZOMBIE:
                return ticket
    return None


def _path(run: Path) -> Path:
    real = run.resolve()
    return real.with_name(f"{real.name}-lab")
