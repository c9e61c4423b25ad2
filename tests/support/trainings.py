"""A small env for searches, and looks at what a training has left."""

import json

import gymnasium
import numpy as np

import sojourn
from tests.support.problems import WORKSHOP
from tests.support.processes import sql


def weights(run):
    return sql(run.path, "SELECT tensors FROM checkpoints WHERE name = 'latest'")


class Aim(gymnasium.Env):
    """The control should equal the observation. The luck in the reward is 1,000 times larger."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(), {}

    def draw(self):
        self.obs = self.np_random.uniform(-0.8, 0.8, 1).astype(np.float32)
        return self.obs

    def step(self, action):
        miss, self.steps = float(abs(action - self.obs)[0]), self.steps + 1
        info = {"kpis": {"height": float(action[0])}}
        return self.draw(), 1000 * self.np_random.normal() - miss, self.steps == 10, False, info


WORKSHOP_ID = "sojourn/Workshop-v0"

OPTIMUM = WORKSHOP.optimum()


def optimal(obs, mask):
    return OPTIMUM[obs.argmax()]


def stop_after(decisions):
    class Stops(sojourn.Callback):
        def on_transitions(self, training, batch):
            if training.decisions >= decisions:
                training.stop()

    return Stops()


def events(run, kind):
    rows = sql(run.path, f"SELECT detail FROM events WHERE kind = '{kind}'")
    return [json.loads(detail) for (detail,) in rows]
