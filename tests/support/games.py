"""PettingZoo games that tell what they have paid, and a perfect player of Nim."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv, ParallelEnv

NUMBER, CHOICE = Box(0, np.inf, (1,)), Discrete(3)


class Spaces:
    render_mode = None

    def observation_space(self, agent):
        return NUMBER

    def action_space(self, agent):
        return CHOICE


class Turns(Spaces, AECEnv):
    """Agents move in a random order and drop out at random. Every move pays everyone."""

    def __init__(self, log, timed=True, timing="start"):
        self.metadata = {"name": "turns", "reward_timing": timing}
        self.possible_agents, self.log, self.timed = ["a", "b", "c"], log, timed

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed) if seed is not None else self.rng
        self.agents, self.open, self.clock, self.moves = self.possible_agents[:], {}, 0.0, 0
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "12")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "12")
        self.infos = {agent: {} for agent in self.agents}
        self.pick()

    def pick(self):
        living = [agent for agent in self.agents if not self.terminations[agent]] or self.agents
        self.agent_selection = living[self.rng.integers(len(living))]
        self.number = len(self.log)
        self.log.append({"paid": [], "start": self.clock})

    def observe(self, agent):
        return np.array([self.number], np.float32)

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            self._was_dead_step(action)
            return
        self.open[mover] = self.log[self.number]
        self.open[mover]["action"] = action
        duration = self.rng.exponential() if self.timed else 1
        self.infos[mover] = {"duration": duration} if self.timed else {}
        self.rewards = {agent: self.rng.normal() for agent in self.agents}
        self.moves += 1
        self.terminations[self.rng.choice(self.agents).item()] = bool(self.rng.random() < 0.15)
        self.truncations = dict.fromkeys(self.agents, self.moves >= 12)
        for agent in self.open.keys() & set(self.agents):
            entry = self.open[agent]
            entry["paid"].append((self.clock, self.clock + duration, self.rewards[agent]))
            entry["terminated"] = self.terminations[agent]
            entry["truncated"] = self.truncations[agent] and not entry["terminated"]
        self.clock += duration
        self._cumulative_rewards[mover] = 0
        self._accumulate_rewards()
        self.pick()
        self._deads_step_first()


class Rounds(Spaces, ParallelEnv):
    """Each agent has a script: the rounds at which it is asked, the last being its end.

    It joins at the first of them. Round t pays t + 1 to all who are in play.
    """

    def __init__(self, info=None, **scripts):
        self.metadata = {"name": "rounds"}
        self.possible_agents, self.scripts, self.info = list(scripts), scripts, info or {}

    def reset(self, seed=None, options=None):
        self.round, self.agents = 0, []
        observations = self.observations()
        return observations, {agent: {} for agent in observations}

    def observations(self):
        now = self.round
        self.agents = [a for a, script in self.scripts.items() if script[0] <= now < script[-1]]
        self.asked = [agent for agent, script in self.scripts.items() if now in script]
        return {a: np.array([100 * self.possible_agents.index(a) + now], "f") for a in self.asked}

    def step(self, actions):
        assert set(actions) == set(self.asked) & set(self.agents)
        playing = self.agents
        self.round += 1
        observations = self.observations()
        present = dict.fromkeys(playing + self.agents)
        rewards = {agent: self.round * (agent in playing) for agent in present}
        ended = {agent: agent not in self.agents for agent in present}
        infos = {agent: dict(self.info) for agent in present}
        return observations, rewards, ended, dict.fromkeys(present, False), infos


def perfect_nim(obs, mask):
    return max(int(obs["stones"]) % 4 - 1, 0)
