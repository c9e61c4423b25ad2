"""Envs whose evening differs from their morning."""

from pettingzoo import ParallelEnv

from tests.support.clocks import Evening


class EveningGame(ParallelEnv):
    possible_agents = ("clerk",)
    metadata = {}  # noqa: RUF012

    def observation_space(self, agent):
        return Evening.observation_space

    def action_space(self, agent):
        return Evening.action_space

    def reset(self, seed=None, options=None):
        self.agents, self.day = ["clerk"], Evening()
        return tuple({"clerk": each} for each in self.day.reset(seed=seed))

    def step(self, actions):
        result = self.day.step(actions["clerk"])
        self.agents = [] if result[3] else self.agents
        return tuple({"clerk": each} for each in result)
