"""Deep Q-learning: double, duelling, n-step and optionally prioritized, by the clock."""

import copy
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

import numpy as np
import torch
from gymnasium import spaces
from msgspec import Meta
from torch import Tensor

from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Nested, map_leaves, put, take
from sojourn.core.transitions import Transitions
from sojourn.learn.learner import BatchAccumulator, Count, Fraction, Learner, Positive, Settings
from sojourn.learn.nets.networks import MLP, Encoder, PolicyNetwork, duel
from sojourn.learn.nets.scaling import ValueScale
from sojourn.replay.buffer import Replay, Sample
from sojourn.spaces.structure import Space, choices_of, layout_of

_DEFAULT_REPLAY_BYTES = 2_000_000_000
_LONGEST_EXPLORATION = 300_000  # decisions; a run may have no budget to take a third of
_LEVEL_RATE = 0.5
# At small sizes a call costs more than its arithmetic, so work is saved up.
_LEAST_NEW_DECISIONS = 16
_MOST_ROWS_AT_ONCE = 1024


class DQNSettings(Settings, frozen=True, kw_only=True):
    learning_rate: Positive = 2e-3
    max_gradient_norm: Positive = 10.0
    capacity: Count | None = None
    n: Count = 3
    replay: Literal["uniform", "prioritized", "episode"] = "uniform"
    priority_alpha: Fraction = 0.6
    priority_beta: Fraction = 0.4
    batch_size: Count = 256
    learning_starts: Count = 1000
    decisions_per_update: Positive = 16.0
    target_period: Count = 25
    epsilon_start: Fraction = 1.0
    epsilon_decay: Annotated[float, Meta(gt=0, le=1)] | None = None
    epsilon_floor: Fraction = 0.05

    @property
    def alpha(self) -> float:
        return self.priority_alpha if self.replay == "prioritized" else 0.0


class QNetwork(PolicyNetwork):
    """Q = state value + advantage (Wang et al., 2016), in the units of `value_scale`."""

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        hidden: Sequence[int],
        encoder: Encoder | None = None,
    ) -> None:
        if not isinstance(action_space, spaces.Discrete):
            raise InputError(f"dqn needs a Discrete action space, not {action_space}; use ppo")
        super().__init__(observation_space, action_space, encoder)
        sizes = [self.feature_count, *hidden, int(action_space.n) + 1]
        self.head = MLP(sizes, last_gain=0.1)
        self.value_scale = ValueScale()

    def forward(self, obs: Nested) -> Tensor:
        q: Tensor = duel(self.head.forward(self.features(obs)))
        return q

    def chosen(self, obs: Nested, choices: Tensor) -> Tensor:
        """`forward` for one action a row. As a weighted sum, its gradient takes fewer steps."""
        outputs = self.head.forward(self.features(obs))
        weights = torch.full_like(outputs, -1 / (outputs.shape[1] - 1))
        weights[:, 0] = 1
        weights.scatter_(1, choices[:, None] + 1, 1 - 1 / (outputs.shape[1] - 1))
        return (outputs * weights).sum(dim=1)

    def outputs(self, obs: Nested) -> Array:
        if (features := self.few_features(obs)) is None:
            return super().outputs(obs)
        q: Array = duel(self.head.forward_array(features))
        return q

    def values(self, obs: Nested, mask: Array | None = None) -> Array:
        outputs = self.outputs(obs)
        best = np.take_along_axis(outputs, self.codec.best(outputs, mask), axis=1)
        return self.value_scale.values(best[:, 0])


