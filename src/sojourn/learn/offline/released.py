"""The networks that `fit` made in run file format 1, so that those runs still act."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sojourn.core.nested import Array, Nested, leaves
from sojourn.policy.mlp import MLP
from sojourn.policy.network import PolicyNetwork, duel
from sojourn.policy.scaling import Standardize
from sojourn.policy.value_scale import ValueScale
from sojourn.spaces.structure import Space

_UNSUPPORTED = 1e3  # a penalty that no advantage, in units of its critic, makes up for


class SideBySide(nn.Module):
    """An encoder without weights, so that a log's features need computing only once."""

    def forward(self, obs: Nested) -> Tensor:
        return torch.cat([part.unsqueeze(-1).flatten(1) for part in leaves(obs)], dim=1)


class Critic(nn.Module):
    """One value for each row of input, or a duelling head with one for each of `choices`."""

    def __init__(self, inputs: int, hidden: Sequence[int], choices: int = 0) -> None:
        super().__init__()
        self.head = MLP([inputs, *hidden, 1 + choices], last_gain=0.1)
        self.scale = ValueScale()
        self._duelling = choices > 0

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.head.forward(inputs)
        values: Tensor = duel(outputs) if self._duelling else outputs[:, 0]
        return values

    @torch.no_grad()
    def values(self, inputs: Tensor) -> Array:
        return self.scale.values(self.forward(inputs))


class OfflineNetwork(PolicyNetwork):
    """A policy, and `judge`, which values any action on condition that the policy follows it."""

    def __init__(self, observation_space: Space, action_space: Space, hidden: Sequence[int]):
        super().__init__(observation_space, action_space, SideBySide())
        self.hidden = tuple(hidden)
        self.choices = int(self.codec.branches.sum())
        self.action_width = self.choices + self.codec.controls
        self.control_scaling = Standardize((self.codec.controls,))
        self.actor = MLP([self.feature_count, *hidden, self.action_width], last_gain=0.1)
        self.judge = Critic(self.feature_count + self.action_width, hidden)

    def forward(self, obs: Nested) -> Tensor:
        return self.decide(self.features(obs))

    def decide(self, features: Tensor) -> Tensor:
        """`forward`, from an observation's features on."""
        raise NotImplementedError

    def action_features(self, choices: Array, controls: Array) -> Tensor:
        """Each choice one-hot, and then the standardized controls."""
        branches = self.codec.branches
        hot = torch.from_numpy(choices + branches.cumsum() - branches)
        one_hot = torch.zeros(len(hot), self.choices, dtype=torch.float32).scatter_(1, hot, 1.0)
        return torch.cat([one_hot, self.control_scaling.forward(torch.from_numpy(controls))], dim=1)

    @torch.no_grad()
    def own_actions(self, features: Tensor, mask: Array | None) -> Tensor:
        """The features of the actions that the policy takes."""
        outputs = self.decide(features).numpy()
        choices = self.codec.best(outputs[:, : self.choices], mask)
        actions = self.codec.decode(choices, outputs[:, self.choices :])  # clipped and rounded
        return self.action_features(*self.codec.encode(actions))

    @torch.no_grad()
    def values(self, obs: Nested, mask: Array | None = None) -> Array:
        features = self.features(self.tensors(obs))
        return self.judge.values(torch.cat([features, self.own_actions(features, mask)], dim=1))


class ConservativeNetwork(OfflineNetwork):
    """Scores an action by its Q-value, less the doubt that comes of its being rare in the log.

    The actor imitates the log: it says how often each action was taken in such a situation.
    """

    doubt: Tensor  # each action's penalty where it is always taken, in the critic's units
    least_share: Tensor  # of the usual action's frequency; a rarer action is ruled out

    def __init__(self, observation_space: Space, action_space: Space, hidden: Sequence[int]):
        super().__init__(observation_space, action_space, hidden)
        self.critic = Critic(self.feature_count, hidden, self.choices)
        self.register_buffer("doubt", torch.zeros(self.choices))
        self.register_buffer("least_share", torch.zeros(()))

    def decide(self, features: Tensor) -> Tensor:
        return self.critic.forward(features) - self.penalties(features)

    def penalties(self, features: Tensor) -> Tensor:
        frequency, supported = self.support(features)
        # The error of a mean falls with the square root of the number of its samples.
        doubt = self.doubt / frequency.clamp(min=1e-4).sqrt()
        return doubt + _UNSUPPORTED * (1 - supported.float())

    def support(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """How often the log takes each action, and whether that is often enough to judge it."""
        frequency = self.actor.forward(features).softmax(dim=1)
        return frequency, frequency >= self.least_share * frequency.amax(dim=1, keepdim=True)


class ImplicitNetwork(OfflineNetwork):
    """The actor imitates the log's better actions. Its controls stay within the logged range."""

    low: Tensor
    high: Tensor

    def __init__(self, observation_space: Space, action_space: Space, hidden: Sequence[int]):
        super().__init__(observation_space, action_space, hidden)
        self.register_buffer("low", torch.zeros(self.codec.controls))
        self.register_buffer("high", torch.zeros(self.codec.controls))

    def decide(self, features: Tensor) -> Tensor:
        outputs, scaling = self.actor.forward(features), self.control_scaling
        controls = outputs[:, self.choices :] / scaling.gain + scaling.mean
        controls = torch.minimum(torch.maximum(controls, self.low), self.high)
        return torch.cat([outputs[:, : self.choices], controls], dim=1)
