"""The learners' parts, each against torch's or NumPy's own."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose
from torch import distributions

from sojourn.learn.dqn import QNetwork
from sojourn.learn.optimizer import FlatAdam
from sojourn.learn.ppo import ActorCritic
from sojourn.policy import distribution
from sojourn.policy.scaling import Standardize
from sojourn.policy.value_scale import ValueScale


@pytest.mark.parametrize("route", ["compiled", "as on a GPU"])
def test_flat_adam_is_torchs_adam_with_clipping(route):
    torch.manual_seed(0)
    ours = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh(), torch.nn.Linear(5, 1))
    theirs, inputs = copy.deepcopy(ours), torch.randn(20, 3) * 3
    flat, adam = (
        FlatAdam(ours, max_gradient_norm=0.3),
        torch.optim.Adam(theirs.parameters(), 0.01, eps=1e-5),
    )
    if route == "as on a GPU":
        flat._arrays = None
    for _ in range(60):
        flat.descend((ours(inputs) - 1).square().mean(), 0.01)
        adam.zero_grad()
        (theirs(inputs) - 1).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.3)
        adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=0)


def test_sampling_agrees_with_torchs_distributions():
    outputs = torch.tensor([[0.5, 9, -1, 0.2, 1, 0.3]]).repeat(20_000, 1)
    mask = torch.tensor([[True, False, True, True, True]]).repeat(20_000, 1)
    log_std, rng = torch.tensor([-0.4]), np.random.default_rng(0)
    drawn = distribution.sample(
        outputs.numpy(), log_std.numpy(), mask.numpy(), np.array([3, 2]), rng
    )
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
        scaling.observe(torch.tensor(part))
    expected = (data - data.mean(axis=0)) / np.append(data.std(axis=0)[:3], 1)
    assert_allclose(scaling(torch.tensor(data)), expected, atol=1e-3)


@pytest.mark.parametrize("kind", [ActorCritic, QNetwork])
@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
def test_the_compiled_route_follows_the_weights(kind, shape):
    network = kind(spaces.Box(-99, 99, shape, np.float64), spaces.Discrete(3), [8, 8])
    assert network.place_on("cpu").is_compiled
    obs = np.random.default_rng(0).normal(size=(9, *shape)) * 30

    def check(network):
        assert_allclose(network.outputs(obs), network(network.tensors(obs)).detach(), atol=1e-5)

    check(network)
    for each in (network, copy.deepcopy(network)):
        each.scaling.observe(each.tensors(obs / 10))
        FlatAdam(each, 1).descend(each(each.tensors(obs)).square().sum(), 0.1)
        check(each)


def test_refitting_the_value_scale_changes_no_value():
    scale, layer, features = ValueScale(), torch.nn.Linear(3, 2), torch.randn(9, 3)
    scale.refit(np.array([1.0, 3.0]), layer, rate=0.3)
    before = scale.values(layer(features))
    scale.refit(np.array([100.0, 300.0]), layer, rate=0.3)
    assert (scale.offset, scale.spread > 50) == (pytest.approx(61.4), True)
    assert_allclose(scale.values(layer(features)), before, atol=1e-4)
