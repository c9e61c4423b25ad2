"""Problems and rules whose comparisons are known."""

import numpy as np
import simpy
from gymnasium.spaces import Box, Discrete

from sojourn.sources.simpy import Simulation
from tests.support.envs import Bandit

RATES = (2.0, 2.5)

SLOW, FAST = (lambda obs, mask: 0), (lambda obs, mask: 1)


def mm1(horizon, streams=2):
    """Arrivals at rate 1, and a server whose speed is chosen once, at the start."""

    def build(sim, agents, rng):
        arrivals, services = rng.spawn(2) if streams == 2 else (rng, rng)
        server, present = simpy.Resource(sim), 0

        def count(change):
            nonlocal present
            present += change
            agents.set_level("present", present)
            agents.set_reward_rate(-present)

        def job(rate):
            came = sim.now
            count(+1)
            with server.request() as turn:
                yield turn
                agents.record("wait", sim.now - came)
                yield sim.timeout(services.exponential(1 / rate))
            count(-1)

        def source():
            rate = RATES[(yield agents["server"].decide([0]))]
            while sim.now < horizon:
                yield sim.timeout(arrivals.exponential(1))
                sim.process(job(rate))
            agents["server"].end()

        sim.process(source())

    return Simulation(build, Box(0, 1, (1,)), Discrete(2), horizon, action_names=["slow", "fast"])


def team(sim, agents, rng):
    """Three agents. Each earns 1 every 2 units, and the team 10 at time 3 and -1 a unit."""

    def worker(agent):
        while True:
            yield agent.decide([0])
            yield sim.timeout(2)
            agent.reward(1)

    def books():
        agents.set_reward_rate(-1)
        agents.record("wait", 100)
        yield sim.timeout(3)
        agents.reward(10)
        agents.record("wait", 4)
        agents.set_level("queue", 6)
        yield sim.timeout(2)
        agents.record("wait", 1)
        agents.set_level("queue", 2)

    for name in "abc":
        sim.process(worker(agents[name]))
    sim.process(books())


TEAM = Simulation(team, Box(0, 1, (1,)), Discrete(2), 8, gamma=0.5)


def guessing(truth, width=3, **metadata):
    """It sees numbers from 0 to 1, and pays 1 for the action `truth(obs)`."""

    def build():
        draw, pay = (lambda rng: rng.random(width, np.float32)), (lambda obs, a: a == truth(obs))
        env = Bandit(Box(0, 1, (width,)), Discrete(2), draw, pay)
        env.metadata = metadata
        return env

    return build


def corner(obs, mask=None):
    return int(obs[0] > 0.5 and obs[2] > 0.25)
