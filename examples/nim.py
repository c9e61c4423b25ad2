"""Nim as a PettingZoo env: two players take 1 to 3 stones in turn, and the last stone wins.

One policy plays both sides. The winning move leaves a multiple of four.

    sojourn train examples/nim.py:Nim
"""

import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary
from pettingzoo import AECEnv

MOST_STONES = 12
TAKES = np.array([1, 2, 3])
OBSERVATIONS = Dict(stones=Discrete(MOST_STONES + 1), action_mask=MultiBinary(len(TAKES)))
ACTIONS = Discrete(len(TAKES))


class Nim(AECEnv):
    def __init__(self):
        self.metadata = {"name": "nim"}
        self.possible_agents = ["first", "second"]
        self.rng = np.random.default_rng()

    def observation_space(self, agent):
        return OBSERVATIONS

    def action_space(self, agent):
        return ACTIONS

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.stones = self.rng.integers(4, MOST_STONES + 1)
        self.agents = self.possible_agents.copy()
        self.agent_selection = "first"
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return {"stones": self.stones, "action_mask": (self.stones >= TAKES).astype(np.int8)}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        self.agent_selection = "second" if mover == "first" else "first"
        self.stones -= TAKES[action]
        if self.stones == 0:
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
