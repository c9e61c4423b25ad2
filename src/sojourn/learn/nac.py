"""A natural actor-critic by least squares (Peters and Schaal, 2008), on random features.

Each round fits the values by LSTD, regresses the advantage of each joint action, and adds that to
the policy's scores. With no gradient steps, a rare large cost counts in full from its first round.
"""

import math
from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.kernels import discounted_sums
from sojourn.core.nested import Array, Nested, concatenate, take
from sojourn.core.transitions import Transitions, by_stream
from sojourn.learn.learner import FEW_FEATURES, Learner, Problem
from sojourn.learn.least_squares import fit_by_action, lstd_system, ridge_fit, similarity_of_actions
from sojourn.learn.settings import Count, Fraction, Positive, Settings
from sojourn.policy.joint import JointNetwork
from sojourn.policy.network import NetworkSpec
from sojourn.spaces.actions import ActionCodec
from sojourn.spaces.candidates import RowIndex

MOST_COMBINATIONS = 256

_ROUND = 0.08, 1000, 8000  # a share of the decisions so far; the least and the most
_CRITIC_LAM, _CRITIC_KEPT = 0.8, 0.5
_RIDGE, _CRITIC_RIDGE = 3.0, 1e-5
_LAST_STEP = 0.1  # of the first
_ENTROPY = 0.3, 0.09  # its floor at the start and at the end, as a share of chance's
_SAMPLE = 2000  # states, to size a step on
_LAST_REDRAW = 64  # the features are drawn anew in rounds 1, 2, 4 and so on


class NaturalSettings(Settings):
    features: Count = 300
    lam: Fraction = 0.4
    step: Positive = 0.03


