"""A control whose low equals its high, beside one that has to be learned."""

from functools import partial

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box

import sojourn
from sojourn.interop.onnx import export_onnx
from tests.support.envs import Bandit
from tests.support.onnx_files import PATH

SEEN = np.float32([[0.3], [0.5], [0.7]])
SAC = {"algo": "sac", "hidden": [32, 32], "batch_size": 64, "learning_starts": 200}


def dial(fixed):
    """The free control should match what is seen."""
    actions = Box(np.float32([fixed, 0]), np.float32([fixed, 1]))
    return partial(
        Bandit, Box(0, 1, (1,)), actions, lambda r: r.random(1), lambda o, a: -abs(a[1] - o[0])
    )


@pytest.mark.parametrize(
    "options",
    [
        SAC | {"decisions": 2500},
        {"algo": "ppo", "decisions": 20_000},
        {"algo": "search", "decisions": 60_000},
        {"algo": "ppo", "decisions": 3000, "rollout": 9999, "init": lambda o, _: [1000, o[0]]},
    ],
    ids=["sac", "ppo", "search", "imitation"],
)
@pytest.mark.guard
def test_the_other_control_is_learned_and_exported(options):
    policy = sojourn.train(dial(1000), **options).policy()
    export_onnx(policy, PATH)
    (exported,) = onnxruntime.InferenceSession(PATH).run(None, {"obs": SEEN})
    for actions in (policy.batch(SEEN), exported):
        assert (actions[:, 0] == 1000).all()
        np.testing.assert_allclose(actions[:, 1:], SEEN, atol=0.08)


@pytest.mark.parametrize("options", [SAC, {"algo": "ppo"}, {"memory": True}], ids=str)
def test_its_value_changes_nothing_that_is_learned(options):
    small, large = (
        sojourn.train(dial(fixed), decisions=400 if options is SAC else 2100, **options).policy()
        for fixed in (0, 3e9)
    )
    for obs in SEEN:
        assert small.step(obs)[0][1] == large.step(obs)[0][1]
        assert np.array_equal(small.step(obs)[1], large.step(obs)[1])


def test_ppo_does_not_widen_it_for_the_sake_of_entropy():
    weights = sojourn.train(dial(5), decisions=3000).policy().actor.weights()
    assert weights["log_std"][0] == -0.5 != weights["log_std"][1]


def test_sac_runs_where_no_control_is_free():
    make = partial(Bandit, Box(0, 1, (1,)), Box(2, 2, (1,)), lambda r: r.random(1), lambda *_: 1)
    assert sojourn.train(make, decisions=300, **SAC).policy()([0.5]) == 2
