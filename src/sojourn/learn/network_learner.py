"""What learners share that train torch networks by gradient steps."""

from typing import Any, ClassVar

import numpy as np
from torch import nn

from sojourn.core.nested import Array
from sojourn.learn.learner import Learner, Problem
from sojourn.learn.settings import Count, Positive, Settings
from sojourn.policy.network import arrays_of, load_arrays


class NetworkSettings(Settings):
    hidden: tuple[Count, ...] = (64, 64)
    learning_rate: Positive = 2e-3
    anneal: bool = True
    max_gradient_norm: Positive = 1.0


class NetworkLearner(Learner):
    """Whatever is put in `modules`, such as optimisers and target networks, is saved."""

    fixed_settings: ClassVar[tuple[str, ...]] = ("hidden", "max_gradient_norm")
    structural_settings = ("hidden",)

    def __init__(self, problem: Problem, settings: Any, rng: np.random.Generator) -> None:
        super().__init__(problem, settings, rng)
        self.modules = nn.ModuleDict()

    def state(self) -> dict[str, Array]:
        return arrays_of(self.modules)

    def load_state(self, state: dict[str, Array]) -> None:
        load_arrays(self.modules, state)

    def learning_rate(self, progress: float) -> float:
        return float(self.settings.learning_rate) * self.annealing(progress)

    def annealing(self, progress: float) -> float:
        return max(1 - progress, 0.02) if self.settings.anneal else 1.0
