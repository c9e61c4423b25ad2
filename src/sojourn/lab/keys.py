"""Addresses and CURVE keys: who may listen where, and who is let in."""

import ipaddress
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import zmq
from zmq.auth.certs import load_certificate

from sojourn.core.errors import InputError, unknown_name

KEYS_VARIABLE = "SOJOURN_KEYS"


class ClientKeys(msgspec.Struct, frozen=True):
    """What a client or a server needs to get into a router. All three are Z85 text."""

    router: str
    public: str
    secret: str


class RouterKeys(NamedTuple):
    """A router's side of CURVE."""

    secret: bytes
    admits: Callable[[bytes], bool]


def checked_address(address: str, *, has_keys: bool) -> str:
    """`address` as ZeroMQ takes it. Beyond loopback, nothing travels without keys."""
    match = re.fullmatch(r"tcp://([\w.*-]+|\[[\da-fA-F:.]+\]):(\d{1,5})", str(address), re.ASCII)
    if not match or int(match[2]) > 65535:
        raise InputError(f"an address must read tcp://HOST:PORT, not {address!r}")
    host = "127.0.0.1" if match[1] == "localhost" else match[1]
    if not has_keys and not _is_loopback(host):
        raise InputError(
            f"{address} is not a loopback address, so it needs CURVE keys: make them with "
            f"`sojourn keys`, and name their folder with --keys or {KEYS_VARIABLE}"
        )
    return f"tcp://{host}:{match[2]}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False  # a name could resolve to anything


def one_off_keys() -> tuple[RouterKeys, ClientKeys]:
    """Keys for a router that admits one client key only, and that key."""
    (router_public, router_secret), (public, secret) = zmq.curve_keypair(), zmq.curve_keypair()
    keys = ClientKeys(router_public.decode(), public.decode(), secret.decode())
    return RouterKeys(router_secret, public.__eq__), keys


def read_client_keys(folder: str | Path | None) -> ClientKeys | None:
    if not folder:
        return None
    public, secret = _read_pair(Path(folder), "client")
    router = _read_key(Path(folder, "router.key"), "copy it from the router's keys")[0]
    return ClientKeys(router.decode(), public.decode(), secret.decode())


def read_router_keys(folder: Path) -> RouterKeys:
    """The allow list is read at each handshake, so that it can change while the router runs."""
    secret, allowed = _read_pair(folder, "router")[1], folder / "allowed"
    if not allowed.is_dir():
        raise InputError(f"there is no folder {allowed}, for the keys of the clients to admit")

    def admits(key: bytes) -> bool:
        for path in allowed.glob("*.key"):
            with suppress(InputError):  # one damaged file must not lock everyone out
                if _read_key(path, "")[0] == key:
                    return True
        return False

    return RouterKeys(secret, admits)


def create_keys(role: str, folder: Path) -> Path:
    """Write a new key pair as ZeroMQ certificates, and return the path of the public one."""
    if role not in ("router", "client"):
        raise unknown_name("role", role, ["router", "client"])
    public_path, secret_path = folder / f"{role}.key", folder / f"{role}.key_secret"
    for path in (public_path, secret_path):
        if path.exists():
            raise InputError(f"{path} already exists, and is never overwritten")
    public, secret = (key.decode() for key in zmq.curve_keypair())
    certificate = f'curve\n    public-key = "{public}"\n'
    try:
        (folder / "allowed" if role == "router" else folder).mkdir(parents=True, exist_ok=True)
        # pyzmq's own writer would leave the secret readable by all.
        write_private(secret_path, f'{certificate}    secret-key = "{secret}"\n'.encode())
        public_path.write_text(certificate)
    except OSError as error:
        raise InputError(f"cannot write keys in {folder}: {error.strerror}") from None
    return public_path


def write_private(path: Path, data: bytes) -> None:
    """Create a file that only its owner can read, from its first byte on."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if is_private(path):
            file.write(data)
            return
    path.unlink()
    raise PermissionError(0, "this file system cannot keep a file private")


def is_private(path: Path) -> bool:
    status = path.stat()
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o077)


def _read_pair(folder: Path, role: str) -> tuple[bytes, bytes]:
    path = folder / f"{role}.key_secret"
    public, secret = _read_key(path, f"make it with: sojourn keys {role} {folder}")
    if secret is None:
        raise InputError(f"{path} holds no secret key")
    if not is_private(path):
        raise InputError(f"{path} must be yours and readable by no one else: chmod 600 it")
    return public, secret


def _read_key(path: Path, remedy: str) -> tuple[bytes, bytes | None]:
    if not path.is_file():
        raise InputError(f"there is no file {path}; {remedy}")
    try:
        keys = load_certificate(path)
    except (OSError, ValueError, IndexError) as error:
        raise InputError(f"cannot read a key from {path}: {error}") from None
    if not all(re.fullmatch(rb"[\w.:+=^!/*?&<>()\[\]{}@%$#-]{40}", key) for key in keys if key):
        raise InputError(f"{path} is damaged: a CURVE key is 40 characters of Z85")
    return keys
