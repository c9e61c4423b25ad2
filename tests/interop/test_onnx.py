import json
import shutil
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
from sojourn.core.errors import SojournWarning
from sojourn.core.nested import leaves, map_leaves, take
from sojourn.interop.onnx import export_onnx
from sojourn.policy.actor_critic import ActorCritic
from sojourn.policy.policy import Policy
from sojourn.spaces.names import Names
from sojourn.spaces.structure import branches_of, parts_of
from tests.support.networks import spec_of
from tests.support.oar_frames import oar
from tests.support.onnx_files import PATH, assert_suits_unity

VECTOR = Box(1000, 1010, (3,))

pytestmark = pytest.mark.filterwarnings("error:Unity may not load")


def names_in(path):
    about = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
    return {key: json.loads(text) for key, text in about.items()}


def sample(space, rows):
    batch = batch_space(space, rows)
    batch.seed(0)
    return map_leaves(lambda _, values: values, parts_of(space), batch.sample())


def export(network):
    export_onnx(Policy(network, network.observation_space, network.action_space), PATH)


def network_for(observations, actions, encoder=None):
    """With scaling that matters, and outputs that vary and overshoot their bounds."""
    network = ActorCritic(spec_of(observations, actions, (16,), encoder))
    network.scaling.observe(sample(observations, 50))
    last_weight = network.head.layers[-1][0]
    last_weight[:] = np.random.default_rng(0).normal(size=last_weight.shape)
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
    assert_suits_unity(PATH)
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


@pytest.mark.parametrize("algo", ["ppo", "dqn", "search", "auto"])
def test_the_command_exports_a_trained_run_and_overwrites_nothing(cli, algo):
    run = sojourn.train("sojourn/Workshop-v0", algo=algo, decisions=1200, out="run.db")
    assert cli("export", "run.db", "--to", "onnx").out == "Wrote run.onnx\n"
    obs, session = np.eye(5, dtype=np.float32), onnxruntime.InferenceSession("run.onnx")
    assert_suits_unity("run.onnx")
    assert names_in("run.onnx") == {
        "feature_names": ["wear 0", "wear 1", "wear 2", "wear 3", "broken"],
        "action_names": ["short job", "long job", "service"],
    }
    policy = run.policy()
    for mask in ([True] * 3, [False, True, True], [True, False, True], [False, False, True]):
        (actions,) = session.run(None, {"obs": obs, "mask": np.tile(mask, (5, 1))})
        assert actions.tolist() == [policy(row, mask) for row in obs]

    before = Path("run.db").read_bytes()
    assert "exists already" in cli("export", "run.db", "--to", "onnx", "--out", "run.db").error
    assert Path("run.db").read_bytes() == before
    assert "cannot write" in cli("export", "run.db", "--to", "onnx", "--out", "run.db/a.onnx").error


