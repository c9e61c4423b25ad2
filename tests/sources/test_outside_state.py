"""State outside the env: global generators, shared simulators and wrappers' statistics."""

import random
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from gymnasium.envs.classic_control.cartpole import CartPoleEnv, CartPoleVectorEnv
from gymnasium.spaces import Box, Discrete

import sojourn
from sojourn import SojournError, SojournWarning
from sojourn.core.generators import global_state, moved_since
from sojourn.sources import determinism
from sojourn.sources.factory import EnvFactory
from tests.support.envs import Bandit
from tests.support.outside_state import OneSimulator, drawing
from tests.support.trainings import weights

# ruff: noqa: NPY002

DRAWS = {
    "random": lambda: random.random(),
    "np.random": lambda: np.random.rand(),
    "torch": lambda: torch.rand(()).item(),
}


@pytest.mark.parametrize("name", DRAWS)
def test_global_generators_repeat_and_are_left_as_they_were(name):
    model, results = drawing(DRAWS[name]), []
    for seed in (0, 0, 1):
        DRAWS[name]()
        before = global_state()
        run = sojourn.train(model, decisions=600, seed=seed)
        score = sojourn.evaluate(model, run, episodes=3, seed=seed).score.mean
        assert f"the global generator of {name}." in sojourn.check(model, decisions=50).advice[0]
        assert not moved_since(before)
        results.append((run.transitions().duration.sum(), score))
    assert results[0] == results[1] != results[2]


@pytest.mark.guard
def test_they_repeat_in_workers_and_differ_between_them_and_after_a_resume():
    model = drawing(lambda: random.random())
    one, same = (sojourn.train(model, decisions=40, envs=2, workers=2) for _ in range(2))
    assert one.transitions().duration.tolist() == same.transitions().duration.tolist()
    assert len(set(one.transitions().duration)) == 40
    sojourn.train(model, decisions=40, envs=2, out="a.db")
    resumed = sojourn.train(model, decisions=80, out="a.db", resume=True)
    assert len(set(resumed.transitions().duration)) == 80


FAULTS = {
    "share some state": OneSimulator,
    "reseeds a global generator": drawing(lambda: random.random(), lambda: random.seed(42)),
    "NormalizeObservation keeps statistics": lambda: wrappers.NormalizeObservation(CartPoleEnv()),
    "NormalizeReward keeps statistics": lambda: wrappers.vector.NormalizeReward(
        gymnasium.make_vec("CartPole-v1", 2)
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_training_names_it_and_check_fails_it(message):
    with pytest.warns(SojournWarning, match=message):
        sojourn.train(FAULTS[message], decisions=50)
    assert any(
        message in breach for breach in sojourn.check(FAULTS[message], decisions=50).breaches
    )


@pytest.mark.parametrize(("slow_steps", "played"), [(1, 16), (2, 2)])
def test_only_a_slow_env_shortens_a_replay_and_not_a_slow_start(monkeypatch, slow_steps, played):
    actions = []
    clock = SimpleNamespace(monotonic=lambda: 60 * min(len(actions), slow_steps))
    monkeypatch.setattr(determinism, "time", clock)

    class Counted(CartPoleEnv):
        def step(self, action):
            actions.append(action)
            return super().step(action)

    assert len(determinism.trace(EnvFactory(Counted).open(1), 0, 16, seconds=1)) == played


def test_one_simulator_for_one_copy_is_sound():
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", ".*Keep your rule")
        run = sojourn.train(OneSimulator, decisions=600, envs=1)
    assert set(run.episodes()["score"]) == {10}


class Centred(gymnasium.ObservationWrapper):
    mean = 0

    def observation(self, obs):
        self.mean = 0.9 * self.mean + 0.1 * obs
        return obs - self.mean


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Centred(CartPoleEnv()), "its observations depend on earlier episodes"),
        (drawing(lambda: np.random.default_rng().random()), "one seed gives different episodes"),
    ],
)
def test_check_finds_what_keeps_a_seed_from_repeating(make, message):
    findings = sojourn.check(make, decisions=50)
    assert findings.repeats is False
    assert any(message in line for line in findings.advice)


@pytest.mark.parametrize(
    "env", ["CartPole-v1", "Taxi", "sojourn/Workshop-v0", "sojourn/SnakeRuns-v0"]
)
def test_a_sound_env_repeats_and_gets_no_warning(env):
    findings = sojourn.check(env)
    assert (findings.repeats, findings.advice, findings.breaches) == (True, [], [])


class Clipping(CartPoleVectorEnv):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward / 2, *rest


class Wider(CartPoleVectorEnv):
    def __init__(self, num_envs):
        super().__init__(num_envs)
        self.single_observation_space = Box(-9, 9, (4,))


class Faithful(CartPoleVectorEnv):
    pass


@pytest.mark.parametrize(
    ("kind", "part"), [(Clipping, "rewards"), (Wider, "observation space"), (Faithful, None)]
)
def test_a_native_vector_env_is_used_only_if_it_is_the_same_env(kind, part):
    spec = gymnasium.envs.registration.EnvSpec("Mine-v0", CartPoleEnv, vector_entry_point=kind)
    assert EnvFactory(spec).is_native_vector == (part is None)
    assert set(sojourn.train(spec, decisions=99).transitions().reward) == {1}
    expected = [f"its native vector env differs in its {part}, and is not used"]
    assert sojourn.check(spec, decisions=99).advice == (expected if part else [])


def in_two_threads(env, **options):
    both_running = threading.Barrier(2)

    class Meet(sojourn.Callback):
        def on_start(self, training):
            both_running.wait(60)

    train = partial(sojourn.train, env, decisions=2100, callbacks=[Meet()], **options)
    with ThreadPoolExecutor(2) as pool:
        return [pool.submit(train, seed=seed, out=f"thread-{seed}.db") for seed in (1, 2)]


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_two_trainings_in_threads_are_the_same_as_alone(algo):
    before = global_state()
    together = [weights(future.result()) for future in in_two_threads("CartPole-v1", algo=algo)]
    assert not moved_since(before)
    alone = (sojourn.train("CartPole-v1", algo=algo, decisions=2100, seed=seed) for seed in (1, 2))
    assert together == list(map(weights, alone))


def test_two_in_threads_that_draw_from_one_generator_are_refused():
    make = partial(Bandit, Box(0, 1, (1,)), Discrete(2), lambda _: [random.random()], lambda *_: 0)
    for future in in_two_threads(make):
        with pytest.raises(SojournError, match="two threads"):
            future.result()
