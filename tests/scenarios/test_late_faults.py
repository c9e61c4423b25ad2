"""Faults that come late in a scenario, when the policy has long been called in place."""

import contextlib

import pytest
from gymnasium.spaces import Box, Discrete

import sojourn
from sojourn.sources.simpy import Simulation


def failing_late(step):
    def build(sim, team, rng):
        def process():
            while True:
                yield sim.timeout(1)
                yield from step(team["a"], sim.now > 900)

        sim.process(process())

    return Simulation(build, Box(0, 1, (1,)), Discrete(3), horizon=1000)


def test_a_forgotten_yield_is_found():
    def step(agent, is_late):
        question = agent.decide([0])
        if not is_late:
            yield question

    with pytest.raises(sojourn.SojournError, match="at time 901: nothing waits for the decision"):
        sojourn.compare(failing_late(step), {"rule": lambda obs, mask: 0})


def test_a_model_that_catches_everything_cannot_hide_a_rules_error():
    def step(agent, is_late):
        with contextlib.suppress(Exception):
            yield agent.decide([is_late])

    with pytest.raises(sojourn.SojournError, match="ZeroDivisionError"):
        sojourn.compare(failing_late(step), {"rule": lambda obs, mask: 1 // int(1 - obs[0])})
