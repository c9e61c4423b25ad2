from functools import partial

import numpy as np
import pytest
import safetensors.torch

import sojourn
from sojourn import Replay, SojournError, SojournWarning
from sojourn.learn.checkpoint import save_learner
from sojourn.training.callbacks import TimedCallback
from sojourn.training.config import TrainingConfig
from sojourn.training.loop import TrainingLoop
from tests.support.envs import SPACES, AnySpaces, Scripted
from tests.support.processes import sql

WORKSHOP_ID = "sojourn/Workshop-v0"


def latest():
    ((data,),) = sql("run.db", "SELECT tensors FROM checkpoints WHERE name = 'latest'")
    return safetensors.torch.load(data)


class StopAtOnce(TimedCallback):
    def on_start(self, training):
        training.stop()


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_all_of_the_learners_state_carries_over(algo):
    command = {"algo": algo, "out": "run.db", "learning_rate": 0.005}
    sojourn.train(WORKSHOP_ID, decisions=2080, **command)
    saved = latest()
    assert saved["optimizer.steps"] > 0

    loop = TrainingLoop(
        TrainingConfig(WORKSHOP_ID, decisions=4160, resume=True, **command), [StopAtOnce()]
    )
    loop.run()
    training = loop.training
    restored = safetensors.torch.load(save_learner(training.learner))
    assert [name for name, tensor in latest().items() if not tensor.equal(saved[name])] == []
    assert restored["network.scaling.parts.0.moments"][0, 0] >= 1000
    assert (training.decisions, training.learner.learning_rate(training.progress)) == (2080, 0.0025)
    if algo == "dqn":
        assert len(training.learner.replay) == 2080


def test_numbering_goes_on_and_open_episodes_become_truncated():
    make = partial(Scripted, *[{}] * 3, {"terminated": True})
    run = sojourn.train(make, envs=2, decisions=12, out="run.db")
    assert len(run.episodes()) == 2
    sojourn.train(make, decisions=20, out="run.db", resume=True)
    games = sql("run.db", "SELECT id, total_frames, truncated, interrupted FROM games")
    assert games == [
        (1, 4, 0, 0),
        (2, 4, 0, 0),
        (3, 2, 1, 1),
        (4, 2, 1, 1),
        (5, 4, 0, 0),
        (6, 4, 0, 0),
    ]
    assert sql("run.db", "SELECT id FROM frames ORDER BY id") == [(i,) for i in range(1, 21)]
    assert sql("run.db", "SELECT id FROM frames WHERE truncated") == [(10,), (12,)]


def test_a_window_does_not_cross_the_restart():
    for decisions, reward in [(1, 1), (2, 15)]:
        env = Scripted({"reward": reward, "obs": np.zeros(1)})
        run = sojourn.train(env, gamma=0.5, decisions=decisions, out="run.db", resume=decisions > 1)
    sample = Replay.from_run(run, n=2, seed=0).sample(50)
    assert dict(zip(sample.ids, sample.returns, strict=True)) == {0: 1, 1: 15}


def test_a_replay_from_a_run_takes_the_newest_and_only_the_runs_gamma():
    run = sojourn.train(WORKSHOP_ID, decisions=900, envs=2)
    data, sample = run.transitions(), Replay.from_run(run, 100, gamma=run.gamma).sample(3000)
    assert set(sample.returns) == set(data.discounted_reward[-100:])
    with pytest.raises(SojournError, match=r"gamma is 0\.99, but .* discounted with 0\.95"):
        Replay.from_run(run, gamma=0.99)
    with pytest.raises(SojournError, match="no recorded decisions"):
        Replay.from_run(sojourn.train(WORKSHOP_ID, decisions=9, keep="none"))


def test_envs_do_not_repeat_themselves_and_unstated_options_stay():
    first = {"gamma": 0.9, "keep": "all", "epochs": 1, "horizon": 20}
    sojourn.train(WORKSHOP_ID, decisions=160, out="run.db", **first)
    run = sojourn.train(WORKSHOP_ID, decisions=640, out="run.db", resume=True, clip=0.3)
    assert len(set(run.transitions().duration)) == 640
    assert (run.gamma, run.settings["epochs"], run.settings["clip"]) == (0.9, 1, 0.3)
    assert run.episodes()["duration"].max() < 100
    assert sql("run.db", "SELECT value ->> 'keep' FROM run WHERE key = 'options'") == [("all",)]
    with pytest.warns(SojournWarning, match="has spent its budget"):
        sojourn.train(WORKSHOP_ID, out="run.db", resume=True)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"gamma": 0.5}, "gamma"),
        ({"env": partial(Scripted, {}, gamma=0.5)}, "gamma"),
        ({"env": partial(AnySpaces, *SPACES["binary"])}, "observation_space"),
        (
            {"env": partial(AnySpaces, Scripted().observation_space, SPACES["image"][1])},
            "action_space",
        ),
        ({"algo": "dqn"}, "algo"),
        ({"hidden": [8]}, "hidden"),
    ],
)
def test_a_changed_problem_is_refused_by_name(change, name):
    command = {"env": partial(Scripted, {}), "out": "run.db"}
    before = sojourn.train(decisions=9, **command).path.read_bytes()
    with pytest.raises(SojournError, match=f"cannot resume run.db: its {name} was"):
        sojourn.train(decisions=99, resume=True, **command | change)
    assert sojourn.open_run("run.db").path.read_bytes() == before


def test_the_algorithm_and_the_seed_stay_as_they_were():
    def resumed(out, **options):
        sojourn.train(WORKSHOP_ID, algo="dqn", seed=7, decisions=64, out=out)
        run = sojourn.train(WORKSHOP_ID, decisions=128, out=out, resume=True, **options)
        return run.algo, run.transitions().duration.sum()

    assert resumed("a.db") == resumed("b.db", algo="dqn", seed=7) != resumed("c.db", seed=0)


@pytest.mark.parametrize("change", [{"env": "CartPole-v0"}, {"env_args": {"max_episode_steps": 5}}])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_another_env_is_warned_of_recorded_and_used_by_evaluate(change):
    command = {"env": "CartPole-v1", "out": "run.db"}
    sojourn.train(decisions=64, **command)
    with pytest.warns(SojournWarning, match="goes on with another environment .env(_args)? was"):
        sojourn.train(decisions=128, resume=True, **command | change)
    assert sql("run.db", "SELECT decisions FROM events WHERE kind = 'env changed'") == [(64,)]

    def balance(obs, mask):
        return int(obs[2] + obs[3] > 0)

    score = sojourn.evaluate("run.db", balance, episodes=2).score.mean
    assert score == (200 if "env" in change else 5)
