"""The chosen checkpoint is the one that is handed out, and its verdict stays true of it."""

import json
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest

import sojourn
from sojourn import SojournError, SojournWarning
from sojourn.scenarios.batches import Batch, BatchPlayer
from sojourn.scenarios.criterion import Criterion
from sojourn.scenarios.jobs import ScenarioJob
from sojourn.scenarios.pool import ScenarioPool
from sojourn.sources.factory import EnvFactory
from sojourn.spaces.actors import RandomActor
from tests.support.clocks import Queue
from tests.support.processes import sql

WORKSHOP = "sojourn/Workshop-v0"


def push_left(obs, mask):
    return 0


def balance(obs, mask):
    return int(obs[2] + 0.5 * obs[3] + 0.02 * obs[0] + 0.1 * obs[1] > 0)


class Spoils(sojourn.Callback):
    """Late in the training, it wipes the policy out."""

    def on_report(self, training, metrics):
        if training.progress > 0.5:
            actor = training.learner.actor
            actor.load_weights({k: 0 * v if "head" in k else v for k, v in actor.weights().items()})
            training.checkpoint()
            training.stop()


@pytest.mark.parametrize("how", [{"against": push_left}, {"evaluate_every": 2000}], ids=min)
def test_every_way_to_a_runs_policy_gives_the_chosen_checkpoint(cli, how):
    options = {"algo": "search", "init": balance, "decisions": 20_000, "out": "run.db"}
    run = sojourn.train("CartPole-v1", callbacks=Spoils(), **options, **how)
    policies = {
        "latest": run.policy("latest"),
        "best": run.policy("best"),
        "policy": run.policy(),
        "opened": sojourn.open_run("run.db").policy(),
        "run": run,
        "path": "run.db",
    }
    result = sojourn.compare("CartPole-v1", policies, scenarios=6)
    latest, best, *others = (result.mean(name).mean for name in policies)
    assert (latest < best - 100, set(others)) == (True, {best})
    for flags, expected in [([], best), (["--latest"], latest)]:
        out = cli("evaluate", "run.db", "--episodes=6", "--no-baseline", "--json", *flags).out
        assert json.loads(out)["score"]["mean"] == expected
    explained = sojourn.explain("run.db", scenarios=6, max_leaves=1).comparison
    assert explained.mean("the policy").mean == best

    obs = np.random.default_rng(0).normal(0, 0.1, (50, 4)).astype(np.float32)
    for flags, name in [([], "best"), (["--latest"], "latest")]:
        cli("export", "run.db", "--to=onnx", f"--out={name}.onnx", *flags)
        session = onnxruntime.InferenceSession(f"{name}.onnx")
        feeds = {"obs": obs, "mask": np.ones((50, 2), bool)}
        actions = session.run(None, {each.name: feeds[each.name] for each in session.get_inputs()})
        assert actions[0].tolist() == policies[name].batch(obs).tolist()
    assert "(chosen)" in cli("show", "run.db").out


@pytest.mark.slow
def test_the_verdict_on_dqn_is_of_the_policy_that_is_handed_out():
    run = sojourn.train("CartPole-v1", algo="dqn", decisions=15_000, against=push_left)
    ((detail,),) = sql(run.path, "SELECT detail FROM events WHERE kind = 'verdict'")
    judged, age = json.loads(detail), run.reader.checkpoint_ages()["best"]
    assert f"with the checkpoint at {age:,} decisions" in run.verdict
    theirs, ours = judged["means"]["the learned policy"]["score"], sojourn.evaluate(run.path).score
    assert theirs["low"] <= ours.high
    assert ours.low <= theirs["high"]


def steady(_):
    return 1.0


def queue(rate=1.0):
    return sojourn.Horizon(Queue(lambda _: rate), 50)


def test_a_verdict_says_what_it_was_measured_on_and_is_renewed_or_withdrawn():
    options = {"decisions": 1100, "out": "run.db", "env_args": {"rate": 1.2}}
    run = sojourn.train(queue, against="random", **options)
    assert "fresh scenarios of queue (rate=1.2, horizon=50)" in (first := run.verdict)
    with pytest.warns(SojournWarning):
        assert sojourn.train(queue, out="run.db", resume=True).verdict == first
    with pytest.warns(SojournWarning, match="another environment"):
        sojourn.train(queue, out="run.db", resume=True, env_args={"rate": 0.7}, against="random")
    assert "(rate=0.7, horizon=50)" in run.verdict
    with pytest.warns(SojournWarning, match="is withdrawn"):
        sojourn.train(queue, out="run.db", resume=True, env_args={"rate": 0.9})
    assert ("(rate=0.9, horizon=50)" in run.verdict, "random" in run.verdict) == (True, False)