@pytest.mark.parametrize(
    "name", ["1-ppo", "1-dqn", "logs/1-fit", "logs/1-fit-iql", "logs/2-fit", "defaults/2-sac"]
)
def test_a_stored_run_suits_unity_and_acts_the_same(name):
    frozen = Path(__file__).parents[1] / f"store/formats/{name}.db"
    policy = sojourn.open_run(shutil.copy(frozen, "run.db")).policy("latest")
    export_onnx(policy, PATH)
    assert_suits_unity(PATH)
    session, obs = onnxruntime.InferenceSession(PATH), sample(policy.observation_space, 20)
    mask = np.ones((20, branches_of(policy.action_space).sum()), bool)
    names = [port.name for port in session.get_inputs()]
    exported = session.run(None, dict(zip(names, [*leaves(obs), mask], strict=False)))
    for ours, theirs in zip(exported, leaves(policy.batch(obs)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_any_name_comes_back_as_it_was_and_none_is_made_up():
    network, actions = network_for(VECTOR, Discrete(3)), ['a", "b', "größe\n\0", "\ud800"]
    export_onnx(Policy(network, VECTOR, Discrete(3), Names(actions=actions)), PATH)
    assert names_in(PATH) == {"action_names": actions}


@pytest.mark.parametrize("is_continuous", [False, True])
@pytest.mark.filterwarnings("ignore:(?!Unity)")
def test_a_fitted_policy_suits_unity_and_acts_the_same(is_continuous):
    rng, rows = np.random.default_rng(0), 400
    obs = rng.normal(size=rows)
    action = rng.random(rows) if is_continuous else rng.choice(["a", "b", "c"], rows)
    columns = {"obs0_x": obs, "obs0_side": rng.choice(["l", "r"], rows), "act0_move": action}
    log = oar(range(rows), [0] * rows, obs, term1_end=[True] * rows, **columns)
    policy = sojourn.fit(log, gamma=0.9).policy()
    export_onnx(policy, PATH)
    assert_suits_unity(PATH)
    session, obs = onnxruntime.InferenceSession(PATH), sample(policy.observation_space, 20)
    names = [port.name for port in session.get_inputs()]
    (actions,) = session.run(
        None, dict(zip(names, [*leaves(obs), np.ones((20, 3), bool)], strict=False))
    )
    np.testing.assert_allclose(actions, policy.batch(obs), atol=1e-4)


@pytest.mark.parametrize("wild", [np.nan, np.inf, -np.inf, -3e38])
@pytest.mark.parametrize("where", ["observation", "every output", "one output"])
def test_no_value_leads_to_an_action_that_is_forbidden_or_out_of_bounds(wild, where):
    actions = Tuple(
        [
            MultiDiscrete([3, 4]),
            Box(np.float32([-2, 10, -np.inf]), np.float32([3, np.inf, np.inf])),
            Box(0.7, 1.1, (1,), np.float64),  # in float32, both bounds round outwards
            Box(-np.inf, np.inf, (1,), np.int32),
            Box(-np.inf, np.inf, (1,), np.int64),
        ]
    )
    network, obs = network_for(VECTOR, actions), sample(VECTOR, 12)
    network.head.layers[-1][0][:] /= 100
    export(network)
    model = onnx.load(PATH)
    if where == "observation":
        obs[:, 0] = wild
    else:
        (bias,) = (tensor for tensor in model.graph.initializer if tensor.dims == [13])
        values = np.float32([wild] * 13 if where == "every output" else [wild] + [0] * 12)
        bias.CopyFrom(onnx.numpy_helper.from_array(values, bias.name))
    only = np.array([(first, second) for first in range(3) for second in range(4)])
    mask = np.hstack([np.eye(3, dtype=bool)[only[:, 0]], np.eye(4, dtype=bool)[only[:, 1]]])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    choices, *controls = session.run(None, {"obs": obs, "mask": mask})
    assert choices.tolist() == only.tolist()
    for box, values in zip(actions[1:], controls, strict=True):
        assert np.isfinite(values).all()
        assert all(row in box for row in values)
    if (wild, where) == (np.inf, "every output"):
        assert all((values > 0).all() for values in controls)  # no integer has wrapped around


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.int64, np.float16, np.float64])
def test_boxes_of_any_dtype_suit_unity(dtype):
    box = Box(0, 1 if dtype is bool else 100, (2,), dtype)
    export(network_for(box, box))
    assert_suits_unity(PATH)


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.guard
def test_your_own_encoder_goes_with_it():
    network = network_for(VECTOR, Box(-99, 99), Function(lambda x: torch.cat([x.sin(), x], 1)))
    export(network)
    assert __file__.encode() not in PATH.read_bytes()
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


def resample(x):
    grid = x[:, None, None, :2].tanh()
    return torch.nn.functional.grid_sample(x[:, None, None], grid, align_corners=True).flatten(1)


@pytest.mark.parametrize(
    ("function", "need"),
    [
        (resample, "opset 18"),
        (lambda x: (x[:, None] * x[..., None] + torch.eye(3)).det()[:, None], "Det"),
    ],
)
def test_an_encoder_that_is_beyond_unity_is_exported_with_a_warning(function, need):
    with pytest.warns(SojournWarning, match=f"Unity may not load policy.onnx.*{need}"):
        export(network_for(VECTOR, Discrete(2), Function(function)))
    onnx.checker.check_model(PATH)


def test_a_missing_extra_gives_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(SojournError, match=r"pip install .*\[onnx\]"):
        export(network_for(VECTOR, Discrete(2)))
