"""What a fitted run hands out unless its policy was shown to be better: the log's usual action."""

import numpy as np

from sojourn.core.actor import Actor
from sojourn.offline.estimation.fitting import fit_policy
from sojourn.offline.logs.log import recorded_log
from sojourn.offline.prepare import prepare
from sojourn.policy.network import NetworkSpec
from sojourn.policy.tree import TreePolicy
from sojourn.store.reader import RunReader


def usual_actor(run: RunReader) -> Actor:
    """For a run whose policy is a network, and so does not hold the usual action as a tree does."""
    actor, rng = TreePolicy(NetworkSpec(*run.header().spaces)), np.random.default_rng(0)
    fit_policy(actor, *prepare(recorded_log(run), rng), rng, lambda *_: None)
    actor.keep_to_the_usual()
    return actor
