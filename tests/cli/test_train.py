import json
import sys
from pathlib import Path

import pytest

import sojourn

TRAIN = ("train", "sojourn/Workshop-v0", "--decisions", "640", "--out", "run.db", "--no-serve")


def test_plain_lines_a_summary_and_the_next_step(cli):
    result = cli(*TRAIN)
    assert result.code == 0
    assert "decisions" in result.err
    assert "\x1b" not in result.err + result.out
    assert "ppo, 640 decisions" in result.out
    assert result.out.endswith("Next: sojourn evaluate run.db\n")


def test_a_terminal_gets_a_bar(cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "━" in cli(*TRAIN).err


def test_json_for_scripts(cli):
    trained = json.loads(cli(*TRAIN, "--json", "--horizon", "20").out)
    assert (trained["decisions"], trained.pop("stopped_early")) == (640, False)
    assert json.loads(cli("show", "run.db", "--json").out) == trained
    measured = json.loads(cli("evaluate", "run.db", "--episodes", "20", "--json").out)
    assert measured["plain_return"]["low"] < measured["plain_return"]["high"]
    assert measured["random"]["plain_return"]["mean"] < 60  # the horizon came with the run


def test_the_command_line_overrides_the_config(cli):
    text = (
        "gamma = 0.9\r\nseed = 3\r\nlearning-rate = 0.01\r\n[settings]\r\nepochs = 2\r\nclip = 0.3"
    )
    Path("run.toml").write_bytes(text.encode("utf-8-sig"))
    pairs = [
        "--set",
        "epochs=1",
        "--set",
        "hidden=8,8",
        "--set",
        "entropy=.5",
        "--set",
        "anneal=False",
    ]
    assert cli(*TRAIN, "--config", "run.toml", "--half-life", "1", *pairs).code == 0
    run = sojourn.open_run("run.db")
    expected = {"learning_rate": 0.01, "epochs": 1, "clip": 0.3, "hidden": [8, 8], "entropy": 0.5}
    assert run.settings == run.settings | expected | {"anneal": False}
    assert (run.gamma, run.reader.header().seed) == (pytest.approx(0.5), 3)


def test_warnings_are_one_line(cli):
    assert (
        "\nwarning: gamma 0.01 leaves almost no look-ahead"
        in "\n" + cli(*TRAIN, "--gamma", "0.01").err
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--gamma", "2"], "gamma must be a number from 0 to 1, not 2.0"),
        (["--gamma", "high"], "--gamma"),
        (["--gama", "0.9"], "--gamma"),
        (["--set", "epoch=3"], "did you mean 'epochs'"),
        (["--set", "epochs"], "must read KEY=VALUE"),
        (["--keep", "plenty"], "keep must be a size"),
        (["--config", "missing.toml"], "cannot read missing.toml"),
        (["--config", "bad.toml"], "bad.toml is not valid TOML: Invalid value (at line 1"),
        (["--tensorboard", "bad.toml"], "bad.toml is a file, not a folder"),
        (["--tensorboard", "bad.toml/board"], "cannot write bad.toml/board"),
        (["--out", "x" * 300, "--resume"], "File name too long"),
        (["--out", "bad.toml"], "already exists"),
        (["--out", "bad.toml/run.db"], "cannot use bad.toml/run.db"),
    ],
)
def test_mistakes_are_one_line(cli, arguments, message):
    Path("bad.toml").write_text("gamma = high")
    assert message in cli(*TRAIN, *arguments).error
    assert not Path("run.db").exists()


def test_an_error_in_the_users_file_keeps_its_traceback(cli):
    Path("broken.py").write_text("def make():\n    return {}['oops']")
    with pytest.raises(KeyError) as caught:
        cli("train", "broken.py:make")
    assert caught.traceback[-1].path.name == "broken.py"


def test_a_file_that_the_users_env_misses_keeps_its_traceback(cli):
    Path("reads.py").write_text("import pathlib\ndef make(): pathlib.Path('gone').read_text()")
    with pytest.raises(FileNotFoundError):
        cli("train", "reads.py:make")
