"""The scoring networks: against torch's autograd and ONNX, and under shuffling."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import sojourn
from sojourn import Candidates, Policy, SojournError
from sojourn.core.ragged import ragged
from sojourn.interop.onnx import export_onnx
from sojourn.learn import dqn
from sojourn.learn.imitation import gradient_over_sets
from sojourn.learn.network_learner import backpropagation_for
from sojourn.learn.ppo_loss import FIGURES, Experience, loss_over_sets
from sojourn.policy.actor_critic import ScoringActorCritic
from sojourn.policy.mlp import MLP
from sojourn.policy.network import NetworkSpec
from sojourn.policy.q_network import ScoringQNetwork
from sojourn.policy.searched import ScoringSearchNetwork
from tests.support.networks import Reference, spec_of
from tests.support.onnx_files import assert_suits_unity

SPACE = Candidates(3, 2)
SIZES = [1, 4, 2, 37, 1, 9]
KINDS = [ScoringActorCritic, ScoringQNetwork]


def sets(sizes=SIZES, seed=0):
    rng = np.random.default_rng(seed)
    rows = [rng.normal([0, 500, 0], [1, 30, 1e-3], (n, 3)).astype(np.float32) for n in sizes]
    masks = [(rng.random(n) < 0.6) | (np.arange(n) == n // 2) for n in sizes]
    context = rng.standard_normal((len(sizes), 2), np.float32)
    return {"candidates": ragged(rows), "context": context}, ragged(masks)


def one(obs, i):
    return {key: column[i] for key, column in obs.items()}


def network_of(kind, encoder=None):
    network = kind(spec_of(SPACE, SPACE.action_space, (16, 16), encoder))
    last_weight = network.head.layers[-1][0]
    last_weight[:] = np.random.default_rng(0).normal(0, 0.3, last_weight.shape)
    network.observe(sets()[0])
    network.value_scale.state[1], network.epsilon = 1, 0.25
    return network


def policy_of(kind):
    return Policy(network_of(kind), SPACE, SPACE.action_space)


def by_torch(reference, head, obs, i):
    """The head's outputs for one set, written out plainly."""
    rows, context = (torch.from_numpy(part) for part in one(obs, i).values())
    shared = torch.cat([torch.tensor([len(rows)]).log(), context]).expand(len(rows), -1)
    relative = rows.sign() * (rows.abs() / (0.2 * rows.abs().mean(0))).log1p()
    return reference[head](reference.features(torch.cat([rows, relative, shared], dim=1).numpy()))


def assert_same_gradient(ours, theirs):
    assert abs(ours).max() > 0.01
    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("encoder", [None, torch.nn.Linear(9, 5)])
def test_ppos_gradient_is_autograds(encoder):
    network, (obs, masks), rng = (
        network_of(ScoringActorCritic, encoder),
        sets(),
        np.random.default_rng(0),
    )
    reference, index = Reference(network), np.array([3, 0, 5, 1, 2])
    actions, drawn = network.explore(obs, masks, rng)
    drawn += rng.normal(0, 0.3, drawn.shape)
    advantages, targets = rng.standard_normal((2, len(SIZES)))
    experience = Experience(masks, actions[:, None], drawn, advantages, targets)
    steps = backpropagation_for(network, (network.head, network.critic, network.log_std), 1)
    outputs = steps.forward(steps.inputs(obs)[index])
    terms = network.codec.branches, network.codec.is_free, 0.2, 0.5, 0.1, np.zeros(len(FIGURES))
    steps.descend(loss_over_sets(*outputs, index, *experience, *terms), 0)

    loss = 0
    for i in index:
        scores = by_torch(reference, network.head, obs, i)[:, 0]
        choice = torch.distributions.Categorical(logits=scores.where(torch.tensor(masks[i]), -1e9))
        ratio = (choice.log_prob(torch.tensor(actions[i])) - drawn[i, 0]).exp()
        loss -= torch.minimum(ratio * advantages[i], ratio.clamp(0.8, 1.2) * advantages[i])
        loss += 0.5 * (by_torch(reference, network.critic, obs, i).mean() - targets[i]) ** 2
        loss -= 0.1 * choice.entropy()
    assert_same_gradient(steps.gradient, reference.gradient(loss / len(index)))


def test_dqns_gradient_is_autograds():
    network, (obs, _), rng = network_of(ScoringQNetwork), sets(), np.random.default_rng(0)
    reference = Reference(network)
    choices, (targets, weights) = rng.integers(SIZES), rng.random((2, len(SIZES)))
    steps = backpropagation_for(network, [network.head], 1)
    (outputs,) = steps.forward(steps.inputs(obs))
    ours, _, gradient = dqn.loss_over_sets(outputs, choices, targets, weights)
    steps.descend([gradient], 0)

    loss = 0
    for i, choice in enumerate(choices):
        values, advantages = by_torch(reference, network.head, obs, i).T
        q = values.mean() + advantages[choice] - advantages.mean()
        loss += weights[i] * (q - targets[i]) ** 2 / len(SIZES)
    assert ours == pytest.approx(loss.item(), rel=1e-5)
    assert_same_gradient(steps.gradient, reference.gradient(loss))


