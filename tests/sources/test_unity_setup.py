"""What can be said of Unity without mlagents_envs."""

import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_a_missing_library_gives_the_command_that_the_manual_and_ci_use(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlagents_envs", None)
    monkeypatch.delitem(sys.modules, "sojourn.sources.unity.connection", raising=False)
    command = cli("train", "unity:Game").error.partition("; run: ")[2]
    assert command.startswith("pip install")
    for file in ("docs/unity.md", ".ci/unity"):
        assert command in (ROOT / file).read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--env-arg", "clock=Ticks", "--decision-period", 5], "not both"),
        (["--decision-period", 0], "decision_period must be a whole number"),
        (["--env-arg", "port=70000"], "port must be 65535 at most"),
        (["--env-arg", "timeout=0"], "timeout must be a number above 0"),
        (["--env-arg", "reward_timing=middle"], "choose from start, end, spread"),
        (["--env-arg", "colour=red"], "unexpected keyword argument 'colour'"),
        (["--horizon", 10], "horizon applies to a single Gymnasium env"),
    ],
)
def test_bad_arguments(cli, arguments, message):
    assert message in cli("train", "unity:Game", *arguments).error
