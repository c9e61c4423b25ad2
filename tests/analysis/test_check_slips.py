"""Slips that would run on without an error are named, by `check` and by training alike."""

import gymnasium
import numpy as np
import pytest
import simpy
from gymnasium.spaces import Box, Discrete

import sojourn
from sojourn import SojournError
from sojourn.sources.simpy import Simulation
from tests.support.envs import Scripted
from tests.support.evenings import EveningGame


def simulation(build, **options):
    return Simulation(build, Box(0, 1, (1,)), Discrete(2), 10_000, **options)


def deciding(sim, agent):
    while True:
        yield agent.decide([0])
        yield sim.timeout(1)


def without_yield(sim, agents, rng):
    def process():
        while True:
            agents[0].decide([0])
            yield sim.timeout(1)

    sim.process(process())


def foreign_resource(sim, agents, rng):
    def customer(desk):
        yield sim.timeout(3)
        yield desk.request()

    sim.process(deciding(sim, agents[0]))
    sim.process(customer(simpy.Resource(simpy.Environment())))


def own_environment(runs):
    def build(sim, agents, rng):
        own = simpy.Environment()
        own.process(deciding(own, agents[0]))
        if runs:
            own.run(until=100)

    return build


class Shrinks(Scripted):
    def step(self, action):
        self.action_space = Discrete(1 + self.index % 2)
        return super().step(0)


class GrowingGame(EveningGame):
    def action_space(self, agent):
        return Discrete(2 + getattr(getattr(self, "day", None), "time", 0))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (simulation(without_yield), r"write action = yield agent\.decide"),
        (simulation(foreign_resource), "customer waits for a Request of another simpy.Environment"),
        (simulation(own_environment(runs=True)), "must run on the sim that build is given"),
        (simulation(own_environment(runs=False)), "must run on the sim that build is given"),
        (lambda: Shrinks({}, {}), r"action_space was Discrete\(2\), and is now Discrete\(1\)"),
        (GrowingGame, r"action_space\('clerk'\) was Discrete\(2\)"),
    ],
)
def test_a_slip_is_named(env, message):
    with pytest.raises(SojournError, match=message) as error:
        sojourn.train(env, decisions=200)
    (breach,) = sojourn.check(env).breaches
    assert str(error.value)[:30] in breach


def test_a_new_space_that_equals_the_old_is_no_slip():
    class Renews(Scripted):
        def step(self, action):
            self.action_space = Discrete(2)
            return super().step(action)

    assert sojourn.check(lambda: Renews({})).ok


def test_the_average_objective_has_no_gamma_to_report():
    model = simulation(
        lambda sim, agents, _: sim.process(deciding(sim, agents[0])), objective="average"
    )
    report = str(sojourn.check(model))
    assert ("gamma" in report, "average" in report) == (False, True)
    assert "gamma" in str(sojourn.check(model, gamma=0.9))


@pytest.mark.parametrize(("value", "warnings"), [(False, 0), (None, 0), ([True, False], 1)])
def test_only_what_could_be_a_mask_is_taken_for_one(value, warnings):
    env = gymnasium.wrappers.TimeLimit(Scripted({}), 9)
    env.unwrapped.masked = value
    assert len(sojourn.check(env).advice) == warnings


@pytest.mark.parametrize("delay", [lambda action: action[0], lambda _: np.float32(0.4)])
def test_a_float32_does_not_spoil_the_clock(delay):
    def build(sim, agents, rng):
        def process():
            while True:
                yield sim.timeout(86_400)
                action, began = (yield agents[0].decide([0])), sim.now
                yield sim.timeout(delay(action))
                agents.reward(sim.now - began)

        sim.process(process())

    model = Simulation(build, Box(0, 1, (1,)), Box(0, 1, (1,)), 365.5 * 86_400)
    result = sojourn.evaluate(model, lambda *_: np.float32([0.4]), episodes=1, baseline=False)
    assert result.score.mean == pytest.approx(146)
