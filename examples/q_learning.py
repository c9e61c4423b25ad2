"""An algorithm of your own: tabular semi-Markov Q-learning (Bradtke and Duff, 1995).

sojourn train sojourn/Workshop-v0 --algo examples/q_learning.py:QLearning --set epsilon=0.5
"""

import gymnasium
import numpy as np

import sojourn


def states_in(obs):
    """The row of the table for each observation, which is a whole number or one-hot."""
    return obs if obs.ndim == 1 else obs.argmax(axis=1)


class Table(sojourn.Actor):
    def __init__(self, states, actions, epsilon):
        self.q, self.epsilon = np.zeros((states, actions)), epsilon

    def allowed_values(self, obs, mask):
        return np.where(True if mask is None else mask, self.q[states_in(obs)], -np.inf)

    def act(self, requests, rng):
        scores = self.allowed_values(requests.obs, requests.mask)
        if rng is not None:  # in training, some rows pick any allowed action
            noise = np.where(np.isfinite(scores), rng.random(scores.shape), -np.inf)
            scores = np.where(rng.random((len(scores), 1)) < self.epsilon, noise, scores)
        return scores.argmax(axis=1), None

    def values(self, obs, mask):
        return self.allowed_values(obs, mask).max(axis=1)

    def weights(self):
        return {"q": self.q}

    def load_weights(self, weights):
        self.q = weights["q"]


class QLearning(sojourn.Learner):
    class Settings(sojourn.Learner.Settings):
        epsilon: float = 0.3
        step_size: float = 0.1

    @classmethod
    def build_actor(cls, problem, settings):
        states = gymnasium.spaces.flatdim(problem.observation_space)
        return Table(states, problem.action_space.n, settings.epsilon)

    def learn(self, batch, progress):
        table, step = self.actor, self.settings.step_size * max(1 - progress, 0.03) ** 2
        sums, factors = self.objective.terms(batch)  # all that it needs to know of time
        ahead = np.nan_to_num(table.values(batch.next_obs, batch.next_mask), neginf=0)
        targets, squares = sums + factors * ahead, 0.0
        errors = targets - table.q[states_in(batch.obs), batch.action]
        self.objective.correct_rate(step * errors, batch.duration)  # for the average objective
        for state, action, target in zip(states_in(batch.obs), batch.action, targets, strict=True):
            error = target - table.q[state, action]
            table.q[state, action] += step * error
            squares += error**2
        return {"loss": squares / len(batch)}
