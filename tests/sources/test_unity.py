"""The real mlagents_envs against a stand-in for Unity. `.ci/unity` runs these in its own venv."""

import json
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from gymnasium import spaces

import sojourn
from sojourn import SojournError
from sojourn.core.nested import take
from sojourn.sources.factory import EnvFactory
from tests.support.collecting import collect

pytest.importorskip("mlagents_envs")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the library's own

STAND_IN = Path(__file__).parents[1] / "support" / "unity_stand_in.py"
CROWD = [
    {"period": 1, "max_step": 7},
    {"period": 3, "offset": 1, "max_step": 10, "falls": 0.1},
    {"period": 5, "offset": 4, "falls": 0.15, "behavior": "Walker?team=1"},
]
LATE_CAT = [{"max_step": 5}, {"behavior": "Cat?team=0", "period": 4, "offset": 3, "max_step": 8}]


def build(agents=CROWD, **scene):
    Path("scene.json").write_text(json.dumps({"agents": agents, **scene}))
    launcher = Path("Game.x86_64")
    launcher.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{STAND_IN}" scene.json "$@"\n')
    launcher.chmod(0o755)
    return "unity:Game.x86_64"


def logged(seen):
    """The stand-in's own record of each decision in `seen`."""
    log = map(json.loads, Path("scene.log").read_text().splitlines())
    by_serial = {entry["serial"]: entry for entry in log}
    return [by_serial[serial] for serial in seen.obs[:, 0].tolist()]


def column(entries, name):
    return [entry[name] for entry in entries]


@pytest.fixture(autouse=True)
def _no_process_is_left():
    yield
    assert psutil.Process().children() == []


@pytest.mark.parametrize(
    ("continuous", "branches", "space"),
    [
        (0, [3], spaces.Discrete(3)),
        (0, [3, 2], spaces.MultiDiscrete([3, 2])),
        (2, [], spaces.Box(-1, 1, (2,))),
        (1, [2, 4], spaces.Tuple([spaces.Box(-1, 1, (1,)), spaces.MultiDiscrete([2, 4])])),
    ],
)
def test_transitions_match_the_scenes_own_log(continuous, branches, space, capsys):
    game = build(continuous=continuous, branches=branches, asks=0.7)
    seen = collect(game, 30)
    assert "from the sensor 'StepCount'" in capsys.readouterr().err
    assert seen.obs.shape[1:] == (2,)
    assert space.contains(take(seen.action, 0))
    truth = logged(seen)
    assert seen.duration.tolist() == column(truth, "ticks")
    assert seen.reward.tolist() == column(truth, "reward")
    assert seen.next_obs[:, 0].tolist() == column(truth, "next")
    for ending in ("terminated", "truncated"):
        assert getattr(seen, ending).tolist() == [end == ending for end in column(truth, "end")]
        assert getattr(seen, ending).any()
    parts = seen.action if isinstance(seen.action, tuple) else [seen.action]
    assert np.column_stack(parts) == pytest.approx(np.array(column(truth, "action")))
    if branches:
        assert (~seen.mask).tolist() == column(truth, "forbidden")
    assert set(column(truth, "id")) == {7, 8, 9}


def test_an_agent_that_ends_and_decides_in_one_step():
    seen = collect(build([{"max_step": 2}]), 2)
    assert (seen.obs[:, 0].tolist(), seen.next_obs[:, 0].tolist()) == ([0, 1, 3, 4], [1, 2, 4, 5])
    assert seen.truncated.tolist() == [False, True] * 2
    assert seen.duration.tolist() == [1] * 4


def test_an_idle_agent_is_not_closed_when_another_ends():
    seen = collect(build([{"period": 9, "max_step": 3}, {"period": 5, "max_step": 6}]), 2)
    assert column(logged(seen), "id") == [7, 8, 8]
    assert seen.duration.tolist() == [3, 5, 1]


def test_reward_before_the_first_decision_is_in_the_score_alone():
    seen = collect(build([{"period": 9, "offset": 2, "max_step": 5}], continuous=1, branches=[]), 1)
    assert (*seen.duration, *seen.reward, *seen.score) == (3, 3, 5)
    assert seen.discounted_reward == pytest.approx((1 - 0.5**3) / np.log(2))


def test_a_stated_period(capsys):
    game = build([{"period": 4, "max_step": 12}], clock=None)
    seen = collect(EnvFactory(game, env_args={"reward_timing": "start"}, decision_period=4), 2)
    assert seen.duration.tolist() == column(logged(seen), "ticks") == [4] * 6
    assert seen.discounted_reward.tolist() == seen.reward.tolist()
    assert "from a fixed decision period of 4" in capsys.readouterr().err


