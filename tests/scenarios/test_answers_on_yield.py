"""A SimPy process that is answered without being suspended goes exactly as one that is."""

import contextlib

import pytest
import simpy
from gymnasium.spaces import Box, Discrete

import sojourn
from sojourn.sources.simpy import Simulation, agents

SPACES = Box(0, 1, (1,)), Discrete(3)


def rule(obs, mask):
    return int(3 * obs[0])


def tangled(sim, team, rng):
    """One generator serves all its processes, so any change in their order shows in its pay."""
    bell, desk = [sim.event()], simpy.Resource(sim)

    def ring():
        while True:
            yield sim.timeout(1)
            bell.pop().succeed()
            bell.append(sim.event())

    def ask(agent, way):
        question = agent.decide([rng.random()])
        if way == 0:
            return (yield question | sim.timeout(1))[question]
        if way == 1:
            question.callbacks.append(lambda _: team.reward(rng.random()))
        elif way == 2:
            agent.end()
        elif way == 3:
            team["spare"].end()
        return (yield question)

    def work(agent):
        while True:
            agent.reward(rng.random() * (yield from ask(agent, rng.integers(12))))
            with desk.request() as turn:
                yield [turn, bell[0], sim.timeout(rng.integers(3))][rng.integers(3)]

    def spare():
        while True:
            yield team["spare"].decide([rng.random()])
            yield sim.timeout(2)

    for process in (ring(), spare(), *(work(team[n]) for n in range(3))):
        sim.process(process)


@pytest.mark.filterwarnings("ignore::sojourn.SojournWarning")
def test_the_order_of_events_is_the_same(monkeypatch):
    suspended, receive = [], agents.Agent.receive
    monkeypatch.setattr(agents.Agent, "receive", lambda *a: suspended.append(receive(*a)))
    model = Simulation(tangled, *SPACES, horizon=40)
    at_once, fewer = sojourn.compare(model, {"rule": rule}, scenarios=30).table, len(suspended)

    monkeypatch.setattr(agents, "_AnsweredOnYield", lambda agent: simpy.Event(agent._sim))
    suspended.clear()
    assert sojourn.compare(model, {"rule": rule}, scenarios=30).table.equals(at_once)
    assert 0 < fewer < 0.8 * len(suspended)


def failing_late(step):
    def build(sim, team, rng):
        def process():
            while True:
                yield sim.timeout(1)
                yield from step(team["a"], sim.now > 900)

        sim.process(process())

    return Simulation(build, *SPACES, horizon=1000)


def test_a_forgotten_yield_is_still_found():
    def step(agent, is_late):
        question = agent.decide([0])
        if not is_late:
            yield question

    with pytest.raises(sojourn.SojournError, match="at time 901: nothing waits for the decision"):
        sojourn.compare(failing_late(step), {"rule": rule})


def test_a_model_that_catches_everything_cannot_hide_a_rules_error():
    def step(agent, is_late):
        with contextlib.suppress(Exception):
            yield agent.decide([is_late])

    with pytest.raises(sojourn.SojournError, match="ZeroDivisionError"):
        sojourn.compare(failing_late(step), {"rule": lambda obs, mask: 1 // int(1 - obs[0])})
