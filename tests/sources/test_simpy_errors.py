"""Faulty SimPy models, and what their authors are told."""

import math
from pathlib import Path

import pytest
from gymnasium.spaces import Discrete

import sojourn
from sojourn import SojournError
from sojourn.sources.simpy import Simulation
from tests.support.collecting import collect
from tests.support.simulations import every, model

FAULTY = """
from gymnasium.spaces import Box, Discrete
from sojourn.sources.simpy import Simulation

def faulty(fault):
    def crane(sim, agent):
        while sim.now < 40:
            yield agent.decide([0])
            yield sim.timeout(1)
        if fault == "one process":
            yield agent.decide([0]) & agent.decide([0])
        if fault == "two processes":
            sim.process(rival(agent))
            yield agent.decide([0])
            yield sim.timeout(1)

    def rival(agent):
        yield agent.decide([0])

    def build(sim, agents, rng):
        sim.process(crane(sim, agents["crane"]))

    return Simulation(build, Box(0, 1, (1,)), Discrete(2), 100)
"""


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no events", "ran out of events at time 40, while the action of agent 'crane'"),
        ("one process", "agent 'crane' asked for two decisions at once, at time 40"),
        ("two processes", "agent 'crane' asked for two decisions at once, at time 40"),
    ],
)
def test_a_faulty_model_ends_in_one_line_with_the_run_saved(cli, fault, message):
    Path("model.py").write_text(FAULTY)
    arguments = "--env-arg", f"fault={fault}", "--envs", 2, "--out", "run.db", "--no-serve"
    error = cli("train", "model.py:faulty", *arguments).error
    assert message in error
    assert "run.db" in error
    run = sojourn.open_run("run.db")
    assert len(run.transitions()) >= 78
    assert run.policy()([0], [False, True]) == 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda agent: agent.decide([1, 2]), "agent 'A' at time 0: the observation has shape"),
        (lambda agent: agent.decide([1], [True]), "agent 'A' at time 0: the action mask has 1"),
        (lambda agent: agent.decide([1], [False] * 3), "mask is all false"),
        (lambda agent: agent.reward(math.nan), "the reward must be a finite number, not nan"),
        (lambda agent: agent.set_reward_rate("1"), "the reward rate must be a finite number"),
        (lambda agent: agent._sim.timeout(1), "ran out of events before any agent asked"),
        (lambda agent: agent._sim.timeout(200), "reached its horizon before any agent asked"),
    ],
)
def test_mistakes_in_a_process(mistake, message):
    def process(sim, agent):
        yield mistake(agent)

    with pytest.raises(SojournError, match=message):
        collect(model(process), 1)


def test_an_exception_in_the_model_comes_through():
    def process(sim, agent):
        yield agent.decide([0])
        raise KeyError("dock")

    with pytest.raises(KeyError, match="dock"):
        collect(model(process, every(1)), 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"build": None}, "build must be a function"),
        ({"build": every(1)}, "build must not yield"),
        ({"action_space": 3}, "action_space must be a Gymnasium space"),
        ({"horizon": math.inf}, "horizon must be a number above 0"),
        ({"gamma": 2}, "gamma must be a number from 0 to 1"),
    ],
)
def test_bad_arguments(changes, message):
    arguments = {"observation_space": Discrete(2), "action_space": Discrete(2), "horizon": 1}
    with pytest.raises(SojournError, match=message):
        Simulation(**{"build": print} | arguments | changes)
