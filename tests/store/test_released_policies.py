"""Policies that the released code trained, on every kind of space, give the actions they gave.

`formats/policies/1.npz` holds each one's checkpoint, some observations, many of them far outside
what training saw, and the actions that commit 3c64655 took for them.
"""

from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from sojourn import Policy
from sojourn.core.nested import leaves, map_leaves
from sojourn.core.objective import Objective
from sojourn.learn.algorithms import ALGORITHMS
from sojourn.learn.checkpoint import actor_with
from sojourn.learn.learner import Problem
from sojourn.policy.checkpoint import actor_weights, read_checkpoint
from sojourn.spaces.structure import parts_of
from tests.support.envs import SPACES

FROZEN = Path(__file__).parent / "formats" / "policies" / "1.npz"
CASES = {name: ("ppo", *SPACES[name]) for name in ("box", "matrix", "multi", "nested")} | {
    "one bound": (
        "ppo",
        Box(0, 9, (2,)),
        Box(np.float32([10, -np.inf, 0]), np.float32([np.inf, 0, 1e9])),
    ),
    "dqn": ("dqn", Box(-9, 9, (3,), np.float64), Discrete(5)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_same_actions(name):
    (algo, *spaces), frozen = CASES[name], np.load(FROZEN)
    kind, saved = ALGORITHMS[algo], read_checkpoint(frozen[f"{name}/checkpoint"].tobytes())
    problem, settings = Problem(*spaces, Objective(0.99)), kind.Settings(hidden=(8,))
    policy = Policy(actor_with(actor_weights(saved), kind, problem, settings), *spaces)
    parts = (frozen[f"{name}/obs {i}"] for i in range(99))
    actions = policy.batch(map_leaves(lambda _: next(parts), parts_of(spaces[0])))
    for i, part in enumerate(leaves(actions)):
        np.testing.assert_allclose(part, frozen[f"{name}/action {i}"], rtol=1e-4, atol=1e-4)
    assert any(len(np.unique(part, axis=0)) > 1 for part in leaves(actions))
