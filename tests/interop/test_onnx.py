import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space

import sojourn
from sojourn import SojournError
from sojourn.core.nested import leaves, map_leaves, take
from sojourn.interop.onnx import export_onnx
from sojourn.learn.nets.runtime import seeded_torch
from sojourn.learn.policy import Policy
from sojourn.learn.ppo import ActorCritic
from sojourn.spaces.structure import branches_of, parts_of

PATH = Path("policy.onnx")
VECTOR = Box(1000, 1010, (3,))


def sample(space, rows):
    batch = batch_space(space, rows)
    batch.seed(0)
    return map_leaves(lambda _, values: values, parts_of(space), batch.sample())


def export(network):
    export_onnx(Policy(network, network.observation_space, network.action_space), PATH)


def network_for(observations, actions, encoder=None):
    """With scaling that matters, and outputs that vary and overshoot their bounds."""
    with seeded_torch(0), torch.no_grad():
        network = ActorCritic(observations, actions, (16,), encoder)
        network.scaling.observe(network.tensors(sample(observations, 50)))
        torch.nn.init.normal_(network.actor.last.weight)
    return network


@pytest.mark.parametrize(
    ("observations", "actions", "names"),
    [
        (VECTOR, Discrete(4, start=-1), "obs mask action"),
        (Discrete(9, start=2), MultiDiscrete([[2, 3], [4, 2]]), "obs mask action"),
        (Box(0, 255, (16, 16, 3), np.uint8), MultiBinary(3), "obs mask action"),
        (Box(-1, 1, (2, 2), np.float64), Box(np.float32([0, -np.inf]), 5), "obs action"),
        (
            Dict(where=VECTOR, seen=Tuple([MultiDiscrete([2, 5]), MultiBinary(2)])),
            Tuple([Discrete(2), Box(0, 9, (2,), np.int32), Dict(a=Box(-2, 2, ()), b=Discrete(3))]),
            "obs.where obs.seen.0 obs.seen.1 mask action.0 action.1 action.2.a action.2.b",
        ),
    ],
)
def test_onnxruntime_acts_as_the_policy_does(observations, actions, names):
    network, rows = network_for(observations, actions), 40
    export(network)
    onnx.checker.check_model(PATH, full_check=True)
    session = onnxruntime.InferenceSession(PATH)
    inputs = [port.name for port in session.get_inputs()]
    assert sorted(inputs + [port.name for port in session.get_outputs()]) == sorted(names.split())

    obs, rng, branches = sample(observations, rows), np.random.default_rng(1), branches_of(actions)
    mask = None
    if len(branches):
        mask = np.hstack(
            [rng.permuted(np.tile(np.arange(n) > 0, (rows, 1)), axis=1) for n in branches]
        )
    feed = dict(zip(inputs, [*leaves(obs), mask], strict=False))
    exported = session.run(None, feed)
    for row in range(rows):
        expected = leaves(Policy(network, observations, actions)(take(obs, row), take(mask, row)))
        for ours, theirs in zip(exported, expected, strict=True):
            assert ours.dtype == theirs.dtype
            np.testing.assert_allclose(ours[row], theirs, atol=1e-3)
    assert all(len(np.unique(part, axis=0)) > 1 for part in exported)
    alone = session.run(None, {name: values[:1] for name, values in feed.items()})
    np.testing.assert_allclose(alone[0], exported[0][:1], atol=1e-3)


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_the_command_exports_a_trained_run_and_overwrites_nothing(cli, algo):
    run = sojourn.train("sojourn/Workshop-v0", algo=algo, decisions=1200, out="run.db")
    assert cli("export", "run.db", "--to", "onnx").out == "Wrote run.onnx\n"
    obs, session = np.eye(5, dtype=np.float32), onnxruntime.InferenceSession("run.onnx")
    policy = run.policy()
    for mask in ([True] * 3, [False, True, True], [True, False, True], [False, False, True]):
        (actions,) = session.run(None, {"obs": obs, "mask": np.tile(mask, (5, 1))})
        assert actions.tolist() == [policy(row, mask) for row in obs]

    before = Path("run.db").read_bytes()
    assert "exists already" in cli("export", "run.db", "--to", "onnx", "--out", "run.db").error
    assert Path("run.db").read_bytes() == before
    assert "cannot write" in cli("export", "run.db", "--to", "onnx", "--out", "no/such.onnx").error


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_your_own_encoder_goes_with_it():
    network = network_for(VECTOR, Box(-99, 99), Function(lambda x: torch.cat([x.sin(), x], 1)))
    export(network)
    obs = sample(VECTOR, 7)
    (actions,) = onnxruntime.InferenceSession(PATH).run(None, {"obs": obs})
    np.testing.assert_allclose(actions, network.greedy(obs, None), atol=1e-2)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if len(x) < 3 else -x, "acts otherwise than the policy"),
        (lambda x: x.lgamma(), "cannot be exported to ONNX: .*lgamma"),
    ],
)
def test_an_encoder_that_does_not_translate_writes_nothing(function, message):
    network = network_for(Box(-1, 1, (3,)), Discrete(5), Function(function))
    with pytest.raises(SojournError, match=message):
        export(network)
    assert not PATH.exists()


def test_a_missing_extra_gives_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(SojournError, match=r"pip install .*\[onnx\]"):
        export(network_for(VECTOR, Discrete(2)))
