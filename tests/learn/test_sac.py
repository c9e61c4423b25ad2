import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from torch import distributions

import sojourn
from sojourn.core.objective import Objective
from sojourn.learn.backpropagation import Compiled
from sojourn.learn.learner import Problem
from sojourn.learn.sac import SAC
from sojourn.learn.torch.autograd import ByAutograd
from sojourn.policy.squashed import SquashedNormal, TwinCritics
from tests.support import pace
from tests.support.networks import Reference, spec_of

quick = settings(max_examples=20)
seeds, row_counts, control_counts = st.integers(0, 2**31), st.integers(1, 40), st.integers(1, 3)
SMALL = {"algo": "sac", "hidden": [32, 32], "batch_size": 64, "learning_starts": 200}


@quick
@given(seeds, row_counts, control_counts)
def test_the_squashed_normal_is_torchs(seed, rows, count):
    rng = np.random.default_rng(seed)
    outputs, slopes = (rng.normal(0, 0.5, (rows, k * count)).astype("f") for k in (2, 1))
    is_free = rng.random(count) < 0.7
    ours, is_free = SquashedNormal(outputs, is_free), torch.tensor(is_free)
    controls, surprise = ours.draw(np.random.default_rng(seed))

    noise = np.random.default_rng(seed).standard_normal((rows, count), np.float32)
    leaf = torch.tensor(outputs, dtype=torch.float64, requires_grad=True)
    mean, std = leaf[:, :count], (-2.5 + 3.5 * (leaf[:, count:] + 0.8).tanh()).exp()
    squash = distributions.TanhTransform(cache_size=1)
    theirs = distributions.TransformedDistribution(distributions.Normal(mean, std), squash)
    drawn = squash(mean + std * torch.tensor(noise))
    expected, drawn = -(theirs.log_prob(drawn) * is_free).sum(1), drawn * is_free
    (gradient,) = torch.autograd.grad(
        (drawn * torch.tensor(slopes)).sum() + expected.sum() / 4, leaf
    )

    assert_allclose(controls, drawn.detach(), atol=1e-5)
    assert_allclose(surprise, expected.detach(), atol=1e-4)
    assert_allclose(ours.gradient(slopes, 0.25), gradient, atol=1e-4)


@pytest.mark.parametrize("route", [Compiled, ByAutograd])
@quick
@given(seeds, row_counts, control_counts)
def test_the_critics_give_the_gradient_for_their_controls(route, seed, rows, count):
    torch.manual_seed(seed)
    critics = TwinCritics(spec_of(spaces.Box(-9, 9, (2,)), spaces.Box(-1, 1, (count,)), [7, 5]))
    ours, reference = route(critics, critics.heads, 1), Reference(critics)
    obs, controls = torch.randn(rows, 2), torch.rand(rows, count, requires_grad=True)
    weights = torch.randn(2, rows, 1)
    ours.forward(ours.inputs(obs.numpy()), controls.detach().numpy())

    inputs = torch.cat([reference.features(obs.numpy()), controls], dim=1)
    total = (torch.stack([reference[head](inputs) for head in critics.heads]) * weights).sum()
    expected = torch.autograd.grad(total, controls)[0]
    assert_allclose(ours.gradient_for_controls(weights.numpy()), expected, atol=1e-5)


def learner_with(reward, duration, terminated, action=0.0):
    """Its critics say 8 of everything, and its policy is the same everywhere."""
    box, rows = spaces.Box(-1, 1, (1,)), len(reward)
    learner = SAC(Problem(box, box, Objective(0.5)), SAC.Settings(), np.random.default_rng(0))
    learner.critics.value_scale.state[:2] = 8, 100
    for head in learner.target.heads:
        head.layers[-1][0][:] = 0
    obs = np.zeros((rows, 1), "f")
    ends = {"terminated": terminated, "duration": duration}
    actions = np.zeros((rows, 1), "f") + np.reshape(action, (-1, 1)).astype("f")
    learner.replay.add(
        sojourn.Transitions(obs=obs, action=actions, reward=reward, next_obs=obs, **ends)
    )
    return learner


