"""A rule's long-run cost, measured on a vector env."""

import gymnasium
import numpy as np


def simulated_cost(name, rule, *, steps, warmup, copies=256, **args):
    """The cost per unit of time, and its standard error. `rule` takes a batch."""
    env = gymnasium.make_vec(name, copies, length=1e12, **args)
    obs, info = env.reset(seed=0)
    costs, times = np.zeros((2, copies))
    for step in range(-warmup, steps):
        obs, rewards, _, _, info = env.step(rule(obs, info.get("action_mask")))
        if step >= 0:
            costs -= rewards
            times += info.get("duration", 1)
    cost = costs.sum() / times.sum()
    return cost, (costs - cost * times).std() / times.mean() / np.sqrt(copies)
