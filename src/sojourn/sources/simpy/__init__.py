"""SimPy models as environments."""

from sojourn.sources.agents import Timer
from sojourn.sources.simpy.agents import Agent
from sojourn.sources.simpy.replication import Agents
from sojourn.sources.simpy.simulation import Simulation

__all__ = ["Agent", "Agents", "Simulation", "Timer"]