def target_of_first(learner):
    return learner._targets(learner._windows(np.zeros(1, np.int64)))[0]


def test_targets_follow_the_clock_over_n_steps():
    assert target_of_first(learner_with([1, 4], [2, 1], [False, False])) == 1 + 4 / 4 + 8 / 8
    assert target_of_first(learner_with([1, 4], [2, 1], [False, True])) == 1 + 4 / 4


def test_a_window_ends_before_an_action_that_the_policy_would_not_take():
    learner = learner_with([1, -99], [2, 1], [False, False], action=[0, 0.9999])
    assert target_of_first(learner) == 1 + 8 / 4


def test_a_decision_earns_no_entropy_bonus_on_average():
    learner = learner_with([0], [0], [False])
    targets = learner._targets(learner._windows(np.zeros(1000, np.int64)))
    assert targets.std() > 0.1  # single draws do get one
    assert targets.mean() == pytest.approx(8, abs=1e-4)


@pytest.mark.parametrize("objective", ["discounted", "average"])
def test_the_unit_of_time_changes_nothing(objective):
    hours, seconds = (
        sojourn.train(
            pace.Pace, env_args={"unit": unit}, objective=objective, decisions=600, **SMALL
        )
        .policy()
        .batch([[0.5], [1.5]])
        for unit in (1, 3600)
    )
    assert_allclose(hours, seconds, rtol=0.01)
    assert hours.max() < 1.4  # it began at 1.6


def test_it_finds_a_good_pace_and_a_blind_one_does_not():
    timed, blind = (
        sojourn.train(pace.Pace, env_args={"is_blind": is_blind}, decisions=4000, **SMALL).policy()
        for is_blind in (False, True)
    )
    assert pace.share_of_optimum(timed) > 0.9 > 0.6 > pace.share_of_optimum(blind)


def test_it_takes_an_encoder():
    encoder = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.BatchNorm1d(8))
    run = sojourn.train(pace.Pace, encoder=encoder, decisions=400, **SMALL)
    assert not torch.equal(run.policy().actor.encoder.module[0].weight, encoder[0].weight)


def test_an_encoder_with_nothing_to_learn_stays_as_it_is():
    encoder = torch.nn.Linear(1, 8).requires_grad_(False)
    run = sojourn.train(pace.Pace, encoder=encoder, decisions=400, **SMALL)
    assert torch.equal(run.policy().actor.encoder.module.weight, encoder.weight)
    assert len(run.metrics()["loss"].dropna())


def test_it_starts_from_a_rule():
    def rule(obs, mask):
        return obs / 2 + 0.2

    run = sojourn.train(pace.Pace, init=rule, decisions=2000, **SMALL | {"learning_starts": 5000})
    assert_allclose(run.policy().batch([[0.6], [1.6]])[:, 0], [0.5, 1.0], atol=0.05)


@pytest.mark.parametrize("space", [spaces.Discrete(2), spaces.Box(0, np.inf, (1,))])
def test_other_actions_are_refused(space):
    kind = type("Other", (pace.Pace,), {"action_space": space})
    with pytest.raises(sojourn.SojournError, match="sac needs continuous actions with finite"):
        sojourn.train(kind, algo="sac")


def test_auto_considers_it_for_continuous_actions():
    run = sojourn.train(pace.Pace, algo="auto", decisions=6000)
    assert "sac" in run.reader.header().race.figures


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["discounted", "average"])
def test_it_comes_within_two_percent_of_the_exact_optimum_in_seconds(objective):
    options = {"env_args": {"unit": 3600}, "objective": objective, "decisions": 20_000}
    policy = sojourn.train(pace.Pace, algo="sac", **options).policy()
    assert 0.98 < pace.share_of_optimum(policy, objective) <= 1


@pytest.mark.slow
def test_it_swings_the_pendulum_up():
    run = sojourn.train(gymnasium.spec("Pendulum-v1"), algo="sac", decisions=20_000)
    assert sojourn.evaluate(run, baseline=False).score.mean > -200
