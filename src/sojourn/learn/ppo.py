"""Proximal policy optimisation (Schulman et al., 2017), with advantages that follow the clock."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sojourn.core.kernels import discounted_sums
from sojourn.core.nested import Array, Nested, leaves, map_leaves, take
from sojourn.core.transitions import Transitions
from sojourn.learn.learner import Problem
from sojourn.learn.nets import distribution
from sojourn.learn.nets.networks import MLP, Encoder, PolicyNetwork
from sojourn.learn.nets.optimizer import FlatAdam
from sojourn.learn.nets.value_scale import ValueScale
from sojourn.learn.network_learner import BatchAccumulator, NetworkLearner, NetworkSettings
from sojourn.learn.settings import Count, Fraction, Positive, Weight
from sojourn.spaces.structure import Space

LAM_PER_AVERAGE_ACTION = 0.95
_MOST_EPOCHS = 6
_LARGE_ROLLOUT = 8192  # these come from cheap envs, where fresh data beats a second pass
_MAX_LOG_RATIO = 10  # so that a very stale decision cannot overflow the loss


class PPOSettings(NetworkSettings):
    rollout: Count | None = None
    epochs: Count | None = None
    minibatches: Count | None = None
    lam: Fraction | None = None
    clip: Positive = 0.2
    entropy: Weight = 0.04
    value_weight: Weight = 0.5
    seek_novelty: bool = True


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
        self, obs: Nested, mask: Array | None, rng: np.random.Generator
    ) -> tuple[Nested, Array]:
        """The memo holds the log-probability, then the controls as they were before clipping."""
        choices, controls, log_prob = distribution.sample(
            self.outputs(obs), self.log_std.numpy(force=True), mask, self.codec.branches, rng
        )
        memo = np.concatenate([log_prob[:, None], controls], axis=1, dtype=np.float32)
        return self.codec.decode(choices, controls), memo

    def probabilities(self, obs: Nested, mask: Array | None) -> Array:
        branches = self.codec.branches
        return distribution.probabilities(self.outputs(obs)[:, : branches.sum()], mask, branches)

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
    value_targets: Tensor

    def select(self, index: Tensor) -> "Experience":
        def rows_of(column: Tensor | None) -> Tensor | None:
            return None if column is None else column.index_select(0, index)

        return Experience(*map_leaves(rows_of, tuple(self)))


class PPO(NetworkLearner):
    Settings = PPOSettings
    most_copies = 256
    actor: ActorCritic
    settings: PPOSettings

    def __init__(self, problem: Problem, settings: PPOSettings, rng: np.random.Generator) -> None:
        super().__init__(problem, settings, rng)
        self.optimizer = FlatAdam(self.actor, settings.max_gradient_norm)
        self.modules["optimizer"] = self.optimizer
        self._accumulator = BatchAccumulator()
        self._rewards_tell_nothing = True  # until some decision turns out better than another

    @classmethod
    def build_actor(cls, problem: Problem, settings: PPOSettings) -> ActorCritic:
        spaces = problem.observation_space, problem.action_space
        return ActorCritic(*spaces, settings.hidden, problem.encoder).place_on(problem.device)

    @property
    def rollout_size(self) -> int:
        return self.settings.rollout or max(1024, 32 * self.problem.copies)

    def learn(self, batch: Transitions, progress: float) -> dict[str, float] | None:
        rollout = self._accumulator.gather(batch, self.rollout_size * (1 if progress < 1 else 0.5))
        if not rollout:
            return None
        rollout = rollout[np.argsort(rollout.stream, kind="stable")]
        self.actor.scaling.observe(self.actor.tensors(rollout.obs))
        advantages, returns = self._advantages(rollout)
        explained = 1 - advantages.var() / returns.var() if returns.var() else 0.0
        self.actor.value_scale.refit(returns, self.actor.critic.last, rate=0.3)

        self._rewards_tell_nothing &= _are_all_alike(*self.objective.terms(rollout))
        if self._rewards_tell_nothing and self.settings.seek_novelty:
            advantages = self._gains_in_novelty(rollout)
        figures = self._update(self._experience(rollout, advantages, returns), progress)
        return figures | {"explained_variance": float(explained)}

    def _advantages(self, rollout: Transitions) -> tuple[Array, Array]:
        """GAE over a rollout that is sorted by stream, and the critic's targets."""
        cut, scale, lam = _cuts(rollout), self.actor.value_scale, self.settings.lam
        values = self.actor.values(rollout.obs)
        next_values = np.roll(values, -1)
        next_values[cut] = self.actor.values(take(rollout.next_obs, cut))

        sums, factors = self.objective.terms(rollout)
        td_errors = sums + factors * next_values - values
        level = scale.level_error(td_errors, 1 - factors)
        scale.shift(level)
        if lam is None:
            decay = self.objective.trace_decay(LAM_PER_AVERAGE_ACTION, rollout.duration)
        else:
            decay = lam**rollout.duration
        advantages = discounted_sums(td_errors - level * (1 - factors), factors * decay * ~cut, 1)
        return advantages, advantages + values + level

    def _gains_in_novelty(self, rollout: Transitions) -> Array:
        """What to follow while the advantages are only rounding noise, as before a far goal."""
        before, after = (
            self.actor.scaling.novelty(self.actor.tensors(obs))
            for obs in (rollout.obs, rollout.next_obs)
        )
        links = LAM_PER_AVERAGE_ACTION * ~_cuts(rollout)
        return discounted_sums(after * ~rollout.terminated - before, links, 1)

    def _experience(self, rollout: Transitions, advantages: Array, returns: Array) -> Experience:
        assert rollout.memo is not None
        network = self.actor
        columns = (
            network.codec.encode(rollout.action)[0],
            rollout.memo[:, 1:],
            rollout.memo[:, 0],
            ((advantages - advantages.mean()) / (advantages.std() or 1)).astype(np.float32),
            network.value_scale.outputs(returns),
        )
        mask = None if rollout.mask is None else network.tensors(rollout.mask)
        return Experience(network.tensors(rollout.obs), mask, *network.tensors(columns))

    def _update(self, experience: Experience, progress: float) -> dict[str, float]:
        settings, rows = self.settings, len(experience.advantages)
        entropy_weight = settings.entropy * self.annealing(progress)
        minibatches = settings.minibatches or max(4, self.rollout_size // 512)
        epochs = settings.epochs or min(math.ceil(_LARGE_ROLLOUT / self.rollout_size), _MOST_EPOCHS)
        losses, log_ratios = [], []
        for _ in range(epochs):
            order = self.actor.tensors(self.rng.permutation(rows))
            for index in order.chunk(minibatches):
                with self.actor.learning(len(index)):
                    policy_loss, value_loss, entropy, log_ratio = self._losses(
                        experience.select(index)
                    )
                loss = policy_loss + settings.value_weight * value_loss - entropy_weight * entropy
                self.optimizer.descend(loss, self.learning_rate(progress))
                losses += [loss, policy_loss, value_loss, entropy]
                log_ratios.append(log_ratio)
        return self._figures(losses, log_ratios)

    def _losses(self, batch: Experience) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        network, clip = self.actor, self.settings.clip
        features = network.features(batch.obs)
        log_prob, entropy = distribution.log_prob_and_entropy(
            network.actor.forward(features),
            network.log_std,
            batch.mask,
            network.codec.branches.tolist(),
            batch.choices,
            batch.controls,
        )
        # min(ratio * A, clip(ratio) * A) caps a ratio on the side that its advantage pushes it to.
        log_ratio, is_good = log_prob - batch.old_log_prob, batch.advantages > 0
        lowest = math.log(1 - clip) if clip < 1 else -math.inf
        capped = log_ratio.clamp(max=math.log(1 + clip))
        ratio = capped.where(is_good, log_ratio.clamp(lowest, _MAX_LOG_RATIO)).exp()
        values = network.critic.forward(features).squeeze(1)
        policy_loss = ratio.dot(batch.advantages) / -len(ratio)
        return policy_loss, nn.functional.mse_loss(values, batch.value_targets), entropy, log_ratio

    @torch.no_grad()
    def _figures(self, losses: list[Tensor], log_ratios: list[Tensor]) -> dict[str, float]:
        means = torch.stack(losses).view(-1, 4).mean(dim=0).tolist()
        log_ratio = torch.cat(log_ratios).clamp(max=_MAX_LOG_RATIO)
        change = log_ratio.expm1()
        return dict(zip(("loss", "policy_loss", "value_loss", "entropy"), means, strict=True)) | {
            "kl": float((change - log_ratio).mean()),  # an estimate that is never negative
            "clip_fraction": float((change.abs() > self.settings.clip).float().mean()),
        }


def _are_all_alike(sums: Array, factors: Array) -> bool:
    """Whether one value for all states leaves no TD error, but for the rounding of the rewards."""
    leaks = 1 - factors
    errors = sums - leaks * (sums.sum() / (leaks.sum() or 1))
    return bool(errors.std() <= 1e-5 * sums.std() + 1e-12 * np.abs(sums).mean())


def _cuts(rollout: Transitions) -> Array:
    """The rows that the next one does not follow on from."""
    cuts: Array = rollout.ended | (np.diff(rollout.stream, append=-1) != 0)
    return cuts