@pytest.mark.parametrize("kind", KINDS)
def test_imitations_gradient_is_autograds(kind):
    network, (obs, masks), taught = network_of(kind), sets(), np.array(SIZES) // 2
    steps, reference = backpropagation_for(network, [network.head], 1), Reference(network)
    (scores,) = steps.forward(steps.inputs(obs))
    steps.descend([gradient_over_sets(network, scores, masks, taught)], 0)

    loss = 0
    for i, allowed in enumerate(map(torch.tensor, masks)):
        logits = by_torch(reference, network.head, obs, i)[:, -1].where(allowed, -1e9)
        wanted = 0.99 * torch.eye(SIZES[i])[taught[i]] + 0.01 * allowed / allowed.sum()
        loss += torch.nn.functional.cross_entropy(logits, wanted) / len(SIZES)
    assert_same_gradient(steps.gradient, reference.gradient(loss))


@pytest.mark.parametrize("kind", KINDS)
def test_shuffling_the_rows_shuffles_the_choice_and_changes_nothing_else(kind):
    policy, rng = policy_of(kind), np.random.default_rng(1)
    batch, masks = sets([2, 3, 12, 17, 100, 5000])
    for i, mask in enumerate(masks):
        obs, order = one(batch, i), rng.permutation(len(mask))
        shuffled = obs | {"candidates": obs["candidates"][order]}, mask[order]
        assert order[policy(*shuffled)] == policy(obs, mask) == policy.batch(batch, masks)[i]
        assert policy.value(*shuffled) == policy.value(obs, mask)
        chances = policy.probabilities(obs, mask)
        np.testing.assert_allclose(policy.probabilities(*shuffled), chances[order], rtol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_samples_follow_the_probabilities(kind):
    policy, (batch, _) = policy_of(kind), sets([5])
    obs, mask = one(batch, 0), np.array([True, True, False, True, True])
    policy.seed(0)
    actions = policy.batch([obs] * 4000, [mask] * 4000, sample=True)
    chances = policy.probabilities(obs, mask)
    assert chances[2] == 0 == np.count_nonzero(actions == 2)
    assert np.ptp(chances[mask]) > 0.1
    np.testing.assert_allclose(np.bincount(actions) / 4000, chances, atol=0.025)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sample", [False, True])
def test_the_network_sees_each_row_once_and_no_choice_of_one(kind, sample, monkeypatch):
    policy, seen, forward = policy_of(kind), [], MLP.__call__
    monkeypatch.setattr(MLP, "__call__", lambda _, x: seen.append(len(x)) or forward(_, x))
    assert policy.batch(sets([1, 1])[0], sample=sample).tolist() == [0, 0]
    assert not seen
    policy.batch(sets([1, 5000, 2, 1])[0], sample=sample)
    assert seen == [5002]


def test_a_policy_refuses_what_it_cannot_choose_from():
    for rows, message in [([], "no candidates"), ([[1, 2]], "2 features"), ([[np.nan] * 3], "NaN")]:
        with pytest.raises(SojournError, match=message):
            policy_of(ScoringActorCritic)({"candidates": rows, "context": [0, 0]})


@pytest.mark.parametrize("kind", KINDS)
def test_onnx_takes_any_number_of_rows(kind):
    export_onnx(policy := policy_of(kind), path := Path("policy.onnx"))
    assert_suits_unity(path)
    session = onnxruntime.InferenceSession(path)
    assert session.get_inputs()[0].shape == ["batch", "candidates", 3]
    for size in (1, 12, 5000):
        obs, masks = sets([size] * 5)
        inputs = {"obs.candidates": np.stack(obs["candidates"]), "obs.context": obs["context"]}
        (actions,) = session.run(None, inputs | {"mask": np.stack(masks)})
        assert actions.tolist() == policy.batch(obs, masks).tolist()


def test_shrinking_a_searched_network_changes_no_choice():
    space, rng = sojourn.Candidates(3), np.random.default_rng(0)
    network = ScoringSearchNetwork(NetworkSpec(space, space.action_space, [8]))
    network.vector[:] = 5 * rng.standard_normal(len(network.vector))
    obs = {"candidates": ragged(rng.random((6, 3), np.float32) for _ in range(50))}
    before = network.greedy(obs, None)
    network.shrink()
    assert network.greedy(obs, None).tolist() == before.tolist()
    assert len(set(before.tolist())) > 1
    assert network.head.layers[0][0].std() < 0.11
