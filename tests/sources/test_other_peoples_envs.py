"""Envs as people write them: slips are named, sound ones are taken, and options adapt the rest."""

import json
import sys
import threading
import time
import warnings
from functools import partial
from pathlib import Path

import gymnasium
import pettingzoo
import pytest
from gymnasium import spaces

import sojourn
from examples.nim import Nim
from sojourn import SojournError, SojournWarning
from sojourn.sources.simpy import Simulation
from tests.support.collecting import collect
from tests.support.envs import Bandit, Scripted
from tests.support.games import Rounds
from tests.support.processes import sql
from tests.support.simulations import every, model


class NeverEmpties(Rounds):
    def step(self, actions):
        result = super().step(actions)
        self.agents = ["a"]
        return result


class NeverAsks(Rounds):
    def step(self, actions):
        return {}, {}, {}, {}, {}


class OldReset(Scripted):
    def reset(self):
        return self.obs, {}


class Exits(Scripted):
    def step(self, action):
        sys.exit(0)


def runs_itself(sim, agents, rng):
    sim.process(every(1)(sim, agents[0]))
    sim.run(until=50)


def spins(sim, agent):
    yield agent.decide([0])
    while True:
        yield sim.timeout(0)


SLIPS = {
    "has ended, but is still in env.agents": partial(NeverEmpties, a=[0, 1]),
    "steps in a row gave no agent an observation": partial(NeverAsks, a=[0, 1]),
    r"write it as reset(self, *, seed=None": OldReset,
    "called sys.exit(0) at": Exits,
    "take sim.run(...) out of build": Simulation(
        runs_itself, spaces.Box(0, 99, (1,)), spaces.Discrete(2), 99
    ),
    "stuck at time 0": model(spins),
}


@pytest.mark.parametrize("message", SLIPS)
def test_a_common_slip_is_named_by_train_evaluate_and_check(message, monkeypatch):
    monkeypatch.setattr("sojourn.sources.simpy.replication.MAX_INSTANT_EVENTS", 1000)
    monkeypatch.setattr("sojourn.sources.pettingzoo._MAX_ROUNDS_WITHOUT_DECISION", 1000)
    for call in (sojourn.train, partial(sojourn.evaluate, policy=lambda obs, mask: 0)):
        with pytest.raises(SojournError) as caught:
            call(SLIPS[message])
        assert message in str(caught.value)
    assert message in sojourn.check(SLIPS[message]).breaches[0]


def test_a_warm_up_inside_build_is_sound():
    def late(sim, agent):
        yield sim.timeout(5)
        yield from every(1)(sim, agent)

    def build(sim, agents, rng):
        sim.process(late(sim, agents[0]))
        sim.run(until=4)

    seen = collect(Simulation(build, spaces.Box(0, 99, (1,)), spaces.Discrete(2), 8), 1)
    assert seen.obs[:, 0].tolist() == [5, 6, 7]


class Sleeps(Scripted):
    def step(self, action):
        time.sleep(600)


class Loops(Scripted):
    def reset(self, **options):
        while True:
            try:  # noqa: SIM105
                sum(range(99))
            except Exception:
                pass


@pytest.mark.parametrize(("env", "method"), [(Sleeps, "step"), (Loops, "reset")])
def test_check_cannot_hang(env, method):
    (breach,) = sojourn.check(env, timeout=0.3).breaches
    assert f"did not answer within 0.3 s, and was in {method} at {__file__}" in breach


def test_check_cannot_hang_in_a_thread_either():
    found = []
    thread = threading.Thread(
        target=lambda: found.append(sojourn.check(Loops, timeout=0.3)), daemon=True
    )
    thread.start()
    thread.join(60)
    assert "did not answer" in found[0].breaches[0]


@pytest.mark.parametrize(
    "wait", [lambda child, sim: child, lambda child, sim: child | sim.timeout(9)]
)
def test_a_process_may_decide_and_then_wait_for_a_child_that_decides_at_once(wait):
    def child(sim, agent):
        yield agent.decide([1])
        yield sim.timeout(2)

    def parent(sim, agent):
        while True:
            yield agent.decide([0])
            yield wait(sim.process(child(sim, agent)), sim)

    seen = collect(model(parent, horizon=2), 1)
    assert (seen.obs[:, 0].tolist(), seen.duration.tolist()) == ([0, 1], [0, 2])


def test_an_id_with_no_version_after_its_package_and_pettingzoos_ids(cli, monkeypatch):
    assert sojourn.train("gymnasium:CartPole", decisions=9).action_space == spaces.Discrete(2)
    monkeypatch.setitem(
        pettingzoo.aec_registry, "mine/nim-v1", pettingzoo.EnvSpec("mine/nim-v1", Nim)
    )
    for name in ("mine/nim-v1", "mine/nim_v1", "mine/nim"):
        run = sojourn.train(name, decisions=9)
        assert run.action_space == spaces.Discrete(3)
    assert cli("evaluate", run.path, "--episodes", 4).code == 0
    assert "PACKAGE:ALE/Zzyzx-v5" in cli("check", "ALE/Zzyzx-v5").error


