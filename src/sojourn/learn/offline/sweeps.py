"""Fitted iteration over a log: fix the targets of a block of rows, regress on them, and repeat."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sojourn.core.nested import Array
from sojourn.core.transitions import Transitions
from sojourn.learn.nets.optimizer import FlatAdam
from sojourn.learn.offline.networks import Critic, OfflineNetwork

BATCH_SIZE = 256
LEARNING_RATE = 3e-3
_LEVEL_RATE = 0.5
_LASSO = 0.4
_PRIOR_ROWS = 1000.0  # weight decay is this over the number of rows: a prior that data outweighs


class Rows(NamedTuple):
    """Decisions as the networks take them."""

    state: Tensor
    action: Tensor
    next_state: Tensor
    reward: Array  # discounted to the decision's start
    discount: Array  # the factor on what follows; 0 after a termination
    mask: Array | None
    next_mask: Array | None

    @classmethod
    def of(cls, network: OfflineNetwork, log: Transitions, discounts: Array) -> "Rows":
        with torch.no_grad():
            return cls(
                network.features(network.tensors(log.obs)),
                network.action_features(*network.codec.encode(log.action)),
                network.features(network.tensors(log.next_obs)),
                log.discounted_reward,
                discounts,
                log.mask,
                log.next_mask,
            )

    @property
    def size(self) -> int:
        return len(self.reward)

    @property
    def pairs(self) -> Tensor:
        return torch.cat([self.state, self.action], dim=1)

    def take(self, rows: Array | slice) -> "Rows":
        return Rows._make(None if column is None else column[rows] for column in self)

    def pieces(self, size: int = 32_768) -> Iterator["Rows"]:
        return (self.take(slice(start, start + size)) for start in range(0, self.size, size))


class Sweep(NamedTuple):
    rows: Rows
    learning_rate: float
    decay: float


def sweeps(log: Rows, count: int, rng: np.random.Generator) -> Iterator[Sweep]:
    """Each carries values back one decision. A short log gets few steps, against overfitting."""
    size = BATCH_SIZE * int(np.clip(log.size // (4 * BATCH_SIZE), 4, 16))
    for done in range(count):
        rate = LEARNING_RATE * max(1 - done / count, 0.02)
        yield Sweep(log.take(rng.integers(log.size, size=size)), rate, _PRIOR_ROWS / log.size)


class Regression:
    """Trains one module, a pass over a sweep at a time."""

    def __init__(self, module: nn.Module) -> None:
        self._optimizer = FlatAdam(module, max_gradient_norm=10.0)
        self._weights = [p.detach() for p in module.parameters() if p.ndim == 2]

    def descend(self, sweep: Sweep, loss: Callable[..., Tensor], *columns: Tensor) -> None:
        """`loss` takes a batch of each of `columns`, and gives a loss for each row."""
        for batch in zip(*(column.split(BATCH_SIZE) for column in columns), strict=True):
            self._optimizer.descend(loss(*batch).mean(), sweep.learning_rate)
        steps = sweep.rows.size // BATCH_SIZE
        travel = sweep.learning_rate * steps  # about how far Adam can move a weight in a sweep
        for weights in self._weights:
            weights.mul_(1 - travel * min(sweep.decay, 2))
        # A group lasso, which silences the observation's columns that carry only noise.
        inputs = self._weights[0][:, : sweep.rows.state.shape[1]]
        pull = travel * _LASSO * min(sweep.decay, 2) ** 0.5
        inputs.mul_((1 - pull / inputs.square().mean(dim=0).sqrt().clamp(min=1e-6)).clamp(min=0.1))


def backed_up(rows: Rows, ahead: Array, now: Array, *critics: Critic) -> Array:
    """The targets of `rows`, once the critics' common level is moved toward where they balance.

    `ahead` are the values of the next states, and `now` those of the logged actions.
    """
    errors = rows.reward + rows.discount * ahead - now
    shift = _LEVEL_RATE * critics[0].scale.level_error(errors, 1 - rows.discount)
    for critic in critics:
        critic.scale.shift(shift)
    targets: Array = rows.reward + rows.discount * (ahead + shift)
    return targets


def rescaled(critic: Critic, targets: Array) -> Tensor:
    """`targets` in the units of `critic`, which first adapts its units to them."""
    critic.scale.refit(targets, critic.head.last, rate=0.3)
    return torch.from_numpy(critic.scale.outputs(targets))
