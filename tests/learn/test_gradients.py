"""The compiled network and the losses' gradients, held to autograd on the plain formulas."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from torch import distributions

from sojourn.learn.backpropagation import ByAutograd, Compiled
from sojourn.learn.dqn import QNetwork, squared_loss
from sojourn.learn.optimizer import FlatAdam
from sojourn.learn.ppo import ActorCritic
from sojourn.learn.ppo_loss import FIGURES, clipped_loss
from sojourn.policy import distribution
from sojourn.policy.mlp import MLP
from sojourn.spaces.actions import ActionCodec

quick = settings(max_examples=25, deadline=None, derandomize=True)
seeds, row_counts = st.integers(0, 2**31), st.integers(1, 70)
widths = st.lists(st.integers(1, 21), max_size=3)
OBSERVATIONS = spaces.Dict(a=spaces.Box(-9, 9, (2, 2)), b=spaces.Discrete(3, start=1))


def flat_gradient(loss, module):
    parts = torch.autograd.grad(loss, list(module.parameters()), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def shaken(network, seed):
    torch.manual_seed(seed)
    for weights in network.parameters():
        weights.data.normal_(0, 0.4)
    return network


@quick
@given(seeds, row_counts, st.lists(st.integers(1, 37), min_size=2, max_size=5))
def test_the_compiled_mlp_is_torchs(seed, rows, sizes):
    mlp = shaken(MLP(sizes, 1), seed)
    inputs, slopes = torch.randn(rows, sizes[0], requires_grad=True), torch.randn(rows, sizes[-1])
    compiled, x = mlp.compiled(), inputs.detach().numpy()
    gradient, input_gradient = np.full_like(compiled.weights, np.nan), np.full_like(x, np.nan)
    outputs = compiled.trace(x)
    compiled.backward(slopes.numpy(), gradient, input_gradient)

    close = {"rtol": 1e-4, "atol": 1e-4}
    assert_allclose(outputs, mlp(inputs).detach(), **close)
    assert_allclose(gradient, flat_gradient((mlp(inputs) * slopes).sum(), mlp), **close)
    assert_allclose(input_gradient, torch.autograd.grad(mlp(inputs), inputs, slopes)[0], **close)
    # To the last bit, a row does not depend on its neighbours.
    assert np.array_equal(compiled.forward(x[::-1].copy())[::-1], outputs)


@quick
@given(seeds, row_counts)
def test_each_row_can_have_weights_of_its_own(seed, rows):
    rng, compiled = np.random.default_rng(seed), MLP([3, 5, 2], 1).compiled()
    population = rng.normal(size=(3, len(compiled.weights))).astype(np.float32)
    members, inputs = rng.integers(3, size=rows), rng.normal(size=(rows, 3)).astype(np.float32)
    outputs = compiled.forward_each(population, members, inputs)
    for member in range(3):
        compiled.weights[:] = population[member]
        assert np.array_equal(
            outputs[members == member], compiled.forward(inputs[members == member])
        )


@pytest.mark.parametrize("route", [Compiled, ByAutograd])
@quick
@given(seeds, row_counts, widths, st.lists(st.integers(2, 4), max_size=2), st.integers(0, 2))
def test_ppo_follows_the_gradient_of_the_clipped_loss(route, seed, rows, hidden, sizes, controls):
    controls = controls or int(not sizes)
    parts = [*map(spaces.Discrete, sizes), *[spaces.Box(-1, 1, (controls,))] * bool(controls)]
    network = shaken(ActorCritic(OBSERVATIONS, spaces.Tuple(parts), hidden), seed)
    optimizer, rng, branches = (
        FlatAdam(network, 1),
        np.random.default_rng(seed),
        np.array(sizes, int),
    )
    obs = ActionCodec(OBSERVATIONS).random(rows, None, rng)
    mask = rng.random((rows, sum(sizes))) < 0.7
    mask[:, branches.cumsum() - 1] = True
    old = network.outputs(obs) + rng.normal(0, 0.2, (rows, sum(sizes) + controls)).astype("f")
    choices, drawn = distribution.sample(old, network.log_std.detach().numpy(), mask, branches, rng)
    advantages, targets = rng.normal(size=rows), rng.normal(size=rows).astype("f")

    ours, figures = (
        route(network, [network.actor, network.critic, network.log_std], optimizer),
        np.zeros(5),
    )
    experience = np.arange(rows), mask, choices, drawn, advantages, targets
    outputs = ours.forward(ours.inputs(obs))
    ours.backward(clipped_loss(*outputs, *experience, branches, 0.2, 0.5, 0.3, figures))

    features = network.features(network.tensors(obs))
    *logits, means = network.actor(features).split([*sizes, controls], dim=1)
    normal = distributions.Normal(means, network.log_std.exp())
    log_prob, entropy = normal.log_prob(torch.tensor(drawn[:, 1:])).sum(1), normal.entropy().sum(1)
    for i, allowed in enumerate(torch.tensor(mask).split(sizes, dim=1) if sizes else []):
        branch = distributions.Categorical(logits=logits[i].where(allowed, -1e9))
        log_prob, entropy = (
            log_prob + branch.log_prob(torch.tensor(choices[:, i])),
            entropy + branch.entropy(),
        )
    ratio, gain = (log_prob - torch.tensor(drawn[:, 0])).exp(), torch.tensor(advantages)
    expected = {
        "policy_loss": -torch.minimum(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean(),
        "value_loss": (network.critic(features)[:, 0] - torch.tensor(targets)).square().mean(),
        "entropy": entropy.mean(),
        "kl": (ratio - 1 - ratio.log()).mean(),
        "clip_fraction": ((ratio - 1).abs() > 0.2).float().mean(),
    }
    loss = expected["policy_loss"] + 0.5 * expected["value_loss"] - 0.3 * expected["entropy"]
    assert_allclose(optimizer.gradient, flat_gradient(loss, network), rtol=2e-3, atol=2e-4)
    assert_allclose(figures, [expected[name].item() for name in FIGURES], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("route", [Compiled, ByAutograd])
@quick
@given(seeds, row_counts, widths, st.integers(1, 5))
def test_dqn_follows_the_gradient_of_the_squared_error(route, seed, rows, hidden, actions):
    network = shaken(QNetwork(OBSERVATIONS, spaces.Discrete(actions), hidden), seed)
    optimizer, rng = FlatAdam(network, 1), np.random.default_rng(seed)
    obs, choices = (
        ActionCodec(OBSERVATIONS).random(rows, None, rng),
        rng.integers(actions, size=rows),
    )
    targets, weights = rng.normal(size=rows).astype("f"), rng.random(rows)

    ours = route(network, [network.head], optimizer)
    loss, errors, gradient = squared_loss(
        *ours.forward(ours.inputs(obs)), choices, targets, weights
    )
    ours.backward([gradient])

    expected = network(network.tensors(obs))[range(rows), choices] - torch.tensor(targets)
    expected_loss = (torch.tensor(weights) * expected.square()).mean()
    assert_allclose(errors, expected.detach(), rtol=1e-4, atol=1e-4)
    assert loss == pytest.approx(expected_loss.item(), rel=1e-4)
    assert_allclose(optimizer.gradient, flat_gradient(expected_loss, network), rtol=2e-3, atol=2e-4)
