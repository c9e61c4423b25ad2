"""Small problems of choosing among candidates, whose best choice is known."""

import gymnasium
import numpy as np

from sojourn import Candidates
from sojourn.sources.simpy import Simulation


class Nearest(gymnasium.Env):
    """The reward is 1 for the allowed row whose first feature is nearest to the context.

    It reuses its array, and its last observation has no rows.
    """

    def __init__(self, most=12, masked=False, length=20, target=None):
        self.observation_space = Candidates(["place", "noise"], ["target"])
        self.action_space = self.observation_space.action_space
        self.metadata = {"gamma": 0.5}
        self._targets = (-1, 1) if target is None else (target, target)
        self._buffer, self._masked, self._length = np.zeros((most, 2)), masked, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self._draw()

    def step(self, action):
        assert self._mask[action]
        reward = float(action == nearest(self._obs, self._mask))
        self._steps += 1
        if self._steps == self._length:
            return {"candidates": [], "context": [0]}, reward, True, False, {}
        obs, info = self._draw()
        return obs, reward, False, False, info

    def _draw(self):
        rng = self.np_random
        rows = self._buffer[: rng.integers(1, len(self._buffer) + 1)]
        rows[:] = rng.uniform(-1, 1, rows.shape).astype(np.float32) * [1, 1024]
        self._obs = {
            "candidates": rows,
            "context": rng.uniform(*self._targets, 1).astype(np.float32),
        }
        self._mask = np.ones(len(rows), bool)
        if not self._masked or (self._steps and rng.random() < 0.3):
            return self._obs, {}
        self._mask = rng.random(len(rows)) < 0.5
        self._mask[rng.integers(len(rows))] = True
        return self._obs, {"action_mask": self._mask}


def nearest(obs, mask=None):
    distances = abs(obs["candidates"][:, 0] - obs["context"][0])
    return int(np.argmin(distances if mask is None else np.where(mask, distances, np.inf)))


def asking(space, *arguments, **keywords):
    """A model whose lathe makes a sound choice at time 0, and this one at time 2.5."""

    def lathe(sim, agent):
        context = np.zeros(len(space.context)) if space.context else None
        yield agent.choose(np.ones((2, len(space.features))), context)
        while True:
            yield sim.timeout(2.5)
            yield agent.choose(*arguments, **keywords)

    def build(sim, agents, rng):
        sim.process(lathe(sim, agents["lathe"]))

    return Simulation(build, space, space.action_space, 10)
