"""A user's algorithm gets all that Sojourn's own do, and a slip in it is named."""

import ast
from pathlib import Path

import numpy as np
import pytest

import sojourn
from examples.q_learning import QLearning, Table
from sojourn import SojournError
from tests.support.learning import first_quick
from tests.support.problems import WORKSHOP
from tests.support.processes import sql

EXAMPLE = Path(__file__).parents[2] / "examples" / "q_learning.py"
ALGO, WORKSHOP_ID = f"{EXAMPLE}:QLearning", "sojourn/Workshop-v0"


def value_of(policy):
    return WORKSHOP.value(WORKSHOP.actions_of(policy))


def test_the_example_uses_public_names_only():
    nodes = list(ast.walk(ast.parse(EXAMPLE.read_text())))
    assert not [node for node in nodes if isinstance(node, ast.ImportFrom)]
    used = {n.attr for n in nodes if getattr(getattr(n, "value", 0), "id", 0) == "sojourn"}
    assert {"Actor", "Learner"} <= used <= set(sojourn.__all__)


@pytest.mark.parametrize("seed", first_quick(range(5)))
def test_the_example_reaches_the_workshops_optimum(seed):
    policy = sojourn.train(WORKSHOP_ID, algo=QLearning, seed=seed).policy()
    assert value_of(policy) == pytest.approx(45.023, abs=1e-3)
    assert policy.value(np.eye(5)[0]) == pytest.approx(45, abs=2)


def test_it_is_recorded_resumed_and_evaluated_from_the_command_line(cli):
    train = ["train", WORKSHOP_ID, "--out", "run.db", "--no-serve", "--against", "none"]
    first = cli(*train, "--algo", ALGO, "--decisions", 4000, "--set", "epsilon=0.5")
    assert f"--algo {ALGO}" in first.out
    run = sojourn.open_run("run.db")
    assert (run.algo, run.settings["epsilon"], len(run.transitions())) == ("QLearning", 0.5, 4000)
    assert run.metrics()["loss"].gt(0).all()
    before = run.policy(algo=ALGO).actor.weights()["q"]

    assert "--algo FILE.py:QLearning" in cli(*train, "--resume", "--decisions", 4016).error
    assert cli(*train, "--algo", ALGO, "--resume", "--decisions", 4016).code == 0
    after = run.policy(algo=QLearning).actor.weights()["q"]
    assert 0 < abs(after - before).max() < 0.01 * abs(before).max()

    assert "a run file holds no code" in cli("evaluate", "run.db").error
    assert "not with dqn" in cli("evaluate", "run.db", "--algo", "dqn").error
    assert "discounted return" in cli("evaluate", "run.db", "--algo", ALGO, "--episodes", 2).out


def test_its_own_state_is_saved_under_any_name():
    class Counting(QLearning):
        seen = 0

        def learn(self, batch, progress):
            self.seen += len(batch)

        def state(self):
            return {"clock": np.array(self.seen), "network.q": np.ones(1)}

        def load_state(self, state):
            assert set(state) == {"clock", "network.q"}
            self.seen = int(state["clock"])

    class Seen(sojourn.Callback):
        def on_finish(self, training):
            training.log("seen", training.learner.seen)

    for decisions in (3200, 6400):
        again = {"resume": decisions > 3200, "callbacks": [Seen()]}
        run = sojourn.train(WORKSHOP_ID, algo=Counting, decisions=decisions, out="a.db", **again)
    assert run.metrics()["seen"].dropna().tolist() == [3200, 6400]
    assert run.metrics()["score"].count() == 2  # reported, though it told of no update


@pytest.mark.guard
def test_it_runs_on_a_local_cluster():
    run = sojourn.train(WORKSHOP_ID, algo=ALGO, cluster="local:2")
    assert value_of(run.policy()) > 0.99 * 45.023
    assert sql(run.path, "SELECT count(DISTINCT stream) FROM games") == [(8,)]


def learner(**methods):
    return type("Mine", (QLearning,), methods)


def with_actor(**methods):
    kind = type("Mine", (Table,), methods)
    return learner(build_actor=classmethod(lambda *_: kind(5, 3, 0.1)))


def always(action, memo=None):
    return lambda self, requests, rng: (np.full(len(requests), action), memo)


class NoDefault(sojourn.Learner.Settings):
    rate: float


class Clashing(sojourn.Learner.Settings):
    gamma: float = 0.5


@pytest.mark.parametrize(
    ("algo", "message"),
    [
        (dict, "must be a name or a subclass of sojourn.Learner"),
        (type("Mine", (sojourn.Learner,), {}), r"Mine must define build_actor\(\)"),
        (learner(learn=lambda self, batch: None), r"Mine.learn\(\) must take .*batch, progress"),
        (learner(learn=lambda *_: [0.5]), r"Mine.learn\(\) must return None or a dict"),
        (learner(learn=lambda *_: {"loss": np.nan}), "diverged .* the loss is not finite"),
        (learner(build_actor=lambda self, p, s: 0), r"build_actor\(\) must be a @classmethod"),
        (learner(build_actor=classmethod(lambda *_: 0)), r"build_actor\(\) must return a"),
        (learner(__init__=lambda self: None), r"Mine.__init__\(\) must take"),
        (learner(__init__=lambda *_: None), r"Mine.__init__\(\) must call super"),
        (learner(state=lambda self: {"a": [1]}), r"Mine.state\(\) must return a dict"),
        (learner(state=lambda self: {"a": np.ones(1)}), r"Mine .* needs load_state\(\)"),
        (learner(Settings=NoDefault), "give each field a default"),
        (learner(Settings=Clashing), "the field 'gamma', which train takes itself"),
        (with_actor(act=sojourn.Actor.act), r"Mine must define act\(\)"),
        (with_actor(act=lambda self, obs: 0), r"Mine.act\(\) must take"),
        (with_actor(act=lambda *_: np.zeros(16)), r"Mine.act\(\) must return \(actions, memo\)"),
        (with_actor(act=lambda *_: (0, None)), r"Mine.act\(\) has shape \(\)"),
        (with_actor(act=always(3)), r"Mine.act\(\) chose the action 3, which is not in"),
        (with_actor(act=always(1)), r"Mine.act\(\) chose the action 1, which the mask forbids"),
        (with_actor(act=always(2, memo=1)), r"the memo of Mine.act\(\)"),
        (with_actor(weights=lambda self: self.q), r"Mine.weights\(\) must return a dict"),
        (with_actor(load_weights=sojourn.Actor.load_weights), r"Mine .* needs load_weights\(\)"),
    ],
)
def test_a_broken_interface_gets_one_line_that_names_the_method(algo, message):
    with pytest.raises(SojournError, match=message) as caught:
        sojourn.train(WORKSHOP_ID, algo=algo, decisions=2000)
    assert "\n" not in str(caught.value)
