"""Each of them goes with the rest of the product."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import sojourn
from examples import port, q_learning
from sojourn.lab.run_view import RunView
from sojourn.policy.checkpoint import read_checkpoint
from tests.support.hidden_state import Kiln
from tests.support.pace import Pace

SAC = {"algo": "sac", "hidden": [16], "decisions_per_update": 8}
KINDS = {
    "sac": (Pace, SAC, None),
    "memory": (Kiln, {"memory": True}, None),
    "roles": (port.port, {}, "truck"),
    "roles with memory": (port.port, {"memory": True}, "crane"),
    "roles with a replay": (port.port, {"algo": "dqn"}, "truck"),
}
each_kind = pytest.mark.parametrize(("env", "options", "role"), KINDS.values(), ids=KINDS)


def arrays_in(run):
    return read_checkpoint(run.reader.checkpoint("latest").tensors)


def steps_in(run):
    return [
        int(v) for name, v in sorted(arrays_in(run).items()) if name.endswith("optimizer.steps")
    ]


@each_kind
@pytest.mark.parametrize("objective", ["discounted", "average"])
@pytest.mark.guard
def test_it_is_recorded_resumed_compared_and_exported(env, options, role, objective, cli):
    options = options | {"objective": objective, "decisions": 3000, "envs": 4}
    run = sojourn.train(env, out="run.db", **options)
    before, twin = arrays_in(run), arrays_in(sojourn.train(env, **options))
    assert all(np.array_equal(before[name], twin[name]) for name in before)
    steps = steps_in(run)

    run = sojourn.train(env, out="run.db", resume=True, decisions=6000)
    assert all(now > then > 0 for now, then in zip(steps_in(run), steps, strict=True))
    assert len(run.transitions()) >= 6000
    assert RunView(run.path).episode(1).steps

    result = sojourn.compare(env, {"a": run, "b": "run.db", "c": "random"}, scenarios=20)
    assert result.difference("a", "b", "plain_return").mean == 0
    result.save("report.html")

    assert (
        cli("export", "run.db", "--to=onnx", "--out=a.onnx", *[f"--role={role}"] * bool(role)).code
        == 0
    )
    inputs = [each.name for each in onnxruntime.InferenceSession("a.onnx").get_inputs()]
    assert ("memory" in inputs) == ("memory" in options)
    assert cli("export", "run.db", "--to=csv").code == 0
    assert Path("run.csv").stat().st_size


@pytest.mark.parametrize("kind", ["sac", "roles with memory"])
@pytest.mark.guard
def test_it_trains_on_a_cluster(kind):
    env, options, _ = KINDS[kind]
    assert all(steps_in(sojourn.train(env, cluster="local:2", decisions=4000, **options)))


@pytest.mark.guard
def test_a_search_of_several_roles_is_the_same_in_workers():
    options = {"algo": "search", "decisions": 12_000}
    here, there = (arrays_in(sojourn.train(port.port, workers=n, **options)) for n in (0, 2))
    assert all(np.array_equal(here[k], there[k]) for k in here if k.startswith("network."))


def test_a_users_learner_takes_roles():
    env = "tests.sources.test_roles:garden"
    run = sojourn.train(env, algo=q_learning.QLearning, fixed={"bee": "random"}, decisions=500)
    assert run.policy(role="ant")(1, [False, True, True]) == 2
