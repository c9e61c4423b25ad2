"""Proximal policy optimisation (Schulman et al., 2017), with advantages that follow the clock."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sojourn.core.discount import discounts, log_of
from sojourn.core.nested import Array, Nested, leaves, map_leaves, take
from sojourn.core.returns import gae
from sojourn.core.transitions import Transitions
from sojourn.learn.learner import (
    BatchAccumulator,
    Count,
    Fraction,
    Learner,
    Positive,
    Settings,
    Weight,
)
from sojourn.learn.nets import distribution
from sojourn.learn.nets.networks import MLP, Encoder, PolicyNetwork
from sojourn.learn.nets.scaling import ValueScale
from sojourn.spaces.structure import Space

LAM_PER_AVERAGE_ACTION = 0.95
_MOST_EPOCHS = 6
_LARGE_ROLLOUT = 8192  # these come from cheap envs, where fresh data beats a second pass
_ROUNDING = 1e-5  # of a reward
_MAX_LOG_RATIO = 10  # so that a very stale decision cannot overflow the loss


class PPOSettings(Settings, frozen=True, kw_only=True):
    learning_rate: Positive = 2e-3
    rollout: Count | None = None
    epochs: Count | None = None
    minibatches: Count | None = None
    lam: Fraction | None = None
    clip: Positive = 0.2
    entropy: Weight = 0.04
    value_weight: Weight = 0.5


class ActorCritic(PolicyNetwork):
    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        hidden: Sequence[int],
        encoder: Encoder | None = None,
    ) -> None:
        super().__init__(observation_space, action_space, encoder)
        outputs = int(self.codec.branches.sum()) + self.codec.controls
        self.actor = MLP([self.feature_count, *hidden, outputs], last_gain=0.01)
        self.critic = MLP([self.feature_count, *hidden, 1], last_gain=0.1)
        self.log_std = nn.Parameter(torch.full((self.codec.controls,), -0.5))
        self.value_scale = ValueScale()

    def forward(self, obs: Nested) -> Tensor:
        return self.actor.forward(self.features(obs))

    def outputs(self, obs: Nested) -> Array:
        features = self.few_features(obs)
        return super().outputs(obs) if features is None else self.actor.forward_array(features)

    def explore(
        self, obs: Nested, mask: Array | None, rng: np.random.Generator, epsilon: float
    ) -> tuple[Nested, Array]:
        """The memo holds the log-probability, then the controls as they were before clipping."""
        choices, controls, log_prob = distribution.sample(
            self.outputs(obs), self.log_std.numpy(force=True), mask, self.codec.branches, rng
        )
        memo = np.concatenate([log_prob[:, None], controls], axis=1, dtype=np.float32)
        return self.codec.decode(choices, controls), memo

    @torch.inference_mode()
    def values(self, obs: Nested, mask: Array | None = None) -> Array:
        outputs = [
            self.critic(self.features(self.tensors(take(obs, slice(start, start + 1024)))))
            for start in range(0, len(next(leaves(obs))), 1024)
        ]
        return self.value_scale.values(torch.cat(outputs)[:, 0])


class Experience(NamedTuple):
    """What a gradient step needs to know about its decisions."""

    obs: Nested
    mask: Tensor | None
    choices: Tensor
    controls: Tensor
    old_log_prob: Tensor
    advantages: Tensor
    lowest: Tensor  # bounds on the log of the probability ratio
    highest: Tensor
    value_targets: Tensor

    def rows(self, index: Tensor) -> "Experience":
        def select(column: Tensor | None) -> Tensor | None:
            return None if column is None else column.index_select(0, index)

        return Experience(*map_leaves(select, tuple(self)))


class PPO(Learner[PPOSettings, ActorCritic]):
    defaults = PPOSettings()
    network_type = ActorCritic

    def __init__(
        self, network: ActorCritic, settings: PPOSettings, gamma: float, copies: int, seed: int
    ) -> None:
        super().__init__(network, settings, gamma, copies, seed)
        self._accumulator = BatchAccumulator()
        self._advantages_are_noise = True  # until some decision turns out better than another

    @property
    def rollout_size(self) -> int:
        return self.settings.rollout or max(1024, 32 * self.copies)

    def learn(self, batch: Transitions, progress: float) -> list[float]:
        rollout = self._accumulator.gather(batch, self.rollout_size * (1 if progress < 1 else 0.5))
        return [self._update(self._prepare(rollout), progress)] if rollout else []

    def _prepare(self, rollout: Transitions) -> Experience:
        rollout = rollout[np.argsort(rollout.stream, kind="stable")]
        assert rollout.memo is not None
        network = self.network
        obs = network.tensors(rollout.obs)
        network.scaling.observe(obs)
        self.clock.observe(rollout.duration)

        advantages, returns = self._advantages(rollout)
        network.value_scale.refit(returns, network.critic.last, rate=0.3)
        self._advantages_are_noise &= advantages.std() <= _ROUNDING * np.abs(rollout.reward).mean()
        if self._advantages_are_noise:
            advantages = self._gains_in_novelty(rollout)
        advantages = (advantages - advantages.mean()) / (advantages.std() or 1)
        clip, is_good = self.settings.clip, advantages > 0
        columns = (
            network.codec.encode(rollout.action)[0],
            rollout.memo[:, 1:],
            rollout.memo[:, 0],
            advantages.astype(np.float32),
            np.where(is_good, -np.inf, log_of(1 - clip)).astype(np.float32),
            np.where(is_good, log_of(1 + clip), _MAX_LOG_RATIO).astype(np.float32),
            network.value_scale.outputs(returns),
        )
        mask = None if rollout.mask is None else network.tensors(rollout.mask)
        return Experience(obs, mask, *network.tensors(columns))

    def _advantages(self, rollout: Transitions) -> tuple[Array, Array]:
        """GAE over a rollout that is sorted by stream."""
        cut = _cuts(rollout)
        values = self.network.values(rollout.obs)
        next_values = np.roll(values, -1)
        next_values[cut] = self.network.values(take(rollout.next_obs, cut))

        # Time is counted in average actions here, which is what makes the unit irrelevant.
        durations, gamma = rollout.duration / self.clock.mean_duration, self.clock.gamma
        lam = self.settings.lam
        lam = LAM_PER_AVERAGE_ACTION if lam is None else self.clock.per_mean_duration(lam)

        factors = discounts(gamma, durations) * ~rollout.terminated
        td_errors = rollout.discounted_reward + factors * next_values - values
        level = self.network.value_scale.level_error(td_errors, 1 - factors)
        self.network.value_scale.shift(level)
        return gae(
            rollout.discounted_reward,
            values + level,
            next_values + level,
            rollout.terminated,
            cut,
            durations=durations,
            gamma=gamma,
            lam=lam,
        )

    def _gains_in_novelty(self, rollout: Transitions) -> Array:
        """What to follow while the advantages are only rounding noise, as before a far goal."""
        before, after = (
            self.network.scaling.novelty(self.network.tensors(obs))
            for obs in (rollout.obs, rollout.next_obs)
        )
        nothing, ends = np.zeros(len(rollout)), (rollout.terminated, _cuts(rollout))
        gains: Array = gae(nothing, before, after, *ends, gamma=1, lam=LAM_PER_AVERAGE_ACTION)[0]
        return gains

    def _update(self, experience: Experience, progress: float) -> float:
        settings, rows = self.settings, len(experience.advantages)
        entropy_weight = settings.entropy * self.annealing(progress)
        minibatches = settings.minibatches or max(4, self.rollout_size // 512)
        epochs = settings.epochs or min(math.ceil(_LARGE_ROLLOUT / self.rollout_size), _MOST_EPOCHS)
        figures = []
        self.network.train()
        for _ in range(epochs):
            order = self.network.tensors(self.rng.permutation(rows))
            for index in order.chunk(minibatches):
                policy_loss, value_loss, entropy = self._losses(experience.rows(index))
                loss = policy_loss + settings.value_weight * value_loss - entropy_weight * entropy
                self.optimizer.descend(loss, self.learning_rate(progress))
                figures += [loss, policy_loss, value_loss, entropy]
        self.network.eval()
        with torch.no_grad():
            means = torch.stack(figures).view(-1, 4).mean(dim=0).tolist()
        self.note(**dict(zip(("loss", "policy_loss", "value_loss", "entropy"), means, strict=True)))
        return float(means[0])

    def _losses(self, batch: Experience) -> tuple[Tensor, Tensor, Tensor]:
        network = self.network
        features = network.features(batch.obs)
        log_prob, entropy = distribution.log_prob_and_entropy(
            network.actor.forward(features),
            network.log_std,
            batch.mask,
            network.codec.branches.tolist(),
            batch.choices,
            batch.controls,
        )
        # The clipped objective: a ratio is capped on the side that its advantage pushes it to.
        ratio = (log_prob - batch.old_log_prob).clamp(batch.lowest, batch.highest).exp()
        values = network.critic.forward(features).squeeze(1)
        return (
            ratio.dot(batch.advantages) / -len(ratio),
            nn.functional.mse_loss(values, batch.value_targets),
            entropy,
        )


def _cuts(rollout: Transitions) -> Array:
    """The rows that the next one does not follow on from."""
    cuts: Array = rollout.ended | (np.diff(rollout.stream, append=-1) != 0)
    return cuts