class NaturalActorCritic(Learner):
    Settings = NaturalSettings
    fixed_settings = structural_settings = ("features",)
    actor: JointNetwork
    settings: NaturalSettings

    def __init__(self, problem: Problem, settings: Any, rng: np.random.Generator) -> None:
        super().__init__(problem, settings, rng)
        self._prior = _RIDGE * np.linalg.inv(similarity_of_actions(self.actor.codec.branches))
        self._rounds, self._old_states = 0, list[Nested]()
        self._system = np.zeros((settings.features + 1, settings.features + 2))

    @classmethod
    def build_actor(cls, problem: Problem, settings: NaturalSettings) -> JointNetwork:
        if _combinations_of(problem) > MOST_COMBINATIONS:
            raise InputError(
                f"nac takes plain numbers, and chooses among up to {MOST_COMBINATIONS} "
                "combinations of discrete actions; for anything else, use ppo"
            )
        spaces = problem.observation_space, problem.action_space
        rng = np.random.default_rng(problem.seed)
        return JointNetwork(NetworkSpec(*spaces, [settings.features], rng))

    @classmethod
    def variants(cls, problem: Problem, decisions: float) -> dict[str, dict[str, Any]]:
        is_small = problem.plain_features <= FEW_FEATURES
        return {"": {}} if is_small and _combinations_of(problem) <= MOST_COMBINATIONS else {}

    @property
    def rollout_size(self) -> int:
        share, least, most = _ROUND
        return int(np.clip(share * self.objective.decisions, least, most))

    @property
    def least_batch(self) -> int:
        return self.rollout_size

    def learn(self, batch: Transitions, progress: float) -> dict[str, float] | None:
        if len(batch) < self.rollout_size / 2:  # the last of the budget
            return None
        batch, network = batch[by_stream(batch.stream)], self.actor
        self._rounds += 1
        if self._rounds <= _LAST_REDRAW:
            self._old_states.append(take(batch.obs, self.rng.integers(len(batch), size=100)))
            if self._rounds.bit_count() == 1:
                self._redraw_units(batch)
        units = network.units(batch.obs)
        # Far from the usual states both units and errors are large, and would outweigh all else.
        sizes = np.einsum("ij,ij->i", units, units)
        weighed = units / np.maximum(sizes / np.median(sizes), 1)[:, None]
        advantages = self._advantages(batch, units, weighed)
        actions = network.joint_actions(batch.action)
        direction = fit_by_action(units, weighed, actions, advantages, self._prior)
        rows = self.rng.integers(len(batch), size=_SAMPLE)
        return self._step(direction, units[rows], take(batch.mask, rows), progress)

    def state(self) -> dict[str, Array]:
        return {"rounds": np.array([self._rounds])}

    def load_state(self, state: dict[str, Array]) -> None:
        self._rounds = int(state["rounds"][0])

    def _advantages(self, batch: Transitions, units: Array, weighed: Array) -> Array:
        """GAE, by values that are fitted to this batch and, less and less, to earlier ones."""
        objective, (sums, factors) = self.objective, self.objective.terms(batch)
        assert batch.memo is not None
        is_own = batch.memo[:, 0] == 0  # the policy's choice, and no repeat
        links = factors * ~batch.ended * (np.diff(batch.stream, append=-1) == 0)
        links *= np.roll(is_own, -1)
        drops = units - np.float32(factors[:, None]) * self.actor.units(batch.next_obs)
        if objective.is_average:  # values are relative, so the constant's place goes to the rate
            sums, drops[:, -1] = batch.reward, batch.duration / objective.mean_duration
        decay = links * objective.trace_decay(_CRITIC_LAM, batch.duration)
        system = lstd_system(weighed * is_own[:, None], drops, sums, decay)
        self._system = _CRITIC_KEPT * self._system + system
        matrix = self._system[:, :-1]
        ridge = _CRITIC_RIDGE * abs(matrix.diagonal()[:-1]).mean() + 1e-9
        weights = np.linalg.solve(matrix + ridge * np.eye(len(matrix)), self._system[:, -1])
        self.actor.value_weights[:] = weights
        self.actor.value_weights[-1] *= not objective.is_average
        decay = links * objective.trace_decay(self.settings.lam, batch.duration)
        advantages: Array = discounted_sums(sums - drops @ np.float32(weights), decay, 1)
        return advantages / (advantages.std() or 1)

    def _step(
        self, direction: Array, units: Array, mask: Array | None, progress: float
    ) -> dict[str, float]:
        """As far as the limit on KL allows. Then soften the scores, if the policy is too sure."""
        network, limit = self.actor, self.settings.step * (1 - (1 - _LAST_STEP) * progress)
        scores, change = units @ network.score_weights.T, units @ direction.T
        before = network.chances(scores, mask)
        centred = change - (before * change).sum(axis=1, keepdims=True)
        rate = math.sqrt(2 * limit / ((before * centred**2).sum(axis=1).mean() + 1e-12))
        while (kl := _divergence(network.chances(scores + rate * change, mask), before)) > limit:
            rate *= 0.8
        scores, kept = scores + rate * change, 1.0
        floor = np.interp(progress, (0, 1), _ENTROPY) * _entropy(network.chances(0 * scores, mask))
        while (entropy := _entropy(network.chances(kept * scores, mask))) < floor:
            kept *= 0.95
        network.score_weights = kept * (network.score_weights + rate * direction)
        return {"kl": kl, "entropy": entropy}

    def _redraw_units(self, batch: Transitions) -> None:
        """Each is a hinge at a recent state, along one feature, a few or all. The scores stay."""
        network, rng, count = self.actor, self.rng, self.settings.features
        recent = take(batch.obs, rng.integers(len(batch), size=3 * _SAMPLE))
        states = concatenate([recent, *self._old_states])
        scores = network.outputs(states)
        network.scaling.start_again(batch.obs)
        weight, bias = network.head.layers[0]
        width = weight.shape[1]
        is_used = rng.random(weight.shape) < rng.choice([1 / width, 2 / width, 1], (count, 1))
        is_used[np.arange(count), rng.integers(width, size=count)] = True
        weight[:] = rng.standard_normal(weight.shape) * is_used
        weight /= np.linalg.norm(weight, axis=1, keepdims=True)
        hinges = network.scaling(take(batch.obs, rng.integers(len(batch), size=count)))
        bias[:] = 0.3 * rng.standard_normal(count) - (weight * hinges).sum(axis=1)
        network.score_weights = ridge_fit(network.units(states), scores).T
        self._system[:] = 0


def _entropy(chances: Array) -> float:
    return float(-(chances * np.log(chances + 1e-12)).sum(axis=1).mean())


def _divergence(after: Array, before: Array) -> float:
    return float((after * np.log((after + 1e-9) / (before + 1e-9))).sum(axis=1).mean())


def _combinations_of(problem: Problem) -> float:
    if isinstance(problem.action_space, RowIndex) or problem.plain_features == math.inf:
        return math.inf
    codec = ActionCodec(problem.action_space)
    return math.inf if codec.controls else math.prod(codec.branches.tolist())
