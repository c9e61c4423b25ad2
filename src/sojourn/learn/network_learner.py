"""What learners share that train networks by gradient steps, and the choice of torch or not."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from sojourn.core.nested import Array
from sojourn.learn.backpropagation import Backpropagation, Compiled, OverSets
from sojourn.learn.learner import Learner, Problem
from sojourn.learn.runtime import require_torch
from sojourn.learn.settings import Count, Positive, Settings
from sojourn.policy.arrays import Stored
from sojourn.policy.mlp import Parameters
from sojourn.policy.network import Network, NetworkSpec
from sojourn.policy.recurrent import RecurrentActorCritic
from sojourn.policy.scaling import has_images
from sojourn.policy.scoring import ScoringNetwork


class NetworkSettings(Settings):
    hidden: tuple[Count, ...] = (64, 64)
    learning_rate: Positive = 2e-3
    anneal: bool = True
    max_gradient_norm: Positive = 1.0


class NetworkLearner(Learner, Stored):
    """Its `parts`, such as optimisers and target networks, are saved."""

    fixed_settings: ClassVar[tuple[str, ...]] = ("hidden", "max_gradient_norm")
    structural_settings = ("hidden",)

    def state(self) -> dict[str, Array]:
        return self.arrays()

    def load_state(self, state: dict[str, Array]) -> None:
        self.load_arrays(state)

    def learning_rate(self, progress: float) -> float:
        return float(self.settings.learning_rate) * self.annealing(progress)

    def annealing(self, progress: float) -> float:
        return max(1 - progress, 0.02) if self.settings.anneal else 1.0


def spec_for(problem: Problem, hidden: Sequence[int]) -> NetworkSpec:
    """With an encoder in torch, where the problem asks for more than plain numbers on the CPU."""
    build_encoder = None
    if need := need_for_encoder(problem):
        require_torch(need)
        from sojourn.learn.torch.encoders import TorchEncoder

        build_encoder = partial(TorchEncoder, problem.encoder, problem.device, problem.seed)
    spaces = problem.observation_space, problem.action_space
    return NetworkSpec(*spaces, hidden, np.random.default_rng(problem.seed), build_encoder)


def need_for_encoder(problem: Problem) -> str | None:
    if problem.encoder is not None:
        return "your own encoder"
    if has_images(problem.observation_space):
        return "an observation with images"
    return None if problem.device == "cpu" else f"the device {problem.device!r}"


def backpropagation_for(
    network: Network, heads: Sequence[Parameters], max_gradient_norm: float, epsilon: float = 1e-5
) -> Backpropagation:
    kind: Any = Compiled
    if isinstance(network, RecurrentActorCritic):
        require_torch("training with memory")
        from sojourn.learn.torch.memory import ThroughTime as kind
    elif network.encoder:
        from sojourn.learn.torch.autograd import ByAutograd as kind
    by_row: Backpropagation = kind(network, heads, max_gradient_norm, epsilon)
    return OverSets(by_row, heads) if isinstance(network, ScoringNetwork) else by_row