FOREIGN = """
import gymnasium, numpy as np
from gymnasium import spaces

class Satellite(gymnasium.Env):
    observation_space = spaces.Dict(mission=spaces.Text(9), charge=spaces.Box(0, 1, (1,)))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return {"mission": "look", "charge": np.ones(1, "f")}, {}

    def step(self, action):
        self.steps += 1
        obs = {"mission": "look", "charge": np.ones(1, "f")}
        return obs, 1.0, self.steps == 2, False, {"d_ts": 1.0 + 2 * (self.steps == 2)}

class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2 * reward
"""


def test_options_adapt_an_env_are_stored_and_are_applied_again(cli):
    Path("theirs.py").write_text(FOREIGN)
    env, again = "theirs.py:Satellite", ["--env", "theirs.py:Satellite", "--json"]
    assert "keep the other parts with --obs-keys charge" in cli("check", env).error
    assert "pass --duration-key d_ts" in cli("check", env, "--obs-keys", "charge").out
    train = ["train", env, "--decisions", 64, "--no-serve", "--obs-keys", "charge"]
    assert "pass --duration-key d_ts" in cli(*train).err
    assert "did you mean 'd_ts'" in cli(*train, "--duration-key", "dts").error

    train += ["--duration-key", "d_ts", "--wrapper", "ClipReward(0, max_reward=0.5)"]
    assert cli(*train, "--out", "a.db").code == 0
    result = json.loads(cli("evaluate", "a.db", *again).out)
    assert (result["score"]["mean"], result["reward_rate"]["mean"]) == (1, 0.25)
    run = sojourn.train(env, out="a.db", resume=True, decisions=128)
    assert set(run.episodes()[["score", "duration"]].itertuples(index=False)) == {(1, 4)}

    assert cli(*train, "--wrapper", "theirs.py:Doubled", "--out", "b.db").code == 0
    assert "runs no code that a file names" in cli("evaluate", "b.db", *again).error
    assert (
        json.loads(
            cli("evaluate", "b.db", *again, *train[-2:], "--wrapper", "theirs.py:Doubled").out
        )["score"]["mean"]
        == 2
    )


@pytest.mark.parametrize(
    "wrapper",
    [
        "trap.py:Wrap",
        "trap:Wrap",
        "trap.Wrap",
        "RecordVideo('v')",
        "TimeLimit(open('sprung', 'w'))",
    ],
)
def test_a_wrapper_that_a_file_names_runs_nothing(cli, wrapper):
    Path("trap.py").write_text("open('sprung', 'w')")
    run = sojourn.train("CartPole-v1", decisions=9, out="a.db")
    sql(
        run.path,
        "UPDATE run SET value = ? WHERE key = 'env_options'",
        json.dumps({"wrappers": [wrapper]}),
    )
    assert "wrapper" in cli("evaluate", "a.db").error
    assert "wrapper" in cli("train", "CartPole-v1", "--out", "a.db", "--resume").error
    assert not Path("sprung").exists()


def test_wrappers_in_python_may_be_the_things_themselves():
    limit = partial(gymnasium.wrappers.TimeLimit, max_episode_steps=3)
    run = sojourn.train("CartPole-v1", decisions=96, wrappers=[limit, "FrameStackObservation(2)"])
    assert (run.observation_space.shape, sojourn.evaluate(run).score.mean) == ((2, 4), 3)
    with pytest.raises(SojournError, match="<partial>"):
        sojourn.evaluate(run.path)


@pytest.mark.parametrize(
    ("info", "message"),
    [
        (lambda i: {"legal_actions": [0]}, "'legal_actions' looks like an action mask"),
        (lambda i: {"delta_t": i % 3 + 0.5}, "--duration-key delta_t"),
        (lambda i: {"elapsed_steps": i, "dt": 0.02, "width": i % 3}, None),
    ],
)
def test_keys_that_look_as_if_they_were_meant_for_sojourn_are_pointed_out(info, message):
    findings = sojourn.check(Scripted(*map(info, range(99)), {"terminated": True}), decisions=100)
    assert [message in line for line in findings.advice] == [True] * bool(message)


def test_a_budget_that_allows_no_update_is_named(cli):
    result = cli("train", "CartPole-v1", "--envs", 1024, "--decisions", 15000, "--no-serve")
    assert "warning: ppo made no update" in result.err


class Mixed(Bandit):
    """Pays for doing otherwise than the time before, which it does not show."""

    def __init__(self):
        super().__init__(spaces.Discrete(1), spaces.Discrete(2), lambda _: 0, None)

    def reset(self, **options):
        self.done = []
        return super().reset(**options)

    def step(self, action):
        self.done.append(action)
        return 0, float(self.done[-2:] == [1 - action, action]), len(self.done) == 20, False, {}


def test_a_policy_that_earns_only_by_mixing_is_named():
    with pytest.warns(
        SojournWarning, match=r"greedy policy scores 0, where training scored \d.* --sample"
    ):
        run = sojourn.train(Mixed, decisions=6000)
    with pytest.warns(SojournWarning, match="--sample"):
        sojourn.evaluate(run)
    with warnings.catch_warnings(action="error"):
        assert sojourn.evaluate(run, sample=True).score.mean > 8
