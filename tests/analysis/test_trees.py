"""Fitting a tree to examples, and writing it as code."""

import itertools

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from hypothesis import given, settings
from hypothesis import strategies as st

from sojourn.analysis.explaining.code import RuleWriter
from sojourn.analysis.explaining.examples import Examples, StateSample
from sojourn.analysis.explaining.features import ActionParts, features_of
from sojourn.analysis.explaining.fitting import TreeFitter, roundest_between
from sojourn.analysis.explaining.tree import Leaf, Split, count_leaves
from sojourn.core.transitions import Transitions

SEEN = Box(-np.inf, np.inf, (2,), np.float64)


def rule_of(tree, space):
    return RuleWriter(features_of(SEEN, None), ActionParts(space, None), SEEN).rule(tree)


def fit(features, choices, mask, leaves):
    rows, space = len(choices), Discrete(mask.shape[1])
    examples = Examples(features, mask, choices[:, None], np.zeros((rows, 0)), np.ones(rows))
    tree = TreeFitter(examples, ActionParts(space, None)).fit(leaves)
    return count_leaves(tree), list(map(rule_of(tree, space), features, mask))


rankings = st.tuples(*(st.lists(st.integers(0, n - 1), min_size=1).map(tuple) for n in (2, 3)))
trees = st.recursive(
    st.builds(Leaf, rankings, st.just(())),
    lambda each: st.builds(Split, st.integers(0, 1), st.floats(-2, 2), each, each),
    max_leaves=12,
)


@settings(max_examples=40)
@given(
    trees, st.lists(st.floats(-2, 2) | st.sampled_from([np.nan, np.inf]), min_size=2, max_size=2)
)
def test_the_code_follows_the_tree_and_takes_only_what_any_mask_allows(tree, obs):
    rule, leaf = rule_of(tree, MultiDiscrete([2, 3], start=[0, -1])), tree
    while isinstance(leaf, Split):
        leaf = leaf.above if obs[leaf.feature] > leaf.cut else leaf.below
    if not np.isnan(obs).any():
        assert rule(obs) == [leaf.rankings[0][0], leaf.rankings[1][0] - 1]
    for mask in itertools.product([False, True], repeat=5):
        if any(mask[:2]) and any(mask[2:]):
            first, second = rule(obs, mask)
            assert (mask[first], mask[3 + second]) == (True, True)
        else:
            with pytest.raises(ValueError, match="allows no action"):
                rule(obs, mask)


def test_one_leaf_holds_a_whole_order_of_priority():
    rng, order = np.random.default_rng(0), np.array([2, 0, 3, 1])
    mask = rng.random((500, 4)) < [0.5, 1, 0.1, 0.5]  # the favourite is seldom allowed
    choices = order[mask[:, order].argmax(axis=1)]
    assert fit(rng.random((500, 2)), choices, mask, 8) == (1, choices.tolist())


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1.7e9, 1), (0, 1e-12), (-5e20, 1e19)])
def test_a_cut_is_found_at_any_scale(offset, scale):
    steps = np.random.default_rng(0).integers(20, size=(300, 2))
    choices, features = (steps[:, 1] > 6).astype(int), offset + scale * steps / 3
    assert fit(features, choices, np.ones((300, 2), bool), 8) == (2, choices.tolist())


@given(st.lists(st.floats(-1e30, 1e30), min_size=2, max_size=2, unique=True).map(sorted))
def test_a_round_cut_parts_its_neighbours(pair):
    assert pair[0] <= roundest_between(*pair) < pair[1]


def test_a_sample_of_states_is_even_and_stays_small():
    sample = StateSample(400, ActionParts(Discrete(2), None), np.random.default_rng(0))
    zeros, no = np.zeros(100), np.zeros(100, bool)
    for obs in np.arange(50_000).reshape(-1, 100):
        batch = Transitions(
            obs=obs,
            action=no.astype(int),
            reward=zeros,
            next_obs=obs,
            terminated=no,
            truncated=no,
            duration=zeros,
            discounted_reward=zeros,
        )
        sample._add(batch)
        assert sum(len(keys) for keys, *_ in sample._kept) <= 900
    counts, _ = np.histogram(np.unique(sample.requests().obs), 4, (0, 50_000))
    assert (counts.sum(), counts.tolist()) == (400, pytest.approx([100] * 4, abs=25))