class DQN(Learner[DQNSettings, QNetwork]):
    defaults = DQNSettings()
    fixed_settings = (*Learner.fixed_settings, "capacity")
    network_type = QNetwork

    def __init__(
        self, network: QNetwork, settings: DQNSettings, gamma: float, copies: int, seed: int
    ) -> None:
        super().__init__(network, settings, gamma, copies, seed)
        self.target = self._modules["target"] = copy.deepcopy(network)
        fitting = _DEFAULT_REPLAY_BYTES // layout_of(network.observation_space).nbytes
        capacity = settings.capacity or min(fitting, 1_000_000)
        self.replay = Replay(capacity, gamma=gamma, alpha=settings.alpha)
        self.replay._rng = self.rng  # one random state to save
        self._accumulator = BatchAccumulator()
        self._unscaled: list[Transitions] = []
        self._first_action = choices_of(network.action_space)[1]
        self._exploring_since = (0, 0.0)  # decisions and progress
        self._updates_due = 0.0
        self._progress = 0.0

    @property
    def epsilon(self) -> float:
        """Decays by `epsilon_decay` a thousand decisions, or else over a third of the budget."""
        start, floor = self.settings.epsilon_start, self.settings.epsilon_floor
        decisions = self.clock.decisions - self._exploring_since[0]
        if self.settings.epsilon_decay is None:
            progress = self._progress - self._exploring_since[1]
            done = max(3 * progress, decisions / _LONGEST_EXPLORATION)
            return max(floor, start + (floor - start) * min(done, 1))
        decayed: float = start * self.settings.epsilon_decay ** (decisions / 1000)
        return max(floor, decayed)

    @property
    def rollout_size(self) -> int:
        return 512

    def reconfigure(self, changes: dict[str, Any]) -> None:
        old = self.settings
        super().reconfigure(changes)
        new = self.settings
        if new.alpha != old.alpha:
            self.replay._prioritize(new.alpha)
        if (new.epsilon_start, new.epsilon_decay) != (old.epsilon_start, old.epsilon_decay):
            self._exploring_since = (self.clock.decisions, self._progress)

    def recall(self, newest: Callable[[int], Iterable[Transitions]]) -> None:
        for batch in newest(self.replay.capacity):
            self.replay.add(batch)

    def learn(self, batch: Transitions, progress: float) -> list[float]:
        self._progress = progress
        if (new := self._accumulator.gather(batch, _LEAST_NEW_DECISIONS)) is None:
            return []
        self.replay.add(new)
        self.clock.observe(new.duration)
        self._unscaled.append(new)
        settings = self.settings
        if len(self.replay) < min(settings.learning_starts, self.replay.capacity):
            return []
        self._updates_due += len(new) / settings.decisions_per_update
        due, self._updates_due = divmod(self._updates_due, 1)
        losses: list[float] = []
        while len(losses) < due:
            target_age = int(self.optimizer.steps) % settings.target_period
            if target_age == 0:
                self._refresh_target()
            losses += self._update(min(int(due) - len(losses), settings.target_period - target_age))
        return losses

    def _update(self, most_steps: int) -> list[float]:
        """A few gradient steps, whose batches are drawn and given their targets together."""
        network = self.network
        sample, size = self._draw(most_steps)
        targets = network.value_scale.outputs(self._targets(sample, self.target))
        columns = sample.obs, self._choices(sample), targets, sample.weights.astype(np.float32)
        losses = []
        for start in range(0, len(targets), size):
            rows = slice(start, start + size)
            obs, choices, wanted, weights = network.tensors(take(columns, rows))
            errors = network.chosen(obs, choices) - wanted
            # Squared, not Huber: long actions make rare large targets, and their mean counts.
            loss = errors.square().dot(weights / size)
            self.optimizer.descend(loss, self.learning_rate(self._progress))
            if self.settings.alpha:
                priorities = np.abs(errors.numpy(force=True)) + 1e-3
                self.replay.update_priorities(sample.ids[rows], priorities)
            losses.append(loss.item())
        self.note(loss=sum(losses) / len(losses), epsilon=self.epsilon)
        return losses

    def _draw(self, most_batches: int) -> tuple[Sample, int]:
        """One or more batches end to end, and the size of each."""
        if self.settings.replay == "episode":
            with suppress(InputError):  # until the first episode has ended
                return (episode := self.replay.sample_episode()), len(episode.ids)
        size, beta = self.settings.batch_size, self.settings.priority_beta
        batches = max(min(most_batches, _MOST_ROWS_AT_ONCE // size), 1)
        return self.replay.sample(batches * size, beta + (1 - beta) * self._progress), size

    def _targets(self, sample: Sample, judge: QNetwork) -> Array:
        """Double Q-learning's n-step targets: the network picks actions, and `judge` values them.

        A window ends early at an action that the network would not take now (Watkins, 1989).
        Without that, the cost of old exploration is charged to whichever action came before it,
        and more so to short actions, which discount it less.
        """
        returns, discounts = sample.returns.copy(), sample.discounts.copy()
        next_obs, best = map_leaves(np.copy, sample.next_obs), self._best_next(sample)
        rows, ids = np.arange(len(best)), sample.ids  # the windows that may still grow
        for _ in range(self.settings.n - 1):
            exists, following = self.replay._following(ids)
            rows = rows[exists]
            agrees = self._choices(following) == best[rows]
            rows, step = rows[agrees], Sample._make(take(column, agrees) for column in following)
            if not len(rows):
                break
            returns[rows] += discounts[rows] * step.returns
            discounts[rows] *= step.discounts
            put(next_obs, rows, step.next_obs)
            best[rows], ids = self._best_next(step), step.ids
        outputs = judge.outputs(next_obs)[np.arange(len(best)), best]
        targets: Array = returns + discounts * judge.value_scale.values(outputs)
        return targets

    def _best_next(self, sample: Sample) -> Array:
        outputs = self.network.outputs(sample.next_obs)
        return self.network.codec.best(outputs, sample.next_mask)[:, 0]

    def _choices(self, sample: Sample) -> Array:
        choices: Array = sample.action - self._first_action
        return choices

    @torch.no_grad()
    def _refresh_target(self) -> None:
        """Bring the scaling and the level of the values up to date, then copy the network."""
        network, scale = self.network, self.network.value_scale
        if self._unscaled:
            network.scaling.observe(network.tensors(Transitions.concatenate(self._unscaled).obs))
            self._unscaled = []
        sample = self.replay.sample(4 * self.settings.batch_size, beta=1)
        chosen = network.chosen(*network.tensors((sample.obs, self._choices(sample))))
        errors = self._targets(sample, network) - scale.values(chosen)
        weights = sample.weights / sample.weights.mean()
        scale.shift(
            _LEVEL_RATE * scale.level_error(weights * errors, weights * (1 - sample.discounts))
        )
        scale.refit(self._targets(sample, network), network.head.last, rate=0.3)
        self.target.load_state_dict(network.state_dict())
