from functools import partial

import numpy as np
import pytest

import sojourn
from sojourn import SojournError
from sojourn.core.nested import leaves, take
from sojourn.spaces.values import stack
from tests.support.envs import SPACES, AnySpaces

NEW, MASK = np.eye(5)[0], [True, False, True]


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_sampled_actions_follow_the_probabilities_and_the_mask(algo):
    settings = {"epsilon_floor": 0.4} if algo == "dqn" else {}
    policy = sojourn.train("sojourn/Workshop-v0", algo=algo, decisions=1100, **settings).policy()
    assert isinstance(policy, sojourn.Policy)
    chances = policy.probabilities(NEW, MASK)
    assert (chances.sum(), chances[1], chances.argmax()) == (pytest.approx(1), 0, policy(NEW, MASK))
    assert 0.5 < chances.max() < 0.9
    policy.seed(0)
    drawn = policy.batch([NEW] * 20_000, [MASK] * 20_000, sample=True)
    assert np.bincount(drawn) / 20_000 == pytest.approx(chances, abs=0.015)
    policy.seed(0)
    assert (policy.batch([NEW] * 20_000, [MASK] * 20_000, sample=True) == drawn).all()
    assert {int(policy(NEW, MASK, sample=True)) for _ in range(200)} == {0, 2}


@pytest.mark.parametrize("kind", SPACES)
def test_a_batch_is_its_rows_one_by_one(kind):
    observations, actions = SPACES[kind]
    policy = sojourn.train(
        partial(AnySpaces, *SPACES[kind]), decisions=70, envs=2, rollout=64
    ).policy()
    observations.seed(0)
    rows = [observations.sample() for _ in range(3)]
    for batch in (rows, stack(rows)):
        for row, obs in enumerate(rows):
            pairs = zip(leaves(take(policy.batch(batch), row)), leaves(policy(obs)), strict=True)
            for together, alone in pairs:
                np.testing.assert_allclose(together, alone, atol=1e-4)
    assert actions.contains(policy(rows[0], sample=True))


def test_what_does_not_fit_is_named():
    policy = sojourn.train("Pendulum-v1", decisions=9).policy()
    with pytest.raises(SojournError, match="no probabilities"):
        policy.probabilities(np.zeros(3))
    with pytest.raises(SojournError, match=r"the batch has shape \(3,\)"):
        policy.batch(np.zeros(3))
    with pytest.raises(SojournError, match="1 masks for 2 observations"):
        policy.batch(np.zeros((2, 3)), [[]])
