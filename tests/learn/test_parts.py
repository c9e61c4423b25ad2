"""The learners' parts, each against torch's or NumPy's own."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose
from torch import distributions

from sojourn.core.jit import without_compiling
from sojourn.learn.network_learner import backpropagation_for
from sojourn.policy import distribution
from sojourn.policy.actor_critic import ActorCritic
from sojourn.policy.mlp import MLP
from sojourn.policy.q_network import QNetwork
from sojourn.policy.scaling import Standardize
from sojourn.policy.value_scale import ValueScale
from sojourn.spaces.actions import ActionCodec
from tests.support.networks import shaken, spec_of


@pytest.mark.parametrize("sample", [distribution.sample, without_compiling(distribution.sample)])
def test_sampling_agrees_with_torchs_distributions(sample):
    outputs = torch.tensor([[0.5, 9, -1, 0.2, 1, 0.3]]).repeat(20_000, 1)
    mask = torch.tensor([[True, False, True, True, True]]).repeat(20_000, 1)
    log_std, rng = torch.tensor([-0.4]), np.random.default_rng(0)
    codec = ActionCodec(spaces.Tuple([spaces.MultiDiscrete([3, 2]), spaces.Box(-1, 1)]))
    drawn = sample(outputs.numpy(), log_std.numpy(), mask.numpy(), codec, rng)
    choices, memo = map(torch.tensor, drawn)

    first = distributions.Categorical(logits=torch.tensor([0.5, -torch.inf, -1]))
    second = distributions.Categorical(logits=outputs[0, 3:5])
    third = distributions.Normal(0.3, log_std.exp())
    expected = (
        first.log_prob(choices[:, 0]) + second.log_prob(choices[:, 1]) + third.log_prob(memo[:, 1])
    )
    assert_allclose(memo[:, 0], expected, atol=1e-5)
    assert_allclose(choices[:, 0].bincount() / 20_000, first.probs, atol=0.01)
    assert not (choices[:, 0] == 1).any()
    assert memo[:, 1].std().item() == pytest.approx(log_std.exp().item(), abs=0.01)


def test_standardizing_uses_all_that_it_has_seen_at_any_scale():
    data = np.random.default_rng(0).normal([0, 1e4, 0, 7], [1e-9, 10, 1e9, 0], (500, 4))
    scaling = Standardize((4,))
    for part in np.split(data, [1, 40]):
        scaling.observe(part)
    expected = (data - data.mean(axis=0)) / np.append(data.std(axis=0)[:3], 1)
    assert_allclose(scaling(data), expected, atol=1e-3)


@pytest.mark.parametrize("kind", [ActorCritic, QNetwork])
@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
def test_a_copy_of_a_network_learns_by_itself(kind, shape):
    network = kind(spec_of(spaces.Box(-99, 99, shape, np.float64), spaces.Discrete(3), [8, 8]))
    obs = np.random.default_rng(0).normal(size=(9, *shape)) * 30

    def learn(network):
        network.observe(obs / 10)
        steps = backpropagation_for(network, [network.head], 1)
        steps.descend(steps.forward(steps.inputs(obs)), 0.1)
        return network.outputs(obs)

    before, other = learn(network), copy.deepcopy(network)
    assert not np.allclose(after := learn(other), before)
    assert np.array_equal(network.outputs(obs), before)
    network.load_weights(other.weights())
    assert np.array_equal(network.outputs(obs), after)


def test_refitting_the_value_scale_changes_no_value():
    rng = np.random.default_rng(0)
    scale, head = ValueScale(), shaken(MLP([3, 4, 2], 1, rng), 0)
    features = rng.standard_normal((9, 3), np.float32)
    scale.refit(np.array([1.0, 3.0]), head, rate=0.3)
    before = scale.values(head(features))
    scale.refit(np.array([100.0, 300.0]), head, rate=0.3)
    assert (scale.offset, scale.spread > 50) == (pytest.approx(61.4), True)
    assert_allclose(scale.values(head(features)), before, atol=1e-4)
