"""Learning a policy from a log, by the clock, without straying from what the log has tried."""

import math
from abc import abstractmethod
from typing import ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from sojourn.core.transitions import Transitions
from sojourn.learn.learner import Learner, Problem
from sojourn.learn.offline.fitted_q import fit_judge
from sojourn.learn.offline.networks import (
    ConservativeNetwork,
    Critic,
    ImplicitNetwork,
    OfflineNetwork,
)
from sojourn.learn.offline.sweeps import Regression, Rows, backed_up, rescaled, sweeps
from sojourn.learn.settings import Count, Settings
from sojourn.spaces.structure import Space

SWEEPS = 160
_SITUATIONS = 30  # about how many kinds of situation a network tells apart, each with its own error
_EXPECTILE = 0.85
_GREED = 2.0  # the log-weight of an action that is better by one standard deviation
_MAX_WEIGHT = 100.0


class OfflineSettings(Settings):
    hidden: tuple[Count, ...] = (64, 64)


class OfflineLearner(Learner):
    """`learn` is called once, with all the decisions that there are to learn from."""

    Settings = OfflineSettings
    network_type: ClassVar[type[OfflineNetwork]]
    actor: OfflineNetwork

    @classmethod
    def build_actor(cls, problem: Problem, settings: OfflineSettings) -> OfflineNetwork:
        spaces = problem.observation_space, problem.action_space
        return cls.network_type(*spaces, settings.hidden).place_on("cpu")

    def learn(self, batch: Transitions, progress: float) -> dict[str, float]:
        network = self.actor
        controls = torch.from_numpy(network.codec.encode(batch.action)[1])
        network.scaling.observe(network.tensors(batch.obs))
        network.control_scaling.observe(controls)
        log = self.rows_of(batch)
        self._fit_policy(log, controls)
        fit_judge(network, log, self.rng)
        return {"share_without_choice": share_without_choice(network, log)}

    def rows_of(self, batch: Transitions) -> Rows:
        return Rows.of(self.actor, batch, self.objective.terms(batch)[1])

    @abstractmethod
    def _fit_policy(self, log: Rows, controls: Tensor) -> None: ...


class ConservativeQ(OfflineLearner):
    network_type = ConservativeNetwork
    actor: ConservativeNetwork

    def _fit_policy(self, log: Rows, controls: Tensor) -> None:
        _conservative_q_learning(self.actor, log, self.rng)


class ImplicitQ(OfflineLearner):
    network_type = ImplicitNetwork
    actor: ImplicitNetwork

    def _fit_policy(self, log: Rows, controls: Tensor) -> None:
        self.actor.low.copy_(controls.amin(dim=0))
        self.actor.high.copy_(controls.amax(dim=0))
        _implicit_q_learning(self.actor, log, self.rng)


def offline_learner_for(action_space: Space) -> type[OfflineLearner]:
    return ConservativeQ if isinstance(action_space, spaces.Discrete) else ImplicitQ


