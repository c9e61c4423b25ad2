import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sojourn import SojournError
from sojourn.core.publish import publish
from tests.support.processes import names_in


def write_file(draft):
    draft.write_text("ours")


def write_folder(draft):
    draft.mkdir()
    (draft / "part").write_text("ours")


@pytest.fixture(params=["hard links", "no hard links"])
def _file_system(request, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if request.param == "no hard links":
        monkeypatch.setattr(os, "link", refuse)


@pytest.mark.usefixtures("_file_system")
@pytest.mark.parametrize("write", [write_file, write_folder])
def test_a_result_appears_at_the_end_and_never_over_another(write):
    with publish(Path("new/out")) as draft:
        write(draft)
        assert not Path("new/out").exists()
    assert names_in("new") == ["out"]

    def lose_the_race():
        with publish(Path("contested")) as draft:
            write(draft)
            Path("contested").write_text("theirs")

    with pytest.raises(SojournError, match="contested already exists"):
        lose_the_race()
    assert Path("contested").read_text() == "theirs"
    assert names_in() == ["contested", "new"]


def test_overwriting_keeps_the_old_file_until_the_new_is_whole():
    Path("real").write_text("old")
    Path("link").symlink_to("real")
    with publish(Path("link"), overwrite=True) as draft:
        write_file(draft)
        assert Path("real").read_text() == "old"
    assert (Path("real").read_text(), Path("link").is_symlink()) == ("ours", True)


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGHUP", "SIGINT"])
def test_a_signal_leaves_nothing_under_the_name_and_a_retry_clears_up(name):
    code = f"""
import pathlib, signal
from sojourn.core.publish import publish
signal.signal(signal.SIGHUP, signal.SIG_DFL)
with publish(pathlib.Path("out.csv")) as draft:
    draft.write_text("half")
    signal.raise_signal(signal.{name})"""
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True)
    assert ended.returncode == -getattr(signal, name)
    assert list(Path().rglob("*.csv")) == []
    assert len(names_in()) == (name == "SIGKILL")
    with publish(Path("out.csv")) as draft:
        write_file(draft)
    assert names_in() == ["out.csv"]
