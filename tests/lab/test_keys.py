"""Who may listen where, and who gets in. Every socket here is on loopback."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
import zmq
from zmq.auth import load_certificate

from sojourn.core.errors import InputError
from sojourn.lab.endpoint import Endpoint, find_endpoint, publish_endpoint
from sojourn.lab.keys import ClientKeys, checked_address, read_client_keys, read_router_keys
from tests.support.lab import until

RUN = Path("run.db")


@pytest.fixture
def keys(cli):
    """A router, a client on its allow list, and a stranger who knows the router's key."""
    for role, folder in [("router", "hub"), ("client", "friend"), ("client", "stranger")]:
        assert cli("keys", role, folder).code == 0
    shutil.copy("friend/client.key", "hub/allowed/friend.key")
    for folder in ("friend", "stranger"):
        shutil.copy("hub/router.key", folder)


def is_refused(client):
    until(lambda: client.roster or "waiting" not in client.trouble, client)
    return client.roster is None


@pytest.mark.parametrize("host", ["0.0.0.0", "*", "[::]", "192.0.2.1", "127.0.0.1.example", "eth0"])
def test_beyond_loopback_an_address_is_refused_without_keys(host):
    with pytest.raises(InputError, match="needs CURVE keys"):
        checked_address(f"tcp://{host}:5555", has_keys=False)
    assert checked_address(f"tcp://{host}:5555", has_keys=True) == f"tcp://{host}:5555"


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.0.1", "[::1]", "localhost"])
def test_loopback_needs_none(host):
    assert checked_address(f"tcp://{host}:1", has_keys=False).endswith(":1")


@pytest.mark.parametrize(
    "command", [["router", "--bind"], ["watch"], ["train", "sojourn/Workshop-v0", "--router"]]
)
def test_each_command_refuses_before_it_makes_a_socket(cli, command, monkeypatch):
    monkeypatch.delenv("SOJOURN_KEYS", raising=False)
    monkeypatch.delattr(zmq, "Context")
    assert "needs CURVE keys" in cli(*command, "tcp://0.0.0.0:5555").error
    assert list(Path().iterdir()) == []


def test_only_keys_on_the_allow_list_get_in(bench, keys):
    router = bench.router(router_keys=read_router_keys(Path("hub")))
    Path("hub/allowed/damaged.key").write_text("nonsense")
    assert not is_refused(bench.client(router.address, read_client_keys("friend")))
    stranger = bench.client(router.address, read_client_keys("stranger"))
    assert is_refused(stranger)
    assert "allow list" in stranger.trouble
    assert is_refused(bench.client(router.address))
    assert router.roster.clients == 1


def test_a_refused_client_gets_in_by_itself_once_its_key_is_listed(bench, keys):
    router, now = bench.router(router_keys=read_router_keys(Path("hub"))), [0]
    client = bench.client(router.address, read_client_keys("stranger"), clock=lambda: now[0])
    assert is_refused(client)
    shutil.copy("stranger/client.key", "hub/allowed/stranger.key")
    now[0] = 16
    assert until(lambda: client.roster, client).clients == 1


def test_a_client_refuses_a_router_with_another_key(bench, keys):
    router = bench.router(router_keys=read_router_keys(Path("hub")))
    other = msgspec.structs.replace(
        read_client_keys("friend"), router=zmq.curve_keypair()[0].decode()
    )
    assert is_refused(bench.client(router.address, other))


def test_a_training_joins_with_the_keys_that_the_variable_names(bench, keys, monkeypatch):
    router = bench.router(router_keys=read_router_keys(Path("hub")))
    monkeypatch.setenv("SOJOURN_KEYS", "friend")
    bench.train(router=router.address)
    assert bench.live_client(RUN).status.state == "running"


def test_a_private_router_admits_only_the_reader_of_the_endpoint_file(bench):
    bench.train()
    endpoint = until(lambda: find_endpoint(RUN))
    assert endpoint.address.startswith("tcp://127.0.0.1:")
    assert Path("run.db-lab").stat().st_mode & 0o777 == 0o600
    assert is_refused(bench.client(endpoint.address))
    guessed = ClientKeys(endpoint.keys.router, *(key.decode() for key in zmq.curve_keypair()))
    assert is_refused(bench.client(endpoint.address, guessed))
    assert not is_refused(bench.client(endpoint.address, endpoint.keys))


def test_an_endpoint_counts_only_if_it_is_private_and_its_writer_lives():
    endpoint = Endpoint("tcp://127.0.0.1:1", None, os.getpid())
    publish_endpoint(RUN, endpoint)
    assert find_endpoint(RUN) == endpoint
    Path("run.db-lab").chmod(0o644)
    assert find_endpoint(RUN) is None
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as ended:
        pass
    publish_endpoint(RUN, Endpoint(endpoint.address, None, ended.pid))
    assert find_endpoint(RUN) is None
    Path("run.db-lab").write_bytes(b"\xff{")
    assert find_endpoint(RUN) is None


def test_keys_are_zeromq_certificates_and_secrets_are_private(cli, keys):
    public, secret = load_certificate("hub/router.key_secret")
    assert load_certificate("hub/router.key") == (zmq.curve_public(secret), None) == (public, None)
    assert Path("hub/router.key_secret").stat().st_mode & 0o777 == 0o600
    assert "never overwritten" in cli("keys", "router", "hub").error
    assert "did you mean 'client'" in cli("keys", "clint", "x").error


@pytest.mark.parametrize(
    ("harm", "complaint"),
    [
        (lambda: Path("friend/client.key_secret").chmod(0o644), "chmod 600"),
        (lambda: Path("friend/client.key_secret").unlink(), "sojourn keys client friend"),
        (lambda: Path("friend/router.key").unlink(), "copy it from the router"),
        (lambda: Path("friend/router.key").write_text('public-key = "short"'), "damaged"),
        (lambda: Path("friend/router.key").write_text(""), "cannot read a key"),
    ],
)
def test_a_fault_in_the_keys_is_named(cli, keys, harm, complaint):
    harm()
    assert complaint in cli("watch", "tcp://127.0.0.1:1", "--keys", "friend").error
