"""Training on a GPU. These skip where torch sees none."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

import sojourn
from tests.support.choices import Nearest
from tests.support.envs import SPACES, AnySpaces
from tests.support.hidden_state import Stopwatch
from tests.support.learning import workshop_value
from tests.support.problems import WORKSHOP
from tests.support.trainings import OPTIMUM, WORKSHOP_ID, optimal, weights

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

train = partial(sojourn.train, device="cuda", decisions=1100, gamma=0.9)
IMAGES = partial(AnySpaces, spaces.Box(0, 255, (3, 84, 84), np.uint8), spaces.Discrete(3))


def with_dropout(space):
    layers = torch.nn.Linear(4, 16), torch.nn.BatchNorm1d(16), torch.nn.Dropout()
    return torch.nn.Sequential(*layers)


CASES = {
    "images": (IMAGES, {"algo": "ppo"}),
    "images by dqn": (IMAGES, {"algo": "dqn"}),
    "sac": ("Pendulum-v1", {"algo": "sac"}),
    "memory": (Stopwatch, {"memory": True}),
    "candidates": (Nearest, {"algo": "ppo"}),
    "candidates by dqn": (Nearest, {"algo": "dqn"}),
    "dropout": ("CartPole-v1", {"encoder": with_dropout}),
    "imitation": (WORKSHOP_ID, {"init": optimal, "algo": "ppo"}),
    "evaluation": ("CartPole-v1", {"evaluate_every": 500}),
    "workers": (IMAGES, {"workers": 2}),
    "search": ("CartPole-v1", {"algo": "search", "decisions": 5000}),
}


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_it_finds_the_workshops_optimum(algo):
    value = workshop_value(WORKSHOP_ID, algo=algo, decisions=100_000, device="cuda")
    assert value == pytest.approx(WORKSHOP.value(OPTIMUM))


@pytest.mark.parametrize("kind", SPACES)
def test_every_space_trains(kind):
    env = partial(AnySpaces, *SPACES[kind])
    policy = train(env).policy()
    assert env().action_space.contains(policy(env().reset(seed=0)[0]))


@pytest.mark.parametrize("case", CASES)
def test_a_seed_gives_one_run_and_leaves_the_callers_generator_alone(case):
    env, options = CASES[case]
    first = train(env, **options)
    torch.rand(9, device="cuda")
    before = torch.cuda.get_rng_state()
    assert weights(train(env, **options)) == weights(first)
    assert torch.cuda.get_rng_state().equal(before)


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")])
@pytest.mark.parametrize("env", [IMAGES, "CartPole-v1"], ids=["images", "numbers"])
def test_a_run_goes_on_with_the_other_device(env, devices, algo):
    run = train(env, algo=algo, device=devices[0])
    before = weights(run)
    run = sojourn.train(env, out=run.path, resume=True, device=devices[1], decisions=3300)
    assert run.reader.totals().decisions >= 3300
    assert weights(run) != before


def test_an_encoder_that_is_already_on_the_gpu_gives_a_policy_for_the_cpu():
    run = train("CartPole-v1", encoder=with_dropout(None).cuda())
    assert run.policy()(np.zeros(4)) in (0, 1)


@pytest.mark.parametrize("env", [IMAGES, Nearest, Stopwatch])
def test_a_machine_with_no_gpu_gets_the_same_actions(env):
    run = train(env, memory=env is Stopwatch)
    np.save("seen.npy", seen := [env().reset(seed=seed)[0] for seed in range(20)])
    code = (
        "import sys, numpy, sojourn; policy = sojourn.open_run(sys.argv[1]).policy();"
        "print([int(policy.step(obs)[0]) for obs in numpy.load('seen.npy', allow_pickle=True)])"
    )
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    printed = subprocess.check_output([sys.executable, "-c", code, run.path], env=hidden, text=True)
    policy = run.policy()
    assert printed.strip() == str([int(policy.step(obs)[0]) for obs in seen])
