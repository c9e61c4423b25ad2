"""An environment that plays back a script, and remembers the actions that it was sent."""

import gymnasium
import numpy as np

from sojourn.core.objective import Objective
from sojourn.sources.collector import Collector
from sojourn.sources.gymnasium import EnvPool
from tests.support.collecting import Acting


class Script(gymnasium.Env):
    """Step t pays `rewards[t]` and reports `infos[t]`. The observation is the number of steps."""

    observation_space = gymnasium.spaces.Box(0, np.inf, (1,))

    def __init__(self, rewards, infos=None, *, truncate=False, action_space=None, **metadata):
        self.action_space = action_space or gymnasium.spaces.Discrete(10)
        self.rewards, self.infos, self.truncate = rewards, infos or [{}] * len(rewards), truncate
        self.metadata = metadata
        self.episodes = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.received = []
        self.episodes.append(self.received)
        self.obs = np.zeros(1, np.float32)
        return self.obs, {}

    def step(self, action):
        tick = len(self.received)
        self.received.append(action)
        self.obs[0] = tick + 1
        last = tick + 1 == len(self.rewards)
        ends = last and not self.truncate, last and self.truncate
        return self.obs, self.rewards[tick], *ends, dict(self.infos[tick])


def first_episode(env, actions, gamma=0.5):
    """The decisions that the collector makes of one episode, one batch each."""
    collector, actions, batches = (
        Collector(EnvPool([env]), Objective(gamma), seed=0),
        iter(actions),
        [],
    )
    while not (batches and batches[-1].ended[0]):
        batches.append(collector.step(Acting(lambda obs, mask: (np.array([next(actions)]), None))))
    return type(batches[0]).concatenate(batches)


def discounted_return(decisions, gamma):
    starts = np.cumsum(decisions.duration) - decisions.duration
    return float(gamma**starts @ decisions.discounted_reward)
