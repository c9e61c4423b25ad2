"""The networks, Adam and the losses' gradients, held to autograd on the plain formulas."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from torch import distributions

from sojourn.core.jit import without_compiling
from sojourn.learn.backpropagation import Compiled, Tape
from sojourn.learn.dqn import squared_loss
from sojourn.learn.imitation import gradient_of_loss
from sojourn.learn.ppo_loss import FIGURES, clipped_loss
from sojourn.learn.torch.autograd import ByAutograd
from sojourn.policy import distribution
from sojourn.policy.actor_critic import ActorCritic
from sojourn.policy.mlp import MLP
from sojourn.policy.q_network import QNetwork
from sojourn.policy.searched import SearchNetwork
from sojourn.policy.squashed import SquashedActor
from sojourn.spaces.actions import ActionCodec
from tests.support.networks import Reference, in_torch, shaken, spec_of

quick = settings(max_examples=25, deadline=None, derandomize=True)
seeds, row_counts = st.integers(0, 2**31), st.integers(1, 70)
widths = st.lists(st.integers(1, 21), max_size=3)
OBSERVATIONS = spaces.Dict(a=spaces.Box(-9, 9, (2, 2)), b=spaces.Discrete(3, start=1))
ROUTES = pytest.mark.parametrize(
    ("route", "encoder"),
    [(Compiled, None), (ByAutograd, None), (ByAutograd, lambda _: Mixer())],
    ids=["compiled", "autograd", "encoder"],
)
CLOSE = {"rtol": 2e-3, "atol": 2e-4}


class Mixer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(7, 5)

    def forward(self, obs):
        return self.layer(torch.cat([obs["a"].flatten(1), obs["b"]], dim=1)).tanh()


def duel(outputs):
    return outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(1, keepdim=True)


def some_allowed(rng, rows, branches):
    mask = rng.random((rows, branches.sum())) < 0.7
    mask[:, branches.cumsum() - 1] = True
    return mask


@quick
@given(seeds, row_counts, st.lists(st.integers(1, 37), min_size=2, max_size=5))
def test_the_mlp_is_torchs_in_numpy_and_compiled(seed, rows, sizes):
    rng = np.random.default_rng(seed)
    mlp = shaken(MLP(sizes, 1, rng), seed)
    x, slopes = (rng.standard_normal((rows, n), np.float32) for n in (sizes[0], sizes[-1]))
    tape = Tape(mlp, gradient := np.full_like(mlp.vector, np.nan))
    outputs = tape.forward(x)
    tape.backward(slopes)

    reference, inputs = in_torch(mlp), torch.tensor(x, requires_grad=True)
    (expected := reference(inputs)).backward(torch.tensor(slopes))
    close = {"rtol": 1e-4, "atol": 1e-4}
    assert_allclose(outputs, expected.detach(), **close)
    assert_allclose(
        gradient, torch.cat([p.grad.flatten() for p in reference.parameters()]), **close
    )
    assert_allclose(tape.input_gradient(slopes), inputs.grad, **close)
    for call in (mlp, without_compiling(mlp.__call__)):
        assert_allclose(call(x), expected.detach(), **close)
        # To the last bit, a row does not depend on its neighbours.
        assert np.array_equal(call(x[::-1].copy())[::-1], call(x))
        assert np.array_equal(call(x[-1:]), call(x)[-1:])


def test_the_first_weights_are_orthogonal():
    (tall, _), (wide, _) = MLP([3, 9, 4], 0.1, np.random.default_rng(0)).layers
    assert_allclose(tall.T @ tall, 2 * np.eye(3), atol=1e-5)
    assert_allclose(wide @ wide.T, 0.01 * np.eye(4), atol=1e-7)


@quick
@given(seeds, row_counts)
def test_each_row_can_have_weights_of_its_own(seed, rows):
    mlp = MLP([3, 5, 2], 1, rng := np.random.default_rng(seed))
    population = rng.normal(size=(3, len(mlp.vector))).astype(np.float32)
    members, inputs = rng.integers(3, size=rows), rng.normal(size=(rows, 3)).astype(np.float32)
    outputs = mlp.with_vectors(population, members, inputs)
    for member in range(3):
        mlp.vector[:] = population[member]
        assert np.array_equal(outputs[members == member], mlp(inputs[members == member]))


@ROUTES
@quick
@given(seeds, row_counts, widths, st.lists(st.integers(2, 4), max_size=2), st.integers(0, 2))
def test_ppo_follows_the_gradient_of_the_clipped_loss(
    route, encoder, seed, rows, hidden, sizes, controls
):
    controls = controls or int(not sizes)
    box = spaces.Box(-1, np.float32([1] * controls + [-1]))  # the last control is not free
    parts = [*map(spaces.Discrete, sizes), *[box] * bool(controls)]
    spec = spec_of(OBSERVATIONS, spaces.Tuple(parts), hidden, encoder)
    network, rng = shaken(ActorCritic(spec), seed), np.random.default_rng(seed)
    codec, obs = network.codec, ActionCodec(OBSERVATIONS).random(rows, None, rng)
    mask = some_allowed(rng, rows, codec.branches)
    old = network.outputs(obs) + rng.normal(0, 0.2, (rows, codec.width)).astype("f")
    choices, drawn = distribution.sample(old, network.log_std.vector, mask, codec, rng)
    advantages, targets = rng.normal(size=rows), rng.normal(size=rows).astype("f")

    ours, figures = route(network, [network.head, network.critic, network.log_std], 1), np.zeros(5)
    experience = np.arange(rows), mask, choices, drawn, advantages, targets
    outputs, terms = ours.forward(ours.inputs(obs)), (codec.branches, codec.is_free, 0.2, 0.5, 0.3)
    ours.descend(clipped_loss(*outputs, *experience, *terms, figures), 0)

    reference = Reference(network)
    features = reference.features(obs)
    *logits, means = reference[network.head](features).split([*sizes, codec.controls], dim=1)
    normal = distributions.Normal(means[:, :-1], reference[network.log_std][:-1].exp())
    log_prob = normal.log_prob(torch.tensor(drawn[:, 1 : 1 + controls])).sum(1)
    entropy = normal.entropy().sum(1)
    for i, allowed in enumerate(torch.tensor(mask).split(sizes, dim=1) if sizes else []):
        branch = distributions.Categorical(logits=logits[i].where(allowed, -1e9))
        log_prob, entropy = (
            log_prob + branch.log_prob(torch.tensor(choices[:, i])),
            entropy + branch.entropy(),
        )
    ratio, gain = (log_prob - torch.tensor(drawn[:, 0])).exp(), torch.tensor(advantages)
    expected = {
        "policy_loss": -torch.minimum(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean(),
        "value_loss": (reference[network.critic](features)[:, 0] - torch.tensor(targets))
        .square()
        .mean(),
        "entropy": entropy.mean(),
        "kl": (ratio - 1 - ratio.log()).mean(),
        "clip_fraction": ((ratio - 1).abs() > 0.2).float().mean(),
    }
    loss = expected["policy_loss"] + 0.5 * expected["value_loss"] - 0.3 * expected["entropy"]
    assert_allclose(ours.gradient, reference.gradient(loss), **CLOSE)
    assert_allclose(figures, [expected[name].item() for name in FIGURES], rtol=1e-3, atol=1e-4)


@ROUTES
@quick
@given(seeds, row_counts, widths, st.integers(1, 5))
def test_dqn_follows_the_gradient_of_the_squared_error(route, encoder, seed, rows, hidden, actions):
    spec = spec_of(OBSERVATIONS, spaces.Discrete(actions), hidden, encoder)
    network, rng = shaken(QNetwork(spec), seed), np.random.default_rng(seed)
    obs = ActionCodec(OBSERVATIONS).random(rows, None, rng)
    choices = rng.integers(actions, size=rows)
    targets, weights = rng.normal(size=rows).astype("f"), rng.random(rows)

    ours = route(network, [network.head], 1)
    (outputs,) = ours.forward(ours.inputs(obs))
    loss, errors, gradient = squared_loss(outputs, choices, targets, weights)
    ours.descend([gradient], 0)

    reference = Reference(network)
    q = duel(reference[network.head](reference.features(obs)))
    expected = q[range(rows), choices] - torch.tensor(targets)
    expected_loss = (torch.tensor(weights) * expected.square()).mean()
    assert_allclose(errors, expected.detach(), rtol=1e-4, atol=1e-4)
    assert loss == pytest.approx(expected_loss.item(), rel=1e-4)
    assert_allclose(ours.gradient, reference.gradient(expected_loss), **CLOSE)


MIXED = spaces.Tuple([spaces.MultiDiscrete([3, 2]), spaces.Box(0, 5, (2,))])


@pytest.mark.parametrize(
    ("kind", "actions", "from_head"),
    [
        (ActorCritic, MIXED, lambda raw: raw),
        (SearchNetwork, MIXED, lambda raw: raw),
        (QNetwork, spaces.Discrete(4), duel),
        (SquashedActor, MIXED[1], lambda raw: raw[:, :2].tanh()),
    ],
)
@quick
@given(seeds, row_counts)
def test_imitation_follows_the_gradient_of_its_loss(kind, actions, from_head, seed, rows):
    network = shaken(kind(spec_of(OBSERVATIONS, actions, [6])), seed)
    codec, rng = network.codec, np.random.default_rng(seed)
    obs = ActionCodec(OBSERVATIONS).random(rows, None, rng)
    mask = some_allowed(rng, rows, codec.branches)
    taught, ours = codec.random(rows, mask, rng), Compiled(network, [network.head], 1)
    (raw,) = ours.forward(ours.inputs(obs))
    ours.descend([gradient_of_loss(network, raw, mask, taught)], 0)

    reference, sizes = Reference(network), codec.branches.tolist()
    choices, controls = map(torch.tensor, codec.encode(taught))
    outputs = from_head(reference[network.head](reference.features(obs)))
    *logits, means = outputs.split([*sizes, codec.controls], dim=1)
    loss = (means - controls).square().sum(1).mean()
    for i, allowed in enumerate(torch.tensor(mask).split(sizes, dim=1) if sizes else []):
        wanted = 0.99 * torch.eye(sizes[i])[choices[:, i]] + 0.01 * allowed / allowed.sum(1, True)
        loss += torch.nn.functional.cross_entropy(logits[i].where(allowed, -1e9), wanted)
    assert_allclose(ours.gradient, reference.gradient(loss), **CLOSE)


@ROUTES
def test_steps_are_those_of_torchs_adam_with_clipping(route, encoder):
    network, rng = (
        shaken(QNetwork(spec_of(OBSERVATIONS, spaces.Discrete(2), [5], encoder)), 0),
        np.random.default_rng(0),
    )
    obs, reference = ActionCodec(OBSERVATIONS).random(20, None, rng), Reference(deepcopy(network))
    ours, adam = (
        route(network, [network.head], 0.3),
        torch.optim.Adam(reference.weights, 0.01, eps=1e-5),
    )
    for _ in range(60):
        (outputs,) = ours.forward(ours.inputs(obs))
        ours.descend([2 * (outputs - 1) / outputs.size], 0.01)
        adam.zero_grad()
        (reference[reference.network.head](reference.features(obs)) - 1).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(reference.weights, 0.3)
        adam.step()
    torch.testing.assert_close(Reference(network).weights, reference.weights, atol=1e-4, rtol=0)
