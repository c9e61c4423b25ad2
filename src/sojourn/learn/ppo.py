"""Proximal policy optimisation (Schulman et al., 2017), with advantages that follow the clock."""

import math
from typing import Any, Literal

import numpy as np

from sojourn.core.kernels import discounted_sums
from sojourn.core.nested import Array, take
from sojourn.core.transitions import Transitions, by_stream
from sojourn.learn.learner import FEW_FEATURES, Problem
from sojourn.learn.network_learner import (
    NetworkLearner,
    NetworkSettings,
    backpropagation_for,
    spec_for,
)
from sojourn.learn.ppo_loss import FIGURES, Experience, clipped_loss, loss_over_sets
from sojourn.learn.settings import Count, Fraction, Positive, Weight
from sojourn.policy.actor_critic import ActorCritic, ScoringActorCritic
from sojourn.policy.recurrent import RecurrentActorCritic
from sojourn.policy.scoring import ScoringNetwork
from sojourn.spaces.actions import ALL_ALLOWED
from sojourn.spaces.candidates import is_choice

LAM_PER_AVERAGE_ACTION = 0.95
_LEAST_LAM, _LEAST_UNDISCOUNTED_LAM = 0.6, 0.85
_MOST_EPOCHS = 6
_CRITIC_FIRST = 0.1  # of the budget, after a head start
_LARGE_ROLLOUT = 8192  # these come from cheap envs, where fresh data beats a second pass
_SHORT_RUN = 200_000  # decisions


class PPOSettings(NetworkSettings):
    rollout: Count | None = None
    epochs: Count | None = None
    minibatches: Count | None = None
    lam: Fraction | None = None
    lam_per: Literal["time", "action"] = "time"
    clip: Positive = 0.2
    entropy: Weight = 0.04
    value_weight: Weight = 0.5
    seek_novelty: bool = True