def test_one_behavior_of_several_with_a_camera_and_a_named_clock():
    agents = [{"behavior": "Cat?team=0"}, {"behavior": "Dog?team=0", "period": 4, "offset": 3}]
    agents[1]["max_step"] = 12
    game = build(agents, clock="Ticks", camera=True)
    seen = collect(EnvFactory(game, env_args={"behavior": "Dog", "clock": "Ticks"}), 1)
    assert seen.duration.tolist() == [4, 4, 1]
    assert [part.shape for part in seen.obs] == [(3, 3, 8, 8), (3, 2)]


def test_behaviors_are_roles():
    game, both = build(LATE_CAT), {"behavior": "Walker,Cat"}
    seen = collect(EnvFactory(game, env_args=both), 12)
    for index, (role, longest) in enumerate([("Cat", 4), ("Walker", 1)]):
        own = seen[seen.obs["role"] == index]
        own.obs = own.obs["obs"][role]
        assert column(logged(own), "action") == own.action[role][:, None].tolist()
        assert column(logged(own), "ticks") == own.duration.tolist()
        assert own.duration.max() == longest

    held = collect(EnvFactory(game, env_args=both, fixed={"Walker": lambda obs, mask: 0}), 3)
    log = list(map(json.loads, Path("scene.log").read_text().splitlines()))
    assert {tuple(entry["action"]) for entry in log if entry["id"] == 7 and "action" in entry} == {
        (0,)
    }
    assert set(column(logged(held), "id")) == {8}


def test_each_worker_runs_a_build_with_its_own_seed():
    seen = collect(build(), 4, copies=2, workers=2, seed=40)
    assert set(seen.obs[:, 1]) == {40, 41}


def test_it_listens_on_loopback_only():
    with closing(EnvFactory(build()).open(1)):
        listening = [c.laddr.ip for c in psutil.Process().net_connections() if c.status == "LISTEN"]
    assert [ip.removeprefix("::ffff:") for ip in listening] == ["127.0.0.1"]


def test_the_editor(capsys):
    build([{"max_step": 3}])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
        with pytest.raises(SojournError, match=f"port {port} is in use"):
            EnvFactory("unity:", env_args={"port": port}).open(1)
    with subprocess.Popen(["./Game.x86_64", "--mlagents-port", str(port)]):
        seen = collect(EnvFactory("unity:", env_args={"port": port}), 2)
    assert seen.duration.tolist() == column(logged(seen), "ticks") == [1] * 6
    assert "Press Play" in capsys.readouterr().err


def test_the_command_trains_and_evaluates(cli):
    game = build([{"period": 2, "max_step": 20}] * 16, continuous=1)
    arguments = "--decisions", 2000, "--set", "rollout=256", "--gamma", 0.5, "--out", "run.db"
    assert cli("train", game, *arguments, "--no-serve").code == 0
    result = json.loads(cli("evaluate", "run.db", "--env", game, "--episodes", 16, "--json").out)
    assert result["random"]["score"]["high"] < result["score"]["mean"] == 40


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("crash", "the Unity process died: Environment shut down with return code 3"),
        ("quit", "Unity has quit"),
        ("hang", "Unity did not answer within 8 s"),
    ],
)
def test_losing_unity_ends_in_one_line_with_the_run_saved(cli, fault, message):
    game = build([{}], fault=fault, fault_at=51)
    error = cli("train", game, "--env-arg", "timeout=8", "--out", "run.db", "--no-serve").error
    assert message in error
    assert "run.db" in error
    run = sojourn.open_run("run.db")
    assert len(run.transitions()) == len(Path("scene.log").read_text().splitlines()) > 40
    assert run.policy()([0, 0]) in range(3)


@pytest.mark.parametrize(
    ("scene", "arguments", "message"),
    [
        ({"clock": None}, {}, "Unity sends no clock"),
        ({}, {"clock": "StepCuont"}, "did you mean 'StepCount'"),
        ({}, {"clock": "VectorSensor_size2"}, "must hold one number"),
        ({"clock_wraps": 3}, {}, "went from 2 to 0 within an episode"),
        ({}, {"behavior": "Waker"}, "did you mean 'Walker'"),
        ({"agents": LATE_CAT}, {}, "Cat joined the Unity scene late.*behavior=Cat,Walker"),
        ({"fault": "crash", "fault_at": 0}, {}, "the Unity process died"),
    ],
)
def test_mistakes_in_the_scene(scene, arguments, message):
    with pytest.raises(SojournError, match=message):
        collect(EnvFactory(build(**scene), env_args=arguments), 5)


def test_a_build_that_does_not_start(cli):
    assert "does not match any environments" in cli("train", "unity:Missing").error
    Path("Broken").write_text("#!/bin/sh\nexit 9\n")
    assert "permissions" in cli("train", "unity:Broken").error
    Path("Broken").chmod(0o755)
    assert "return code 9" in cli("train", "unity:Broken").error
    assert not list(Path().rglob("*.db"))
