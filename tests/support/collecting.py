"""Running any source through the collector."""

from contextlib import closing

import numpy as np

from sojourn.core.transitions import Transitions
from sojourn.evaluation.evaluate import random_actor
from sojourn.sources.collector import Collector
from sojourn.sources.factory import EnvFactory


def collect(env, episodes, *, gamma=0.5, copies=1, workers=0, seed=0):
    """The decisions of a random actor, until `episodes` have ended."""
    factory = env if isinstance(env, EnvFactory) else EnvFactory(env)
    with closing(factory.open(copies, workers)) as source:
        collector, actor = Collector(source, gamma, seed), random_actor(source, seed)
        batches = []
        while episodes > 0:
            if len(batch := collector.step(actor)):
                batches.append(batch)
                episodes -= np.count_nonzero(batch.ended)
    return Transitions.concatenate(batches)