class PPO(NetworkLearner):
    Settings = PPOSettings
    most_copies = 256
    offers_memory = gains_by_a_start = True
    actor: ActorCritic
    settings: PPOSettings

    def __init__(self, problem: Problem, settings: PPOSettings, rng: np.random.Generator) -> None:
        super().__init__(problem, settings, rng)
        heads = self.actor.head, self.actor.critic, self.actor.log_std
        self._backpropagation = backpropagation_for(self.actor, heads, settings.max_gradient_norm)
        self._loss: Any = loss_over_sets if isinstance(self.actor, ScoringNetwork) else clipped_loss
        self._evidence = 25.0  # that the critic has faults
        self._rewards_tell_nothing = True  # until some decision turns out better than another

    @classmethod
    def build_actor(cls, problem: Problem, settings: PPOSettings) -> ActorCritic:
        spaces = problem.observation_space, problem.action_space
        kind = ScoringActorCritic if is_choice(*spaces) else ActorCritic
        kind = RecurrentActorCritic if problem.memory else kind
        return kind(spec_for(problem, settings.hidden))

    @classmethod
    def variants(cls, problem: Problem, decisions: float) -> dict[str, dict[str, Any]]:
        """Whether to trust the critic is the one setting that decides between problems."""
        trusting = {f"lam={_LEAST_LAM}": {"lam": _LEAST_LAM, "lam_per": "action"}}
        return {"": {}} | (trusting if problem.plain_features <= FEW_FEATURES else {})

    def parts(self) -> dict[str, Any]:
        return {"optimizer": self._backpropagation.optimizer}

    @property
    def rollout_size(self) -> int:
        return self.settings.rollout or max(1024, 32 * self.problem.copies)

    @property
    def least_batch(self) -> int:
        return self.rollout_size

    def learn(self, batch: Transitions, progress: float) -> dict[str, float] | None:
        if len(batch) < self.rollout_size / 2:  # the last of the budget
            return None
        rollout = self.actor.as_seen(batch[by_stream(batch.stream)])
        self.actor.observe(rollout.obs)
        advantages, returns = self._advantages(rollout)
        explained = 1 - advantages.var() / returns.var() if returns.var() else 0.0
        self.actor.value_scale.refit(returns, self.actor.critic, rate=0.3)
        if self.objective.is_average:
            returns -= self.actor.value_scale.centre()

        self._rewards_tell_nothing &= _are_all_alike(*self.objective.terms(rollout))
        if self._rewards_tell_nothing and self.settings.seek_novelty:
            advantages = self._gains_in_novelty(rollout)
        if self.has_head_start and progress < _CRITIC_FIRST:
            advantages = np.zeros(len(rollout))  # by an untrained critic, they would undo it
        experience = self._experience(rollout, advantages, returns)
        figures = self._update(rollout, experience, progress)
        return figures | {"explained_variance": float(explained)}

    def _advantages(self, rollout: Transitions) -> tuple[Array, Array]:
        """GAE over a rollout that is sorted by stream, and the critic's targets."""
        cut, scale, lam = _cuts(rollout), self.actor.value_scale, self.settings.lam
        values = self.actor.values(rollout.obs)
        next_values = np.roll(values, -1)
        next_values[cut] = self.actor.values(take(rollout.next_obs, cut))

        sums, factors = self.objective.terms(rollout)
        td_errors = sums + factors * next_values - values
        td_errors -= self.objective.correct_rate(td_errors, rollout.duration) * rollout.duration
        level = scale.level_error(td_errors, 1 - factors)
        scale.shift(level)
        if lam is None:
            own = self._lam_for(td_errors, factors, ~cut, rollout.duration)
            decay = self.objective.trace_decay(own, rollout.duration)
        elif self.settings.lam_per == "action":
            decay = self.objective.trace_decay(lam, rollout.duration)
        else:
            decay = lam**rollout.duration
        advantages = discounted_sums(td_errors - level * (1 - factors), factors * decay * ~cut, 1)
        return advantages, advantages + values + level

    def _lam_for(self, td_errors: Array, factors: Array, goes_on: Array, durations: Array) -> float:
        """Later TD errors make up for the critic's faults. If it has none, they only add noise.

        The errors of a faultless critic are uncorrelated, so `evidence`, the square of a
        t statistic of their correlation, is then about 1. Without a discount, faults can be too
        gradual to show in a rollout, and still matter.
        """
        errors = td_errors - td_errors.mean()
        links = factors * goes_on * self.objective.trace_decay(LAM_PER_AVERAGE_ACTION, durations)
        products = errors * (discounted_sums(errors, links, 1) - errors)
        evidence = products.sum() ** 2 / (np.square(products).sum() or 1)
        self._evidence += 0.2 * (min(evidence, 25) - self._evidence)
        least = _LEAST_UNDISCOUNTED_LAM if self.objective.is_average else _LEAST_LAM
        return float(np.interp(self._evidence, (2.5, 5), (least, LAM_PER_AVERAGE_ACTION)))

    def _gains_in_novelty(self, rollout: Transitions) -> Array:
        """What to follow while the advantages are only rounding noise, as before a far goal."""
        before, after = map(self.actor.novelty, (rollout.obs, rollout.next_obs))
        links = LAM_PER_AVERAGE_ACTION * ~_cuts(rollout)
        return discounted_sums(after * ~rollout.terminated - before, links, 1)

    def _experience(self, rollout: Transitions, advantages: Array, returns: Array) -> Experience:
        assert rollout.memo is not None
        return Experience(
            ALL_ALLOWED if rollout.mask is None else rollout.mask,
            self.actor.codec.encode(rollout.action)[0],
            rollout.memo,
            (advantages - advantages.mean()) / (advantages.std() or 1),
            self.actor.value_scale.outputs(returns),
        )

    def _update(
        self, rollout: Transitions, experience: Experience, progress: float
    ) -> dict[str, float]:
        settings, rows, network = self.settings, len(rollout), self._backpropagation
        minibatches = settings.minibatches or max(4, self.rollout_size // 512)
        epochs = settings.epochs or self._default_epochs()
        value_weight = float(settings.value_weight)
        entropy_weight = settings.entropy * self.annealing(progress)
        entropy_weight *= not self.has_head_start or progress >= _CRITIC_FIRST
        codec = self.actor.codec
        terms = codec.branches, codec.is_free, float(settings.clip), value_weight, entropy_weight
        inputs, size = network.inputs(rollout.obs), -(-rows // minibatches)
        rate = self.learning_rate(progress)
        sums, starts = np.zeros(len(FIGURES)), range(0, rows, size)
        for _ in range(epochs):
            order = self.actor.shuffled(rollout, self.rng)
            for index in (order[start : start + size] for start in starts):
                outputs, values, log_std = network.forward(take(inputs, index))
                gradients = self._loss(outputs, values, log_std, index, *experience, *terms, sums)
                network.descend(gradients, rate)
        means = (sums / (epochs * len(starts))).tolist()
        loss = means[0] + value_weight * means[1] - entropy_weight * means[2]
        return {"loss": loss} | dict(zip(FIGURES, means, strict=True))

    def _default_epochs(self) -> int:
        """Fewer where data is plentiful: in a large rollout, or late in a long run."""
        most = min(math.ceil(_LARGE_ROLLOUT / self.rollout_size), _MOST_EPOCHS)
        return math.ceil(most * _SHORT_RUN / max(self.objective.decisions, _SHORT_RUN))


def _are_all_alike(sums: Array, factors: Array) -> bool:
    """Whether one value for all states leaves no TD error, but for the rounding of the rewards."""
    leaks = 1 - factors
    errors = sums - leaks * (sums.sum() / (leaks.sum() or 1))
    return bool(errors.std() <= 1e-5 * sums.std() + 1e-12 * np.abs(sums).mean())


def _cuts(rollout: Transitions) -> Array:
    """The rows that the next one does not follow on from."""
    cuts: Array = rollout.ended | (np.diff(rollout.stream, append=-1) != 0)
    return cuts
