"""Running any source through the collector."""

from contextlib import closing

import numpy as np

from sojourn import Actor
from sojourn.core.objective import Objective
from sojourn.core.transitions import Transitions
from sojourn.sources.collector import Collector
from sojourn.sources.factory import EnvFactory
from sojourn.spaces.actors import RandomActor


class Acting(Actor):
    """An actor from a function of (obs, mask) to (actions, memo)."""

    def __init__(self, function):
        self.function = function

    def act(self, requests, rng):
        return self.function(requests.obs, requests.mask)


def collect(env, episodes, *, gamma=0.5, copies=1, workers=0, seed=0):
    """The decisions of a random actor, until `episodes` have ended."""
    factory = env if isinstance(env, EnvFactory) else EnvFactory(env)
    with closing(factory.open(copies, workers)) as source:
        collector, actor = (
            Collector(source, Objective(gamma), seed),
            RandomActor(source.action_space, seed),
        )
        batches = []
        while episodes > 0:
            if len(batch := collector.step(actor)):
                batches.append(batch)
                episodes -= np.count_nonzero(batch.ended)
    return Transitions.concatenate(batches)
