"""What a `Policy` works out in NumPy is what the kernels give in training and in scenarios."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sojourn import Candidates
from sojourn.core.actor import Requests
from sojourn.core.jit import without_compiling
from sojourn.core.nested import leaves
from sojourn.core.ragged import ragged
from sojourn.policy.actor_critic import ActorCritic, ScoringActorCritic
from sojourn.policy.q_network import QNetwork, ScoringQNetwork
from sojourn.policy.squashed import SquashedActor
from sojourn.spaces.actions import ActionCodec
from tests.support.networks import shaken, spec_of

quick = settings(max_examples=20)
seeds, row_counts = st.integers(0, 2**31), st.integers(1, 40)
OBSERVATIONS = spaces.Dict(
    a=spaces.Box(-9, 9, (2, 2)), b=spaces.Discrete(3), c=spaces.Box(0, 2**40, (), np.int64)
)
CONTROLS = spaces.Box(np.float32([-1, 3, 0]), np.float32([2, 3, 0.1]))
SETS = Candidates(3, 1)


def assert_both_act_alike(network, obs, mask, rows, seed):
    requests = Requests(obs, mask, np.arange(rows), np.ones(rows, bool))
    for rng in (lambda: None, lambda: np.random.default_rng(seed)):
        compiled = network.act(requests, rng())
        plain = without_compiling(network.act)(requests, rng())
        for ours, theirs in zip(leaves(plain), leaves(compiled), strict=True):
            if theirs is not None:
                assert ours.dtype == theirs.dtype
                assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "actions"),
    [
        (ActorCritic, spaces.Tuple([spaces.MultiDiscrete([3, 4]), CONTROLS])),
        (ActorCritic, CONTROLS),
        (QNetwork, spaces.Discrete(5, start=2)),
        (SquashedActor, CONTROLS),
    ],
)
@quick
@given(seeds, row_counts)
def test_actions_and_memos(kind, actions, seed, rows):
    network, rng = (
        shaken(kind(spec_of(OBSERVATIONS, actions, [9, 5])), seed),
        np.random.default_rng(seed),
    )
    network.observe(ActionCodec(OBSERVATIONS).random(50, None, rng))
    obs, branches = ActionCodec(OBSERVATIONS).random(rows, None, rng), network.codec.branches
    obs["a"][0] *= 1000  # far into the tails
    mask = rng.random((rows, branches.sum())) < 0.5
    mask[:, branches.cumsum() - 2] = True
    assert_both_act_alike(network, obs, mask if len(branches) else None, rows, seed)


@pytest.mark.parametrize("kind", [ScoringActorCritic, ScoringQNetwork])
@quick
@given(seeds, row_counts)
def test_choices_among_candidates_of_which_many_are_the_same(kind, seed, rows):
    network, rng = (
        shaken(kind(spec_of(SETS, SETS.action_space, [9])), seed),
        np.random.default_rng(seed),
    )
    sizes, kinds = rng.integers(1, 60, rows), rng.standard_normal((4, 3), np.float32)
    sets = ragged(rng.choice(kinds, size) for size in sizes)
    masks = ragged((rng.random(size) < 0.5) | (np.arange(size) == size // 2) for size in sizes)
    obs = {"candidates": sets, "context": rng.standard_normal((rows, 1), np.float32)}
    assert_both_act_alike(network, obs, masks, rows, seed)


@pytest.mark.parametrize("wild", [np.nan, -np.inf])
def test_no_score_leads_to_a_forbidden_choice(wild):
    best = without_compiling(ActionCodec(spaces.Discrete(3)).best)
    assert best(np.full((3, 3), wild, np.float32), np.eye(3, dtype=bool)).tolist() == [
        [0],
        [1],
        [2],
    ]
