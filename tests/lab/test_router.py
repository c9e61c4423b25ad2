import json
from contextlib import closing

import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st

from sojourn.core.errors import InputError
from sojourn.lab import protocol
from sojourn.lab.connection import RouterConnection
from sojourn.lab.router import Router
from tests.support.lab import ANY_PORT, until

HELLO = {"protocol": 1}


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def join(bench, router, sender="SimClient", hello=HELLO, **options):
    peer = bench.peer(router.address, sender, **options)
    peer.send("heartbeat", hello)
    peer.backlog()
    return peer


def elems(peer):
    return [message["elem"] for message in peer.backlog() if message["elem"] != "roster"]


def test_a_reply_goes_only_to_the_socket_that_asked_whatever_name_it_gives(bench):
    router = bench.router()
    server = join(bench, router, "SimServer")
    asker, other = (join(bench, router, hello=n, identity=n.encode()) for n in ("asker", "other"))
    asker.send("get_sim_state", "other")
    while (request := server.next())["elem"] == "roster":
        pass
    server.send("cur_sim_state", [request["client"], "paused"])
    assert asker.next() == {"sender": "SimServer", "elem": "cur_sim_state", "data": "paused"}
    assert other.backlog() == []


def test_each_kind_of_client_gets_its_own_feed(bench):
    router = bench.router()
    server, ours = join(bench, router, "SimServer"), join(bench, router)
    classic = join(bench, router, hello="SimClient-7")
    server.send("run_status", {})
    server.send("epoch", "3")
    assert server.backlog()[-1]["data"] == {"clients": 2, "classic_clients": 1, "serving": True}
    assert elems(ours) == ["run_status"]
    assert classic.backlog() == [{"sender": "SimServer", "elem": "epoch", "data": "3"}]


def test_a_client_is_dropped_after_15_seconds_of_silence_and_a_heartbeat_brings_it_back(bench):
    clock = Clock()
    router = bench.router(clock=clock)
    quiet = join(bench, router, hello="quiet")
    clock.now = 14.9
    server = join(bench, router, "SimServer")
    assert router.roster.clients == 1
    clock.now = 15.1
    until(lambda: router.roster.clients == 0)
    server.send("epoch", "1")
    server.backlog()
    quiet.send("heartbeat", "quiet")
    assert elems(quiet) == []
    server.send("epoch", "2")
    assert quiet.expect("epoch") == "2"


def test_a_link_sends_a_heartbeat_every_5_seconds(bench):
    socket = bench.enter_context(bench.enter_context(zmq.Context()).socket(zmq.ROUTER))
    port, clock = socket.bind_to_random_port("tcp://127.0.0.1"), Clock()
    connection = bench.enter_context(
        closing(RouterConnection(f"tcp://127.0.0.1:{port}", None, "SimClient", clock))
    )
    until(lambda: connection.receive() or (connection.is_connected and socket.poll(0)))
    for clock.now in (4.9, 5.0, 9.9, 10.0):
        connection.receive()
        connection.send(f"at {clock.now}")
    heard = []
    while "at 10.0" not in heard:
        heard.append(json.loads(socket.recv_multipart()[1])["elem"])
    assert heard[-6:] == ["at 4.9", "heartbeat", "at 5.0", "at 9.9", "heartbeat", "at 10.0"]


def test_a_frozen_client_loses_messages_and_holds_up_no_one(bench):
    router = bench.router()
    server = join(bench, router, "SimServer")
    frozen, awake = join(bench, router, rcvhwm=1, rcvbuf=1024), join(bench, router)
    for number in range(1500):
        server.send("notice", [number, "x" * 20_000])
        assert awake.expect("notice")[0] == number
    received = 0
    while frozen.socket.poll(200):
        received += frozen.next()["elem"] == "notice"
    assert 0 < received < 1500


def test_a_second_server_is_refused_until_the_first_is_gone(bench):
    router = bench.router()
    first, second = join(bench, router, "SimServer"), bench.peer(router.address, "SimServer")
    assert "another run" in second.ask("heartbeat", "error", HELLO)
    first.socket.close()  # without a goodbye, as when it is killed
    until(lambda: second.send("heartbeat", HELLO) or second.next()["elem"] == "roster")
    join(bench, router).send("cmd", "pause")
    assert second.expect("cmd") == "pause"


def test_a_request_with_no_server_gets_an_error(bench):
    client = bench.peer(bench.router().address)
    assert client.ask("get_sim_state", "error") == "no run is being served"


@pytest.mark.parametrize(
    ("frames", "complaint"),
    [
        ([b""], "malformed"),
        ([b"\xff\xfe"], "malformed"),
        ([b"[1, 2]"], "malformed"),
        ([b'{"sender": "SimClient"}'], "elem"),
        ([b'{"sender": "Nobody", "elem": "cmd"}'], "sender"),
        ([b'{"sender": "SimClient", "elem": 7}'], "elem"),
        ([b'{"sender": "SimClient", "elem": "\xff"}'], "malformed"),
        ([b'{"sender": "SimClient", "elem": "cmd", "data": ' + b"[" * 100_000], "malformed"),
        ([b'{"sender": "SimClient", "elem": "cmd", "data": "%s"}' % (b"x" * 5000)], "4096 bytes"),
        ([b"{}", b"{}"], "one frame"),
    ],
    ids=range(10),
)
def test_a_bad_message_gets_an_error_and_the_router_goes_on(bench, frames, complaint):
    client = bench.peer(bench.router().address)
    client.socket.send_multipart(frames)
    assert complaint in client.expect("error")
    assert client.ask("heartbeat", "roster", HELLO)["clients"] == 1


def test_a_frame_beyond_the_limit_is_never_read(bench):
    router = bench.router()
    sender = bench.peer(router.address)
    monitor = bench.enter_context(sender.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED))
    sender.socket.send(b" " * (protocol.MAX_FRAME_BYTES + 1))
    until(lambda: monitor.poll(0))
    assert not sender.socket.poll(0)
    assert bench.peer(router.address).ask("heartbeat", "roster", HELLO)["clients"] == 1


TEXT = st.sampled_from(["", "00", "zz", "\x00", "\ud800", "é"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner),
    max_leaves=4,
)


def test_no_message_from_a_server_ends_the_router(bench):
    router = bench.router()
    server = join(bench, router, "SimServer")

    @settings(max_examples=60)
    @given(st.sampled_from(sorted(protocol.REPLIES | protocol.FEED)), TEXT, JSON)
    def send(elem, client, data):
        server.send(elem, data)
        server.send(elem, [client, data])

    send()
    assert bench.peer(router.address).ask("heartbeat", "roster", HELLO)["serving"]


def test_a_port_in_use_is_one_line(bench, cli):
    address = bench.router().address
    assert f"cannot listen on {address}" in cli("router", "--bind", address).error


@pytest.mark.parametrize("address", ["5555", "ipc:///x", "tcp://127.0.0.1", "tcp://[::1]:70000"])
def test_an_address_must_be_tcp_with_a_port(address):
    with pytest.raises(InputError, match="tcp://HOST:PORT"):
        Router(address)


def test_port_0_takes_a_free_one(bench):
    assert bench.router().address not in (ANY_PORT, bench.router().address)
