"""What Windows does otherwise, simulated."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from sojourn.lab.endpoint import find_endpoint
from tests.support.lab import PATIENCE, until

RUN = Path("run.db")


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_the_lab_connects_and_ends_where_asyncio_cannot_watch_sockets(bench, monkeypatch):
    def add_reader(*_):
        raise NotImplementedError  # as the proactor loop, Windows' default, does

    monkeypatch.setattr(asyncio.SelectorEventLoop, "add_reader", add_reader)
    monkeypatch.setitem(sys.modules, "tornado", None)
    training = bench.train()
    bench.live_client(RUN).command("stop")
    assert training.ended.result(PATIENCE).path == RUN


def test_an_endpoint_that_a_reader_holds_open_does_not_end_the_serving(bench, monkeypatch):
    def unlink(path, missing_ok=False, really=Path.unlink):
        if path.name == "run.db-lab":
            raise PermissionError(13, "it is being used by another process")
        really(path, missing_ok)

    training = bench.train()
    client = bench.live_client(RUN)
    monkeypatch.setattr(Path, "unlink", unlink)
    client.command("reset")
    until(lambda: client.status.name == "run-2.db" and find_endpoint(Path("run-2.db")), client)
    assert not training.ended.done()


def test_an_env_can_print_though_the_first_streams_serve_only_a_console():
    program = """if True:
        import os, pathlib, sys
        from sojourn.lab.host import _print_to
        sys.stdout.close(), sys.stderr.close()
        _print_to(pathlib.Path("output"))
        print("caf\\xe9 \\u2192")
        print("warned", file=sys.stderr)
        os.write(1, b"from C")
    """
    subprocess.run([sys.executable, "-c", program], check=True)
    assert Path("output").read_text("utf-8") == "café →\nwarned\nfrom C"