def _conservative_q_learning(
    network: ConservativeNetwork, log: Rows, rng: np.random.Generator
) -> None:
    """Q-learning that both acts and bootstraps by a lower bound on each action's value.

    Actions that the log all but never takes are ruled out, as in Fujimoto et al. (2019).
    """
    imitation = Regression(network.actor)
    for sweep in sweeps(log, SWEEPS // 3, rng):
        state, action = sweep.rows.state, sweep.rows.action
        imitation.descend(sweep, lambda s, a: _surprise(network, s, a), state, action)
    network.least_share.fill_(min(max(200 / log.size, 0.01), 0.2))

    critic, regression = network.critic, Regression(network.critic)

    def chosen(state: Tensor, action: Tensor) -> Tensor:
        return (critic.forward(state) * action).sum(dim=1)

    for sweep in sweeps(log, SWEEPS, rng):
        rows = sweep.rows
        with torch.no_grad():
            outputs = critic.forward(rows.next_state)
            scores = outputs - network.penalties(rows.next_state)
            best = network.codec.best(scores.numpy(), rows.next_mask)
            ahead = critic.scale.values(np.take_along_axis(outputs.numpy(), best, axis=1)[:, 0])
            now = critic.scale.values(chosen(rows.state, rows.action))
            targets = rescaled(critic, backed_up(rows, ahead, now, critic))
            noise = _noise_by_action(chosen(rows.state, rows.action) - targets, rows.action)
            network.doubt.copy_(noise * math.sqrt(_SITUATIONS / log.size))
        regression.descend(
            sweep, lambda s, a, y: (chosen(s, a) - y).square(), rows.state, rows.action, targets
        )


def _noise_by_action(errors: Tensor, action: Tensor) -> Tensor:
    """Long actions are noisier than short ones. A rare action is taken to be much like the rest."""
    squares, prior_rows = errors.square(), 10
    variance = (squares @ action + prior_rows * squares.mean()) / (action.sum(dim=0) + prior_rows)
    return variance.sqrt()


def _implicit_q_learning(network: OfflineNetwork, log: Rows, rng: np.random.Generator) -> None:
    """Kostrikov et al. (2022). No action is ever valued unless the log took it.

    V(s) is an upper expectile of Q(s, a) over the logged actions, Q(s, a) is regressed on
    R + gamma**d * V(s'), and the actor imitates each action with a weight that grows with Q - V.
    """
    q = Critic(network.feature_count + network.action_width, network.hidden)
    v = Critic(network.feature_count, network.hidden)
    q_regression, v_regression = Regression(q), Regression(v)

    def expectile_loss(state: Tensor, targets: Tensor) -> Tensor:
        excess = targets - v.forward(state)
        return torch.where(excess > 0, _EXPECTILE, 1 - _EXPECTILE) * excess.square()

    for sweep in sweeps(log, SWEEPS, rng):
        rows, pairs = sweep.rows, sweep.rows.pairs
        targets = rescaled(q, backed_up(rows, v.values(rows.next_state), q.values(pairs), q, v))
        q_regression.descend(sweep, lambda x, y: (q.forward(x) - y).square(), pairs, targets)
        v_regression.descend(sweep, expectile_loss, rows.state, rescaled(v, q.values(pairs)))

    imitation = Regression(network.actor)
    for sweep in sweeps(log, SWEEPS // 2, rng):
        rows = sweep.rows
        advantages = q.values(rows.pairs) - v.values(rows.state)
        exponents = _GREED * advantages / (advantages.std() or 1)
        weights = np.exp(exponents.clip(-30, math.log(_MAX_WEIGHT)))
        imitation.descend(
            sweep,
            lambda s, a, w: w * _surprise(network, s, a),
            rows.state,
            rows.action,
            torch.from_numpy(weights / weights.mean()).float(),
        )


def _surprise(network: OfflineNetwork, state: Tensor, action: Tensor) -> Tensor:
    """Minus the actor's log-probability of each action, up to a constant."""
    sizes = [*network.codec.branches.tolist(), network.codec.controls]
    *logits, means = network.actor.forward(state).split(sizes, dim=1)
    *choices, controls = action.split(sizes, dim=1)
    surprise: Tensor = (means - controls).square().sum(dim=1) / 2
    for branch, chosen in zip(logits, choices, strict=True):
        surprise = surprise - (branch.T.log_softmax(dim=0) * chosen.T).sum(dim=0)
    return surprise


@torch.no_grad()
def share_without_choice(network: OfflineNetwork, log: Rows) -> float:
    """The share of decisions at which the log supports one action only. 0 where it is unknown."""
    if not isinstance(network, ConservativeNetwork):
        return 0.0
    alone = sum(
        int((network.support(rows.state)[1].sum(dim=1) == 1).sum()) for rows in log.pieces()
    )
    return alone / log.size