def test_training_on_without_the_baselines_goes_on_choosing():
    run = sojourn.train("CartPole-v1", against=push_left, decisions=1100)
    with pytest.warns(SojournWarning, match="give against again"):
        sojourn.train("CartPole-v1", out=run.path, resume=True, decisions=12_000)
    assert run.reader.checkpoint_ages()["best"] > 1200
    assert "push_left" not in run.verdict


KILLED = """
import os, signal, sys, sojourn

def rule(obs, mask):
    if sys.argv[1] == "kill" and listener.training and listener.training.progress >= 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return 2

class Listener(sojourn.Callback):
    training = None
    def on_start(self, training):
        self.training = training

listener = Listener()
options = dict(decisions=3000, against=rule, out="run.db", resume=sys.argv[1] == "resume")
sojourn.train("sojourn/Workshop-v0", callbacks=listener, **options)
"""


@pytest.mark.guard
def test_a_kill_while_the_verdict_is_played_loses_neither_it_nor_the_last_weights():
    Path("script.py").write_text(KILLED)
    assert subprocess.run([sys.executable, "script.py", "kill"]).returncode == -signal.SIGKILL
    run = sojourn.open_run("run.db")
    assert (run.verdict, run.reader.checkpoint_ages()["latest"] >= 3000) == (None, True)
    subprocess.run([sys.executable, "-W", "ignore", "script.py", "resume"], check=True)
    assert "is ahead of rule" in run.verdict


@pytest.mark.parametrize("algo", ["ppo", pytest.param("auto", marks=pytest.mark.slow)])
def test_an_imitation_that_is_stopped_is_finished_on_resuming(algo):
    class Stops(sojourn.Callback):
        def __init__(self, has_seen_enough):
            self.has_seen_enough = has_seen_enough

        def on_transitions(self, training, batch):
            if self.has_seen_enough(training):
                training.stop()

    options = {"algo": algo, "decisions": 100_000, "out": "run.db"}
    sojourn.train("CartPole-v1", init=balance, callbacks=Stops(lambda t: t.decisions), **options)
    with pytest.raises(SojournError, match="stopped before it had taken over from balance"):
        sojourn.train("CartPole-v1", resume=True, **options)
    has_learned = Stops(lambda training: training.learner.objective.decisions)
    run = sojourn.train("CartPole-v1", init=balance, resume=True, callbacks=has_learned, **options)
    assert sojourn.evaluate(run, episodes=10, baseline=False).score.mean > 450


@pytest.mark.parametrize("horizon", [50, 2000])
def test_against_costs_a_small_multiple_of_the_budget(horizon, tmp_path):
    tally = (tmp_path / "steps").open("w")  # a file, since a replay leaves no trace in memory

    class Counted(gymnasium.Wrapper):
        def step(self, action):
            tally.write(".")
            return super().step(action)

    env = partial(Queue, steady)
    with tally:
        sojourn.train(
            env, algo="ppo", wrappers=[Counted], horizon=horizon, against="random", decisions=10_000
        )
    assert 10_000 < (tmp_path / "steps").stat().st_size < 45_000


def test_a_batch_that_the_budget_cuts_off_changes_no_estimate():
    with ScenarioPool(EnvFactory(partial(Queue, steady))) as pool:
        actor, rate = RandomActor(pool.local.action_space, 0), Criterion("reward_rate", 1)

        def play(jobs, watch):
            return pool.play(jobs, watch=watch)

        batches = BatchPlayer(play, pool.local, rate, ScenarioJob(actor, []), 0)
        batches.begin(100_000)
        batches.prepare(usual := Batch("", 300))
        before = vars(batches.pilot).copy(), batches.cost_of(usual)
        batches.play([actor], Batch("", 300, limit=20), members=24)
        assert batches.ran_short
        assert (vars(batches.pilot), batches.cost_of(usual)) == before
