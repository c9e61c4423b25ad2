"""A courier who is offered one delivery at a time, and may take it or wait for the next.

sojourn check examples/courier.py:Courier
sojourn train examples/courier.py:Courier
"""

import gymnasium
import numpy as np


class Courier(gymnasium.Env):
    """Long trips pay more, and short ones pay more a minute. Only the clock can tell which wins."""

    metadata = {
        "gamma": 0.995,  # per minute
        "reward_timing": "end",  # paid on delivery
        "feature_names": ["minutes", "fee"],
        "action_names": ["decline", "accept"],
    }

    def __init__(self):
        self.observation_space = gymnasium.spaces.Box(0, 100, (2,))  # the offer
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0.0
        return self.next_offer(), {}

    def step(self, action):
        minutes, fee = self.offer if action == 1 else (0.0, 0.0)
        duration = float(minutes) + self.np_random.exponential(4)  # then wait for an offer
        self.clock += duration
        shift_is_over = self.clock >= 8 * 60
        info = {"duration": duration, "kpis": {"share accepted": int(action)}}
        return self.next_offer(), float(fee), False, shift_is_over, info

    def next_offer(self):
        minutes = self.np_random.uniform(5, 60)
        fee = self.np_random.uniform(1, 3) * minutes**0.5
        self.offer = np.array([minutes, fee], np.float32)
        return self.offer
