import json
from pathlib import Path

import pytest

import sojourn
from tests.support.envs import Scripted


def write_env(*steps, **metadata):
    Path("env.py").write_text(
        "from math import nan\nfrom tests.support.envs import Scripted\n"
        f"def make(): return Scripted(*{steps}, **{metadata})"
    )
    return "env.py:make"


def test_reports_the_clock_and_what_gamma_means(cli):
    env = write_env(
        {"duration": 1}, {"duration": 3, "truncated": True}, gamma=0.9, reward_timing="end"
    )
    result = cli("check", env, "--decisions", "100")
    assert result.code == 0
    for fact in [
        "mean 2, min 1, median 2, max 3",
        "50 were truncated",
        "paid at the end",
        "a half-life of 6.579",
        "about 5 decisions",
        "The contract holds.",
    ]:
        assert fact in result.out


def test_reports_masks_and_events(cli):
    found = json.loads(cli("check", "sojourn/Workshop-v0", "--json", "--decisions", "500").out)
    assert (found["decisions_with_events"], found["breaches"]) == (500, [])
    assert 0.9 < found["allowed_share"] < 1


def test_lists_every_breach(cli):
    steps = [
        {"duration": 1, "reward": float("nan")},
        {"duration": -1},
        {"action_mask": [0, 0]},
        {"duration": 1, "reward_events": [(0, 2, 3)]},
    ]
    result = cli("check", write_env(*steps, gamma=2, reward_timing="later"), "--decisions", "8")
    breaches = [line for line in result.out.splitlines() if line.startswith("breach: ")]
    expected = [
        "reward_timing",
        "gamma",
        "reward is nan",
        "negative",
        "missing",
        "all false",
        "within",
        "add up",
    ]
    assert result.code == 1
    assert [word in line for word, line in zip(expected, breaches, strict=True)] == [True] * 8
    assert "first at decision 2, 2 in all" in breaches[3]


@pytest.mark.parametrize(
    ("step", "code", "message"),
    [
        ({"duration": 3600}, 0, "--half-life"),
        ({}, 0, "no episode ended"),
        ({"obs": [-1]}, 0, "outside the bounds"),
        ({"obs": [1, 2]}, 1, "has shape (2,)"),
    ],
)
def test_other_findings(cli, step, code, message):
    result = cli("check", write_env(step), "--decisions", "20")
    assert (result.code, message in result.out) == (code, True)


def test_the_function_gives_what_the_command_prints(cli):
    findings = sojourn.check("sojourn/Workshop-v0", decisions=50, horizon=9)
    assert findings.ok
    assert (
        cli("check", "sojourn/Workshop-v0", "--decisions", 50, "--horizon", 9).out
        == f"{findings}\n"
    )
    broken = sojourn.check(Scripted({"duration": -1}))
    assert (broken.ok, "negative" in broken.breaches[0]) == (False, True)
