import os
import threading

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import sojourn
from examples import port
from sojourn.policy.checkpoint import read_checkpoint
from sojourn.sources import worker_collector
from sojourn.sources.workers import WorkerTraceback
from tests.support.problems import WORKSHOP


class Counter(gymnasium.Env):
    observation_space, action_space = Box(0, np.inf, (1,)), Discrete(100)

    def __init__(self, fails_at=None):
        self.steps, self.fails_at = 0, fails_at

    def reset(self, *, seed=None, options=None):
        return [self.steps], {}

    def step(self, action):
        self.steps += 1
        if self.steps == self.fails_at:
            raise RuntimeError("the conveyor jammed")
        return [self.steps], 1.0, False, self.steps % 5 == 0, {}


class Versioned(sojourn.Actor):
    """Its action is the number of updates that it knows of, and its memo the process it is in."""

    version = 0

    def act(self, requests, rng):
        return np.full(len(requests), self.version), np.full((len(requests), 1), os.getpid())

    def weights(self):
        return {"version": np.array(self.version)}

    def load_weights(self, weights):
        self.version = int(weights["version"])


@pytest.mark.guard
def test_each_worker_acts_by_itself_and_always_with_the_latest_policy():
    batches = []

    class Counting(sojourn.Learner):
        rollout_size = least_batch = 12

        @classmethod
        def build_actor(cls, problem, settings):
            return Versioned()

        def learn(self, batch, progress):
            batches.append(batch)
            self.actor.version += 1

    sojourn.train(Counter, algo=Counting, decisions=120, envs=3, workers=2)
    assert [batch.action.tolist() for batch in batches] == [[update] * 12 for update in range(10)]
    seen = sojourn.Transitions.concatenate(batches)
    assert seen.obs[:, 0].tolist() == np.arange(40).repeat(3).tolist()
    assert len(set(seen.memo[:, 0]) - {os.getpid()}) == 2


class Watching(sojourn.Callback):
    def on_transitions(self, training, batch):
        assert len(set(batch.stream)) == len(batch)  # one step at a time


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (port.port, {"rollout": 100, "envs": 3}),
        ("CartPole-v1", {"algo": "dqn", "learning_starts": 100, "envs": 5}),
    ],
    ids=["agents on their own clocks", "a replay"],
)
@pytest.mark.guard
def test_a_seed_repeats_its_run_however_the_reports_are_timed(env, options, monkeypatch):
    def train(seconds, **more):
        monkeypatch.setattr(worker_collector, "_REPORT_SECONDS", seconds)
        run = sojourn.train(env, decisions=1500, workers=2, **options, **more)
        return run.episodes().drop(columns="seconds"), run.reader.checkpoint("latest").tensors

    (episodes, saved), (again, saved_again) = train(0), train(60, callbacks=[Watching()])
    assert len(episodes) > 3
    assert episodes.equals(again)
    np.testing.assert_equal(read_checkpoint(saved), read_checkpoint(saved_again))


@pytest.mark.guard
def test_what_came_before_an_error_in_a_worker_is_kept():
    with pytest.raises(WorkerTraceback, match="the conveyor jammed"):
        sojourn.train(
            Counter, algo="ppo", env_args={"fails_at": 23}, envs=2, workers=2, out="run.db"
        )
    assert len(sojourn.open_run("run.db").transitions()) == 2 * 22


@pytest.mark.guard
def test_an_encoder_that_cannot_travel_stays_with_the_learner():
    lock = threading.Lock()

    def encoder(space):
        with lock:
            return torch.nn.Linear(1, 4)

    run = sojourn.train(Counter, encoder=encoder, decisions=200, rollout=64, envs=2, workers=1)
    assert len(run.transitions()) == 200


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_the_workshop_reaches_its_optimum_in_workers(algo):
    policy = sojourn.train("sojourn/Workshop-v0", algo=algo, workers=2).policy()
    assert WORKSHOP.share_of_optimum(policy) == pytest.approx(1)
